"""What the `OTEL_*` variables ask for. The SDK reads the rest of them itself."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from hookop.logs import log

_EXPORTERS = ("otlp", "console", "none")
_PROTOCOL = "http/protobuf"


class BadVariableError(Exception):
    """It quotes no value that may hold a credential."""


@dataclass(frozen=True, slots=True)
class Exporters:
    otlp: bool
    console: bool
    collector: str
    """Its scheme, host and port, which are safe to log."""


def is_disabled() -> bool:
    """This also holds where the program has a provider of its own."""
    if (disabled := _value("OTEL_SDK_DISABLED").lower()) not in ("", "true", "false"):
        log.warning("Tracing: OTEL_SDK_DISABLED takes true or false, so %r counts as false", disabled)
    return disabled == "true" or "hookop" in _words("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS")


def exporters() -> Exporters | None:
    """None unless a variable asks for one: the specification's default, a collector on localhost, is nobody's wish."""
    variable, endpoint = _otlp("ENDPOINT")
    names = _words("OTEL_TRACES_EXPORTER") or (["otlp"] if endpoint else [])
    if unknown := [name for name in names if name not in _EXPORTERS]:
        raise BadVariableError(f"OTEL_TRACES_EXPORTER takes otlp, console or none, not {unknown[0]!r}")
    if not names or "none" in names:
        return None
    if "otlp" not in names:
        return Exporters(otlp=False, console=True, collector="")
    _check_transport()
    return Exporters(otlp=True, console="console" in names, collector=_origin(variable, endpoint))


def drop_missing_propagators() -> None:
    """FastAPI loads them as it is imported, so one that is not installed would stop the process, tracing or not."""
    if not (names := [name for each in _value("OTEL_PROPAGATORS").split(",") if (name := each.strip())]):
        return
    from importlib.metadata import entry_points

    known = entry_points(group="opentelemetry_propagator").names
    if missing := [name for name in names if name not in known and name.lower() != "none"]:
        log.warning("Tracing: OTEL_PROPAGATORS names %s, which is not installed and is left out", ", ".join(missing))
    os.environ["OTEL_PROPAGATORS"] = ",".join(name for name in names if name not in missing)


def _check_transport() -> None:
    variable, protocol = _otlp("PROTOCOL")
    if protocol.lower() not in ("", _PROTOCOL):
        raise BadVariableError(
            f"{variable} is {protocol!r}, and hookop sends only {_PROTOCOL}, which collectors take on port 4318"
        )
    for variable, path in map(_otlp, ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")):
        if path and not os.access(path, os.R_OK):
            raise BadVariableError(f"{variable} does not name a file that can be read")


def _origin(variable: str, endpoint: str) -> str:
    try:
        url = urlsplit(endpoint or "http://localhost:4318")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    except ValueError:
        pass
    raise BadVariableError(f"{variable} takes a URL such as http://collector:4318")


def _otlp(option: str) -> tuple[str, str]:
    """The variable that counts, and its value."""
    own, general = f"OTEL_EXPORTER_OTLP_TRACES_{option}", f"OTEL_EXPORTER_OTLP_{option}"
    return (own, _value(own)) if _value(own) else (general, _value(general))


def _words(variable: str) -> list[str]:
    return _value(variable).lower().replace(",", " ").split()


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()
