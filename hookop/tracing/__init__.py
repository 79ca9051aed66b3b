"""Traces, with OpenTelemetry. Only `startup` and `environment` are imported while tracing is off."""
