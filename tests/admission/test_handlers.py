import asyncio
import base64
import json
from functools import partial

import httpx
import pydantic
import pytest

import hookop
from hookop.controller.scope import WatchScope
from hookop.testing import ApiError, Cluster, wait_until
from tests.support.accounts import rule, token_for
from tests.support.objects import logged


def refusal(write, *arguments, **fields):
    with pytest.raises(ApiError) as caught:
        write(*arguments, **fields)
    return caught.value


def post(operator, path, body=None, **request):
    resource = {"group": "test.example", "version": "v1", "resource": "widgets"}
    review = {"request": {"uid": "1", "operation": "CREATE", "resource": resource, "object": body, **request}}
    return httpx.post(operator.url + path, json=review, verify=operator.ssl_context())


def test_a_validator_refuses_with_its_message_and_code_and_warns(cluster, run_operator, registry, kubectl):
    @hookop.on.validate("widgets", id="check_size", operations=["CREATE", "UPDATE"])
    def check_size(spec, warnings):
        warnings.append(f"size {spec['size']} is <noted>")
        if spec["size"] > 9:
            raise hookop.AdmissionError("too large", code=409)

    run_operator(registry)
    error = refusal(cluster.create, "widgets", "w", spec={"size": 10})
    assert error.code == 409 and '"check-size.widgets.v1.test.example.hookop.dev" denied' in error.message
    assert error.message.endswith("too large")
    assert "KeyError: 'size'" in refusal(cluster.create, "widgets", "w").message
    cluster.create("widgets", "w", spec={"size": 1})
    assert "Warning: size 2 is <noted>" in kubectl("patch", "widget/w", "--type=merge", '-p={"spec":{"size":2}}').stderr


def test_a_validator_is_told_who_does_what(cluster, run_operator, registry, calls):
    @hookop.on.validate("widgets")
    async def note(operation, old, new, diff, spec, dryrun, userinfo):
        sizes = [each and each.spec["n"] for each in (old, new)]
        calls.add("note", seen=(operation, *sizes, spec["n"], dryrun), diff=diff, groups=userinfo["groups"])

    run_operator(registry)
    cluster.create("widgets", "w", spec={"n": 1})
    merge = "application/merge-patch+json"
    cluster.request(
        "PATCH", cluster.url("widgets", "w"), {"spec": {"n": 2}}, query={"dryRun": "All"}, content_type=merge
    )
    cluster.patch("widgets", "w", subresource="status", status={"unseen": True})
    cluster.delete("widgets", "w")
    expected = [("CREATE", None, 1, 1, False), ("UPDATE", 1, 2, 2, True), ("DELETE", 1, None, 1, False)]
    assert [call.seen for call in calls] == expected
    assert ("change", ("spec", "n"), 1, 2) in calls[1].diff and "system:authenticated" in calls[0].groups


def test_a_validator_of_a_subresource_hears_only_that(cluster, run_operator, registry, calls):
    @hookop.on.validate("widgets", subresource="scale")
    def cap(spec, subresource, body):
        calls.add("cap", seen=(subresource, body["kind"]))
        if spec["replicas"] > 3:
            raise hookop.AdmissionError("at most 3")

    run_operator(registry)
    cluster.create("widgets", "w", spec={"replicas": 5})
    assert "at most 3" in refusal(cluster.patch, "widgets", "w", subresource="scale", spec={"replicas": 4}).message
    assert [call.seen for call in calls] == [("scale", "Scale")]


def test_mutators_run_in_order_once_and_the_stamp_counts_what_they_did(cluster, run_operator, registry, calls):
    @hookop.on.mutate("widgets")
    def clamp(spec, patch):
        patch.spec.update({"size": min(spec["size"], 9), "legacy": None, "nested": {"a": 1}})

    @hookop.on.mutate("widgets")
    async def label(spec, patch):
        calls.add("label")
        patch.metadata.labels["size"] = str(spec["size"])

    hookop.on.update("widgets")(lambda: None)
    run_operator(registry)
    created = cluster.create("widgets", "w", spec={"size": 50, "legacy": True})
    assert (created["spec"], created["metadata"]["labels"]) == ({"size": 9, "nested": {"a": 1}}, {"size": "9"})
    cluster.wait_converged("widgets", "w")
    assert len(calls) == 1
    seqs = [
        cluster.patch("widgets", "w", spec={"size": n})["metadata"]["annotations"]["hookop.dev/seq"] for n in (70, 3)
    ]
    assert seqs == ["1", "2"]
    cluster.delete("widgets", "w")


def test_an_object_older_than_its_validator_is_still_handled_and_released(cluster, run_operator, registry):
    @hookop.on.validate("widgets", operations=["UPDATE"])
    def refuse():
        raise hookop.AdmissionError("frozen")

    hookop.on.create("widgets", id="create")(lambda: None)
    hookop.on.delete("widgets", id="delete")(lambda: None)
    cluster.create("widgets", "w", spec={"n": 1})
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    # The operator's field manager is no way round the validator.
    as_hookop = {"query": {"fieldManager": "hookop-default"}, "content_type": "application/merge-patch+json"}
    assert (
        "frozen"
        in refusal(cluster.request, "PATCH", cluster.url("widgets", "w"), {"spec": {"n": 2}}, **as_hookop).message
    )
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")


def test_with_the_operator_down_only_what_a_strict_validator_selects_is_blocked(cluster, run_operator, registry):
    hookop.on.validate("widgets", labels={"guarded": hookop.PRESENT})(lambda: None)
    hookop.on.validate("widgets", ignore_failures=True)(lambda: None)
    run_operator(registry).stop()
    cluster.create("widgets", "free")
    guarded = {"labels": {"guarded": "yes"}}
    assert "failed calling webhook" in refusal(cluster.create, "widgets", "w", metadata=guarded).message


def test_a_handler_that_fills_the_pool_can_still_write_through_a_plain_validator(
    cluster, run_operator, registry, calls
):
    hookop.on.validate("gadgets")(lambda name: calls.add("validate", name=name))
    hookop.on.create("widgets")(lambda: cluster.create("gadgets", "child") and None)
    settings = hookop.OperatorSettings()
    settings.execution.max_workers = 1
    run_operator(registry, settings=settings)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    assert [call.name for call in calls] == ["child"]


def test_an_async_validator_runs_on_the_loop_of_the_startup_handlers(cluster, run_operator, registry, calls):
    @hookop.on.startup()
    async def remember(memo):
        memo.loop = asyncio.get_running_loop()

    @hookop.on.validate("widgets")
    async def compare(memo):
        calls.add("compare", same=memo.loop is asyncio.get_running_loop())

    run_operator(registry)
    cluster.create("widgets", "w")
    assert [call.same for call in calls] == [True]


def test_a_model_makes_a_validator_and_secret_values_stay_out_of_refusals(cluster, run_operator, registry, caplog):
    class Spec(pydantic.BaseModel):
        size: int

    @hookop.on.validate("widgets")
    def fits(spec: Spec):
        pass

    @hookop.on.validate("secrets")
    def careless(body):
        raise ValueError(f"bad {body['data']}")

    run_operator(registry)
    error = refusal(cluster.create, "widgets", "w", spec={"size": "big"})
    assert error.code == 422 and "spec.size: Input should be a valid integer" in error.message
    value = base64.b64encode(b"hunter2-hunter2").decode()
    message = refusal(cluster.create, "secrets", "s", data={"password": value}).message
    assert "[redacted]" in message and value not in message + caplog.text


def test_a_replica_that_does_not_reconcile_has_indices_for_its_validators(cluster, run_operator, registry):
    hookop.on.index("widgets", id="by_port")(lambda spec, name: {spec["port"]: name})

    @hookop.on.validate("widgets", id="unique", ignore_failures=True)
    def unique(spec, by_port):
        if owners := by_port.get(spec["port"]):
            raise hookop.AdmissionError(f"taken by {next(iter(owners))}")

    def verdict(operator, port):
        body = {"metadata": {"name": "new", "namespace": cluster.namespace}, "spec": {"port": port}}
        return post(operator, "/admission/validate/unique", body).json().get("response", {}).get("status")

    cluster.create("widgets", "web", spec={"port": 80})
    flags = {"standalone": False, "webhook": False, "name": cluster.namespace}
    leader = run_operator(registry, **flags)
    standby = run_operator(registry, wait=False, **flags)
    assert wait_until(lambda: verdict(standby, 80))["message"] == verdict(leader, 80)["message"] == "taken by web"
    leader.stop()
    standby.wait_ready()
    cluster.create("widgets", "mail", spec={"port": 25})
    assert wait_until(lambda: verdict(standby, 25))["message"] == "taken by mail"


def test_the_bare_routes_run_every_handler_and_an_unknown_one_is_no_approval(cluster, run_operator, registry, caplog):
    hookop.on.mutate("widgets", id="first")(lambda patch: patch.spec.update(n=1))
    hookop.on.mutate("widgets", id="second")(lambda spec, patch: patch.spec.update(m=spec["n"] + 1))
    hookop.on.validate("widgets", id="meddling")(lambda patch: patch.spec.update(n=1))
    operator = run_operator(registry, webhook=False)
    assert "No webhook is registered for 'first', 'second', 'meddling'" in caplog.text
    body = {"metadata": {"name": "w", "namespace": cluster.namespace}}
    patch = json.loads(base64.b64decode(post(operator, "/admission/mutate", body).json()["response"]["patch"]))
    assert [(each["path"], each["value"]) for each in patch] == [("/spec", {"n": 1}), ("/spec/m", 2)]
    assert "only on.mutate" in post(operator, "/admission/validate", body).json()["response"]["status"]["message"]
    elsewhere = {"metadata": {"name": "w", "namespace": "elsewhere"}}
    assert post(operator, "/admission/validate", elsewhere).json()["response"]["allowed"]
    assert post(operator, "/admission/validate/absent", body).status_code == 404
    assert post(operator, "/admission/validate", body, resource=["nonsense"]).status_code == 404
    assert post(operator, "/admission/validate", None).status_code == 422


def test_watching_needs_no_patch_permission_and_admitting_needs_none(
    cluster, control_plane, run_operator, registry, calls, tmp_path
):
    hookop.on.event("widgets")(lambda: calls.add("event"))
    hookop.on.index("widgets", id="names")(lambda name: name)
    hookop.on.validate("gadgets")(lambda: None)
    token = token_for(cluster, "reader", [rule("widgets", "list watch")])
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "kubeconfig", {"token": token})
    cluster.create("widgets", "w")
    run_operator(registry, kubeconfig=str(kubeconfig), webhook=False)
    calls.wait_for("event")


def test_a_validator_can_refuse_an_exec(cluster, run_operator, registry):
    @hookop.on.validate("pods", subresource="exec", operations=["CONNECT"])
    def no_shell(name, body):
        raise hookop.AdmissionError(f"no {body['command'][0]} in {name}", code=403)

    cluster.create("serviceaccounts", "default")
    cluster.create("pods", "web", spec={"containers": [{"name": "web", "image": "none"}]})
    run_operator(registry)
    url = cluster.url("pods", "web", subresource="exec")
    assert "no sh in web" in refusal(cluster.request, "POST", url, query={"command": "sh", "stdout": "true"}).message


def test_only_the_operator_gets_its_finalizer_past_a_validator(
    cluster, control_plane, run_operator, registry, tmp_path
):
    @hookop.on.validate("widgets", operations=["UPDATE"])
    def refuse():
        raise hookop.AdmissionError("frozen")

    hookop.on.delete("widgets", id="delete")(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w", spec={})
    wait_until(lambda: cluster.get("widgets", "w")["metadata"].get("finalizers"))
    token = token_for(cluster, "tenant", [rule("widgets", "patch")])
    as_hookop = {"query": {"fieldManager": "hookop-default"}, "content_type": "application/merge-patch+json"}
    with Cluster(control_plane.write_kubeconfig(tmp_path / "k", {"token": token}), cluster.namespace) as tenant:
        write = partial(tenant.request, "PATCH", cluster.url("widgets", "w"), {"metadata": {"finalizers": None}})
        wait_until(lambda: "frozen" in refusal(write, **as_hookop).message)  # the grant takes a moment
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")


def test_with_globs_and_the_operator_down_only_what_it_covers_is_blocked(cluster, run_operator, registry):
    own = cluster.namespace
    globs = [f"{own}-a*, !{own}-a[0-4x]?,{own}-a11", f"!*,{own}-[!a-c]", "it's\\[odd"]
    watched = {"a": True, "a12": False, "ax1": False, "a11": True, "a52": True, "b": False, "d": True, "dd": False}
    for suffix in watched:
        cluster.create("namespaces", f"{own}-{suffix}")
    guarded = {"guarded": own}
    for kind in ("widgets", "namespaces", "clusterroles"):
        hookop.on.validate(kind, id=kind, labels=guarded)(lambda: None)
    hookop.on.create("widgets")(lambda: None)
    run_operator(registry, namespaces=globs, failure_policy="Fail").stop()

    def blocked(method, url, body):
        try:
            cluster.request(method, url, body, query={"dryRun": "All"})
        except ApiError as error:
            if "failed calling webhook" not in error.message:
                raise
            return True
        return False

    for labels in (guarded, {}):  # the validator and the stamp, then the stamp alone
        widget = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "w", "labels": labels}}
        url = f"/apis/test.example/v1/namespaces/{own}-{{}}/widgets"
        assert {suffix: blocked("POST", url.format(suffix), widget) for suffix in watched} == watched
    assert {
        suffix: WatchScope([], globs).covers({"metadata": {"namespace": f"{own}-{suffix}"}}) for suffix in watched
    } == watched
    scoped = {"metadata": {"name": f"{own}-b", "labels": guarded}}
    assert blocked("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", scoped)
    assert blocked("PUT", f"/api/v1/namespaces/{own}-b", scoped)


def test_validators_answer_while_the_operator_waits_for_a_childs_crd(cluster, registry, run_operator, connect, caplog):
    @hookop.on.validate("widgets", operation="CREATE")
    def refuse():
        raise hookop.AdmissionError("no")

    hookop.on.sync("widgets", children=["unheardofs.test.example"])(lambda: None)
    http = connect(run_operator(registry, wait=False))
    logged(caplog, "Waiting for the cluster to serve unheardofs")
    resource = {"group": "test.example", "version": "v1", "resource": "widgets"}
    request = {"uid": "1", "operation": "CREATE", "resource": resource, "object": {"metadata": {"name": "w"}}}
    assert http.post("/admission/validate", json={"request": request}).json()["response"]["status"]["message"] == "no"
    assert http.get("/readyz").status_code == 200
