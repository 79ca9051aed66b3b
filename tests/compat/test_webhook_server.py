"""What `settings.admission.server` serves, with and without `managed`."""

import base64
import ssl
from functools import partial
from unittest.mock import AsyncMock

import httpx
import pytest

from hookop.compat import kopf
from hookop.compat.dialect import Kopf
from hookop.core.resources import VALIDATING
from hookop.local.processes import free_port
from hookop.manager.manager import Manager
from hookop.testing import ApiError, wait_until
from hookop.tls.certificates import self_signed


@pytest.fixture
def bundle():
    return self_signed(["127.0.0.1"])


@pytest.fixture
def start(run_operator, registry, bundle, tmp_path):
    """The certificate and its key are in one file, and no CA is named."""

    def refuse(reason, spec, **_):
        if spec.get("refuse"):
            raise kopf.AdmissionError(reason)

    kopf.on.validate("widgets", id="first")(lambda spec, **_: refuse("the first says no", spec))
    kopf.on.validate("widgets", id="Second_one")(lambda spec, **_: refuse("the second says no", spec))
    (pair := tmp_path / "pair.pem").write_bytes(bundle.serving.certificate + bundle.serving.key)

    def run(managed=None, **more):
        settings, usual = kopf.OperatorSettings(), {"port": free_port(), "certfile": pair, "pkeyfile": pair}
        settings.admission.server = kopf.WebhookServer(addr="127.0.0.1", **(usual | more))
        settings.admission.managed = managed
        manager = partial(Manager, dialect=Kopf(registry, settings))
        return run_operator(registry, settings=settings, _manager=manager, webhook=False, name="served")

    return run


def refusal(cluster):
    widget = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": {"refuse": True}}
    try:
        cluster.request("POST", cluster.url("widgets"), widget, query={"dryRun": "All"})
    except ApiError as error:
        return error.message


def webhooks(cluster):
    return (cluster.get(VALIDATING.name, "hookop-served") or {}).get("webhooks") or []


def test_a_certificate_without_a_ca_is_published_and_its_key_is_not(cluster, start, bundle):
    start(managed="auto.test.example")
    assert "says no" in wait_until(lambda: refusal(cluster), "a refusal")
    published = {base64.b64decode(each["clientConfig"]["caBundle"]) for each in webhooks(cluster)}
    assert published == {bundle.serving.certificate}


@pytest.mark.parametrize("path", [None, "/hooks/"])
def test_a_configuration_of_its_own_calls_each_handlers_id_and_gets_no_twin(cluster, start, bundle, path):
    port = free_port()
    webhook = {
        "name": "own.test.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}{path or '/'}Second_one",
            "caBundle": base64.b64encode(bundle.trusted).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
        "rules": [
            {"apiGroups": ["test.example"], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["CREATE"]}
        ],
    }
    cluster.create(VALIDATING.name, cluster.namespace, webhooks=[webhook])
    start(path=path, port=port)
    assert not webhooks(cluster)
    assert wait_until(lambda: refusal(cluster), "a refusal").endswith("the second says no")
    cluster.create("widgets", "w", spec={})
    cluster.delete(VALIDATING.name, cluster.namespace)


def test_unmanaged_and_called_by_nothing_else_it_registers_its_webhooks(cluster, start):
    start(certfile=None)
    assert "says no" in wait_until(lambda: refusal(cluster), "a refusal")


def test_unmanaged_it_keeps_up_the_webhooks_that_it_has_registered_before(cluster, start, monkeypatch):
    port = free_port()
    start(certfile=None, port=port).stop()
    monkeypatch.setattr("hookop.compat.unmanaged._is_beside_the_api", AsyncMock(return_value=False))
    start(certfile=None, port=port)
    wait_until(lambda: "says no" in (refusal(cluster) or ""), "the new CA to be trusted")


@pytest.mark.usefixtures("info_logs")
@pytest.mark.parametrize(
    ("host", "why"),
    [
        ("localhost", "the certificate is not for localhost"),
        ("operator.system.svc", "the API server cannot reach operator.system.svc"),
    ],
)
def test_unmanaged_it_starts_without_webhooks_that_could_not_be_called(cluster, start, caplog, host, why):
    start(host=host)
    assert not webhooks(cluster)
    assert why in caplog.text and "No webhook is registered for 'first', 'Second_one'" in caplog.text


def test_those_paths_need_a_client_certificate_as_the_others_do(start, bundle, tmp_path):
    (authority := tmp_path / "clients.pem").write_bytes(bundle.trusted)
    operator = start(host="localhost", verify_cafile=authority, verify_mode=ssl.CERT_REQUIRED)
    trust = ssl.create_default_context(cafile=authority)
    assert httpx.post(f"{operator.url}/first", json={}, verify=trust, trust_env=False).status_code == 403
