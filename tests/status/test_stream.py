"""`/v1/watch`, and `hookop status --watch`."""

import asyncio
import contextlib
import itertools
import json
import signal

import httpx
import pytest
import respx
from typer.testing import CliRunner

import hookop
from hookop.cli import app, status_watch
from hookop.core.annotations import Identity
from hookop.core.resources import Resource
from hookop.kube.errors import ApiError
from hookop.local.processes import free_port
from hookop.status import stream
from hookop.status.follower import Feed, Follower
from hookop.status.inspector import Inspector
from hookop.testing import wait_until
from tests.support.accounts import grant, rule, token_for
from tests.support.proxy import Proxy


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("hookop.status.follower.HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr("hookop.status.stream._ACCESS_SECONDS", 0.1)
    monkeypatch.setattr("hookop.server.auth._CACHE_SECONDS", 0.1)


class Events:
    def __init__(self, response):
        assert response.status_code == 200, response.read()
        self._lines, self.seen = response.iter_lines(), []

    def until(self, kind, condition=lambda event: True, **fields):
        """The next such event; `fields` are of its object."""
        for line in self._lines:
            self.seen.append(event := json.loads(line))
            if event["type"] == kind and fields.items() <= event.get("object", {}).items() and condition(event):
                return event.get("object", event)
        raise AssertionError(f"It ended after {self.seen[-3:]}")

    def names(self):
        return [each["object"]["name"] for each in self.seen if "object" in each]


@pytest.fixture
def follow():
    with contextlib.ExitStack() as stack:
        yield lambda http, **query: Events(
            stack.enter_context(http.stream("GET", "/v1/watch", params={"seconds": 60, **query}))
        )


def test_it_sends_what_exists_and_then_only_what_changes(
    cluster, registry, run_operator, connect, editor, provision, follow
):
    for name in ("quiet", "busy"):
        cluster.create("widgets", name, spec={})
    operator = run_operator(registry)
    events = follow(connect(operator, editor))
    assert events.until("synced")["live"] and sorted(events.names()) == ["busy", "quiet"]
    cluster.patch("widgets", "busy", spec={"fail": "no way"})
    assert events.until("object", error="provision: no way")["state"] == "failed"
    cluster.delete("widgets", "busy")
    assert events.until("deleted")["name"] == "busy"
    beat = events.until("heartbeat")
    assert events.names().count("quiet") == 1 and beat["heard"] <= beat["time"] and "problem" not in beat
    operator.stop()
    assert "stop" in events.until("end")["problem"]


def test_a_leader_with_no_kind_to_list_is_no_standby(registry, run_operator, connect, editor, follow):
    hookop.timer("widgets", id="tick", interval=60)(lambda: None)
    assert follow(connect(run_operator(registry), editor)).until("synced")["live"]


def test_calls_and_related_objects_show_with_no_event_of_the_object(
    cluster, registry, run_operator, connect, editor, gate, follow, monkeypatch
):
    monkeypatch.setattr("hookop.status.follower._RECHECK_SETTLED", 0.1)
    hookop.on.change("widgets", id="login", related={"secrets": lambda: "admin"}, revision=2)(lambda: None)
    hookop.timer("widgets", id="tick", idle=0.01)(gate.hold)
    cluster.create("widgets", "w")
    events = follow(connect(run_operator(registry), editor))
    found = events.until("object", lambda event: event["object"]["calls"])
    assert found["calls"][0]["handler"] == "tick" and found["handlers"][0]["inputs"] == [
        "revision 2",
        "the Secret admin",
    ]
    gate.open()
    events.until("object", calls=[])
    cluster.patch("widgets", "w", metadata={"annotations": {"hookop.dev/paused": "so that nothing is written"}})
    events.until("object", state="paused")
    cluster.create("secrets", "admin")
    events.until("object", lambda event: event["object"]["handlers"][0]["dueBecause"] == "the Secret admin changed")


def test_one_object_comes_in_full_with_its_children(cluster, registry, run_operator, connect, follow, widgets):
    @hookop.on.sync("widgets", id="parts", children=["configmaps", "deployments.apps"])
    def parts(name):
        labels = {"app": name}
        pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        spec = {"selector": {"matchLabels": labels}, "template": pod}
        return [
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}},
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec},
        ]

    http = connect(run_operator(registry), token_for(cluster, "getter", [rule("widgets", "get")]))
    events = follow(http, resource="widgets", namespace=cluster.namespace, name="w")
    events.until("synced")
    for name in ("other", "w"):
        cluster.create("widgets", name)
    found = events.until("object", state="converged")
    assert [(each["kind"], each["state"]) for each in found["children"]] == [
        ("Deployment", "progressing"),
        ("ConfigMap", "ready"),
    ]
    assert found["runs"][0]["handler"] == "parts" and set(events.names()) == {"w"}
    assert http.get(f"{widgets}/w", params={"children": True}).json()["children"] == found["children"]


def test_a_caller_sees_only_what_it_may_and_no_longer(cluster, registry, run_operator, connect, provision, follow):
    cluster.create("namespaces", hidden := f"{cluster.namespace}-hidden")
    cluster.create("widgets", "theirs", namespace=hidden, spec={})
    operator = run_operator(registry, namespaces=[f"{cluster.namespace}*"])
    http = connect(operator, token_for(cluster, "lister", [rule("widgets", "list")]))
    assert http.get("/v1/objects").json() == {"items": [], "continue": None}
    for query, code in (
        ({"namespace": hidden}, 403),
        ({"resource": "widgets", "namespace": cluster.namespace, "name": "w"}, 403),
        ({"name": "w"}, 422),
    ):
        assert http.get("/v1/watch", params=query).status_code == code
    assert connect(operator).get("/v1/watch").status_code == 401

    events = follow(http)
    cluster.create("widgets", "mine", spec={})
    events.until("object", state="converged")
    assert set(events.names()) == {"mine"}
    grant(cluster, "lister", [rule("widgets", "get")])
    assert events.until("end")["problem"] == "What the caller may list has changed."


def test_streams_are_limited_and_one_that_is_closed_frees_its_place(
    registry, run_operator, connect, editor, provision, monkeypatch
):
    monkeypatch.setattr(stream, "MAX_STREAMS_EACH", 1)
    http = connect(run_operator(registry), editor)
    with http.stream("GET", "/v1/watch") as first:
        (events := Events(first)).until("synced")
        assert "Too many streams" in http.get("/v1/watch").json()["detail"] and events.until("heartbeat")
    wait_until(lambda: "Its time is up" in http.get("/v1/watch", params={"seconds": 0.01}).text)


def test_a_heartbeat_says_when_the_api_server_was_last_heard(
    cluster, control_plane, registry, run_operator, connect, editor, provision, follow, tmp_path, monkeypatch
):
    monkeypatch.setattr("hookop.status.stream._ACCESS_SECONDS", 600)
    with Proxy(control_plane.url) as proxy:
        through = control_plane.write_kubeconfig(tmp_path / "k", {"token": control_plane.token}, server=proxy.url)
        operator = run_operator(registry, kubeconfig=str(through), webhook=False)
        events = follow(connect(operator, editor))
        events.until("synced")
        proxy.cut()
        first, second = (events.until("heartbeat", lambda event: "problem" in event) for _ in range(2))
        assert "does not answer for widgets" in first["problem"] and first["heard"] == second["heard"]
        cluster.create("widgets", "meanwhile", spec={})
        proxy.restore()
        events.until("object", name="meanwhile")
        events.until("heartbeat", lambda event: "problem" not in event)
        operator.stop()


def test_the_command_says_when_a_frozen_operator_was_last_heard_and_catches_up(cluster, spawn, editor, tmp_path):
    (file := tmp_path / "handlers.py").write_text(
        "import hookop\nhookop.on.change('widgets', id='h')(lambda spec: 1 / spec['n'])"
    )
    address = f"127.0.0.1:{free_port()}"
    operator = spawn("run", file, "--standalone", f"--listen={address}", "-n", cluster.namespace).wait_ready()
    for name in ("goes", "fails"):
        cluster.create("widgets", name, spec={"n": 1})
        cluster.wait_converged("widgets", name)
    watching = spawn(
        "status", "-A", "-w", f"--server=https://{address}", f"--token={editor}", "--insecure-skip-tls-verify"
    )
    watching.wait_for("widget.test.example/goes")
    operator.process.send_signal(signal.SIGSTOP)
    watching.wait_for("Not live: last heard at")
    cluster.delete("widgets", "goes")
    cluster.patch("widgets", "fails", spec={"n": 0})
    operator.process.send_signal(signal.SIGCONT)
    for text in ("Live again", "  deleted  ", "ZeroDivisionError"):
        watching.wait_for(text)


@pytest.mark.parametrize(("verbs", "words"), [("list", "widgets"), ("get", "widgets/w")])
def test_the_command_follows_for_a_user_who_may_not_watch(
    cluster, control_plane, registry, run_operator, provision, spawn, tmp_path, verbs, words
):
    cluster.create("widgets", "w", spec={})
    run_operator(registry)
    config = control_plane.write_kubeconfig(
        tmp_path / "k", {"token": token_for(cluster, "u", [rule("widgets", verbs)])}
    )
    watching = spawn("status", words, "-w", "-n", cluster.namespace, f"--kubeconfig={config}")
    watching.wait_for("converged")
    cluster.patch("widgets", "w", spec={"fail": "seen"})
    watching.wait_for("provision: seen")
    assert "Not live" not in watching.log
    if verbs == "list":
        grant(cluster, "u", [rule("widgets", "get")])
        watching.wait_for("The API server refuses to list widgets")


def watch_until(monkeypatch, is_enough, *arguments):
    """The lines that the command prints, until they are enough."""
    lines = []

    def echo(line, **_):
        lines.append(line)
        if is_enough(lines):
            task.cancel()

    async def watch(*args, **options):
        nonlocal task
        task = asyncio.create_task(real(*args, **options))
        await asyncio.wait([task], timeout=20)
        return task.result() if task.done() and not task.cancelled() else 0

    task, real = None, status_watch.watch
    monkeypatch.setattr(status_watch, "watch", watch)
    monkeypatch.setattr("typer.echo", echo)
    CliRunner().invoke(app, ["status", "-w", *arguments], catch_exceptions=False)
    return lines


def test_the_command_says_when_a_request_to_the_api_server_hangs(
    cluster, control_plane, registry, run_operator, tmp_path, monkeypatch
):
    hookop.on.change("widgets", id="login", related={"secrets": lambda: "admin"})(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    monkeypatch.setattr(status_watch, "SILENCE_SECONDS", 0.3, raising=False)
    monkeypatch.setattr("hookop.status.follower._ACTIVITY_SECONDS", 0.1)
    with Proxy(control_plane.url) as proxy:
        config = control_plane.write_kubeconfig(tmp_path / "k", {"token": control_plane.token}, server=proxy.url)

        def is_warned(lines):
            proxy.stall()
            return "Not live" in lines[-1]

        lines = watch_until(monkeypatch, is_warned, "widgets/w", "-n", cluster.namespace, f"--kubeconfig={config}")
    assert "converged" in lines[1] and "No answer has come" in lines[-1]


def test_the_command_follows_more_names_than_a_user_may_have_streams(
    cluster, registry, run_operator, editor, provision, monkeypatch
):
    names = [
        cluster.create("widgets", f"w{n}", spec={})["metadata"]["name"] for n in range(stream.MAX_STREAMS_EACH + 1)
    ]
    server = (f"--server={run_operator(registry).url}", f"--token={editor}", "--insecure-skip-tls-verify")

    def has_all(lines):
        return {json.loads(line)["name"] for line in lines} == {*names}

    assert has_all(watch_until(monkeypatch, has_all, "widgets", *names, "-ojson", "-n", cluster.namespace, *server))


def test_the_command_prints_a_row_only_when_it_changes(cluster, registry, run_operator, editor, provision, monkeypatch):
    @hookop.timer("widgets", interval=0.05)
    def tick():
        if has_begun and (ticks.append(None) or len(ticks) == 12):
            cluster.patch("widgets", "w", spec={"fail": "seen"})

    def has_failed(lines):
        has_begun.append(None)
        return "seen" in lines[-1]

    has_begun, ticks = [], []
    monkeypatch.setattr("hookop.status.follower._ACTIVITY_SECONDS", 0.1)
    server = (f"--server={run_operator(registry).url}", f"--token={editor}", "--insecure-skip-tls-verify")
    cluster.create("widgets", "w", spec={})
    cluster.wait_converged("widgets", "w")
    lines = watch_until(monkeypatch, has_failed, "widgets/w", "-n", cluster.namespace, *server)
    assert "seen" in lines[-1] and all(a.split() != b.split() for a, b in itertools.pairwise(lines))


def test_the_command_shows_the_unhandled_objects_of_a_handled_kind(cluster, registry, run_operator, monkeypatch):
    hookop.on.change("widgets", id="h", when=lambda name: name == "b")(lambda: None)
    run_operator(registry)
    for name in "abc":
        cluster.create("widgets", name)
    cluster.wait_converged("widgets", "b")
    lines = watch_until(monkeypatch, lambda lines: "/c " in lines[-1], "-n", cluster.namespace)
    assert sorted(line.split()[0][-1] for line in lines[1:]) == ["a", "b", "c"]


def test_the_command_lists_again_for_an_operator_that_has_no_stream():
    facts = {"resource": "widgets", "kind": "Widget", "namespace": "default", "name": "w", "uid": "1", "seq": 1}
    page = {"items": [facts | {"state": "behind", "converged": False, "error": None, "handlers": []}]}
    with respx.mock as peer:
        peer.get("https://localhost/v1/watch").respond(404, json={"detail": "Not Found"})
        answers = [httpx.Response(200, json=page), httpx.Response(401, json={"detail": "Enough."})]
        peer.get("https://localhost/v1/objects").mock(side_effect=answers)
        done = CliRunner().invoke(app, ["status", "-w", "--server=https://localhost", "--token=t"])
    assert "widget/w" in done.stdout and str(done.exception) == "Enough."


def test_a_watch_that_keeps_being_turned_away_is_a_problem():
    follower = Follower([feed := Feed(Inspector(None, Identity(), Resource("test.example", "v1", "widgets")), None)])
    problems = []
    for _ in range(3):
        feed.reflector._after(ApiError(429, {}))
        problems.append(follower.sign("heartbeat").problem)
    assert problems == [None, None, "The API server does not answer for widgets.test.example."]
