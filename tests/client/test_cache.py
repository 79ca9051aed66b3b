"""`cache` holds children and related kinds too."""

import pytest

import hookop
from hookop.testing import ApiError, wait_until
from tests.support.accounts import rule, token_for
from tests.support.objects import logged


@pytest.fixture
def family():
    """Each gadget has a ConfigMap for a child, and reads a Secret."""

    @hookop.on.sync("gadgets", children=["configmaps"], related={"secrets": lambda: "picked"})
    def build(name):
        return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}]


def names(bodies):
    return sorted(body.meta["name"] for body in bodies)


@pytest.mark.parametrize("split", [False, True], ids=["run", "serve"])
def test_filters_that_read_a_child_or_a_related_kind_are_woken(
    cluster, registry, run_operator, services, family, calls, monkeypatch, split
):
    monkeypatch.setattr("hookop.background.filter_trigger._POLL_SECONDS", 0.1)
    for kind in ("configmaps", "secrets"):

        @hookop.on.create(
            "widgets", id=kind, param=kind, when=lambda cache, param, namespace: cache.get(param, "g", namespace)
        )
        def found(cache, param):
            calls.add(param, names=names(cache.list(param)))

    cluster.create("configmaps", "no-child")
    cluster.create("secrets", "unpicked")
    cluster.create("widgets", "w", spec={})
    if split:
        operator = services.serve(registry)
        services.watch()
        operator.wait_ready()
    else:
        run_operator(registry, webhook=False)
    assert not calls
    cluster.create("gadgets", "g", spec={})
    assert calls.wait_for("configmaps").names == ["g"]
    cluster.wait_converged("widgets", "w")
    cluster.create("secrets", "g")
    assert calls.wait_for("secrets").names == ["g", "unpicked"]


def test_a_kind_with_two_watches_shows_what_either_holds_once(cluster, registry, run_operator, calls):
    @hookop.on.sync("gadgets", children=["secrets"], related={"secrets": lambda: "related"})
    def build():
        both = {"name": "both", "labels": {"shared": "yes"}}
        return [{"apiVersion": "v1", "kind": "Secret", "metadata": each} for each in ({"name": "child"}, both)]

    hookop.on.ready(id="ready")(lambda cache: calls.add("ready", cache=cache))
    settings = hookop.OperatorSettings()
    settings.watching.label_selectors["secrets"] = "shared"
    cluster.create("secrets", "related", metadata={"labels": {"shared": "yes"}})
    cluster.create("secrets", "neither")
    cluster.create("gadgets", "g", spec={})
    run_operator(registry, webhook=False, settings=settings)
    cache = calls.wait_for("ready").cache
    wait_until(lambda: names(cache.list("secrets")) == ["both", "child", "related"])
    assert cache.get("secrets", "child", cluster.namespace) and cache.get("secrets", "related", cluster.namespace)


def test_a_standby_admits_by_related_kinds_too(cluster, registry, replica, family):
    @hookop.on.validate("widgets")
    def refuse(cache):
        raise hookop.AdmissionError(f"it holds {names(cache.list('secrets'))}")

    def refusal():
        try:
            cluster.request("POST", cluster.url("widgets"), widget, query={"dryRun": "All"})
        except ApiError as error:
            return "it holds" in error.message and error.message
        return None

    widget = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "w"}}
    cluster.create("secrets", "known")
    cluster.create("leases", "hookop-default", spec={"holderIdentity": "another", "leaseDurationSeconds": 3600})
    replica(registry, webhook=True, wait=False)
    assert "'known'" in wait_until(refusal)


def test_a_server_that_may_not_watch_a_kind_starts_without_it(
    cluster, control_plane, registry, services, family, tmp_path, caplog
):
    hookop.on.create("gadgets", id="reads")(lambda cache: None)
    token = token_for(cluster, "server", [rule("gadgets", "*"), rule("configmaps", "list watch", "")])
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "k", {"token": token})
    cache = services.serve(registry, kubeconfig=str(kubeconfig), webhook=False)._manager._executor.shared["cache"]
    logged(caplog, "`cache` will not hold secrets, as this account may not list secrets")
    assert cache.list("configmaps") == []
    with pytest.raises(LookupError, match=r"watched: configmaps, gadgets.test.example$"):
        cache.list("secrets")
