"""An OTLP/HTTP receiver on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from hookop.testing import wait_until


class Collector:
    """A context manager. It answers with `status`, and not at all while `answering` is clear."""

    def __init__(self):
        self.requests, self.spans, self.status, self.answering = [], [], 200, threading.Event()
        self.answering.set()
        collector = self

        class Receiver(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["Content-Length"])), collector.status
                collector.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
                if not collector.answering.is_set():
                    collector.answering.wait()
                    return
                collector.spans += _decoded(body) if status == 200 else []
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "20", "NO_PROXY": "127.0.0.1"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def named(self, name, about=None):
        return [s for s in self.spans if s.name == name and about in (None, s.attributes.get("hookop.object.name"))]

    def wait_for(self, name, about=None):
        return wait_until(lambda: self.named(name, about), lambda: f"{name}, having {[s.name for s in self.spans]}")[0]

    def outline(self, span):
        """Its trace, a line for each span, indented under its parent and in the order of their starts."""

        def under(parent, depth):
            for each in sorted(self.spans, key=lambda each: each.start):
                if (each.trace, each.parent) == (span.trace, parent):
                    yield "  " * depth + each.name
                    yield from under(each.id, depth + 1)

        return list(under("", 0))


def _decoded(body):
    return [
        SimpleNamespace(
            name=span.name,
            trace=span.trace_id.hex(),
            id=span.span_id.hex(),
            parent=span.parent_span_id.hex(),
            start=span.start_time_unix_nano,
            kind=Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
            attributes=_plain(span.attributes),
            resource=_plain(batch.resource.attributes),
            events=list(span.events),
            error=span.status.message if span.status.code == Status.STATUS_CODE_ERROR else None,
        )
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in batch.scope_spans
        for span in scope.spans
    ]


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}
