"""A handler that hangs is named, with its line, and each that is behind it says what it waits for."""

import asyncio
import contextlib
import functools
import inspect
import json
import re
import runpy
import threading
from collections import deque
from pathlib import Path

import pytest
from typer.testing import CliRunner

import hookop
from hookop.cli import app
from hookop.core import running
from hookop.testing import wait_until
from tests.support.accounts import rule, token_for
from tests.support.rest import listed, metric

RUNNING = "hookop.dev/running"


def line_of(fn, text):
    lines, first = inspect.getsourcelines(fn)
    number = first + next(at for at, line in enumerate(lines) if text in line)
    return f"test_running.py:{number} in {fn.__qualname__}"


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def start(registry, run_operator, connect, editor):
    def started(slow_seconds=3600, **execution):
        settings = hookop.OperatorSettings()
        for name, value in (execution | {"slow_seconds": slow_seconds}).items():
            setattr(settings.execution, name, value)
        return connect(run_operator(registry, settings=settings), editor)

    return started


def until(http, path, condition):
    last = {}
    wait_until(lambda: last.update(http.get(path).json()) or condition(last), lambda: f"the condition in {last}")
    return last


def handlers(report):
    return {each["id"]: each for each in report["handlers"]}


def status(cluster, *arguments):
    return CliRunner().invoke(app, ["status", *arguments, "-n", cluster.namespace], catch_exceptions=False).stdout


def stuck_in_a_thread(release, password):
    release.wait()


async def stuck_on_the_loop(release, password):
    while not release.is_set():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("style", ["plain", "async", "sub-handler", "sync"])
def test_a_hanging_handler_is_named_everywhere_with_its_line_and_no_value(
    cluster, start, release, widgets, caplog, style
):
    def plain():
        stuck_in_a_thread(release, "hunter2")

    async def awaiting():
        await stuck_on_the_loop(release, "hunter2")

    def parent():
        hookop.register(plain, id="step")

    decorator = hookop.on.sync if style == "sync" else hookop.on.change
    decorator("widgets", id="hangs")({"async": awaiting, "sub-handler": parent}.get(style, plain))
    decorator("widgets", id="behind")(lambda: None)
    line = line_of(stuck_on_the_loop, "await") if style == "async" else line_of(stuck_in_a_thread, "wait()")
    http = start(slow_seconds=0.2)
    cluster.create("widgets", "w")

    found = until(http, f"{widgets}/w", lambda it: len(it["handlers"]) == 2 and line in str(it["calls"]))
    hangs, behind = handlers(found)["hangs"], handlers(found)["behind"]
    assert found["live"] and hangs["runningSince"] and hangs["waiting"] is None
    assert (behind["runningSince"], behind["waitsFor"]) == (None, "handler") and "waits for hangs" in behind["waiting"]
    call = found["calls"][-1]
    assert call["handler"] == ("hangs/step" if style == "sub-handler" else "hangs") and call["at"].endswith(line)
    assert "test_running.py" in call["stack"][0] and not any("hookop/" in each for each in call["stack"])
    assert [each["at"] for each in listed(http, namespace=cluster.namespace)[0]["calls"]][-1] is None

    labels = {"resource": "widgets.test.example", "handler": "hangs"}
    assert metric(http, "hookop_handlers_running", **labels) == 1
    assert metric(http, "hookop_handler_longest_running_seconds", **labels) > 0
    wait_until(lambda: re.search(rf"has been running for \d+s, at \S*{re.escape(line)}", caplog.text))
    wait_until(lambda: "HandlerSlow" in str(cluster.list("events")))
    shown = wait_until(lambda: line in (text := status(cluster, "widgets/w")) and text)
    assert re.search(r"hangs: started \d+s ago and has not finished", shown) and "behind: it waits for hangs" in shown
    assert "hunter2" not in f"{found}{shown}{caplog.text}{cluster.get('widgets', 'w')}"

    release.set()
    cluster.wait_converged("widgets", "w")
    cluster.wait_for("widgets", "w", lambda body: RUNNING not in body.meta.annotations)
    assert http.get(f"{widgets}/w").json()["calls"] == [] and metric(http, "hookop_handlers_running", **labels) == 0


def test_the_line_is_found_in_the_task_or_thread_that_a_handler_waits_for(cluster, start, release, widgets):
    @contextlib.asynccontextmanager
    async def connection():
        yield await stuck_on_the_loop(release, "")

    async def in_a_group():
        async with asyncio.TaskGroup() as group:
            group.create_task(stuck_on_the_loop(release, ""))

    async def entering():
        async with connection():
            pass

    ways = {
        "task": lambda: asyncio.create_task(stuck_on_the_loop(release, "")),
        "gather": lambda: asyncio.gather(asyncio.sleep(0), stuck_on_the_loop(release, "")),
        "wait": lambda: asyncio.wait([asyncio.create_task(stuck_on_the_loop(release, ""))]),
        "wait-for": lambda: asyncio.wait_for(stuck_on_the_loop(release, ""), 600),
        "group": in_a_group,
        "context": entering,
        "thread": lambda: asyncio.to_thread(stuck_in_a_thread, release, ""),
    }

    @hookop.on.change("widgets", when=lambda name: name in ways)
    async def waits(name):
        await ways[name]()

    @hookop.on.change("widgets", when=lambda name: name == "cancelled-thread", deadline=0.01)
    async def overdue():
        await ways["thread"]()

    http = start()
    for name in (*ways, "cancelled-thread"):
        cluster.create("widgets", name)
        line = line_of(stuck_in_a_thread, "wait()") if "thread" in name else line_of(stuck_on_the_loop, "await")
        until(http, f"{widgets}/{name}", lambda it, at=line: any(str(c["at"]).endswith(at) for c in it["calls"]))
    until(http, f"{widgets}/{name}", lambda it: "stuck_in_a_thread" in it["calls"][0]["stack"][0])
    release.set()


def test_an_installed_operator_is_told_from_the_libraries_around_it(cluster, start, release, widgets, tmp_path):
    def installed(name, text):
        (file := tmp_path / "site-packages" / f"{name}.py").parent.mkdir(exist_ok=True)
        file.write_text(text)
        return runpy.run_path(str(file), run_name=name)["fn"]

    retrying = installed("retrying", "import functools\nfn = lambda f: functools.wraps(f)(lambda **kw: f(**kw))")
    query = installed("driver", "def fn(release): release.wait()")
    provision = installed("acme", "def fn(query, release): query(release)")
    hookop.on.change("widgets", id="h")(functools.partial(retrying(provision), query=query, release=release))
    http = start()
    cluster.create("widgets", "w")
    [call] = until(http, f"{widgets}/w", lambda it: "driver.py" in str(it["calls"]))["calls"]
    assert call["at"].endswith("acme.py:1 in fn")
    release.set()


def test_a_handler_that_blocks_the_loop_is_found_too(cluster, start, release, widgets):
    @hookop.on.change("widgets")
    async def blocks():
        stuck_in_a_thread(release, "")

    http = start()
    cluster.create("widgets", "w")
    until(http, f"{widgets}/w", lambda it: line_of(stuck_in_a_thread, "wait()") in str(it["calls"]))
    release.set()


@pytest.mark.parametrize(
    ("execution", "options", "wait"),
    [({"concurrency": 1}, {}, "turn"), ({"max_workers": 1}, {}, "thread"), ({}, {"limit": 1}, "limit")],
)
def test_each_reason_to_wait_reads_differently(cluster, start, release, widgets, execution, options, wait):
    hookop.on.update("widgets", id="work", **options)(lambda: release.wait())
    hookop.on.update("widgets", id="later", after=["work"])(lambda: None)
    http = start(**execution)
    for name in ("first", "second"):
        cluster.create("widgets", name)
        cluster.wait_converged("widgets", name)
    cluster.patch("widgets", "first", spec={"size": 1})
    until(http, f"{widgets}/first", lambda it: handlers(it)["work"]["runningSince"])
    cluster.patch("widgets", "second", spec={"size": 1})
    found = handlers(until(http, f"{widgets}/second", lambda it: handlers(it)["work"]["waitsFor"] == wait))
    assert wait in found["work"]["waiting"] and found["work"]["runningSince"] is None
    assert (found["later"]["waitsFor"], found["later"]["waiting"]) == ("handler", "it waits for work")
    release.set()


def test_sync_and_change_handlers_do_not_wait_for_each_other(cluster, start, release, widgets, monkeypatch):
    monkeypatch.setattr("hookop.reconciler.reconciler.PATIENCE", 0.05)
    monkeypatch.setattr("hookop.children.middleware._PATIENCE", 0.05)
    hookop.on.sync("widgets", id="parts")(lambda spec: ("hang" in spec and release.wait() and None) or None)
    hookop.on.update("widgets", id="work", field="spec.size")(lambda: None)
    http = start(max_workers=1)
    for name in ("first", "second"):
        cluster.create("widgets", name, spec={})
        cluster.wait_converged("widgets", name)
    cluster.patch("widgets", "first", spec={"hang": True})
    until(http, f"{widgets}/first", lambda it: handlers(it)["parts"]["runningSince"])
    for name, handler in (("first", "work/spec.size"), ("second", "parts")):
        cluster.patch("widgets", name, spec={"size": 1})
        until(http, f"{widgets}/{name}", lambda it, h=handler: handlers(it)[h]["waitsFor"] == "thread")
    release.set()


def test_timers_and_daemons_show_and_a_daemon_is_never_slow(cluster, start, release, widgets, caplog):
    hookop.timer("widgets", id="tick", interval=60, limit=1)(lambda: release.wait() and None)
    hookop.daemon("widgets", id="follow")(lambda stopped: stopped.wait() and None)
    http = start(slow_seconds=0.1)
    for name, tick in (("first", None), ("second", "limit")):
        cluster.create("widgets", name)
        wanted = {("tick", "timer", tick), ("follow", "daemon", None)}
        until(
            http,
            f"{widgets}/{name}",
            lambda it, w=wanted: {(c["handler"], c["on"], c["waitsFor"]) for c in it["calls"]} == w,
        )
    wait_until(lambda: "has been running" in caplog.text)
    assert {each.handler for each in caplog.records if "has been running" in each.getMessage()} == {"tick"}
    assert metric(http, "hookop_handlers_running", handler="follow") == 2
    assert metric(http, "hookop_handler_longest_running_seconds", handler="follow") is None
    release.set()


def test_a_resume_handler_or_timer_that_hangs_shows_in_the_list(cluster, registry, run_operator, release, editor):
    @hookop.on.resume("widgets", id="reconnect")
    @hookop.timer("widgets", id="tick", interval=60)
    def hang():
        started.append(None)
        release.wait()

    started = []
    cluster.create("widgets", "w")
    operator = run_operator(registry, wait=False)
    wait_until(lambda: len(started) == 2)
    server = (f"--server={operator.url}", f"--token={editor}", "--insecure-skip-tls-verify")
    shown = status(cluster, "widgets", *server)
    release.set()
    assert "reconnect: running for" in shown and "tick: running for" in shown


def test_a_slow_parent_is_not_news_again_after_each_sub_handler(cluster, start, monkeypatch):
    monkeypatch.setattr("hookop.telemetry.slow._LOOK_SECONDS", 0.01)
    monkeypatch.setattr("hookop.telemetry.slow._say", lambda call, _, first: first and firsts.append(call.id))
    firsts = []

    async def named(handler):
        while handler not in firsts:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    @hookop.on.change("widgets", id="parent")
    async def parent():
        await named("parent")
        await hookop.execute(fns={"step": functools.partial(named, "parent/step")})
        await asyncio.sleep(0.05)

    start(slow_seconds=0.01)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    assert firsts == ["parent", "parent/step"]


def test_a_startup_handler_that_hangs_is_named(registry, run_operator, release, caplog):
    @hookop.on.startup(id="connect")
    def connect(settings):
        settings.execution.slow_seconds = 0.1
        release.wait()

    run_operator(registry, wait=False)
    wait_until(lambda: re.search(rf"startup handler 'connect' has been .*{line_of(connect, 'wait()')}", caplog.text))
    release.set()


def test_a_standby_says_that_it_has_only_what_the_leader_has_stored(
    cluster, registry, replica, connect, editor, release, widgets
):
    hookop.on.change("widgets", id="hangs")(lambda: stuck_in_a_thread(release, ""))
    leader = replica(registry)
    standby = replica(registry, wait=False)
    cluster.create("widgets", "w")
    found = until(connect(standby, editor), f"{widgets}/w", lambda it: it.get("calls"))
    assert not found["live"] and handlers(found)["hangs"]["runningSince"]
    assert found["calls"][0]["at"].endswith(line_of(stuck_in_a_thread, "wait()"))
    for operator, says in ((leader, "hangs: running for"), (standby, "not the one that reconciles")):
        assert says in status(
            cluster, "widgets/w", f"--server={operator.url}", f"--token={editor}", "--insecure-skip-tls-verify"
        )
    lister = connect(leader, token_for(cluster, "lister", [rule("widgets", "list")]))
    assert "test_running.py" not in lister.get("/v1/objects").text
    release.set()


def test_a_note_costs_no_write_before_the_threshold_and_a_leftover_is_removed(cluster, start, release, audit):
    hookop.on.change("widgets", id="hangs")(lambda name: (name == "w" and stuck_in_a_thread(release, "")) or None)
    uid = cluster.create("widgets", "left")["metadata"]["uid"]
    cluster.patch(
        "widgets", "left", metadata={"annotations": {RUNNING: running.dump(uid, [running.Noted("hangs", "change", 1)])}}
    )
    start()
    cluster.create("widgets", "w")
    cluster.wait_for("widgets", "w", lambda body: body.meta.annotations[RUNNING])
    release.set()
    assert RUNNING not in cluster.wait_converged("widgets", "w")["metadata"]["annotations"]
    assert audit.writes("widgets", "w") == ["patch", "patch"]  # that it is due, and its outcome
    assert RUNNING not in cluster.wait_converged("widgets", "left")["metadata"]["annotations"]


def test_the_note_of_a_slow_sync_handler_does_not_keep_it_running(cluster, start, widgets, monkeypatch):
    monkeypatch.setattr("hookop.children.middleware._PATIENCE", 0.05)
    calls = []

    @hookop.on.sync("widgets")
    async def slow():
        calls.append(None)
        await asyncio.sleep(0.4)

    http = start(slow_seconds=0.1)
    cluster.create("widgets", "w")
    cluster.wait_for("widgets", "w", lambda body: body.meta.annotations[RUNNING])
    cluster.wait_converged("widgets", "w")
    idle = deque([False], maxlen=4)
    wait_until(lambda: idle.append(not http.get(f"{widgets}/w").json()["calls"]) or all(idle) or len(calls) > 5)
    assert len(calls) <= 5 and RUNNING not in cluster.get("widgets", "w")["metadata"]["annotations"]


def test_a_note_does_not_outlast_its_handler_on_a_paused_object(cluster, start, release):
    hookop.on.sync("widgets", id="hangs")(lambda: release.wait() and None)
    paused = {"hookop.dev/paused": "it hangs"}
    uid = cluster.create("widgets", "crashed", metadata={"annotations": paused})["metadata"]["uid"]
    note = running.dump(uid, [running.Noted("hangs", "sync", 1)])
    cluster.patch("widgets", "crashed", metadata={"annotations": {RUNNING: note}})
    start(slow_seconds=0.1)
    cluster.create("widgets", "w")
    cluster.wait_for("widgets", "w", lambda body: body.meta.annotations[RUNNING])
    cluster.patch("widgets", "w", metadata={"annotations": paused})
    release.set()
    for name in ("crashed", "w"):
        cluster.wait_for("widgets", name, lambda body: RUNNING not in body.meta.annotations)


def test_format_1_of_the_note_is_read_and_nonsense_is_none():
    sample = (Path(__file__).parent / "samples/running-v1.json").read_text().strip()
    calls = [running.Noted("provision", "change", 1893456000.5, "handlers.py:12 in provision")]
    assert (running.load(sample, "u"), running.dump("u", calls)) == (calls, sample)
    wrong = [
        json.loads(sample) | {"calls": [{"handler": "h", "on": "change", "since": since}]} for since in ("x", 1e99)
    ]
    assert not any(running.load(text, "u") for text in ("", "7", "[]", "{", *map(json.dumps, wrong)))
    assert running.load(sample, "a copy") == []


@pytest.mark.parametrize(
    ("name", "body", "triggered", "note"),
    [
        ("matching", None, ["follows"], None),
        ("created", None, [], "none follows updates and none has failed"),
        ("created", {"handlers": ["once"]}, ["once"], None),
        ("created", {"handlers": ["cleans"]}, [], "cleans cannot run for the object as it is"),
        ("left-out", None, [], "the filters of follows leave the object out"),
        ("foreign", None, [], "none matches the object"),
    ],
)
def test_a_trigger_says_which_handlers_will_run_or_why_none(cluster, start, widgets, name, body, triggered, note):
    ours = {"labels": {"ours": "yes"}}
    hookop.on.create("widgets", id="once", **ours)(lambda: None)
    hookop.on.delete("widgets", id="cleans", optional=True, **ours)(lambda: None)
    if name != "created":
        hookop.on.change("widgets", id="follows", when=lambda name: name == "matching", **ours)(lambda: None)
    cluster.create("widgets", name, metadata={} if name == "foreign" else ours)
    http = start()
    answer = http.post(f"{widgets}/{name}/reconcile", json=body)
    assert (answer.status_code, answer.json()["triggered"]) == (202, triggered)
    assert note in answer.json()["note"] if note else answer.json()["note"] is None


def test_a_trigger_promises_no_handler_that_may_not_run(cluster, start, widgets):
    @hookop.on.change("widgets", id="bad")
    def bad():
        raise hookop.PermanentError("no")

    hookop.on.change("widgets", id="later", after=["bad"])(lambda: None)
    hookop.on.update("widgets", id="labelled", labels={"a": "b"})(lambda: None)
    hookop.on.resume("widgets", id="resumes", labels={"a": "b"})(lambda: None)
    hookop.on.update("widgets", id="asked", when=lambda: False)(lambda: None)
    cluster.create("widgets", "w")
    http = start()
    for name, triggered, note in (
        ("labelled", [], "the filters of labelled leave the object out"),
        ("resumes", [], "the filters of resumes leave the object out"),
        ("asked", ["asked"], "asked have yet to be asked, and may leave the object out"),
        ("later", ["later"], "later: it waits for bad, which has failed"),
    ):
        answer = http.post(f"{widgets}/w/reconcile", json={"handlers": [name]}).json()
        assert answer["triggered"] == triggered and note in answer["note"]
