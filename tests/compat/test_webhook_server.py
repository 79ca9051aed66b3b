"""What `settings.admission.server` serves, with and without `managed`."""

import base64
import ssl
from functools import partial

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
        settings, address = kopf.OperatorSettings(), {"addr": "127.0.0.1", "port": free_port()}
        settings.admission.server = kopf.WebhookServer(certfile=pair, pkeyfile=pair, **address, **more)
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
def test_unmanaged_it_registers_nothing_and_answers_at_each_handlers_id(cluster, start, bundle, path):
    operator = start(path=path)
    assert not webhooks(cluster)
    webhook = {
        "name": "own.test.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "url": f"{operator.url}{path or '/'}Second_one",
            "caBundle": base64.b64encode(bundle.trusted).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
        "rules": [
            {"apiGroups": ["test.example"], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["CREATE"]}
        ],
    }
    cluster.create(VALIDATING.name, cluster.namespace, webhooks=[webhook])
    assert wait_until(lambda: refusal(cluster), "a refusal").endswith("the second says no")
    cluster.create("widgets", "w", spec={})
    cluster.delete(VALIDATING.name, cluster.namespace)


def test_those_paths_need_a_client_certificate_as_the_others_do(start, bundle, tmp_path):
    (authority := tmp_path / "clients.pem").write_bytes(bundle.trusted)
    operator = start(verify_cafile=authority, verify_mode=ssl.CERT_REQUIRED)
    trust = ssl.create_default_context(cafile=authority)
    assert httpx.post(f"{operator.url}/first", json={}, verify=trust, trust_env=False).status_code == 403
