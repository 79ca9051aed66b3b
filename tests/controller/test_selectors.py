"""Memory follows the objects that are used."""

import asyncio

import pytest

import hookop
from hookop.core.resources import Resource
from hookop.handlers.catalog import Catalog
from hookop.handlers.selectors import implied
from hookop.kube import pages
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.testing import wait_until
from tests.support.children import config_map, values
from tests.support.proxy import Proxy

MAPS = Resource("", "v1", "configmaps", kind="ConfigMap")
MINE, OTHERS = {"labels": {"mine": "yes"}}, {"labels": {"mine": "no"}}


def stored(operator, plural):
    informers = operator._manager.replica.context.informers
    stores = {each.handler.store for each in informers.reflectors if each.resource.plural == plural}
    return sorted(key.name for store in stores for key, _ in store.entries())


@pytest.mark.parametrize(
    ("filters", "selector"),
    [
        ([{"a": "x"}, {"a": "y", "b": "z"}], "a in (x,y)"),
        ([{"a": "x", "example.com/b": hookop.ABSENT}], "a in (x),!example.com/b"),
        ([{"a": "x"}, {"a": hookop.PRESENT}], "a"),
        ([{"a": ""}, {"a": "no, such (value)"}], "a"),
        ([{"a": "x"}, {"a": hookop.ABSENT}], ""),
        ([{"a": "x"}, {}], ""),
        ([{"a": str.isdigit, "not a key": "x"}], ""),
    ],
)
def test_a_selector_leaves_out_only_what_no_handler_matches(registry, filters, selector):
    for number, labels in enumerate(filters):
        hookop.on.event("configmaps", id=str(number), labels=labels)(lambda: None)
    (handlers,) = Catalog.of(registry, [MAPS])
    assert implied(handlers) == selector


def test_a_narrowed_watch_keeps_only_what_matches_and_its_handlers_cannot_tell(cluster, registry, run_operator, calls):
    hookop.on.event("configmaps", **MINE)(lambda type, name: calls.add("event", seen=(type, name)))  # noqa: A006
    hookop.on.index("configmaps", id="names", **MINE)(lambda name: {name: None})
    hookop.on.event("widgets", id="read")(lambda names: calls.add("read", names=sorted(names)))
    cluster.create("configmaps", "old", metadata=MINE)
    cluster.create("configmaps", "joins", metadata=OTHERS)
    operator = run_operator(registry)
    assert stored(operator, "configmaps") == ["old"]
    cluster.patch("configmaps", "joins", metadata=MINE)
    cluster.patch("configmaps", "old", metadata=OTHERS)
    cluster.create("configmaps", "new", metadata=MINE)
    cluster.delete("configmaps", "new")
    calls.wait_for("event", 4)
    expected = [(None, "old"), ("MODIFIED", "joins"), ("ADDED", "new"), ("DELETED", "new")]
    assert [call.seen for call in calls] == expected
    cluster.create("widgets", "w")
    assert calls.wait_for("read").names == stored(operator, "configmaps") == ["joins"]


def test_after_a_gap_an_object_that_only_left_the_selector_is_not_taken_for_deleted(
    cluster, control_plane, registry, run_operator, calls, tmp_path
):
    hookop.on.event("configmaps", **MINE)(lambda type, name: calls.add("event", seen=(type, name)))  # noqa: A006
    for name in ("left", "deleted"):
        cluster.create("configmaps", name, metadata=MINE)
    with Proxy(control_plane.url) as proxy:
        config = control_plane.write_kubeconfig(tmp_path / "config", {"token": control_plane.token}, server=proxy.url)
        operator = run_operator(registry, kubeconfig=str(config), webhook=False)
        (reflector,) = operator._manager.replica.context.informers.reflectors
        proxy.cut()
        wait_until(lambda: reflector.failing_since, "the watch to break")
        cluster.patch("configmaps", "left", metadata=OTHERS)
        cluster.delete("configmaps", "deleted")
        reflector._version = None  # as after a 410
        proxy.restore()
        wait_until(lambda: not stored(operator, "configmaps"), "the new list")
        operator.stop()
    assert [call.seen for call in calls if call.seen[0]] == [("DELETED", "deleted")]


@pytest.mark.parametrize("reason", ["cache", "related", "memo", "patch", "finalizer", "setting"])
def test_a_watch_is_not_narrowed_where_that_could_show(cluster, registry, run_operator, reason):
    settings = hookop.OperatorSettings()
    settings.watching.narrow = reason != "setting"
    handler = {"memo": lambda memo: None, "patch": lambda patch: None}.get(reason, lambda: None)
    (hookop.on.delete if reason == "finalizer" else hookop.on.event)("configmaps", **MINE)(handler)
    if reason == "related":
        hookop.on.sync("widgets", id="sync", related={"secrets": lambda cache=None: None})(lambda: None)
    if reason == "cache":
        hookop.on.create("widgets")(lambda cache: None)
    cluster.create("configmaps", "other")
    assert stored(run_operator(registry, settings=settings), "configmaps") == ["other"]


def test_a_sub_handler_that_takes_the_cache_finds_it_whole(cluster, registry, run_operator):
    hookop.on.event("configmaps", **MINE)(lambda: None)

    @hookop.on.create("widgets", id="parent")
    def parent():
        hookop.register(lambda cache: [each.metadata.name for each in cache.list("configmaps")], id="sub")

    cluster.create("configmaps", "other")
    assert stored(run_operator(registry), "configmaps") == []
    cluster.create("widgets", "w")
    assert cluster.wait_converged("widgets", "w")["status"] == {"parent/sub": ["other"]}


@pytest.mark.parametrize("split", [False, True])
def test_selectors_in_the_settings_narrow_handled_and_related_kinds(cluster, registry, run_operator, services, split):
    @hookop.on.sync("widgets", children=["configmaps"], related={"secrets": lambda name: {}})
    def maps(name, related):
        return [config_map(name, value=",".join(sorted(related["secrets"])))]

    settings = hookop.OperatorSettings()
    settings.watching.label_selectors["widgets"] = "mine=yes"
    settings.watching.field_selectors[("v1", "secrets")] = "type=example.com/ours"
    cluster.create("secrets", "ours", type="example.com/ours")
    cluster.create("secrets", "theirs")
    cluster.create("widgets", "other")
    cluster.create("widgets", "w", metadata=MINE)
    if split:
        services.serve(registry, settings=settings)
        services.watch().wait_ready()
    else:
        run_operator(registry, settings=settings)
    assert values(cluster) == {"w": "ours"}


def test_a_page_is_bounded_in_bytes_even_where_large_objects_follow_small_ones(cluster, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 20_000)
    sizes = {f"m{number:02}": 10 if number < 30 else 9000 for number in range(50)} | {"m99": 100_000}
    for name, size in sizes.items():
        cluster.create("configmaps", name, data={"text": "x" * size})

    async def listed():
        async with Client(DefaultLogin(str(cluster.kubeconfig))) as client:
            return [page async for page in pages.pages(client, MAPS, cluster.namespace)]

    found = asyncio.run(listed())
    assert [item["metadata"]["name"] for page in found for item in page.items] == list(sizes)
    assert all(page.size <= 40_000 or len(page.items) == 1 for page in found)
