"""Between JSON and the type that an annotation names. pydantic is loaded only once there is one."""

import contextlib
import dataclasses
import enum
import types
import typing
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any

import orjson

if TYPE_CHECKING:
    from pydantic import TypeAdapter

MASK = "**********"
"""What pydantic writes for a secret."""


class MisfitError(ValueError):
    """It names the fields and quotes no value, as they may be secret."""


def is_model(annotation: object) -> bool:
    """A pydantic model or a dataclass."""
    return isinstance(annotation, type) and (
        hasattr(annotation, "model_validate") or dataclasses.is_dataclass(annotation)
    )


def mentions_model(annotation: object) -> bool:
    """As `list[Model] | None` does. An enum counts, since JSON has none either."""
    waiting, seen = [annotation], set()
    for each in waiting:
        if is_model(typing.get_origin(each) or each) or isinstance(each, enum.EnumType):
            return True
        if id(each) not in seen:  # an alias may hold itself
            seen.add(id(each))
            waiting += [*_named(each), *_inner(each)]
    return False


class Parser:
    def __init__(self, annotation: Any) -> None:
        self.annotation, choices = annotation, _choices(annotation)
        self.optional = types.NoneType in choices
        self.models = [model for each in choices if is_model(model := typing.get_origin(each) or each)]

    def has_field(self, name: str) -> bool:
        return any(
            name in (getattr(m, "model_fields", None) or getattr(m, "__dataclass_fields__", ())) for m in self.models
        )

    def parse(self, value: Any, at: str) -> Any:
        """As JSON, so that a strict model takes a date or an enum in the only form that they can have there."""
        from pydantic import ValidationError

        try:
            if self._validates_itself:
                return self.annotation.model_validate(value)
            return self._adapter.validate_json(orjson.dumps(value))
        except ValidationError as error:
            raise MisfitError(problems(error, at)) from None

    def dump(self, value: Any, *, only_set: bool = False, reveal: bool = True) -> Any:
        if reveal and self.annotation is Any:  # older releases of pydantic cannot write a secret with no annotation
            value = _revealed(value)
        return dumped(partial(self._adapter.dump_python, value, exclude_unset=only_set), reveal=reveal)

    def reads_alike(self, one: Any, other: Any) -> bool:
        try:
            return bool(one == other or self.dump(self.parse(one, "")) == self.dump(self.parse(other, "")))
        except MisfitError:
            return False

    @cached_property
    def _adapter(self) -> "TypeAdapter[Any]":
        from pydantic import TypeAdapter

        return TypeAdapter(self.annotation)

    @cached_property
    def _validates_itself(self) -> bool:
        method = getattr(self.annotation, "model_validate", None) if isinstance(self.annotation, type) else None
        return method is not None and method.__module__ != "pydantic.main"


def dumped(dump: Callable[..., Any], *, reveal: bool) -> Any:
    """JSON, by a function such as a model's `model_dump`. `reveal`: with the values of secrets."""
    plain = dump(mode="json", by_alias=True)
    try:
        rich = dump(by_alias=True)
    except TypeError:  # a set of models, which pydantic dumps only as JSON
        if reveal and MASK in str(plain):
            raise
        return plain
    return _mended(plain, rich, reveal)


def problems(error: Any, at: str) -> str:
    """Of pydantic's ValidationError."""
    return "; ".join(f"{'.'.join(map(str, (at, *each['loc'])))}: {each['msg']}" for each in error.errors())


def _inner(annotation: object) -> tuple[Any, ...]:
    arguments = typing.get_args(annotation)
    return arguments[:1] if typing.get_origin(annotation) is Annotated else arguments


def _named(annotation: Any) -> list[Any]:
    """What a `type` statement or a NewType stands for."""
    if isinstance(annotation, typing.NewType):
        return [annotation.__supertype__]
    alias = typing.get_origin(annotation) or annotation
    with contextlib.suppress(NameError):  # imported only for the type checker
        return [alias.__value__] if type(alias).__name__ == "TypeAliasType" else []
    return []


def _choices(annotation: Any) -> list[Any]:
    if named := _named(annotation):
        return _choices(named[0])
    if typing.get_origin(annotation) in (typing.Union, types.UnionType, Annotated):
        return [choice for each in _inner(annotation) for choice in _choices(each)]
    return [annotation]


def _mended(plain: Any, rich: Any, reveal: bool) -> Any:
    """`rich` is the same value in Python's types, which tell a secret from a string and a set from a list."""
    if reveal and hasattr(rich, "get_secret_value"):
        return _revealed(rich)
    if isinstance(plain, dict) and isinstance(rich, dict) and len(plain) == len(rich):
        return {key: _mended(plain[key], inner, reveal) for key, inner in zip(plain, rich.values(), strict=True)}
    if isinstance(plain, list) and isinstance(rich, list | tuple | set | frozenset) and len(plain) == len(rich):
        items = [_mended(each, inner, reveal) for each, inner in zip(plain, rich, strict=True)]
        # A set's own order differs from one process to the next, which would pass for a change.
        return sorted(items, key=_order) if isinstance(rich, set | frozenset) else items
    return plain


def _revealed(value: Any) -> Any:
    if hasattr(value, "get_secret_value"):
        return secret.decode() if isinstance(secret := value.get_secret_value(), bytes) else secret
    if isinstance(value, dict):
        return {key: _revealed(inner) for key, inner in value.items()}
    return list(map(_revealed, value)) if isinstance(value, list | tuple) else value


def _order(item: Any) -> tuple[float, str]:
    return item if isinstance(item, int | float) else 0, str(item)


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value
