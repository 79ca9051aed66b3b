"""`--shards`: each object is one replica's at a time, and shards move as replicas come and go."""

import signal
import textwrap
from collections import Counter

import pytest

import hookop
from hookop.admission.registration import Registration
from hookop.election.lease import Leases
from hookop.errors import OperatorError
from hookop.kube.errors import UnreachableError
from hookop.testing import wait_until
from tests.support.children import config_map, uid_of, values
from tests.support.crds import crd
from tests.support.processes import run_hookop
from tests.support.releases import CHECKOUT, first_release
from tests.support.rest import listed, metric, names
from tests.support.secrets import texts
from tests.support.shards import LEASE, holders, names_in, one_in_each, recording, resize, spread, working

pytestmark = pytest.mark.usefixtures("info_logs")


def test_shards_move_as_replicas_come_and_go_and_nothing_runs_twice(cluster, member, calls):
    widgets = one_in_each(cluster, 6)
    first = member(recording(calls, "first"), shards=6)
    assert resize(cluster, widgets, 1) == ["first"] * 6
    second, third = (member(recording(calls, label), shards=6) for label in ("second", "third"))
    spread(first, second, third, count=6)
    assert Counter(resize(cluster, widgets, 2)) == {"first": 2, "second": 2, "third": 2}
    assert sorted(Counter(holders(cluster).values()).values()) == [2, 2, 2]
    kept = working(second)
    first.stop()
    spread(second, third, count=6)
    assert Counter(resize(cluster, widgets, 3)) == {"second": 3, "third": 3}
    assert kept < working(second)
    assert Counter((call.name, call.size) for call in calls) == {(n, size): 1 for n in widgets for size in (1, 2, 3)}
    second.stop()
    third.stop()
    assert (holders(cluster), cluster.get("leases", LEASE)["spec"]["holderIdentity"]) == ({}, "")


def in_the_background(calls, label):
    registry = hookop.OperatorRegistry()

    @hookop.on.resume("widgets", registry=registry)
    async def resume(name):
        calls.add(label, what=("resume", name))

    @hookop.on.event("widgets", registry=registry)
    async def hear(name, event):
        if event["type"] != "MODIFIED":
            calls.add(label, what=(event["type"], name))

    @hookop.daemon("widgets", registry=registry)
    async def daemon(name, stopped):
        calls.add(label, what=("start", name))
        await stopped.wait()
        calls.add(label, what=("stop", name))

    return registry


def test_daemons_move_with_their_shard_which_is_resumed_while_the_others_are_left_alone(cluster, member, calls):
    stays, moves = one_in_each(cluster, 2)
    for name in (stays, moves):
        cluster.create("widgets", name, spec={})
    member(in_the_background(calls, "first"))
    calls.wait_for("first", 6)
    second = member(in_the_background(calls, "second"))
    calls.wait_for("second", 3)
    second.stop()
    calls.wait_for("first", 10)

    def of(name, *whats):
        return [(call.handler, call.what[0]) for call in calls if call.what in [(what, name) for what in whats]]

    turns = [("first", "start"), ("first", "stop"), ("second", "start"), ("second", "stop"), ("first", "start")]
    assert (of(moves, "start", "stop"), of(stays, "start", "stop")) == (turns, turns[:1])
    for what in ("resume", None):
        assert of(moves, what, "DELETED") == [("first", what), ("second", what), ("first", what)]
        assert of(stays, what, "DELETED") == [("first", what)]


def with_children(calls, label):
    registry = hookop.OperatorRegistry()

    @hookop.on.sync("widgets", children=["configmaps"], related={"secrets": lambda: "admin"}, registry=registry)
    async def build(name, related, children):
        calls.add(label, name=name, children=len(children["configmaps"]))
        return [config_map(f"{name}-{number}", value=texts(related)) for number in range(3)]

    return registry


def test_children_go_by_their_parent_and_a_related_secret_reaches_every_shard(cluster, member, calls, audit):
    widgets, first = one_in_each(cluster, 2), member(with_children(calls, "first"))
    cluster.create("secrets", "admin", stringData={"k": "one"})
    for name in widgets:
        cluster.create("widgets", name, spec={})
        cluster.wait_converged("widgets", name)
    writes, second = len(audit.writes("configmaps")), member(with_children(calls, "second"))
    spread(first, second)
    assert (calls.wait_for("second").children, len(audit.writes("configmaps"))) == (3, writes)
    for operator, name in zip((first, second), widgets, strict=True):
        [store] = next(each for kind, each in operator._manager.replica.cached().items() if kind.kind == "ConfigMap")[0]
        assert {key.name for key, _ in store.entries()} == {f"{name}-{number}" for number in range(3)}
    cluster.patch("secrets", "admin", stringData={"k": "two"})
    cluster.delete("configmaps", f"{widgets[1]}-0")
    wait_until(lambda: [value for value in values(cluster).values() if value] == ["two"] * 6)


@pytest.mark.parametrize("late", [False, True], ids=["served", "installed later"])
def test_an_index_and_the_cache_hold_every_shards_objects(cluster, member, calls, late):
    kind = f"things.{cluster.namespace}.example"

    def counting(label):
        registry = hookop.OperatorRegistry()
        hookop.index(kind, id="sizes", registry=registry)(lambda name, spec: {name: spec["size"]})

        @hookop.on.change(kind, registry=registry)
        async def count(name, spec, sizes, cache):
            assert list(sizes[name]) == [spec["size"]]
            calls.add(label, seen=(len(sizes), len(cache.list(kind))))

        return registry

    if not late:
        cluster.apply(crd("Thing", group=kind.partition(".")[2]))
    first, second = member(counting("first")), member(counting("second"))
    spread(first, second)
    cluster.apply(crd("Thing", group=kind.partition(".")[2]))
    things = hookop.Resource(kind.partition(".")[2], "v1", "things")
    both = [next(names_in(shard, 2, things, cluster.namespace)) for shard in range(2)]
    for size in (1, 2):
        for name in both:
            (cluster.create if size == 1 else cluster.patch)(kind, name, spec={"size": size})
            cluster.wait_converged(kind, name)
    assert [(call.handler, call.seen) for call in calls[2:]] == [("first", (2, 2)), ("second", (2, 2))]


@pytest.mark.parametrize(("old", "new"), [(1, 2), (2, 3), (2, 1)])
def test_replicas_with_another_number_of_shards_wait_for_the_last_of_the_old(cluster, member, calls, caplog, old, new):
    widgets = one_in_each(cluster, 2)
    olds = [member(recording(calls, "old"), shards=old) for _ in range(old)]
    newer = member(recording(calls, "new"), shards=new, wait=False)
    wait_until(lambda: "Standing by" in caplog.text)
    for size, operator in enumerate(olds):
        assert resize(cluster, widgets, size) == ["old", "old"]
        operator.stop()
    newer.wait_ready()
    assert resize(cluster, widgets, 9) == ["new", "new"]


def test_any_replica_answers_for_any_object_and_says_who_holds_it(cluster, member, calls, connect, editor, widgets):
    first, second = member(recording(calls, "first")), member(recording(calls, "second"))
    spread(first, second)
    resize(cluster, both := one_in_each(cluster, 2), 1)
    http = connect(second, editor)
    assert sorted(names(listed(http))) == sorted(both)
    assert http.post(f"{widgets}/{both[0]}/reconcile").status_code == 202
    theirs, own = (http.get(f"{widgets}/{name}", params={"wait": 60}).json() for name in both)
    assert len(calls.of("first")) == 2
    assert [(each["converged"], each["shard"], each["live"]) for each in (theirs, own)] == [
        (True, 0, False),
        (True, 1, True),
    ]
    held = holders(cluster)
    assert (theirs["heldBy"], own["heldBy"]) == (held[0], held[1])
    assert http.get("/v1/operator").json()["shards"] == [
        {"number": shard, "heldBy": held[shard], "here": shard == 1} for shard in range(2)
    ]
    assert [metric(http, "hookop_shard_held", shard=shard, shards="2") for shard in "01"] == [0, 1]
    assert metric(http, "hookop_objects") == 1


def test_no_loop_elsewhere_can_have_an_object_reconciled(cluster, member, calls, connect, tmp_path):
    (token := tmp_path / "token").write_text("a-token-that-is-long-enough")
    http = connect(member(recording(calls, "first"), reconcile_token_file=token), token.read_text())
    body = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "w", "uid": "u"}, "spec": {}}
    response = http.post("/reconcile", json={"object": body})
    assert (response.status_code, "--shards" in response.text) == (409, True)


def test_deleted_leases_move_no_shard(cluster, member, calls):
    first, second = member(recording(calls, "first")), member(recording(calls, "second"))
    spread(first, second)
    before, uid = holders(cluster), uid_of(cluster, "leases", f"{LEASE}.shard-1")
    cluster.delete("leases", LEASE)  # which owns the others
    wait_until(lambda: uid_of(cluster, "leases", f"{LEASE}.shard-1") != uid and holders(cluster) == before)
    assert resize(cluster, one_in_each(cluster, 2), 1) == ["first", "second"]
    second.stop()
    spread(first)


def test_a_member_that_has_been_removed_stops_with_an_error(cluster, member, calls):
    first = member(recording(calls, "first"))
    [key] = cluster.get("leases", LEASE)["metadata"]["annotations"]
    cluster.patch("leases", LEASE, metadata={"annotations": {key: None}})
    with pytest.raises(OperatorError, match="Lost the Lease"):
        wait_until(first.wait_ready)


def test_writes_to_leases_whose_answers_are_lost_cost_no_shard(cluster, member, calls, monkeypatch):
    send, sent = Leases._send, Counter()

    async def losing(leases, method, name, *more):
        answer = await send(leases, method, name, *more)
        sent[leases, method, name] += 1
        if method != "GET" and sent[leases, method, name] % 3 == 1:
            raise UnreachableError("the answer was lost")
        return answer

    monkeypatch.setattr(Leases, "_send", losing)
    first, second = (member(recording(calls, label), shards=4) for label in ("first", "second"))
    spread(first, second, count=4)
    assert Counter(resize(cluster, one_in_each(cluster, 4), 1)) == {"first": 2, "second": 2}


def test_only_the_holder_of_the_first_shard_keeps_the_webhooks(cluster, member, calls, monkeypatch):
    monkeypatch.setattr("hookop.server.https.UPKEEP_SECONDS", 0.05)
    ensure = Registration._ensure

    def noting(registration, **how):
        calls.add("upkeep", shards=registration._share.working, whole=how["whole"])
        return ensure(registration, **how)

    monkeypatch.setattr(Registration, "_ensure", noting)
    first = member(recording(calls, "first"), webhook=True)
    spread(first, member(recording(calls, "second"), webhook_url=first.url))
    wait_until(lambda: {frozenset({0}), frozenset({1})} <= {call.shards for call in calls})
    assert {(*call.shards, call.whole) for call in calls if len(call.shards) == 1} == {(0, True), (1, False)}


SIGNING = """
    import os, hookop

    @hookop.on.create("widgets")
    @hookop.on.update("widgets")
    async def deploy(spec, logger):
        logger.info("at work on %s", spec["size"])
        return os.getpid()
"""


@pytest.fixture
def start(cluster, spawn, own_kubeconfig, tmp_path):
    (handlers := tmp_path / "handlers.py").write_text(textwrap.dedent(SIGNING))
    flags = ["-n", cluster.namespace, "--listen=127.0.0.1:0", "--lease-duration=8", "--kubeconfig", own_kubeconfig]
    return lambda *more, code=CHECKOUT: spawn("run", handlers, *flags, *more, env={"PYTHONPATH": str(code)}, cwd=code)


def test_a_frozen_replica_delays_only_its_own_objects_and_exits_as_it_wakes(cluster, start):
    first, second = start("--shards=2").wait_ready(), start("--shards=2").wait_ready()
    (own, lost), pid = one_in_each(cluster, 2), first.process.pid
    assert resize(cluster, [own, lost], 1) == [pid, second.process.pid]
    second.process.send_signal(signal.SIGSTOP)
    cluster.patch("widgets", lost, spec={"size": 2})
    assert resize(cluster, [own], 3) == [pid]
    assert cluster.wait_converged("widgets", lost)["status"]["deploy"] == pid
    assert first.log.index("at work on 3") < first.log.index("it was silent") < first.log.index("at work on 2")
    second.process.send_signal(signal.SIGCONT)
    assert second.process.wait(60) == 1
    assert "Lost the Lease" in second.log and "at work on 2" not in second.log


def test_the_replacement_of_a_killed_replica_moves_no_shard_of_the_others(start):
    first, second = start("--shards=6").wait_ready(), start("--shards=6").wait_ready()
    first.wait_for("Handed over")
    second.kill()
    start("--shards=6").wait_for("took shards 3, 4, 5 of 6")
    assert first.log.count("Handing over") == 1


def test_the_first_release_and_sharded_replicas_take_turns(cluster, start, tmp_path):
    old = first_release(tmp_path)
    widgets, earlier = one_in_each(cluster, 2), start(code=old).wait_ready()
    (sharded := start("--shards=2")).wait_for("Standing by")
    assert resize(cluster, widgets, 1) == [earlier.process.pid] * 2
    assert earlier.stop() == 0
    assert resize(cluster, widgets, 2) == [sharded.process.pid] * 2
    (earlier := start(code=old)).wait_for("Standing by")
    assert resize(cluster, widgets, 3) == [sharded.process.pid] * 2
    assert sharded.stop() == 0
    assert resize(cluster, widgets, 4) == [earlier.process.pid] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--shards=0"], "--shards takes a whole number from 1 to 256, not 0."),
        (["run", "--shards=257"], "from 1 to 256, not 257."),
        (["run", "--shards=2", "--standalone"], "Give --shards or --standalone, not both."),
        (["serve", "--shards=2"], "--shards needs `hookop run`"),
    ],
)
def test_what_cannot_be_sharded_is_refused(arguments, message):
    done = run_hookop(*arguments)
    assert (done.returncode, message in done.stderr) == (1, True)
