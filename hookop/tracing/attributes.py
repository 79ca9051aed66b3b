"""What a span says of an object, a handler or a request: names and numbers, and nothing from a body or a query."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.handlers.execution import Call
from hookop.handlers.kinds import HandlerKind

Attributes = dict[str, str | int | float]

_API_PATH = re.compile(
    r"(?P<root>/api/[^/]+|/apis/[^/]+/[^/]+)(?P<namespace>/namespaces/[^/]+(?=/(?!status$|finalize$)))?"
    r"(?P<plural>/[^/]+)(?P<name>/[^/]+)?(?P<subresource>/[^/]+)?(?P<rest>/.*)?"
)
_LOOP_ROUTES = ("/reconcile", "/customize")


def of_name(resource: Resource, namespace: object, name: object) -> Attributes:
    return _present({"hookop.resource": resource.name, "k8s.namespace.name": namespace, "hookop.object.name": name})


def of_object(resource: Resource, body: Object) -> Attributes:
    metadata = body["metadata"]
    found = of_name(resource, metadata.get("namespace"), metadata.get("name"))
    return found | _present({"hookop.object.uid": metadata.get("uid")})


def of_call(call: Call) -> tuple[str, Attributes]:
    """A span's name and attributes. A sub-handler's id may come from the object, so it is in no name."""
    kind, fn = call.declaration.kind, call.declaration.signature.fn
    is_sub, qualified = kind is HandlerKind.SUB, getattr(fn, "__qualname__", None)
    found = {
        "hookop.handler": call.scrub(call.id) if is_sub else call.id,
        "hookop.reason": str(call.reason),
        "hookop.retry": call.attempts.failures,
        "hookop.seq": call.own.get("seq"),
        "hookop.operation": call.own.get("operation"),
        "code.function.name": qualified and f"{fn.__module__}.{qualified}",
    }
    about = of_object(call.target.resource, call.target.body) if call.target else {}
    return str(kind) if is_sub else f"{call.reason} {call.id}", about | _present(found)


def of_request(method: str, server: str, path: str, scrub: Callable[[str], str]) -> tuple[str, Attributes]:
    """A span's name and attributes. A query may hold an exec's command, and a proxy's path anything."""
    origin, host, port = _split(server)
    path = path.partition("?")[0]
    template = path if path in _LOOP_ROUTES else None
    if parts := _API_PATH.fullmatch(path):
        path = path.removesuffix(parts["rest"] or "")
        namespace, name = parts["namespace"] and "/namespaces/{namespace}", parts["name"] and "/{name}"
        template = "".join(filter(None, (parts["root"], namespace, parts["plural"], name, parts["subresource"])))
    found = {
        "http.request.method": method,
        "url.full": origin + scrub(path),
        "url.template": template,
        "server.address": host,
        "server.port": port,
    }
    return f"{method} {template}" if template else method, _present(found)


def _encodable(text: str) -> str:
    """One lone surrogate would cost the exporter a whole batch."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


@lru_cache(maxsize=8)
def _split(server: str) -> tuple[str, str | None, int]:
    url = urlsplit(server)
    origin = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
    return origin, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _present(found: Mapping[str, object]) -> Attributes:
    return {
        key: value if isinstance(value, int) else _encodable(str(value))
        for key, value in found.items()
        if value not in (None, "")
    }
