"""What a collector gets from operators that run as processes, set up by their environment."""

import json
import re
import secrets
from pathlib import Path

import httpx
import pytest

from hookop.local.processes import free_port
from hookop.testing import ApiError, Cluster, wait_until
from tests.support.collector import Collector
from tests.support.processes import Hookop
from tests.support.rest import wait_state
from tests.support.secrets import secret

HANDLERS = Path(__file__).with_name("traced.py")
RECONCILE = "reconcile widgets.test.example"
WIDGET = "/apis/test.example/v1/namespaces/{namespace}/widgets/{name}"
CONFIG_MAPS = "/api/v1/namespaces/{namespace}/configmaps"
PASS = [
    "pass",
    "  update plain",
    "    in a thread",
    f"      GET {CONFIG_MAPS}/{{name}}",
    "  update careless",
    "    left attached",
    "  update parent",
    "    subhandler",
    "      in a task",
    f"        GET {CONFIG_MAPS}",
]


@pytest.fixture(scope="module")
def traced(control_plane, tmp_path_factory):
    """One operator for most tests, with a Lease. It is (cluster, collector, process)."""
    folder, address = tmp_path_factory.mktemp("traced"), f"127.0.0.1:{free_port()}"
    namespace = f"traced-{secrets.token_hex(4)}"
    kubeconfig = control_plane.write_kubeconfig(folder / "k", {"token": control_plane.token}, namespace=namespace)
    with Cluster(kubeconfig, namespace) as cluster, Collector() as collector:
        cluster.create("namespaces", namespace)
        flags = ["-n", namespace, "--listen", address, "--webhook-url", f"https://{address}", "--log-format=json"]
        env = collector.env | {
            "KUBECONFIG": str(kubeconfig),
            "OTEL_EXPORTER_OTLP_HEADERS": "x-tenant=a%20b",
            "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test",
        }
        with Hookop(folder / "log", "run", HANDLERS, *flags, env=env) as operator:
            operator.url = f"https://{address}"
            yield cluster, collector, operator.wait_ready()
        cluster.delete("leases", "hookop-default")
        for kind in ("mutating", "validating"):
            cluster.delete(f"{kind}webhookconfigurations", "hookop-default")


def labelled(cluster, name, do, **spec):
    cluster.create("widgets", name, metadata={"labels": {"do": do}}, spec=spec)


def edit(cluster, name):
    labelled(cluster, name, "edit", size=1)
    cluster.wait_converged("widgets", name)
    cluster.patch("widgets", name, spec={"size": 2})
    cluster.wait_converged("widgets", name)


def whole(collector, span):
    """The outline of its trace, without the discovery that a client's first request needs."""
    lines = wait_until(lambda: collector.outline(span), "the trace's root")
    return [line for line in lines if line.strip() != "GET"]


def logged(operator, text):
    operator.wait_for(text)
    return next(json.loads(line) for line in operator.log.splitlines() if text in line)


def test_one_edit_is_one_trace_and_its_log_lines_name_it(traced):
    cluster, collector, operator = traced
    edit(cluster, "edited")
    attempt = collector.wait_for("update plain", "edited")
    expected = [RECONCILE, *(f"  {line}" for line in PASS), f"  PATCH {WIDGET}/status", f"  PATCH {WIDGET}"]
    assert whole(collector, attempt) == expected
    assert attempt.attributes == {
        "hookop.resource": "widgets.test.example",
        "k8s.namespace.name": cluster.namespace,
        "hookop.object.name": "edited",
        "hookop.object.uid": cluster.get("widgets", "edited")["metadata"]["uid"],
        "hookop.handler": "plain",
        "hookop.reason": "update",
        "hookop.seq": 2,
        "hookop.retry": 0,
        "hookop.outcome": "succeeded",
        "code.function.name": "traced.plain",
    }
    assert attempt.resource.items() >= {"service.name": "hookop-default", "deployment.environment.name": "test"}.items()
    assert (collector.requests[0].path, collector.requests[0].headers["x-tenant"]) == ("/v1/traces", "a b")

    own = collector.wait_for("in a thread")
    request = next(span for span in collector.spans if span.parent == own.id and span.name != "GET")
    assert (request.kind, request.error, request.attributes["http.response.status_code"]) == ("CLIENT", None, 404)
    assert re.fullmatch(
        r"https://[\d.:]+/api/v1/namespaces/traced-\w+/configmaps/absent", request.attributes["url.full"]
    )
    assert not any(b"in-the-query" in each.body for each in collector.requests)
    line = logged(operator, "from a thread")
    assert (line["trace_id"], line["span_id"]) == (attempt.trace, own.id)
    assert "trace_id" not in logged(operator, "Ready: ")


def test_neither_a_secret_nor_what_the_api_server_quotes_enters_a_span(traced):
    cluster, collector, operator = traced
    secret(cluster, "s", "hunter2-hunter2")
    labelled(cluster, "leaky", "leak", invalid="quoted by the server!")
    wait_state(cluster, "leaky", "failed")
    leak, sub = collector.wait_for("create leak"), collector.wait_for("subhandler", "leaky")
    whole(collector, leak)
    assert (leak.error, leak.attributes["error.type"]) == (
        r"ValueError: cannot log in with [redacted] \udc80",
        "ValueError",
    )
    assert sub.error == "the API server answered 422"
    assert collector.wait_for("create quoted").error == "a sub-handler has not succeeded"
    assert collector.wait_for(f"POST {CONFIG_MAPS}").attributes["error.type"] == "422"
    assert "quoted by the server" in operator.log
    sent = b"".join(each.body for each in collector.requests)
    assert [text for text in (b"hunter2", b"aHVudGVyMi", b"quoted by the server") if text in sent] == []
    assert not any(span.events for span in collector.spans)


def test_each_tick_is_a_trace_and_so_is_each_request_of_a_daemon(traced):
    cluster, collector, operator = traced
    labelled(cluster, "ticking", "background")
    request = collector.wait_for("GET /api/v1/namespaces/{namespace}/services/{name}")
    assert (request.parent, request.attributes["hookop.handler"]) == ("", "follow")
    wait_until(lambda: len(collector.named("timer tick")) > 1, "two ticks")
    first, second, *_ = collector.named("timer tick")
    assert (first.parent, second.parent, first.error, second.error) == ("", "", "the first tick fails", None)
    assert logged(operator, "the first tick fails")["trace_id"] == first.trace != second.trace
    assert collector.named("daemon follow") == []
    cluster.delete("widgets", "ticking")
    assert collector.wait_for("daemon follow").attributes["hookop.ran_seconds"] > 0


def test_admission_and_sync_handlers_have_spans_and_a_refusal_is_no_error(traced):
    cluster, collector, _ = traced
    with pytest.raises(ApiError, match="denied"):
        cluster.create("gadgets", "bad")
    refusal = collector.wait_for("validate check", "bad")
    assert (refusal.error, refusal.attributes["hookop.outcome"]) == (None, "refused")
    cluster.create("gadgets", "good")
    write = collector.wait_for(f"PATCH {CONFIG_MAPS}/{{name}}")
    lines = [line.strip() for line in whole(collector, write)]
    assert lines[0] == "reconcile gadgets.test.example"
    assert lines.index("sync maps") < lines.index(write.name)


def test_idle_turns_indices_probes_watches_and_the_lease_make_no_trace(traced):
    cluster, collector, operator = traced
    assert httpx.get(f"{operator.url}/healthz", verify=False, trust_env=False).is_success
    for name in ("idle", "unindexed"):
        cluster.create("widgets", name)
    assert collector.wait_for("index names").attributes["hookop.object.name"] == "unindexed"
    labelled(cluster, "last", "slow", until="/")
    whole(collector, collector.wait_for("create slow", "last"))
    assert [span.name for span in collector.spans if span.attributes.get("hookop.object.name") == "idle"] == []
    roots = [span for span in collector.spans if not span.parent]
    assert [span.name for span in roots if "hookop.resource" not in span.attributes] == []


def test_serve_and_watch_share_a_trace_and_send_it_at_a_stop(cluster, services, collector, monkeypatch):
    for name, value in (collector.env | {"OTEL_BSP_SCHEDULE_DELAY": "3600000", "NO_WATCH": "1"}).items():
        monkeypatch.setenv(name, value)
    flags = ["--standalone", "--listen", services.address, "--no-webhook"]
    server = services.serve_process(HANDLERS, *flags, env={"OTEL_SERVICE_NAME": "shop"})
    server.wait_for("Serving")
    loop = services.watch().wait_ready()
    edit(cluster, "w")
    assert collector.requests == []
    assert (loop.stop(), server.stop()) == (0, 0)

    (attempt,) = collector.named("update plain")
    lines, by_id = whole(collector, attempt), {span.id: span for span in collector.spans}
    at = lines.index("      pass")
    assert lines[0] == RECONCILE
    assert lines[at : at + len(PASS)] == [f"      {line}" for line in PASS]
    assert lines[at + len(PASS)] == f"  PATCH {WIDGET}/status"
    called = by_id[(served := by_id[by_id[attempt.parent].parent]).parent]
    assert [(span.name, span.kind, span.resource["service.name"]) for span in (called, served)] == [
        ("POST /reconcile", "CLIENT", "hookop-watch"),
        ("POST /reconcile", "SERVER", "shop"),
    ]
    assert re.search(rf"handler=plain .* trace_id={attempt.trace}\] from a thread", server.log)
    assert len(collector.named("cleanup farewell")) == 1
    assert not any(services.token.encode() in each.body for each in collector.requests)


def test_a_pass_that_outlives_its_turn_is_stored_in_its_trace_and_a_bad_collector_holds_nothing_up(
    cluster, spawn, collector, tmp_path
):
    flags = ["--standalone", "--listen", "127.0.0.1:0", "-n", cluster.namespace]
    limits = {
        "OTEL_BSP_MAX_QUEUE_SIZE": "16",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "8",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "9999",
    }
    address = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url.replace("//", "//me:password@")}
    operator = spawn("run", HANDLERS, *flags, env=collector.env | limits | address | {"PATIENCE": "0.05"}).wait_ready()
    labelled(cluster, "w", "slow", until=str(tmp_path / "go"))
    first_turn = collector.wait_for(RECONCILE)
    assert collector.named("pass") == []
    (tmp_path / "go").touch()
    stored = [f"  {RECONCILE}", f"    PATCH {WIDGET}/status", f"    PATCH {WIDGET}"]
    wait_until(lambda: collector.outline(first_turn)[-3:] == stored, lambda: str(collector.outline(first_turn)))
    assert "    create slow" in collector.outline(first_turn)

    collector.status, before = 400, len(collector.requests)
    edit(cluster, "refused")
    wait_until(lambda: len(collector.requests) > before + 1, "two batches to be refused")
    collector.answering.clear()
    for number in range(3):  # more spans than the queue holds
        edit(cluster, f"unanswered-{number}")
    assert operator.stop() == 0
    warnings = re.findall(r"(?:WARNING|ERROR) +(?:\[.*\] )?((?:Tracing|Queue|Failed to).*)", operator.log)
    assert [line.split(": ")[1] for line in warnings] == [
        f"spans may not reach {collector.url}",
        "the last spans were not sent within 2s, and may be lost",
    ]
    assert "password" not in operator.log
