"""What the operator registers, and when it writes that."""

import socket

import pytest

import hookop
from hookop.errors import OperatorError
from hookop.local.processes import free_port
from hookop.options import Options
from hookop.testing import ApiError, wait_until

pytestmark = pytest.mark.usefixtures("info_logs")

MUTATING, VALIDATING, NAME = "mutatingwebhookconfigurations", "validatingwebhookconfigurations", "hookop-default"


@pytest.fixture(autouse=True)
def _quick_upkeep(monkeypatch):
    monkeypatch.setattr("hookop.server.https.UPKEEP_SECONDS", 0.05)


@pytest.fixture
def address():
    listen = f"127.0.0.1:{free_port()}"
    return {"listen": listen, "webhook_url": f"https://{listen}"}


def updating(*kinds):
    registry = hookop.OperatorRegistry()
    for kind in kinds:
        hookop.on.update(kind, id="deploy", registry=registry)(lambda: None)
    return registry


def test_a_restart_with_the_same_handlers_writes_nothing(cluster, replica, address, caplog):
    registry = updating("widgets", "configmaps")
    hookop.on.validate("widgets", id="check", registry=registry)(lambda: None)
    caplog.set_level("DEBUG", "hookop")
    replica(registry, **address).stop()
    assert f"Wrote {MUTATING}" in caplog.text and f"Wrote {VALIDATING}" in caplog.text
    caplog.clear()
    replica(registry, **address)
    assert "Wrote " not in caplog.text


def test_under_fail_a_stopped_operator_blocks_writes_and_under_ignore_it_does_not(cluster, run_operator):
    run_operator(updating("widgets"), failure_policy="Fail").stop()
    with pytest.raises(ApiError, match="failed calling webhook"):
        cluster.create("widgets", "w", spec={})
    run_operator(updating("widgets")).stop()
    assert "annotations" not in cluster.create("widgets", "w", spec={})["metadata"]


@pytest.mark.parametrize("asked", [False, True])
def test_built_in_kinds_are_spared_in_kube_system_and_at_home_unless_asked(cluster, replica, monkeypatch, asked):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")  # as in a pod
    replica(updating("configmaps", "widgets"), webhook=True, namespaces=[], stamp_system_namespaces=asked)

    def is_stamped(resource, api_version, kind, namespace):
        body = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "dry"}}
        url = cluster.url(resource, namespace=namespace)
        return "annotations" in cluster.request("POST", url, body, query={"dryRun": "All"})["metadata"]

    namespaces = ["default", "kube-system", cluster.namespace]
    assert [is_stamped("configmaps", "v1", "ConfigMap", each) for each in namespaces] == [True, asked, asked]
    assert all(is_stamped("widgets", "test.example/v1", "Widget", each) for each in namespaces)


def test_a_validator_that_was_removed_is_unregistered(cluster, run_operator):
    registry = updating("widgets")
    hookop.on.validate("widgets", id="check", registry=registry)(lambda: None)
    run_operator(registry).stop()
    assert cluster.get(VALIDATING, NAME)["webhooks"]
    run_operator(updating("widgets"))
    assert "webhooks" not in cluster.get(VALIDATING, NAME)


def test_the_leader_puts_back_a_configuration_that_was_changed_or_deleted(cluster, run_operator):
    run_operator(updating("widgets"))
    wanted = cluster.get(MUTATING, NAME)["webhooks"]
    cluster.patch(MUTATING, NAME, webhooks=wanted[1:])
    wait_until(lambda: cluster.get(MUTATING, NAME)["webhooks"] == wanted)
    cluster.delete(MUTATING, NAME)
    assert wait_until(lambda: cluster.get(MUTATING, NAME))["webhooks"] == wanted


def test_after_a_rollout_the_configuration_is_the_leaders(cluster, replica, address, caplog, monkeypatch):
    monkeypatch.setattr("hookop.server.https.UPKEEP_SECONDS", 0.5)

    def hooked():
        return [rule["resources"][0] for rule in cluster.get(MUTATING, NAME)["webhooks"][0]["rules"]]

    validating = updating("widgets")
    hookop.on.validate("widgets", id="check", registry=validating)(lambda: None)
    old = replica(validating, **address)
    new = replica(updating("widgets", "gadgets"), webhook_url=address["webhook_url"], wait=False)
    wait_until(lambda: "Standing by" in caplog.text)
    wait_until(lambda: hooked() == ["widgets"] and "webhooks" in cluster.get(VALIDATING, NAME))
    old.stop()
    new.wait_ready()
    wait_until(lambda: hooked() == ["widgets", "gadgets"])
    assert "webhooks" not in cluster.get(VALIDATING, NAME)


def test_a_webhook_that_is_not_reached_stops_the_start(run_operator, monkeypatch):
    monkeypatch.setattr("hookop.admission.registration._PROBE_SECONDS_BY_URL", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(OperatorError, match="does not reach the webhook"):
            run_operator(updating("widgets"), webhook_url=f"https://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"lease_duration": 0}, "--lease-duration"),
        ({"failure_policy": "Maybe"}, "--failure-policy"),
        ({"tls_secret": "a", "tls_dir": "b"}, "--tls-secret or --tls-dir"),
        ({"tls_secret": "ns/name"}, "--tls-secret"),
        ({"tls_hosts": ["https://a"]}, "--tls-host"),
    ],
)
def test_a_bad_option_is_refused_by_its_flag(options, flag):
    with pytest.raises(OperatorError, match=flag):
        Options(**options)
