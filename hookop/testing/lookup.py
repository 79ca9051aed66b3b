"""From a function to the decorators that a test means to call it for."""

import functools
from collections.abc import Callable, Sequence

from hookop.handlers import registry as registries
from hookop.handlers.declarations import Declaration, suggestion
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.registry import OperatorRegistry
from hookop.handlers.signatures import Function, describe, name_of
from hookop.handlers.wrappers import layers
from hookop.testing.call_options import CallOptions
from hookop.testing.loading import registries_to_search

# Of the reasons for which a function is declared, the first here is taken unless the test names one.
_WITH_OLD = ("update", "mutate", "validate", "event")
_WITHOUT_OLD = ("create", "update")


def declarations_of(fn: Function) -> tuple[OperatorRegistry, list[Declaration]]:
    """A decorator above hookop's is not part of the handler, and one below it is."""
    if not callable(fn):
        raise TypeError(f"Give a handler's function, not {fn!r}.")
    tests: list[Callable[[Function], bool]] = [
        *(functools.partial(_is, layer) for layer in layers(fn)),
        lambda declared: fn in layers(declared),
    ]
    searched = registries_to_search()
    for fits in tests:
        for registry in searched:
            if found := [each for each in registries.declared(registry) if fits(each.signature.fn)]:
                # Under a decorator that wraps and then registers, each declaration has a wrapper of its own.
                handlers = [(each.id, each.origin) for each in found]
                return registry, [each for each in registries.declared(registry) if (each.id, each.origin) in handlers]
    if any(step.fn == fn for registry in searched for step in registries.steps(registry)):
        raise TypeError(f"{name_of(fn)} is a conversion: run it with hookop.testing.convert.")
    raise TypeError(
        f"{describe(fn)} is no handler: no decorator such as @hookop.on.change has been applied to it. "
        "For a sub-handler, call its parent and read `results`."
    )


def reasons_of(declaration: Declaration) -> list[str]:
    return [str(each) for each in declaration.traits.reasons or [declaration.kind]]


def reason_for(declarations: Sequence[Declaration], options: CallOptions) -> str:
    name = name_of(declarations[0].signature.fn)
    known = list(dict.fromkeys(reason for each in declarations for reason in reasons_of(each)))
    reason = options.get("reason")
    if reason is not None and reason not in known:
        hint = suggestion(str(reason), known)
        raise TypeError(f"{name} is not called for {str(reason)!r}, only for: {', '.join(known)}.{hint}")
    likely = [each for each in (_WITH_OLD if options.get("old") is not None else _WITHOUT_OLD) if each in known]
    if reason is None and len(known) > 1 and not {"create", "update"}.intersection(likely) and len(likely) != 1:
        raise TypeError(f"{name} has several decorators. Give reason=, as one of: {', '.join(known)}.")
    chosen = str(reason or [*likely, *known][0])
    if chosen == HandlerKind.DAEMON:
        raise TypeError(
            f"{name} is a daemon, which runs until its object goes, so one call has no outcome. Test it with "
            "run_operator, or move what it does in each round to a function of its own."
        )
    return chosen


def _is(fn: Function, declared: Function) -> bool:
    return bool(fn == declared)  # a bound method is another object each time
