"""Certificates are shared, renewed and reloaded with no restart and no failed review."""

import base64
import itertools
import ssl
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

import hookop
from hookop.errors import OperatorError
from hookop.kube.client import MERGE_PATCH
from hookop.local.binaries import installed
from hookop.local.processes import free_port
from hookop.server.https import HttpsServer
from hookop.testing import Cluster, ControlPlane, RunningOperator, wait_until
from hookop.tls.certificates import (
    Bundle,
    KeyPair,
    certificates,
    key_pem,
    new_authority,
    new_key,
    reason_to_renew,
    self_signed,
)
from tests.support.proxy import Proxy

pytestmark = pytest.mark.usefixtures("info_logs")

SECRET, CONFIGURATION = "hookop-default-tls", ("mutatingwebhookconfigurations", "hookop-default")
CERTS = Path(__file__).parents[2] / "certs"
LOOPBACK = ["127.0.0.1"]


@pytest.fixture(autouse=True)
def _quick_upkeep(monkeypatch):
    monkeypatch.setattr("hookop.server.https.UPKEEP_SECONDS", 0.3)


@pytest.fixture(autouse=True)
def _a_handler(registry):
    hookop.on.update("widgets", id="deploy")(lambda: None)


def served(url):
    address = urlsplit(url)
    return certificates(ssl.get_server_certificate((address.hostname, address.port)).encode())[0]


def published(cluster):
    return certificates(base64.b64decode(cluster.get(*CONFIGURATION)["webhooks"][0]["clientConfig"]["caBundle"]))


def stored(cluster, key):
    return base64.b64decode(cluster.get("secrets", SECRET)["data"][key])


def files_of(bundle):
    return {"tls.crt": bundle.serving.certificate, "tls.key": bundle.serving.key, "ca.crt": bundle.trusted}


def write(folder, bundle):
    for name, content in files_of(bundle).items():
        (folder / name).write_bytes(content)


def edit_until(cluster, condition):
    """Under failurePolicy: Fail, a review that fails makes an edit raise."""
    cluster.create("widgets", "w", spec={"size": 0})
    sizes = itertools.count(1)
    wait_until(lambda: cluster.patch("widgets", "w", spec={"size": next(sizes)}) and condition())
    last = cluster.patch("widgets", "w", spec={"size": next(sizes)})
    assert last["metadata"]["annotations"]["hookop.dev/seq"] == str(last["spec"]["size"] + 1)


def test_replicas_that_start_together_serve_one_certificate(cluster, replica, registry):
    replicas = [replica(registry, webhook=False, tls_secret=SECRET, wait=False) for _ in range(3)]
    assert {served(each.url) for each in replicas} == {stored(cluster, "tls.crt")}


def test_a_renewal_reaches_both_replicas_and_fails_no_review(cluster, replica, registry, monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    options = {"webhook_url": f"https://{address}", "failure_policy": "Fail"}
    first = replica(registry, listen=address, **options)
    second = replica(registry, wait=False, **options)
    old, old_authority = served(second.url), stored(cluster, "ca.crt")
    # A certificate is backdated by minutes, so this one is in the last third of its life.
    aged = self_signed(LOOPBACK, timedelta(minutes=2))
    data = {name: base64.b64encode(content).decode() for name, content in files_of(aged).items()}
    cluster.patch("secrets", SECRET, data=data)

    edit_until(cluster, lambda: served(first.url) == served(second.url) == stored(cluster, "tls.crt"))
    assert stored(cluster, "tls.crt") not in (old, aged.serving.certificate)
    assert set(published(cluster)) == {old_authority, stored(cluster, "ca.crt")}
    monkeypatch.setattr("hookop.admission.registration.LINGER_SECONDS", 0)
    wait_until(lambda: published(cluster) == [stored(cluster, "ca.crt")], "the old CA to be dropped")


def test_a_new_certificate_is_not_served_while_its_ca_cannot_be_published(
    cluster, control_plane, replica, registry, tmp_path, caplog
):
    write(tmp_path, old := self_signed(LOOPBACK))
    with Proxy(control_plane.url) as proxy:
        through = control_plane.write_kubeconfig(tmp_path / "k", {"token": control_plane.token}, server=proxy.url)
        operator = replica(registry, webhook=True, standalone=True, kubeconfig=str(through), tls_dir=tmp_path)
        proxy.cut()
        write(tmp_path, new := self_signed(LOOPBACK))
        caplog.clear()
        wait_until(lambda: f"Keeping the present certificate and webhooks: {proxy.url}" in caplog.text)
        assert served(operator.url) == old.serving.certificate
        proxy.restore()
        wait_until(lambda: served(operator.url) == new.serving.certificate)
        assert new.trusted in published(cluster)
        operator.stop()


def test_blanking_the_certificate_in_the_secret_has_it_replaced(cluster, replica, registry):
    operator = replica(registry, webhook=True, failure_policy="Fail")
    old = served(operator.url)
    cluster.patch("secrets", SECRET, data={"tls.crt": ""})
    edit_until(cluster, lambda: served(operator.url) == stored(cluster, "tls.crt") != old)


def empty_all(cluster):
    """As `helm upgrade --force-replace` does."""
    cluster.request("PUT", cluster.url("secrets", SECRET), {"metadata": {"name": SECRET}, "type": "Opaque"})
    for kind in ("validatingwebhookconfigurations", CONFIGURATION[0]):
        cluster.request("PATCH", cluster.url(kind, CONFIGURATION[1]), {"webhooks": None}, content_type=MERGE_PATCH)


@pytest.mark.parametrize("newcomer", [False, True], ids=["alone", "a replica starts first"])
def test_emptying_the_secret_and_both_configurations_refuses_no_write(
    cluster, replica, registry, monkeypatch, newcomer
):
    cluster.create("secrets", SECRET)
    hookop.on.validate("widgets", id="check")(lambda: None)
    address, emptied, refresh = f"127.0.0.1:{free_port()}", threading.Event(), HttpsServer._refresh

    async def once_emptied(server):
        if emptied.is_set():
            await refresh(server)

    monkeypatch.setattr(HttpsServer, "_refresh", once_emptied)
    monkeypatch.setattr("hookop.server.https.UPKEEP_SECONDS", 1)
    options = {"webhook_url": f"https://{address}", "failure_policy": "Fail"}
    operator = replica(registry, listen=address, **options)
    old = served(operator.url)
    empty_all(cluster)
    if newcomer:
        assert served(replica(registry, wait=False, **options).url) != old
    emptied.set()
    cluster.create("widgets", "w", spec={"size": 0})
    sizes = itertools.count(1)

    def edit_is_stamped():
        body = cluster.patch("widgets", "w", spec={"size": next(sizes)})
        return "hookop.dev/seq" in body["metadata"].get("annotations", {})

    wait_until(lambda: edit_is_stamped() and served(operator.url) != old)
    assert edit_is_stamped() and served(operator.url) == stored(cluster, "tls.crt")


def test_a_secret_that_someone_else_filled_in_is_left_alone(cluster, replica, registry):
    before = cluster.create("secrets", SECRET, stringData={"password": "precious"})
    with pytest.raises(OperatorError, match="will not overwrite it"):
        replica(registry, webhook=True)
    assert cluster.get("secrets", SECRET) == before


def test_files_are_reloaded_and_a_half_written_pair_is_waited_out(cluster, run_operator, registry, tmp_path, caplog):
    write(tmp_path, old := self_signed(LOOPBACK))
    operator = run_operator(registry, tls_dir=tmp_path, failure_policy="Fail")
    new = self_signed(LOOPBACK)
    (tmp_path / "tls.key").write_bytes(new.serving.key)
    wait_until(lambda: "tls.key is not the key of tls.crt" in caplog.text)
    assert served(operator.url) == old.serving.certificate
    write(tmp_path, new)
    edit_until(cluster, lambda: served(operator.url) == new.serving.certificate)
    assert set(published(cluster)) == {old.trusted, new.trusted}


def test_without_a_ca_file_an_injected_bundle_is_kept(cluster, run_operator, registry, tmp_path):
    write(tmp_path, bundle := self_signed(LOOPBACK))
    earlier = run_operator(registry, tls_dir=tmp_path)
    earlier.stop()
    (tmp_path / "ca.crt").unlink()
    run_operator(registry, tls_dir=tmp_path)
    assert published(cluster) == [bundle.trusted]


def test_a_standalone_operator_makes_no_secret_and_trusts_no_earlier_process(cluster, replica, registry):
    replica(registry, webhook=True, standalone=True).stop()
    earlier = published(cluster)
    replica(registry, webhook=True, standalone=True)
    assert len(published(cluster)) == 1 and published(cluster) != earlier
    assert cluster.list("secrets") == []


def test_under_a_client_ca_only_its_clients_get_reviews_answered(run_operator, registry, tmp_path):
    authority = new_authority()
    (tmp_path / "clients.crt").write_bytes(authority.certificate)
    operator = run_operator(registry, webhook=False, client_ca=tmp_path / "clients.crt")

    def post(signer):
        tls = operator.ssl_context()
        if signer:
            (tmp_path / "client.pem").write_bytes(client_certificate(signer))
            tls.load_cert_chain(tmp_path / "client.pem")
        return httpx.post(f"{operator.url}/admission/stamp", content="{", verify=tls, trust_env=False).status_code

    assert (post(authority), post(None)) == (400, 403)
    with pytest.raises(httpx.TransportError):
        post(new_authority())
    assert httpx.get(f"{operator.url}/healthz", verify=operator.ssl_context(), trust_env=False).status_code == 200


def test_a_validator_is_told_the_clients_certificate(run_operator, registry, tmp_path):
    authority = new_authority()
    (tmp_path / "clients.crt").write_bytes(authority.certificate)
    (tmp_path / "client.pem").write_bytes(client_certificate(authority))
    hookop.on.validate("widgets")(lambda sslpeer, warnings: warnings.append(sslpeer["subject"][0][0][0]))
    operator = run_operator(registry, webhook=False, client_ca=tmp_path / "clients.crt")
    (tls := operator.ssl_context()).load_cert_chain(tmp_path / "client.pem")
    resource = {"group": "test.example", "version": "v1", "resource": "widgets"}
    request = {"uid": "1", "operation": "CREATE", "resource": resource, "object": {"metadata": {"name": "w"}}}
    answer = httpx.post(f"{operator.url}/admission/validate", json={"request": request}, verify=tls, trust_env=False)
    assert answer.json()["response"]["warnings"] == ["commonName"]


def test_a_client_ca_fails_closed_if_uvicorn_stops_heeding_the_connection(
    run_operator, registry, tmp_path, connect, monkeypatch
):
    ignoring_changes = property(lambda protocol: protocol.config.loaded_app, lambda protocol, app: None)
    monkeypatch.setattr(HttpToolsProtocol, "app", ignoring_changes, raising=False)
    (tmp_path / "clients.crt").write_bytes(new_authority().certificate)
    http = connect(run_operator(registry, webhook=False, client_ca=tmp_path / "clients.crt"))
    for route in ("stamp", "validate", "mutate/any"):
        assert http.post(f"/admission/{route}", content="{").status_code == 403
    assert http.get("/healthz").status_code == 200


def test_an_api_server_that_is_set_up_as_in_certs_gets_past_a_client_ca(tmp_path):
    subprocess.run([CERTS / "own-ca/issue.sh", tmp_path, "kube-apiserver"], check=True, capture_output=True)
    for name in ("admission.yaml", "kubeconfig.yaml"):
        text = (CERTS / "client-ca" / name).read_text()
        (tmp_path / name).write_text(text.replace("/etc/kubernetes/webhooks", str(tmp_path)))
    hookop.on.update("configmaps", id="deploy", registry=(registry := hookop.OperatorRegistry()))(lambda: None)
    with (
        ControlPlane(
            controllers=(), api_server_flags=[f"--admission-control-config-file={tmp_path}/admission.yaml"]
        ) as plane,
        Cluster(plane.kubeconfig) as cluster,
        RunningOperator(cluster, registry, client_ca=tmp_path / "ca.crt"),
    ):
        assert cluster.create("configmaps", "c")["metadata"]["annotations"]["hookop.dev/seq"] == "1"


def client_certificate(authority):
    key, now = new_key(), datetime.now(UTC)
    issuer = x509.load_pem_x509_certificate(authority.certificate).subject
    subject = x509.Name.from_rfc4514_string("CN=kube-apiserver")
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    certificate = builder.sign(serialization.load_pem_private_key(authority.key, None), hashes.SHA256())
    return key_pem(key) + certificate.public_bytes(serialization.Encoding.PEM)


@pytest.mark.parametrize(
    ("days", "hosts", "reason"),
    [(0, ["a.svc", "::1"], None), (240, ["a.svc"], None), (245, ["a.svc"], "valid until"), (0, ["b"], "not for b")],
)
def test_a_certificate_is_renewed_in_its_last_third_or_for_a_new_name(days, hosts, reason):
    found = reason_to_renew(self_signed(["a.svc", "::1"]), hosts, datetime.now(UTC) + timedelta(days))
    assert reason in found if reason else found is None


def test_a_damaged_certificate_is_renewed():
    assert "not a PEM" in reason_to_renew(Bundle(KeyPair(b"x", b"y"), b""), [], datetime.now(UTC))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tls_dir": "missing"}, "--tls-dir: cannot read .*tls.crt"),
        ({"client_ca": "missing"}, "--client-ca: cannot read"),
        ({"client_ca": "empty"}, "--client-ca: the file holds no PEM certificate"),
    ],
)
def test_a_bad_file_stops_the_start_and_is_named(run_operator, registry, tmp_path, options, message):
    (tmp_path / "empty").touch()
    with pytest.raises(OperatorError, match=message):
        run_operator(registry, **{flag: tmp_path / name for flag, name in options.items()})


def test_the_script_for_your_own_ca_issues_and_renews_what_the_api_server_accepts(
    cluster, run_operator, registry, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(installed("openssl", "openssl >=3")), prepend=":")
    issue = [CERTS / "own-ca/issue.sh", tmp_path, "localhost"]
    subprocess.run(issue, check=True, capture_output=True)
    port = free_port()
    address = {"listen": f"127.0.0.1:{port}", "webhook_url": f"https://localhost:{port}"}
    operator = run_operator(registry, tls_dir=tmp_path, failure_policy="Fail", **address)
    first = served(operator.url)
    subprocess.run(issue, check=True, capture_output=True)
    edit_until(cluster, lambda: served(operator.url) != first)
    assert published(cluster) == [(tmp_path / "ca.crt").read_bytes()]
