"""What turns tracing on and off."""

import asyncio
import os
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import hookop
from hookop import logs
from hookop.tracing import attributes, environment
from hookop.tracing.startup import tracing

ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}
START = """
import asyncio, sys
from hookop import logs
from hookop.tracing.startup import tracing

async def main():
    async with tracing("service") as tracer:
        if tracer:
            from opentelemetry import trace
            trace.get_tracer("own").start_span("own").end()

logs.configure(quiet=True)
asyncio.run(main())
"""


def is_on(monkeypatch, env):
    async def start():
        async with tracing("service") as tracer:
            return tracer is not None

    for name, value in env.items():
        monkeypatch.setenv(name, value)
    return asyncio.run(start())


def started(env, before=""):
    """In a process of its own, as a provider is set for good."""
    done = subprocess.run([sys.executable, "-c", before + START], env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr.splitlines()


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"OTEL_SERVICE_NAME": "a", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_EXPORTER_OTLP_ENDPOINT": ""},
        {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "http://127.0.0.1:1"},
        ENDPOINT | {"OTEL_SDK_DISABLED": "True"},
        ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"},
        ENDPOINT | {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "redis, hookop"},
    ],
)
def test_it_is_off_without_a_word(monkeypatch, caplog, env):
    assert not is_on(monkeypatch, env)
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
        ("OTEL_TRACES_EXPORTER", "otlp,zipkin"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "me:password@127.0.0.1:4318"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://127.0.0.1:password"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "a pasted password"),
    ],
)
def test_a_bad_value_gets_one_message_that_names_its_variable(monkeypatch, caplog, variable, value):
    assert not is_on(monkeypatch, ENDPOINT | {variable: value})
    (message,) = caplog.messages
    assert message.startswith(f"Tracing is off: {variable} ") and "password" not in message


def test_the_variables_for_traces_go_ahead_of_the_general_ones(monkeypatch):
    for name, value in {"ENDPOINT": "wrong", "PROTOCOL": "grpc", "TRACES_PROTOCOL": "http/protobuf"}.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "https://127.0.0.1:2/spans")
    assert environment.exporters() == environment.Exporters(otlp=True, console=False, collector="https://127.0.0.1:2")


def test_what_the_sdk_ignores_gets_a_line_that_quotes_no_credential(collector):
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "Bearer password", "OTEL_TRACES_SAMPLER": "sometimes"}
    printed, lines = started(collector.env | env | {"OTEL_TRACES_EXPORTER": "console,otlp"})
    assert len(lines) == 2 and "sometimes" in lines[0] and "OTEL_EXPORTER_OTLP_HEADERS" in lines[1]
    assert "password" not in lines[1]
    assert [span.name for span in collector.spans] == ["own"] and '"name": "own"' in printed


def test_the_sampler_is_heeded(collector):
    assert started(collector.env | {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}) == ("", [])
    assert collector.requests == []


def test_without_the_extra_it_says_what_to_install():
    _, (line,) = started(ENDPOINT, "import sys; sys.modules['opentelemetry.sdk'] = None")
    assert "Tracing is off: it needs the extra hookop[tracing]" in line


def test_while_it_is_off_no_sdk_is_imported_and_a_missing_propagator_stops_nothing(cluster, spawn, tmp_path):
    (handlers := tmp_path / "handlers.py").write_text(
        "import hookop, sys\n"
        "early = [name for name in sys.modules if name.startswith('opentelemetry')]\n"
        "@hookop.on.create('widgets')\n"
        "def loaded():\n"
        "    heavy = ('opentelemetry.sdk', 'opentelemetry.exporter', 'google.protobuf', 'hookop.tracing.spans')\n"
        "    return {'names': early + [name for name in sys.modules if name.startswith(heavy)]}\n"
    )
    cluster.create("widgets", "w")
    flags = ["--standalone", "--listen", "127.0.0.1:0", "-n", cluster.namespace]
    operator = spawn("run", handlers, *flags, env={"OTEL_PROPAGATORS": "tracecontext,b9"})
    assert cluster.wait_converged("widgets", "w")["status"] == {"loaded": {"names": []}}
    assert operator.log.count("OTEL_PROPAGATORS names b9, which is not installed") == 1


def test_a_startup_handlers_provider_is_used_and_flushed(cluster, registry, run_operator, monkeypatch, collector):
    provider, kept = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(BatchSpanProcessor(kept, schedule_delay_millis=3_600_000))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setattr(logs, "current_trace", None)

    @hookop.on.startup()
    def configure():
        monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # as set_tracer_provider, which cannot be undone

    @hookop.on.create("widgets", id="make")
    async def make(client):
        await client.create({"apiVersion": "test.example/v1", "kind": "Gadget", "metadata": {"name": "g"}})

    hookop.on.validate("gadgets", id="check")(lambda: None)
    operator = run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    operator.stop()
    spans = {span.name: span for span in kept.get_finished_spans()}
    provider.shutdown()
    assert spans["create make"].parent.span_id == spans["pass"].context.span_id
    assert "validate check" in spans
    assert collector.requests == []


@pytest.mark.parametrize(
    ("path", "name", "shown"),
    [
        ("/api/v1/namespaces/a", "GET /api/v1/namespaces/{name}", None),
        ("/api/v1/namespaces/a/status", "GET /api/v1/namespaces/{name}/status", None),
        ("/apis/a.b/v1/planets/p/scale", "GET /apis/a.b/v1/planets/{name}/scale", None),
        ("/api/v1/nodes/n/proxy/token?key=1", "GET /api/v1/nodes/{name}/proxy", "/api/v1/nodes/n/proxy"),
        ("/apis", "GET", None),
    ],
)
def test_a_requests_name_holds_no_objects_and_its_url_no_credential(path, name, shown):
    found, about = attributes.of_request("GET", "https://me:password@127.0.0.1/prefix", path, str)
    assert (found, about["url.full"], about["server.port"]) == (name, f"https://127.0.0.1/prefix{shown or path}", 443)
