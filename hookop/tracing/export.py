"""The SDK's provider, for a program that has none. It sends from a thread of its own, and drops what cannot wait."""

import logging

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from hookop.logs import log
from hookop.tracing.environment import Exporters
from hookop.tracing.sdk_log import SdkLog


def install_provider(exporters: Exporters, service: str) -> TracerProvider:
    """It becomes the global one, so that handlers' own spans go the same way."""
    sdk_logger = logging.getLogger("opentelemetry")
    sdk_logger.handlers, sdk_logger.propagate = [relay := SdkLog()], False
    resource = Resource.create()
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(Resource({SERVICE_NAME: service}))
    # Its own hook at exit would wait 30 s for a collector that is down.
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    if exporters.otlp:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        relay.collector = exporters.collector
    if exporters.console:
        provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
    trace.set_tracer_provider(provider)
    log.info("Tracing to %s as %s", exporters.collector or "standard output", resource.attributes[SERVICE_NAME])
    return provider
