"""The arguments of one call, each built only if the function asks for it."""

import logging
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, NoReturn

import orjson
from msgspec import Struct

from hookop.core.progress import Attempts
from hookop.handlers.models import InvalidSpecError, as_model
from hookop.handlers.objects import HandlerObject
from hookop.handlers.seen_secrets import SeenSecrets, seen_secrets
from hookop.handlers.signatures import Signature
from hookop.handlers.types import Body
from hookop.kube.errors import KubeError
from hookop.logs import ObjectLogger, TraceIds, log
from hookop.models.parsing import Parser

_WITH_THE_SPEC = frozenset({"spec", "body", "old", "new", "diff"})


class Lazy(Struct, eq=False):
    """An argument that costs something to build."""

    build: Callable[[], Any]


class ByName(Lazy):
    """An argument that goes only to a function that names it, never into `**kwargs`. An index of that name wins."""


class Whole(Lazy):
    """`old` or `new`, where it holds the essence or the object and not one field."""


def no_client(call: object) -> NoReturn:
    raise KubeError("there is no client, as the operator has not logged in")


class Arguments:
    """A name is looked up in `own`, then among those that every call has, then in `shared`."""

    secrets: SeenSecrets | None = None
    """What has passed through its `client`."""
    spec_parser: Parser | None = None
    """For a `spec` with no annotation, where a Kind names the resource."""
    trace: TraceIds | None = None
    """Of its attempt's span, for what is logged about it from elsewhere or afterwards."""

    def __init__(
        self,
        own: dict[str, Any],
        shared: Mapping[str, Any],
        target: HandlerObject | None,
        attempts: Attempts,
        now: float,
        fields: Mapping[str, Any],
    ) -> None:
        self.own, self._shared, self.target, self.attempts, self.now = own, shared, target, attempts, now
        self._fields = fields
        self._common = _OBJECT_ARGUMENTS if target else _OPERATOR_ARGUMENTS

    def __getitem__(self, name: str) -> Any:
        if name in self.own:
            if not isinstance(value := self.own[name], Lazy):
                return value
            return self._shared[name] if isinstance(value, ByName) and name in self._shared else value.build()
        return self._common[name](self) if name in self._common else self._shared[name]

    def for_signature(self, signature: Signature) -> dict[str, Any]:
        sources = own, common, shared = self.own, self._common, self._shared
        if signature.wants_all:
            unnamed = {name for name, value in self.own.items() if isinstance(value, ByName)} - {*signature.names}
            left_out = signature.taken | (unnamed - self._shared.keys())
            given = {name: self[name] for source in sources for name in source if name not in left_out}
        else:
            given = {name: self[name] for name in signature.names if name in own or name in common or name in shared}
        if self.target and self.target.unconverted and not _WITH_THE_SPEC.isdisjoint(given):
            raise InvalidSpecError(self.target.unconverted)
        if signature.parsers or self.spec_parser:
            parsers = {"spec": self.spec_parser, **(signature.parsers() if signature.parsers else {})}
            of_spec = {model for each in (self.spec_parser, parsers["spec"]) if each for model in each.models}
            for name, parser in parsers.items():
                if parser and name in given:
                    whole = isinstance(self.own.get(name), Whole)
                    given[name] = as_model(parser, name, given[name], whole=whole, of_spec=of_spec)
        return given

    def logger(self, **more: Any) -> logging.LoggerAdapter[logging.Logger]:
        if self.trace:
            more["hookop_trace"] = self.trace
        if self.target is None:
            return logging.LoggerAdapter(log, {**self._fields, **more})
        scrub = self.scrub if self.target.has_secrets or "client" in self.own or seen_secrets.get() else None
        return ObjectLogger(self.target.body, scrub, seq=self.own.get("seq"), **self._fields, **more)

    def scrub(self, text: str) -> str:
        """The text without the object's secret values, those that the handler has just set or fetched included."""
        if secrets := self.secrets or seen_secrets.get():
            text = secrets.scrub(text)
        return self.target.scrub(text, self.own.get("patch")) if self.target else text

    @cached_property
    def body(self) -> Body:
        return Body(orjson.loads(self.about.encoded))

    @property
    def about(self) -> HandlerObject:
        assert self.target
        return self.target


def copy_of(value: Any) -> Any:
    """A deep copy of JSON that may hold UNKNOWN."""
    if isinstance(value, dict):
        return {key: copy_of(inner) for key, inner in value.items()}
    return [copy_of(inner) for inner in value] if isinstance(value, list) else value


_OPERATOR_ARGUMENTS: Mapping[str, Callable[[Arguments], Any]] = {
    "logger": lambda call: log,
    "retry": lambda call: call.attempts.failures,
    "started": lambda call: datetime.fromtimestamp(call.attempts.started or round(call.now, 3), UTC),
    "runtime": lambda call: timedelta(seconds=max(0.0, call.now - (call.attempts.started or call.now))),
}

_OBJECT_ARGUMENTS: Mapping[str, Callable[[Arguments], Any]] = {
    **_OPERATOR_ARGUMENTS,
    "logger": lambda call: call.logger(),
    "memo": lambda call: call.about.memo(),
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

OPERATOR_NAMES = frozenset({*_OPERATOR_ARGUMENTS, "settings", "memo", "cache", "param"})
OBJECT_NAMES = OPERATOR_NAMES | _OBJECT_ARGUMENTS.keys()
