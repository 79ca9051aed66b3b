"""`hookop serve` and `hookop watch` as separate services."""

import ssl
import textwrap

import httpx
import pytest

import hookop
from hookop.errors import OperatorError
from hookop.local.processes import free_port
from hookop.testing import wait_until
from tests.support.children import config_map, from_spec, values
from tests.support.processes import run_hookop
from tests.support.rest import metric


def test_a_handler_outlasts_the_http_timeout_and_a_kill_of_the_loop_and_runs_once(
    cluster, registry, services, calls, gate
):
    @hookop.on.create("widgets", id="slow")
    async def slow():
        calls.add("slow")
        await gate.hold()
        return "done"

    services.serve(registry)
    first = services.watch("--reconcile-timeout", "0.5").wait_ready()
    cluster.create("widgets", "w")
    gate.wait_reached()
    wait_until(lambda: first.log.count("/reconcile did not answer within 0.5s") >= 2, "two calls to time out")
    first.kill()
    gate.open()
    second = services.watch()
    assert cluster.wait_converged("widgets", "w")["status"] == {"slow": "done"}
    assert len(calls) == 1
    assert second.stop() == 0


def test_the_loop_learns_new_kinds_from_a_restarted_server(cluster, services, calls):
    before, after = hookop.OperatorRegistry(), hookop.OperatorRegistry()
    hookop.on.create("widgets", id="create", registry=before)(lambda: None)
    hookop.on.resume("widgets", id="resume", registry=after)(lambda name: calls.add("resume", name=name))
    hookop.on.ready(id="ready", registry=after)(lambda cache: calls.add("ready", cached=len(cache.list("widgets"))))

    @hookop.on.sync("gadgets", children=["configmaps"], related={"secrets": lambda: "s"}, registry=after)
    def maps(spec, related):
        return [*from_spec(spec), *map(config_map, related["secrets"])]

    loop = services.watch()
    loop.wait_for("Waiting for the server")
    server = services.serve(before)
    cluster.create("widgets", "old")
    cluster.wait_converged("widgets", "old")
    server.stop()

    cluster.create("gadgets", "g", spec={"maps": {"a": "1", "b": "1"}})
    services.serve(after).wait_ready()
    cluster.create("widgets", "new")
    cluster.wait_converged("widgets", "new")
    assert [vars(call) for call in calls] == [{"handler": "resume", "name": "old"}, {"handler": "ready", "cached": 1}]

    cluster.patch("gadgets", "g", spec={"maps": {"b": None}})
    cluster.create("secrets", "s")
    cluster.patch("configmaps", "a", data={"value": "drifted"})
    wait_until(lambda: values(cluster) == {"a": "1", "s": None}, "pruning, repair and the related Secret")
    assert "Traceback" not in loop.log


def test_a_stopping_server_waits_until_the_loop_has_stored_its_outcomes(
    cluster, registry, services, calls, gate, caplog
):
    caplog.set_level("INFO")

    @hookop.on.create("widgets", id="slow")
    async def slow():
        await gate.hold()
        return "done"

    server = services.serve(registry)
    services.watch()
    cluster.create("widgets", "w")
    gate.wait_reached()
    server._background.loop.call_soon_threadsafe(server._stop.set)
    wait_until(lambda: "Stopping: running handlers" in caplog.text, "the server to start stopping")
    gate.open()
    server.stop()
    assert cluster.get("widgets", "w")["status"] == {"slow": "done"}


def test_one_of_two_loops_works_and_the_other_takes_over(cluster, services, tmp_path):
    handlers = tmp_path / "handlers.py"
    source = """
        import hookop

        @hookop.on.create("widgets")
        def create():
            return "done"
    """
    handlers.write_text(textwrap.dedent(source))
    server = services.serve(handlers, name="pair")
    first = services.watch(standalone=False).wait_ready()
    second = services.watch(standalone=False)
    second.wait_for("hookop-pair-watch")
    server.stop()
    services.serve(handlers, name="pair")
    wait_until(lambda: first.log.count("Ready: ") == 2, "the first loop to follow the new server")
    assert "Released" not in first.log
    assert "Watching" not in second.log
    assert first.stop() == 0
    cluster.create("widgets", "w")
    assert cluster.wait_converged("widgets", "w", operator="pair")["status"] == {"create": "done"}


def test_serve_refuses_by_name_what_needs_run(registry, services):
    hookop.on.event("widgets", id="audit")(lambda: None)
    with pytest.raises(OperatorError, match="audit"):
        services.serve(registry)


def test_watch_refuses_to_send_its_token_in_the_clear(tmp_path):
    (token := tmp_path / "token").write_text("t")
    done = run_hookop("watch", "--reconcile-url", "http://127.0.0.1:1", "--reconcile-token-file", token)
    assert done.returncode == 1
    assert "--reconcile-url takes a base URL such as https://" in done.stderr


def test_the_loop_answers_probes_and_metrics_also_while_it_waits_for_the_server(cluster, registry, services):
    address = f"127.0.0.1:{free_port()}"
    loop = services.watch("--listen", address, "--tls-dir", services.tls_dir, standalone=False)
    loop.wait_for("Waiting for the server")
    trust = ssl.create_default_context(cafile=services.ca_file)
    with httpx.Client(base_url=f"https://{address}", verify=trust, trust_env=False) as http:
        assert [http.get(path).status_code for path in ("/healthz", "/readyz", "/v1/objects")] == [200, 503, 404]

        hookop.on.create("widgets", id="create")(lambda: None)
        services.serve(registry, name="probed")
        loop.wait_ready()
        cluster.create("widgets", "w")
        cluster.wait_converged("widgets", "w", operator="probed")
        assert http.get("/healthz").is_success and http.get("/readyz").is_success
        assert metric(http, "leader_election_master_status", name="hookop-probed-watch") == 1
        assert metric(http, "hookop_watches_failing", resource="widgets.test.example") == 0
        wait_until(lambda: metric(http, "controller_runtime_reconcile_total", controller="widgets.test.example"))
    assert loop.stop() == 0
