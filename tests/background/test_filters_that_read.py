"""A filter that reads an index or the cache is asked again when what it read changes, and only then."""

import pytest

import hookop
from hookop.background.filter_trigger import FilterTrigger
from hookop.handlers.indices import put
from hookop.handlers.reads import reads
from hookop.testing import wait_until
from tests.support.objects import FINALIZER, pass_a_marker


@pytest.fixture
def permits():
    @hookop.index("gadgets", id="permits")
    def index(name, spec):
        return {name: spec.get("open", True)}


def permitted(name, permits):
    return any(permits.get(name, ()))


def test_every_kind_of_handler_starts_once_an_index_lets_it(cluster, registry, run_operator, calls, permits):
    hookop.on.create("widgets", id="create", when=permitted)(lambda: calls.add("create"))
    hookop.on.resume("widgets", id="resume", when=permitted)(lambda: calls.add("resume"))
    hookop.on.sync("widgets", id="sync", children=["configmaps"], when=permitted)(lambda: calls.add("sync"))
    hookop.timer("widgets", id="timer", interval=600, when=permitted)(lambda: calls.add("timer"))
    cluster.create("widgets", "w", spec={})
    run_operator(registry)
    assert not calls
    cluster.create("gadgets", "w", spec={})
    for handler in ("create", "resume", "sync", "timer"):
        calls.wait_for(handler)


@pytest.mark.parametrize(
    "rule",
    [
        {"labels": {"tier": lambda value, permits: value in permits}},
        {"field": "spec.tier", "value": lambda value, permits: value in permits},
        {"when": lambda permits: len(permits) > 0},
        {"when": lambda cache, namespace: cache.get("gadgets", "gold", namespace)},
        {"when": lambda cache, namespace: cache.list("gadgets", namespace)},
        {"when": lambda cache: cache.list("gadgets")},
    ],
    ids=["label", "value", "len", "get", "list in a namespace", "list"],
)
def test_an_object_that_nothing_matched_is_taken_up(cluster, registry, run_operator, calls, permits, rule):
    hookop.on.create("widgets", id="create", **rule)(lambda: calls.add("create"))
    cluster.create("widgets", "w", metadata={"labels": {"tier": "gold"}}, spec={"tier": "gold"})
    run_operator(registry, webhook=False)
    assert not calls
    cluster.create("gadgets", "gold", spec={})
    calls.wait_for("create")


def test_an_edit_that_a_filter_held_back_is_handled_when_it_lets_go(cluster, registry, run_operator, calls, permits):
    hookop.on.create("widgets", id="create")(lambda: None)
    hookop.on.update("widgets", id="update", when=permitted)(lambda spec: calls.add("update", size=spec["size"]))
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.create("gadgets", "w", spec={"open": False})
    run_operator(registry)
    cluster.patch("widgets", "w", spec={"size": 2})
    cluster.wait_converged("widgets", "w")
    pass_a_marker(cluster, spec={})
    cluster.patch("gadgets", "w", spec={"open": True})
    assert calls.wait_for("update").size == 2


@pytest.mark.parametrize("declare", [hookop.on.delete, hookop.daemon], ids=["delete", "daemon"])
def test_the_finalizer_follows_the_index_both_ways(cluster, registry, run_operator, permits, declare):
    @declare("widgets", when=permitted)
    async def holds(**arguments):
        await arguments["stopped"].wait()

    cluster.create("widgets", "w", spec={})
    run_operator(registry)
    cluster.create("gadgets", "w", spec={})
    cluster.wait_for("widgets", "w", lambda body: FINALIZER in body.meta["finalizers"])
    cluster.delete("gadgets", "w")
    cluster.wait_for("widgets", "w", lambda body: not body.meta.get("finalizers"))


def test_only_a_real_change_to_what_was_read_asks_again(cluster, registry, run_operator, calls, permits):
    def never(name, namespace, permits, cache):
        calls.add(name)
        return permitted(name, permits) or cache.get("gadgets", "read", namespace)["spec"].get("go")

    hookop.on.create("widgets", id="create", when=never)(lambda: None)
    cluster.create("widgets", "w", spec={})
    cluster.create("widgets", "last", spec={})
    cluster.create("gadgets", "w", spec={"open": False})
    cluster.create("gadgets", "read", spec={})
    run_operator(registry)
    before = len(calls.of("w"))
    cluster.create("gadgets", "another", spec={})
    cluster.patch("gadgets", "w", spec={"colour": "red"})
    cluster.patch("gadgets", "read", metadata={"annotations": {"other.hookop.dev/progress": "bookkeeping"}})
    cluster.create("gadgets", "last", spec={})
    cluster.wait_converged("widgets", "last")
    assert len(calls.of("w")) == before


def test_what_an_object_read_is_forgotten_when_it_goes(cluster, registry, run_operator, permits):
    hookop.on.create("widgets", id="create", when=permitted)(lambda: None)
    cluster.create("widgets", "w", spec={})
    observers = run_operator(registry)._manager.replica.context.executor.observers
    trigger = next(each for each in observers if isinstance(each, FilterTrigger))
    assert trigger._readers
    cluster.delete("widgets", "w")
    wait_until(lambda: not (trigger._readers or trigger._asked), "it to be forgotten")


def test_a_loop_in_another_process_is_told_to_come_back(cluster, registry, services):
    hookop.on.create("widgets", id="create", when=lambda name, cache: name == "w" and not cache.list("widgets"))(
        lambda: None
    )
    bodies = [cluster.create("widgets", name, spec={}) for name in ("w", "reads-nothing")]
    client = services.client(services.serve(registry, webhook=False))
    replies = [client.post("/reconcile", json={"object": body, "hookop": {}}).json() for body in bodies]
    assert [bool(reply.get("resyncAfterSeconds")) for reply in replies] == [True, False]


@pytest.mark.parametrize(
    ("read", "woken_by"),
    [
        (lambda index: index.get("a"), {"value", "removal"}),
        (lambda index: "b" in index, {"key"}),
        (len, {"key", "removal"}),
        (list, {"key", "removal"}),
        (lambda index: index.values(), {"value", "key", "removal"}),
        (lambda index: index.items(), {"value", "key", "removal"}),
    ],
)
def test_a_change_to_an_index_bears_on_the_reads_that_could_see_it(read, woken_by):
    changes = {"nothing": {"a": 1}, "value": {"a": 2}, "key": {"a": 1, "b": 1}, "removal": {}}
    for name, entries in changes.items():
        put(index := hookop.Index(), "source", {"a": 1})
        token = reads.set(noted := set())
        read(index)
        reads.reset(token)
        assert bool(noted.intersection(put(index, "source", entries))) == (name in woken_by), name


def test_a_change_while_a_slow_sync_handler_runs_is_not_lost(
    cluster, registry, run_operator, calls, gate, permits, monkeypatch
):
    monkeypatch.setattr("hookop.children.middleware._PATIENCE", 0.01)

    @hookop.on.sync("widgets", id="gated", children=["configmaps"], when=permitted)
    def gated():
        calls.add("gated")

    @hookop.on.sync("widgets", id="slow", children=["secrets"])
    def slow(name):
        if name == "w" and calls.of("hold"):
            gate.hold_sync()

    cluster.create("widgets", "w", spec={})
    operator = run_operator(registry, webhook=False)
    cluster.wait_converged("widgets", "w")
    pass_a_marker(cluster, spec={})
    calls.add("hold")
    cluster.patch("widgets", "w", metadata={"finalizers": ["test.example/no-change"]})  # so no write follows the run
    gate.wait_reached()
    cluster.create("gadgets", "w", spec={})
    wait_until(lambda: "w" in operator._manager.replica.context.executor.shared["permits"])
    pass_a_marker(cluster, spec={})
    gate.open()
    wait_until(lambda: calls.of("gated"), "the filter to be asked again", 10)
