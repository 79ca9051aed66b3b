"""Moving a kind from v1alpha1 to v1, with live objects and children."""

import base64
import contextlib
import itertools
import json
import ssl
from urllib.parse import urlsplit

import pytest

import hookop
from hookop.core import converted
from hookop.local.processes import free_port
from hookop.testing import ApiError, wait_until
from hookop.tls.certificates import certificates, self_signed
from tests.support.disks import Alpha, Stable, disks, up
from tests.support.processes import run_hookop

CRDS = "customresourcedefinitions"


@pytest.fixture
def release(cluster, group, calls, run_operator):
    """`release("v1alpha1", "v1")` stops the last operator, and starts one with these versions."""
    running = []

    def start(*versions, handles=None, tls_dir=None, **options):
        for each in running:
            each.stop()
        hookop.set_default_registry(registry := hookop.OperatorRegistry())
        kind = disks(group, *versions, **options).at(handles or versions[-1])

        def mebibytes(spec):
            return spec and (up(spec) if isinstance(spec, Alpha) else spec).storage.mebibytes

        @hookop.on.change(kind, id="provision")
        def provision(name, spec, old: kind.model | None):
            calls.add("provision", name=name, old=mebibytes(old), new=mebibytes(spec))
            return mebibytes(spec)

        hookop.on.update(kind, id="own", field="spec.owner")(lambda name: calls.add("own", name=name))
        hookop.on.update(kind, id="left_out", labels={"no": "such"})(lambda name: calls.add("left_out", name=name))

        @hookop.on.sync(kind, id="claims", children={"configmaps": "Recreate"}, after=["provision"])
        def claims(name, spec):
            data = {"mebibytes": str(mebibytes(spec))}
            return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}]

        running.append(run_operator(registry, tls_dir=tls_dir, failure_policy="Fail"))
        return kind, running[-1]

    yield start
    # While there is one to convert: the garbage collector would wait for a kind that cannot be listed.
    cluster.delete(CRDS, f"disks.{group}")
    cluster.wait_gone(CRDS, f"disks.{group}")


def settled(cluster, kind, name):
    """Once the operator has come to it at this version."""
    cluster.wait_for(kind, name, lambda body: kind.api_version + '"' in body.meta["annotations"]["hookop.dev/progress"])
    return cluster.wait_converged(kind, name)


def runs(calls):
    found = sorted(
        (call.handler, call.name, *filter(None, [vars(call).get("old"), vars(call).get("new")])) for call in calls
    )
    calls.clear()
    return found


def write(folder, bundle):
    files = {"tls.crt": bundle.serving.certificate, "tls.key": bundle.serving.key, "ca.crt": bundle.trusted}
    for name, content in files.items():
        (folder / name).write_bytes(content)


def test_a_move_to_v1_through_a_rotation_of_the_ca_reruns_only_what_was_edited(
    cluster, group, release, calls, tmp_path, monkeypatch
):
    monkeypatch.setattr("hookop.server.https.UPKEEP_SECONDS", 0.3)
    write(tmp_path, self_signed(["127.0.0.1"]))
    alpha, operator = release("v1alpha1", tls_dir=tmp_path)
    names = {"exact": "5Mi", "respelt": "2Gi", "edited": "1Gi"}
    for name, size in names.items():
        cluster.create(alpha, name, spec={"size": size, "owner": "ops"})
    ready = {name: settled(cluster, alpha, name)["status"] for name in names}
    children = {name: cluster.get("configmaps", name)["metadata"]["uid"] for name in ("exact", "respelt")}
    operator.__exit__()
    cluster.patch(alpha, "edited", spec={"size": "3Gi"})
    calls.clear()

    stable, operator = release("v1alpha1", "v1", tls_dir=tmp_path)
    moved = {name: settled(cluster, stable, name) for name in names}
    assert runs(calls) == [("provision", "edited", 1024, 3072)]
    assert moved["respelt"]["spec"]["storage"] == {"mebibytes": 2048, "tier": "slow"}
    assert cluster.get(alpha, "respelt")["spec"] == {"size": "2Gi", "owner": "ops"}
    for name, uid in children.items():
        child = cluster.wait_for(
            "configmaps", name, lambda c: c.meta["ownerReferences"][0]["apiVersion"] == f"{group}/v1"
        )
        assert (child["metadata"]["uid"], moved[name]["status"]) == (uid, ready[name])

    # Each of these writes and reads is converted, and would raise if the API server did not trust the operator.
    write(tmp_path, new := self_signed(["127.0.0.1"]))
    sizes, address = itertools.count(10), urlsplit(operator.url)

    def rotated():
        size = next(sizes)
        cluster.patch(alpha, "edited", spec={"size": f"{size}Mi"})
        assert cluster.get(stable, "edited")["spec"]["storage"]["mebibytes"] == size
        served = certificates(ssl.get_server_certificate((address.hostname, address.port)).encode())
        config = cluster.get(CRDS, f"disks.{group}")["spec"]["conversion"]["webhook"]["clientConfig"]
        if served == [new.serving.certificate]:
            monkeypatch.setattr("hookop.admission.registration.LINGER_SECONDS", 0)
        return base64.b64decode(config["caBundle"]) == new.trusted

    wait_until(rotated, "the new CA to be the only one")
    assert rotated()
    assert settled(cluster, stable, "edited")["status"]["provision"] == next(sizes) - 1
    assert {call.name for call in calls} == {"edited"}

    # Every object is stored at v1 by now, so the old version can go.
    calls.clear()
    cluster.patch(CRDS, f"disks.{group}", subresource="status", status={"storedVersions": ["v1"]})
    stable, _ = release("v1", tls_dir=tmp_path)
    assert [settled(cluster, stable, name)["spec"] for name in children] == [moved[name]["spec"] for name in children]
    assert runs(calls) == []


def test_what_only_the_new_version_can_say_is_news_and_a_rollback_loses_none_of_it(cluster, release, calls):
    alpha, _ = release("v1alpha1", "v1", handles="v1alpha1", storage="v1alpha1")
    stable = alpha.at("v1")
    for name in ("plain", "fast"):
        cluster.create(alpha, name, spec={"size": "1024Mi"})
        settled(cluster, alpha, name)
    cluster.patch(stable, "fast", spec={"storage": {"tier": "fast"}})
    settled(cluster, alpha, "fast")
    calls.clear()

    release("v1alpha1", "v1")
    assert [settled(cluster, stable, name)["spec"]["storage"]["tier"] for name in ("plain", "fast")] == ["slow", "fast"]
    assert runs(calls) == [("provision", "fast", 1024, 1024)]

    release("v1alpha1", "v1", handles="v1alpha1")
    assert settled(cluster, alpha, "plain")["spec"] == {"size": "1024Mi"}
    cluster.patch(alpha, "fast", spec={"size": "2Gi"})
    settled(cluster, alpha, "fast")
    assert {call.name for call in calls} == {"fast"}
    assert cluster.get(stable, "fast")["spec"]["storage"] == {"mebibytes": 2048, "tier": "fast"}


def test_a_stored_object_that_no_longer_fits_fails_no_list_and_is_left_as_it_is(cluster, release, calls, audit, caplog):
    alpha, _ = release("v1alpha1")
    for name in ("good", "bad", "worse"):
        cluster.create(alpha, name, spec={"size": "1Gi"})
        settled(cluster, alpha, name)
    for name, size in (("bad", "huge"), ("worse", "0Gi")):
        cluster.patch(alpha, name, spec={"size": size})
        cluster.wait_for(
            alpha,
            name,
            lambda body: (
                body.status["conditions"][0]["reason"] in ("Failed", "Retrying")
                and body.status["observedGeneration"] == 2
            ),
        )
    calls.clear()

    stable, _ = release("v1alpha1", "v1")
    writes = audit.writes("disks", "bad")
    settled(cluster, stable, "good")
    assert [each["spec"] == {"replicas": 1} for each in cluster.list(stable)] == [True, False, True]
    assert "Not handled, because its spec cannot be converted from v1alpha1" in caplog.text
    shown = run_hookop("status", f"{stable}/bad", "-n", cluster.namespace, "-o", "json").stdout
    assert "unreadable" in shown and "give Gi or Mi" in shown
    assert (runs(calls), audit.writes("disks", "bad")) == ([], writes)
    assert cluster.get("configmaps", "bad")["data"] == {"mebibytes": "1024"}

    # Someone's write stores the placeholder. One is mended at its old version, and the other at the new.
    cluster.patch(stable, "bad", metadata={"labels": {"seen": "yes"}})
    assert cluster.get(alpha, "bad")["spec"] == {"size": "huge"}
    cluster.patch(alpha, "bad", spec={"size": "4Gi"})
    accepted = {"annotations": {converted.KEY: None}}
    cluster.patch(stable, "worse", spec={"storage": {"mebibytes": 7}}, metadata=accepted)
    assert [settled(cluster, stable, name)["status"]["provision"] for name in ("bad", "worse")] == [4096, 7]


def test_server_side_apply_works_at_both_versions(cluster, release, kubectl):
    stable, _ = release("v1alpha1", "v1")

    def apply(kind, manager, spec):
        manifest = {"apiVersion": kind.api_version, "kind": "Disk", "metadata": {"name": "d"}, "spec": spec}
        kubectl("apply", "--server-side", f"--field-manager={manager}", "-f", "-", stdin=json.dumps(manifest))
        return Stable(**settled(cluster, stable, "d")["spec"]).model_dump(exclude_defaults=True)

    alpha = stable.at("v1alpha1")
    assert apply(alpha, "old", {"size": "1Gi", "owner": "ops"}) == {"storage": {"mebibytes": 1024}, "owner": "ops"}
    assert apply(stable, "new", {"storage": {"mebibytes": 1024}})["owner"] == "ops"
    cluster.patch(stable, "d", spec={"replicas": 3})
    assert apply(alpha, "old", {"size": "1Gi"}) == {"storage": {"mebibytes": 1024}, "replicas": 3}


def test_before_an_operator_has_started_a_write_that_needs_it_fails_and_loses_nothing(
    cluster, group, release, registry
):
    stable = disks(group, "v1alpha1", "v1")
    cluster.apply(stable)
    with pytest.raises(ApiError, match="operator-not-started"):
        cluster.create(stable.at("v1alpha1"), "d", spec={"size": "1Gi"})
    release("v1alpha1", "v1")

    def created():
        with contextlib.suppress(ApiError):
            return cluster.create(stable.at("v1alpha1"), "d", spec={"size": "1Mi"})

    assert converted.KEY not in wait_until(created)["metadata"]["annotations"]


def test_a_standby_converts_and_a_move_works_under_serve_and_watch(
    cluster, group, services, release, calls, own_kubeconfig
):
    alpha, operator = release("v1alpha1")
    cluster.create(alpha, "d", spec={"size": "1Gi"})
    settled(cluster, alpha, "d")
    operator.__exit__()
    calls.clear()

    hookop.set_default_registry(registry := hookop.OperatorRegistry())
    stable = disks(group, "v1alpha1", "v1")
    hookop.on.change(stable, id="provision")(
        lambda name, spec: calls.add("provision", name=name, new=spec.storage.mebibytes)
    )
    # The API server reaches only the standby, and the loop only the leader.
    address = f"127.0.0.1:{free_port()}"
    options = {"standalone": False, "kubeconfig": str(own_kubeconfig), "webhook": False}
    leader = services.serve(registry, leads=False, **options)
    wait_until(lambda: leader._manager.replica.leading)
    services.serve(registry, leads=False, listen=address, webhook_url=f"https://{address}", **options)
    services.watch()

    def is_converted():
        with contextlib.suppress(ApiError):
            return cluster.get(stable, "d")

    wait_until(is_converted)
    settled(cluster, stable, "d")
    assert runs(calls) == []
    cluster.patch(alpha, "d", spec={"size": "2Gi"})
    settled(cluster, stable, "d")
    assert runs(calls) == [("provision", "d", 2048)]
