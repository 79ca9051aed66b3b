"""The arguments of one call, each built only if the function asks for it."""

import base64
import binascii
import json
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import orjson

from hookop.core.baseline import secret_paths
from hookop.core.documents import Object, Path, encode_within_limit, leaves, lookup
from hookop.core.resources import Resource
from hookop.handlers.models import validated
from hookop.handlers.settings import OperatorSettings
from hookop.handlers.signatures import Signature
from hookop.handlers.types import Body, Memo, without_bookkeeping
from hookop.logs import ObjectLogger, log

# Shorter values match all over innocent text, and taking them out would give them away.
_MIN_SECRET_LENGTH = 4


@dataclass(slots=True)
class Environment:
    """What all of an operator's handlers share."""

    settings: OperatorSettings = field(default_factory=OperatorSettings)
    memo: Memo = field(default_factory=Memo)
    executor: Executor | None = None
    shared: dict[str, Any] = field(default_factory=dict)
    """Arguments that every handler may name, such as `cache`."""
    post_event: Callable[[Mapping[str, Any], str, str, str], None] | None = None
    """Queues a Kubernetes Event: object, type, reason, message. Any thread may call it."""
    memos: dict[str, Memo] = field(default_factory=dict)
    """By uid, for kinds whose handlers may run before the reconciler meets an object, or after it forgets it."""
    covers: Callable[[Object], bool] = lambda body: True
    """Whether an object is in the operator's namespaces."""
    current_shared: Callable[[], Coroutine[Any, Any, dict[str, Any]]] | None = None
    """`shared` for admission handlers, once it is complete, on any replica. Await it on the operator's loop."""
    daemon_threads: Executor | None = None
    """For sync daemons, where something must know of their threads."""


class HandlerObject:
    """One state of one object, as handlers get to see it."""

    def __init__(self, body: Object, resource: Resource, memo: Callable[[], Memo], redact: Sequence[Path] = ()) -> None:
        self.body, self.resource, self.memo, self.redact = body, resource, memo, redact

    @cached_property
    def encoded(self) -> bytes:
        return encode_within_limit(without_bookkeeping(self.body))

    def with_body(self, body: Object) -> "HandlerObject":
        return HandlerObject(body, self.resource, self.memo, self.redact)

    def logger(self, **fields: Any) -> ObjectLogger:
        return ObjectLogger(self.body, self.scrub if self.redact else None, **fields)

    def scrub(self, text: str) -> str:
        """The text without the object's secret values."""
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text

    @cached_property
    def _secrets(self) -> list[str]:
        paths = secret_paths(self.body, (), self.redact)
        values = [text for path in paths for text in _texts(lookup(self.body, path))]
        forms = {form for value in values for form in _spellings(value) if len(form) >= _MIN_SECRET_LENGTH}
        return sorted(forms, key=len, reverse=True)


class Lazy:
    """An argument that costs something to build."""

    __slots__ = ("build",)

    def __init__(self, build: Callable[[], Any]) -> None:
        self.build = build


class Arguments:
    def __init__(self, environment: Environment, subject: HandlerObject | None = None, **own: Any) -> None:
        self.environment, self.subject, self._own = environment, subject, own
        self._common = _OBJECT_ARGUMENTS if subject else _OPERATOR_ARGUMENTS

    def but(self, **own: Any) -> "Arguments":
        return Arguments(self.environment, self.subject, **(self._own | own))

    def __getitem__(self, name: str) -> Any:
        if name in self._own:
            if isinstance(value := self._own[name], Lazy):
                return value.build()
            return value
        if name in self._common:
            return self._common[name](self)
        return self.environment.shared[name]

    def for_signature(self, signature: Signature) -> dict[str, Any]:
        sources = (self._own, self._common, self.environment.shared)
        if signature.wants_all:
            given = {name: self[name] for source in sources for name in source if name not in signature.taken}
        else:
            given = {name: self[name] for name in signature.names if any(name in source for source in sources)}
        if signature.spec_model and "spec" in given and (model := signature.spec_model()):
            given["spec"] = validated(model, given["spec"])
        return given

    @cached_property
    def body(self) -> Body:
        return Body(orjson.loads(self.about.encoded))

    @property
    def about(self) -> HandlerObject:
        assert self.subject
        return self.subject


def copy_of(value: Any) -> Any:
    """A deep copy of JSON that may hold UNKNOWN."""
    if isinstance(value, dict):
        return {key: copy_of(inner) for key, inner in value.items()}
    return [copy_of(inner) for inner in value] if isinstance(value, list) else value


_OPERATOR_ARGUMENTS: Mapping[str, Callable[[Arguments], Any]] = {
    "settings": lambda call: call.environment.settings,
    "memo": lambda call: call.environment.memo,
    "logger": lambda call: log,
}

_OBJECT_ARGUMENTS: Mapping[str, Callable[[Arguments], Any]] = {
    "settings": lambda call: call.environment.settings,
    "memo": lambda call: call.about.memo(),
    "logger": lambda call: call.about.logger(),
    "resource": lambda call: call.about.resource,
    "name": lambda call: call.about.body["metadata"].get("name"),
    "namespace": lambda call: call.about.body["metadata"].get("namespace"),
    "uid": lambda call: call.about.body["metadata"].get("uid"),
    "body": lambda call: call.body,
    "spec": lambda call: call.body.spec,
    "status": lambda call: call.body.status,
    "meta": lambda call: call.body.metadata,
    "labels": lambda call: call.body.metadata.labels,
    "annotations": lambda call: call.body.metadata.annotations,
}

OPERATOR_NAMES = frozenset({*_OPERATOR_ARGUMENTS, "cache", "param"})
OBJECT_NAMES = frozenset({*_OBJECT_ARGUMENTS, "cache", "param"})
ATTEMPT_NAMES = frozenset({"retry", "started", "runtime"})
CHANGE_NAMES = frozenset({"reason", "old", "new", "diff", "seq", "patch"})


def _texts(value: Any) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    if isinstance(value, dict):
        return [text for _, leaf in leaves(value) if leaf != {} for text in _texts(leaf)]
    return [] if value is None or isinstance(value, bool) else [str(value)]


def _spellings(value: str) -> set[str]:
    """As it is stored, as it is once decoded, and as Python and JSON would print either."""
    texts, forms = {value}, set()
    try:
        decoded = base64.b64decode(value, validate=True)
        forms.add(repr(decoded)[2:-1])
        texts.add(decoded.decode().strip())
    except (binascii.Error, ValueError):
        pass
    return forms | {form for text in texts for form in (text, repr(text)[1:-1], json.dumps(text)[1:-1])}
