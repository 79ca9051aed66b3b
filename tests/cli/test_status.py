"""`hookop status`, `wait` and `trigger`, with a kubeconfig and with --server."""

import json
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import respx
from typer.testing import CliRunner

import hookop
from hookop.cli import app
from hookop.errors import OperatorError
from tests.support.accounts import rule, token_for
from tests.support.processes import run_hookop
from tests.support.rest import names, wait_state


def invoke(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def kubeconfig(cluster, control_plane, tmp_path, editor):
    return control_plane.write_kubeconfig(tmp_path / "config", {"token": editor}, namespace=cluster.namespace)


@pytest.fixture(params=["kubeconfig", "server"])
def start(request, cluster, tmp_path, registry, run_operator, kubeconfig, editor):
    """Starts the operator, and returns a function that runs a command as the editor."""

    def start_operator():
        operator, where = run_operator(registry), ["--kubeconfig", kubeconfig]
        if request.param == "server":
            [authority] = operator.ssl_context().get_ca_certs(binary_form=True)
            (path := tmp_path / "ca.crt").write_text(ssl.DER_cert_to_PEM_cert(authority))
            where = ["--server", operator.url, "--certificate-authority", path, "--token", editor]
            where += ["-n", cluster.namespace]
        return lambda *arguments: invoke(*arguments, *where)

    return start_operator


def test_status_puts_what_is_stuck_first_and_keeps_errors_as_text(cluster, start, provision):
    command = start()
    cluster.create("widgets", "fine", spec={})
    cluster.create("widgets", "stuck", spec={"retry": "pool\nfull \x1b[2J[red]"})
    cluster.wait_converged("widgets", "fine")
    wait_state(cluster, "stuck", "retrying")

    assert command("status").stdout.splitlines() == [
        "NAME                        STATE       SEQ   HANDLERS   DETAIL",
        r"widget.test.example/stuck   retrying    1     0/1        provision: pool full \x1b[2J[red]",
        "widget.test.example/fine    converged   1     1/1",
    ]
    assert "provision   retrying   1     1          in 10m" in command("status", "widx", "stuck").stdout
    assert names(json.loads(command("status", "Widget", "-o", "json").stdout)["items"]) == ["fine", "stuck"]
    assert json.loads(command("status", "widget.test.example/fine", "-o", "json").stdout)["converged"]


def test_pause_says_who_and_why_wait_fails_at_once_and_unpause_catches_up(cluster, start, provision, calls):
    command, who = start(), f"by system:serviceaccount:{cluster.namespace}:editor"
    for name in ("a", "b"):
        cluster.create("widgets", name, spec={})
        cluster.wait_converged("widgets", name)
    assert command("pause", "widgets/a", "--reason", "x" * 501).exit_code == 2
    assert command("pause", "widgets/a", "--reason", "disk\nswap \x1b[2J\udcff").stdout.endswith("/a paused\n")
    said = rf"{who}: disk swap \x1b[2J?"
    assert command("status").stdout.splitlines()[1] == f"widget.test.example/a   paused      1     1/1        {said}"
    waited = command("wait", "widgets/a", "--timeout", "1h")
    assert (waited.exit_code, waited.stderr) == (1, f"Error: widget.test.example/a: paused: {said}\n")
    assert "triggered, for when it is unpaused: provision" in command("trigger", "widgets/a").stdout

    assert f"/a paused, in place of the pause that said: {said}" in command("pause", "widgets", "--all").stdout
    assert [each["error"] for each in json.loads(command("status", "-o", "json").stdout)["items"]] == [who, who]
    assert len(calls) == 2
    assert command("unpause", "widgets", "--all", "--wait").exit_code == 0
    assert [call.name for call in calls] == ["a", "b", "a"]
    assert command("unpause", "widgets/a").stdout == "widget.test.example/a is not paused\n"


def test_wait_exits_with_0_for_the_latest_spec_1_for_a_failure_and_3_at_the_timeout(cluster, start, provision, gate):
    hookop.on.update("widgets", id="slow")(gate.hold)
    command = start()
    for name, spec in {"w": {}, "bad": {"fail": "no such tier"}, "slow": {"retry": "the pool is full"}}.items():
        cluster.create("widgets", name, spec=spec)
    assert command("wait", "widgets/w").stdout == "widget.test.example/w converged at seq 1\n"

    failed = command("wait", "widgets", "w", "bad")
    assert failed.exit_code == 1 and "bad: failed: provision: no such tier" in failed.stderr
    wait_state(cluster, "slow", "retrying")
    late = command("wait", "widgets/slow", "--timeout", "100ms")
    assert late.exit_code == 3 and "timed out while retrying: provision: the pool is full" in late.stderr

    cluster.patch("widgets", "w", spec={"size": 2})
    assert command("wait", "widgets/w", "--timeout", "0").exit_code == 3
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(command, "wait", "widgets/w")
        gate.wait_reached()
        gate.open()
        assert (waiting.result().exit_code, waiting.result().stdout.split()[-1]) == (0, "2")


def test_trigger_runs_handlers_again_and_names_what_it_does_not_know(cluster, start, provision, calls):
    hookop.on.create("widgets", id="once")(lambda: calls.add("once"))
    command = start()
    for name in "ab":
        cluster.create("widgets", name, spec={})
    assert command("wait", "widgets", "--all").exit_code == 0
    calls.clear()
    assert "widget.test.example/a triggered: provision" in command("trigger", "widgets", "--all", "--wait").stdout
    assert command("trigger", "widgets/a", "--handler", "once", "--wait").exit_code == 0
    assert [call.handler for call in calls] == ["provision", "provision", "once"]

    unknown = command("trigger", "widgets/a", "--handler", "twice")
    assert unknown.exit_code == 1 and "no handler 'twice'. It has: provision, once" in unknown.stderr
    for words, message in [
        (["trigger", "widgets"], "or a kind with --all"),
        (["trigger", "widgets/c"], "no Widget 'c'"),
        (["wait", "wodgets/a"], "'wodgets'"),
        (["status", "widgets/a", "b"], "Write KIND/NAME"),
        (["status", "widgets/.."], "'..' cannot be"),
    ]:
        with pytest.raises(OperatorError, match=message):
            command(*words)


def test_a_trigger_made_while_the_operator_is_down_runs_at_its_start(
    cluster, registry, run_operator, kubeconfig, provision, calls
):
    cluster.create("widgets", "w", spec={})
    run_operator(registry, name="acme").stop()
    where = ["widgets/w", "--kubeconfig", kubeconfig, "--context", "hookop"]
    assert "with this --name" in invoke("wait", *where, "--timeout=0").stderr
    assert invoke("trigger", *where, "--name=acme").exit_code == 0
    assert "provision: it was triggered" in invoke("status", *where, "--name=acme").stdout
    run_operator(registry, name="acme")
    assert invoke("wait", *where, "--name=acme").exit_code == 0 and len(calls) == 2


def test_the_real_commands_follow_changes_and_explain_refusals(
    cluster, control_plane, tmp_path, registry, run_operator, spawn, provision
):
    run_operator(registry)
    cluster.create("widgets", "watched", spec={})
    watching = spawn("status", "-A", "--watch")
    watching.wait_for("widget.test.example/watched")
    assert watching.log.startswith("NAMESPACE") and cluster.namespace in watching.log
    cluster.patch("widgets", "watched", spec={"fail": "seen live"})
    watching.wait_for("provision: seen live")
    cluster.delete("widgets", "watched")
    watching.wait_for("  deleted  ")

    user = {"token": token_for(cluster, "reader", [rule("widgets", "get")])}
    config = control_plane.write_kubeconfig(tmp_path / "config", user)
    done = run_hookop("status", "widgets", "-n", cluster.namespace, env={"KUBECONFIG": str(config)})
    assert done.returncode == 1 and "cannot list" in done.stderr and "Traceback" not in done.stderr


def test_a_server_is_not_trusted_unasked(cluster, registry, run_operator, editor, provision):
    where = ["--server", run_operator(registry).url, "-n", cluster.namespace]
    with pytest.raises(OperatorError, match="needs --token"):
        invoke("status", *where)
    with pytest.raises(OperatorError, match="--certificate-authority"):
        invoke("status", *where, "--token", editor)
    assert "No handled objects" in invoke("status", *where, "--token", editor, "--insecure-skip-tls-verify").stderr


def test_wait_outlasts_a_restart_of_the_server():
    def report(state):
        facts = {"resource": "widgets", "kind": "Widget", "namespace": "default", "name": "w", "uid": "1", "seq": 1}
        status_of = {"state": state, "converged": state == "converged", "error": None, "handlers": []}
        return httpx.Response(200, json=facts | status_of)

    with respx.mock as peer:
        answers = [report("behind"), httpx.ConnectError("refused"), httpx.Response(502), report("converged")]
        route = peer.get("https://localhost/v1/objects/widgets/default/w").mock(side_effect=answers)
        assert invoke("wait", "widgets/w", "--server=https://localhost", "--token=t").exit_code == 0
        assert route.call_count == 4
