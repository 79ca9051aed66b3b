"""What each module has declared while it was imported. Python imports it once, but tests run many operators."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

_KEY = "__hookop__"

Declare = Callable[[Any], object]
"""Makes one declaration in the registry that it is given."""


@dataclass(slots=True, eq=False)
class Origin:
    """It is kept among the module's globals, so it lasts as long as any of the module's functions."""

    name: str
    names: dict[str, Any] = field(repr=False)
    """The module's globals."""
    spec: object
    """A reload has another, and starts the record anew."""
    entries: "list[tuple[int, Declare | Origin]]" = field(default_factory=list, repr=False)
    """By line: its declarations, and the modules with declarations that it was the first to import."""
    registries: set[object] = field(default_factory=set)
    """Held, so that a function's declarations can be found after the default registry has been replaced."""
    has_handlers: bool = False


def note(registry: object, declare: Declare, *, handler: bool) -> None:
    """It belongs to the innermost module that is being imported, whoever wrote the function that declares it."""
    entry: Declare | Origin = declare
    for origin, line in _being_imported():
        if entry is declare:
            origin.registries.add(registry)
            origin.has_handlers |= handler
        if (line, entry) not in origin.entries[-1:]:
            origin.entries.append((line, entry))
        entry = origin


def origin_in(names: dict[str, Any]) -> Origin | None:
    """Of the module that has these globals."""
    found = names.get(_KEY)
    return found if isinstance(found, Origin) and found.spec is names.get("__spec__") else None


def _being_imported() -> Iterator[tuple[Origin, int]]:
    frame = sys._getframe().f_back
    while frame:
        names = frame.f_globals
        if frame.f_code.co_name == "<module>" and names.get("__spec__") and names.get("__name__") != "__main__":
            names[_KEY] = origin = origin_in(names) or Origin(names["__name__"], names, names["__spec__"])
            yield origin, frame.f_lineno
        frame = frame.f_back
