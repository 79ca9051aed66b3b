"""The API server refuses, forgets, goes silent or goes away."""

import json
import os
import sys
import time
from datetime import UTC, datetime, timedelta

import httpx
import pytest

import hookop
from hookop.controller.controller import Controller
from hookop.testing import ApiError, Cluster, ControlPlane, RunningOperator, wait_until
from tests.support.accounts import grant, rule, token_for
from tests.support.crds import crd
from tests.support.flow_control import no_seats
from tests.support.objects import logged

EVERYTHING = [rule("widgets widgets/status", "get list watch patch")]
# `make chaos` sets it to outlast any limit on retries that might creep in; here a few retries show the same.
REFUSAL_SECONDS = float(os.environ.get("REFUSAL_SECONDS", 0))


@pytest.fixture
def sized(calls):
    def declare(resource):
        @hookop.on.create(resource, id="sized")
        @hookop.on.update(resource, id="sized")
        def handler(spec, name):
            calls.add("sized", name=name, size=spec["size"])
            return spec["size"]

    return declare


def is_refused(request):
    try:
        request()
    except ApiError:
        return True
    return False


@pytest.fixture(params=["RBAC", "policy"])
def refusal(request, cluster):
    """Turns the refusal of the account `operator`'s writes on and off."""
    if request.param == "RBAC":
        yield lambda on: grant(cluster, "operator", [rule("widgets", "get list watch")] if on else EVERYTHING)
        return
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": cluster.namespace}}
    rules = [{"apiGroups": ["test.example"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["*/*"]}]
    denial = f"request.userInfo.username != 'system:serviceaccount:{cluster.namespace}:operator'"
    policy = {"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": denial}]}
    binding = {"policyName": cluster.namespace, "validationActions": ["Deny"]}
    cluster.apply(head | {"kind": "ValidatingAdmissionPolicy", "spec": policy})

    def switch(on):
        if on:
            cluster.apply(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
        else:
            cluster.delete("validatingadmissionpolicybindings", cluster.namespace)

    yield switch
    cluster.delete("validatingadmissionpolicies", cluster.namespace)


def test_when_every_write_is_refused_all_is_stored_afterwards_and_nothing_runs_again(
    control_plane, cluster, registry, run_operator, calls, gate, refusal, caplog, tmp_path
):
    @hookop.on.create("widgets", id="create")
    def create():
        calls.add("create")
        gate.hold_sync()
        return "made"

    account = control_plane.write_kubeconfig(tmp_path / "config", {"token": token_for(cluster, "operator", EVERYTHING)})
    run_operator(registry, kubeconfig=str(account), webhook=False)
    cluster.create("widgets", "w")
    gate.wait_reached()
    refusal(True)
    with Cluster(account, cluster.namespace) as operator:
        wait_until(lambda: is_refused(lambda: operator.patch("widgets", "w", status={})), "the refusal to begin")
    gate.open()
    over = time.monotonic() + REFUSAL_SECONDS
    wait_until(lambda: caplog.text.count("Cannot store progress") >= 4 and time.monotonic() > over, timeout=180)
    refusal(False)
    assert cluster.wait_converged("widgets", "w")["status"] == {"create": "made"}
    assert len(calls) == 1


def test_a_revoked_token_is_replaced_by_the_new_one_on_disk(
    control_plane, cluster, registry, run_operator, sized, caplog, tmp_path
):
    sized("widgets")
    token = tmp_path / "token"
    token.write_text(token_for(cluster, "first", EVERYTHING))
    account = control_plane.write_kubeconfig(tmp_path / "config", {"tokenFile": str(token)})
    run_operator(registry, kubeconfig=str(account), webhook=False)
    cluster.delete("serviceaccounts", "first")
    with Cluster(account, cluster.namespace) as revoked:
        wait_until(lambda: is_refused(lambda: revoked.request("GET", "/api")), "the API server to forget the token")
    cluster.create("widgets", "w", spec={"size": 1})
    logged(caplog, "401 Unauthorized")
    token.write_text(token_for(cluster, "second", EVERYTHING))
    assert cluster.wait_converged("widgets", "w")["status"] == {"sized": 1}


def test_an_exec_plugin_is_run_again_before_its_credentials_expire(
    control_plane, cluster, registry, run_operator, sized, tmp_path
):
    sized("widgets")
    answer = tmp_path / "answer.json"

    def offer(account, lifetime):
        expiry = (datetime.now(UTC) + lifetime).strftime("%Y-%m-%dT%H:%M:%SZ")
        status = {"token": token_for(cluster, account, EVERYTHING), "expirationTimestamp": expiry}
        kind = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
        answer.with_suffix(".new").write_text(json.dumps(kind | {"status": status}))
        answer.with_suffix(".new").replace(answer)

    offer("first", timedelta(seconds=1))
    script = f"print(open({str(answer)!r}).read())"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-Sc", script]}
    account = control_plane.write_kubeconfig(tmp_path / "config", {"exec": plugin})
    run_operator(registry, kubeconfig=str(account), webhook=False)
    offer("second", timedelta(hours=1))
    grant(cluster, "first", [])  # a 403, which unlike a 401 prompts no login
    cluster.create("widgets", "w", spec={"size": 1})
    assert cluster.wait_converged("widgets", "w")["status"] == {"sized": 1}


def test_a_silent_connection_is_replaced_and_reported(
    cluster, registry, run_operator, sized, proxy, through_proxy, caplog
):
    sized("widgets")
    settings = hookop.OperatorSettings()
    settings.watching.client_timeout = settings.networking.request_timeout = 2
    operator = run_operator(registry, kubeconfig=through_proxy, settings=settings)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    proxy.stall()
    cluster.patch("widgets", "w", spec={"size": 2})
    assert cluster.wait_converged("widgets", "w")["status"] == {"sized": 2}
    assert "sent nothing for 2s" in logged(caplog, "broke; reconnecting")
    metrics = httpx.get(f"{operator.url}/metrics", verify=operator.ssl_context()).text
    assert [line for line in metrics.splitlines() if '"silence"' in line and float(line.split()[-1]) > 0]


def test_what_happened_while_the_watch_was_cut_is_found_by_a_new_list(
    cluster, registry, run_operator, sized, calls, proxy, through_proxy
):
    cluster.apply(crd("Forgetful"))
    sized("forgetfuls")

    @hookop.on.update("forgetfuls", id="neighbours")
    def neighbours(cache):
        return sorted(body.metadata.name for body in cache.list("forgetfuls"))

    operator = run_operator(registry, kubeconfig=through_proxy)
    for name in ("edited", "deleted", "replaced"):
        cluster.create("forgetfuls", name, spec={"size": 1})
        cluster.wait_converged("forgetfuls", name)
    proxy.cut()
    cluster.patch("forgetfuls", "edited", spec={"size": 2})
    cluster.delete("forgetfuls", "deleted")
    cluster.delete("forgetfuls", "replaced")
    cluster.create("forgetfuls", "replaced", spec={"size": 3})
    # A new schema makes the API server forget the kind's history, and here also moves status into the object.
    cluster.apply(crd("Forgetful", status=False))
    wait_until(lambda: is_refused(lambda: cluster.patch("forgetfuls", "edited", subresource="status", status={})))
    wait_until(lambda: not is_refused(lambda: cluster.patch("forgetfuls", "edited", spec={"size": 2})))
    proxy.restore()
    status = cluster.wait_converged("forgetfuls", "edited")["status"]
    assert status == {"sized": 2, "neighbours": ["edited", "replaced"]}
    assert cluster.wait_converged("forgetfuls", "replaced")["status"] == {"sized": 3}
    assert not operator._manager.replica.context.informers.reflectors[0].resource.subresources & {"status"}


def test_a_crd_that_is_deleted_and_installed_again_is_watched_again(
    cluster, registry, run_operator, sized, calls, caplog
):
    cluster.apply(crd("Comeback"))
    sized("comebacks")
    hookop.on.delete("comebacks")(lambda: calls.add("delete"))
    run_operator(registry)
    cluster.create("comebacks", "w", spec={"size": 1})
    cluster.wait_converged("comebacks", "w")
    cluster.delete("crd", "comebacks.test.example")
    cluster.wait_gone("crd", "comebacks.test.example")
    logged(caplog, "no longer serves comebacks.test.example")
    cluster.apply(crd("Comeback"))
    wait_until(lambda: not is_refused(lambda: cluster.create("comebacks", "w", spec={"size": 2})))
    assert cluster.wait_converged("comebacks", "w")["status"] == {"sized": 2}
    assert [call.handler for call in calls] == ["sized", "delete", "sized"]


def test_a_change_is_not_lost_when_its_kind_is_briefly_not_served(cluster, registry, run_operator, gate):
    @hookop.on.create("blinks", id="sized")
    @hookop.on.update("blinks", id="sized")
    def handler(spec):
        gate.hold_sync()
        return spec["size"]

    cluster.apply(crd("Blink"))
    operator = run_operator(registry)
    cluster.create("blinks", "w", spec={"size": 1})
    gate.wait_reached()
    url, versions = cluster.url("blinks", "w"), crd("Blink")["spec"]["versions"]
    cluster.patch("blinks", "w", spec={"size": 2})
    cluster.patch("crd", "blinks.test.example", spec={"versions": [versions[0] | {"served": False}]})
    wait_until(lambda: is_refused(lambda: cluster.request("GET", url)))
    gate.open()
    wait_until(lambda: not operator._manager.replica.find(Controller).working, "the write to find nothing")
    cluster.patch("crd", "blinks.test.example", spec={"versions": versions})
    assert cluster.wait_converged("blinks", "w")["status"] == {"sized": 2}


def test_an_outcome_outlives_a_restart_of_the_api_server(registry, calls, gate, caplog):
    @hookop.on.create("configmaps", labels={"ours": "yes"})
    @hookop.on.update("configmaps", labels={"ours": "yes"})
    def handler(body):
        calls.add("handler", value=body["data"]["value"])
        gate.hold_sync()

    with (
        ControlPlane(controllers=()) as plane,
        Cluster(plane.kubeconfig) as cluster,
        RunningOperator(cluster, registry),
    ):
        cluster.create("configmaps", "c", metadata={"labels": {"ours": "yes"}}, data={"value": "1"})
        gate.wait_reached()
        plane.stop_api_server()
        gate.open()
        logged(caplog, "Cannot store progress")
        plane.start_api_server()
        cluster.wait_converged("configmaps", "c")
        cluster.patch("configmaps", "c", data={"value": "2"})
        cluster.wait_converged("configmaps", "c")
    assert [call.value for call in calls] == ["1", "2"]


def test_writes_that_get_a_500_are_tried_until_they_pass(cluster, registry, run_operator, sized, calls, caplog):
    """A webhook that is down and may not be skipped makes the real API server answer 500."""
    sized("widgets")
    rules = [{"apiGroups": ["test.example"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["*/*"]}]
    webhook = {
        "name": "down.test.example",
        "clientConfig": {"url": "https://127.0.0.1:1/"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
        "rules": rules,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    cluster.create("widgets", "probe", spec={"size": 0})
    run_operator(registry)
    cluster.create("validatingwebhookconfigurations", cluster.namespace, webhooks=[webhook])
    wait_until(lambda: is_refused(lambda: cluster.patch("widgets", "probe", subresource="status", status={})))
    cluster.create("widgets", "w", spec={"size": 1})
    logged(caplog, "500 InternalError")
    cluster.delete("validatingwebhookconfigurations", cluster.namespace)
    assert cluster.wait_converged("widgets", "w")["status"] == {"sized": 1}
    assert [call.name for call in calls] == ["probe", "w"]


def test_after_a_429_the_next_try_waits_as_long_as_it_is_told(
    control_plane, cluster, registry, run_operator, sized, calls, caplog, tmp_path
):
    """A priority level with no seats makes the real API server answer 429 with Retry-After."""
    sized("widgets")
    account = control_plane.write_kubeconfig(tmp_path / "config", {"token": token_for(cluster, "operator", EVERYTHING)})
    run_operator(registry, kubeconfig=str(account), webhook=False)
    names = [f"w{number}" for number in range(20)]
    with no_seats(cluster, "operator"):
        for name in names:
            cluster.create("widgets", name, spec={"size": 1})
        logged(caplog, "429")
    for name in names:
        cluster.wait_converged("widgets", name)
    delays = [record.args[0] for record in caplog.records if "429" in record.getMessage()]
    assert min(delays) >= 1
    assert sorted(call.name for call in calls) == sorted(names)
