"""Seeing and triggering objects over REST."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import aiohttp
import pytest

import hookop
from hookop.core.annotations import Identity
from hookop.core.resources import Resource
from hookop.core.verdict import status_of
from hookop.handlers.catalog import Catalog
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.status.inspector import Inspector
from hookop.testing import wait_until
from tests.support.accounts import rule, token_for
from tests.support.rest import listed, metric, names, wait_state


def test_an_object_shows_each_handlers_state_error_retry_and_runs(
    cluster, registry, run_operator, connect, editor, widgets, provision
):
    @hookop.on.field("widgets", field="spec.size", id="resize")
    def resize():
        @hookop.subhandler(id="disk")
        def disk(): ...

    http = connect(run_operator(registry), editor)
    cluster.create("widgets", "w", spec={"size": 1})
    assert http.get(f"{widgets}/w?wait=60").json()["converged"]
    cluster.patch("widgets", "w", spec={"retry": "the pool is full"})
    wait_state(cluster, "w", "retrying")

    shown = http.get(f"{widgets}/w").json()
    assert (shown["seq"], shown["state"], shown["converged"]) == (2, "retrying", False)
    assert shown["error"] == "provision: the pool is full"
    first, second = shown["handlers"]
    assert {key: first[key] for key in ("id", "seq", "state", "attempts", "error", "dueBecause")} == {
        "id": "provision",
        "seq": 2,
        "state": "retrying",
        "attempts": 1,
        "error": "the pool is full",
        "dueBecause": "its last attempt failed",
    }
    assert datetime.fromisoformat(first["nextRetry"]) > datetime.now(UTC)
    assert (second["field"], second["seq"], second["state"], second["dueBecause"]) == (
        "spec.size",
        1,
        "succeeded",
        None,
    )
    assert [(sub["id"], sub["state"]) for sub in second["subHandlers"]] == [("resize/spec.size/disk", "succeeded")]
    runs = [(run["reason"], run["seq"], run["outcome"]) for run in shown["runs"] if run["handler"] == "provision"]
    assert runs == [("update", 2, "retrying"), ("create", 1, "succeeded")]


def test_a_wait_lasts_until_the_handler_has_finished_or_the_time_is_up(
    cluster, registry, run_operator, connect, editor, widgets, gate
):
    hookop.on.update("widgets", id="slow")(gate.hold)
    http = connect(run_operator(registry), editor)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"size": 2})
    gate.wait_reached()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(http.get, f"{widgets}/w?wait=80")
        early = http.get(f"{widgets}/w?wait=0.3").json()
        assert (early["state"], early["handlers"][0]["dueBecause"]) == ("behind", "seq went from 1 to 2")
        assert not waiting.done()
        gate.open()
        assert waiting.result(60).json()["converged"]


def test_callers_who_wait_on_one_object_share_their_requests(
    cluster, registry, run_operator, editor, widgets, gate, kubectl, monkeypatch
):
    def requests():
        lines = kubectl("get", "--raw=/metrics").stdout.splitlines()
        counted = re.compile(r'apiserver_request_total.*resource="(widgets|tokenreviews|subjectaccessreviews)"')
        return sum(int(line.split()[-1]) for line in lines if counted.match(line))

    hookop.on.create("widgets", id="slow")(gate.hold)
    operator, arrived, get = run_operator(registry), [], Inspector.get
    monkeypatch.setattr(Inspector, "get", lambda *arguments: arrived.append(1) or get(*arguments))
    cluster.create("widgets", "w", spec={})
    gate.wait_reached()
    before = requests()

    async def wait_together():
        async with aiohttp.ClientSession(operator.url, connector=aiohttp.TCPConnector(limit=0)) as session:

            async def converged(seconds):
                options = {"ssl": trust, "headers": {"Authorization": f"Bearer {editor}"}}
                async with session.get(f"{widgets}/w?wait={seconds}", **options) as response:
                    return (await response.json())["converged"]

            patient = asyncio.gather(*(converged(120) for _ in range(199)))
            assert not await converged(0.1)  # and its leaving ends nobody else's wait
            await asyncio.to_thread(wait_until, lambda: len(arrived) == 200)
            gate.open()
            return await patient

    trust = operator.ssl_context()
    assert all(asyncio.run(wait_together()))
    made = requests() - before
    print(f"200 callers made {made} requests")
    assert made < 60


def test_a_wait_ends_at_a_permanent_failure_and_at_deletion(
    cluster, registry, run_operator, connect, editor, widgets, provision
):
    http = connect(run_operator(registry), editor)
    cluster.create("widgets", "bad", spec={"fail": "no such tier"})
    assert http.get(f"{widgets}/bad?wait=300").json()["error"] == "provision: no such tier"
    cluster.create("widgets", "doomed", spec={"retry": "later"})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(http.get, f"{widgets}/doomed?wait=300")
        wait_state(cluster, "doomed", "retrying")
        cluster.delete("widgets", "doomed")
        assert waiting.result().status_code == 404


def test_a_list_is_paged_and_filtered_across_kinds(cluster, registry, run_operator, connect, provision):
    hookop.on.create("gadgets", id="other")(lambda: None)
    token = token_for(cluster, "reader", [rule("widgets gadgets", "list")])
    http = connect(run_operator(registry), token)
    cluster.create("gadgets", "g")
    specs = {"a": {}, "b": {"fail": "x"}, "c": {}, "d": {"retry": "y"}, "e": {}}
    for name, spec in specs.items():
        cluster.create("widgets", name, spec=spec)
    wait_until(lambda: not listed(http, state=["behind", "unhandled"]))

    for limit in (1, 2, 100):
        assert names(listed(http, limit=limit)) == ["g", *specs]
        assert names(listed(http, limit=limit, state=["failed", "retrying"])) == ["b", "d"]
    assert names(listed(http, resource="gadx", namespace=cluster.namespace)) == ["g"]


def test_a_trigger_runs_the_update_handlers_or_just_those_named(
    cluster, registry, run_operator, connect, editor, widgets, provision, calls
):
    hookop.on.create("widgets", id="once")(lambda: calls.add("once"))
    hookop.on.resume("widgets", id="warm")(lambda: calls.add("warm"))
    http = connect(run_operator(registry), editor)
    cluster.create("widgets", "w", spec={})
    cluster.wait_converged("widgets", "w")

    def triggered(**body):
        calls.clear()
        response = http.post(f"{widgets}/w/reconcile", **body)
        assert (response.status_code, response.json()["state"]) == (202, "behind")
        assert http.get(f"{widgets}/w?wait=60").json()["seq"] == 1
        return [call.handler for call in calls]

    assert triggered() == ["provision"]
    assert triggered(json={"handlers": ["once"]}) == ["once"]
    assert triggered(json={"handlers": ["warm"]}) == ["warm"]


def test_a_sync_handler_is_shown_and_triggered_like_any_other(
    cluster, registry, run_operator, connect, editor, widgets
):
    troubles = ["no quota"]

    @hookop.on.sync("widgets", children=["configmaps"], id="children")
    def children():
        if troubles:
            raise hookop.PermanentError(troubles[0])
        return []

    http = connect(run_operator(registry), editor)
    cluster.create("widgets", "w", spec={})
    assert http.get(f"{widgets}/w?wait=60").json()["error"] == "children: no quota"
    wait_until(lambda: metric(http, "hookop_objects_behind") == 1)
    troubles.clear()
    assert http.post(f"{widgets}/w/reconcile", json={"handlers": ["children"]}).status_code == 202
    shown = http.get(f"{widgets}/w?wait=60").json()
    assert shown["converged"] and [run["outcome"] for run in shown["runs"]] == ["succeeded", "failed"]


def test_a_handler_that_an_upgrade_adds_is_pending_before_it_is_stored(cluster, registry, run_operator, provision):
    cluster.create("widgets", "w", spec={})
    run_operator(registry).stop()
    body = cluster.wait_converged("widgets", "w")
    hookop.on.create("widgets", id="added")(hookop.on.update("widgets", id="added")(lambda: None))
    [handlers] = Catalog.of(registry, [Resource("test.example", "v1", "widgets")])
    found = status_of(body, Identity(), handlers.changing)
    assert [(each.id, each.state) for each in found.handlers] == [("provision", "succeeded"), ("added", "pending")]
    assert not found.converged


def test_no_trigger_is_lost_among_several_at_once(cluster, registry, run_operator, calls):
    ids = [f"step{n}" for n in range(6)]
    for key in ids:
        hookop.on.create("widgets", id=key, param=key)(lambda param: calls.add(param))
    cluster.create("widgets", "w", spec={})
    run_operator(registry).stop()
    calls.clear()

    async def trigger_each():
        async with Client(DefaultLogin()) as client:
            inspector = Inspector(client, Identity(), Resource("test.example", "v1", "widgets"))
            await asyncio.gather(*(inspector.trigger(cluster.namespace, "w", [key]) for key in ids))

    asyncio.run(trigger_each())
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    assert [call.handler for call in calls] == ids


def test_a_standby_is_ready_answers_and_takes_a_trigger_that_outlasts_the_leader(
    cluster, control_plane, tmp_path, registry, run_operator, connect, editor, widgets, provision, calls
):
    user = {"token": control_plane.token}
    config = control_plane.write_kubeconfig(tmp_path / "config", user, namespace=cluster.namespace)
    options = {"standalone": False, "webhook": False, "kubeconfig": str(config)}
    leader = run_operator(registry, **options)
    cluster.create("widgets", "w", spec={})
    cluster.wait_converged("widgets", "w")
    standby = connect(run_operator(registry, wait=False, **options), editor)
    wait_until(lambda: standby.get("/readyz").is_success)
    assert standby.get("/healthz").is_success
    assert not standby.get("/v1/operator").json()["reconciling"]
    assert standby.get(f"{widgets}/w").json()["converged"]

    leader.stop()
    assert standby.post(f"{widgets}/w/reconcile").status_code == 202
    assert standby.get(f"{widgets}/w?wait=60").json()["converged"]
    assert len(calls) == 2


def test_what_is_unknown_or_wrong_is_refused_by_name(
    cluster, control_plane, registry, run_operator, connect, widgets, provision
):
    http = connect(run_operator(registry), control_plane.token)
    cluster.create("widgets", "w", spec={})
    cluster.wait_converged("widgets", "w")
    for response, status, words in [
        (http.get(f"{widgets}/nobody"), 404, "no Widget 'nobody'"),
        (http.post(f"{widgets}/nobody/reconcile"), 404, "no Widget 'nobody'"),
        (http.get("/v1/objects/pods/default/w"), 404, "'pods'. It does on: widgets.test.example"),
        (http.get("/v1/objects?resource=wodgets"), 404, "'wodgets'"),
        (http.get("/v1/objects?resource="), 404, "''"),
        (http.get("/v1/objects/widgets/default/w"), 404, "does not watch the namespace 'default'"),
        (http.get("/v1/objects?namespace=default"), 404, "does not watch the namespace 'default'"),
        (http.get("/v1/objects/widgets/-/w"), 422, "are namespaced"),
        (http.get(f"{widgets}/%2E%2E"), 422, "'..' cannot be"),
        (http.get(f"{widgets}/w?wait=soon"), 422, "wait='soon'"),
        (http.get("/v1/objects?state=stuck"), 422, "state='stuck'"),
        (http.get("/v1/objects?continue=junk"), 422, "continue:"),
        (http.post(f"{widgets}/w/reconcile", json={"handlers": ["provison"]}), 422, "'provison'. It has: provision"),
        (http.post(f"{widgets}/w/reconcile", json={"handler": "provision"}), 422, "handler:"),
        (http.post(f"{widgets}/w/reconcile", content="{"), 400, "not JSON"),
    ]:
        assert response.status_code == status and words in response.json()["detail"], (response.url, response.text)
    assert "hookop.dev/rerun" not in cluster.get("widgets", "w")["metadata"]["annotations"]


def test_unreadable_progress_is_shown_and_spoils_no_list(
    cluster, registry, run_operator, connect, editor, widgets, provision
):
    cluster.create("widgets", "bad", spec={}, metadata={"annotations": {"hookop.dev/progress": "{"}})
    cluster.create("widgets", "good", spec={})
    http = connect(run_operator(registry), editor)
    assert [item["state"] for item in listed(http)] == ["unreadable", "converged"]
    refused = http.post(f"{widgets}/bad/reconcile")
    assert refused.status_code == 409 and "hookop.dev/progress" in refused.json()["detail"]


@pytest.mark.parametrize("namespace", ["-", "ignored"])
def test_a_cluster_scoped_object_needs_a_cluster_wide_permission(cluster, registry, run_operator, connect, namespace):
    name = cluster.namespace
    hookop.on.create("planets", id="orbit", labels={"test": name})(lambda: None)
    operator = run_operator(registry)
    cluster.create("planets", name, metadata={"labels": {"test": name}})
    local = connect(operator, token_for(cluster, "local", [rule("planets", "get")]))
    wide = connect(operator, token_for(cluster, "wide", [rule("planets", "get")], cluster_wide=True))
    shown = wide.get(f"/v1/objects/planets/{namespace}/{name}?wait=60").json()
    assert shown["converged"] and shown["namespace"] is None
    assert local.get(f"/v1/objects/planets/{cluster.namespace}/{name}").status_code == 403
    cluster.delete("planets", name)


def test_handlers_and_the_start_ups_progress_are_shown(cluster, registry, run_operator, connect, provision, gate):
    hookop.on.resume("widgets", id="warm", labels={"tier": "gold"})(gate.hold)
    cluster.create("widgets", "w", spec={}, metadata={"labels": {"tier": "gold"}})
    http = connect(run_operator(registry, wait=False), token_for(cluster, "anyone"))
    gate.wait_reached()
    common = {"resource": "widgets.test.example", "field": None}
    assert http.get("/v1/handlers").json()["items"] == [
        {"id": "provision", "on": ["create", "update"], "filtered": False, **common},
        {"id": "warm", "on": ["resume"], "filtered": True, **common},
    ]
    replica = http.get("/v1/operator").json()
    assert [replica[key] for key in ("reconciling", "listed", "resumesLeft", "resumed")] == [True, True, 1, False]
    gate.open()
    wait_until(lambda: http.get("/v1/operator").json()["resumed"])
