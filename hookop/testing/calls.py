"""`call`: one handler on a made-up object, with no cluster."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Unpack

import uvloop

from hookop.core.declarations import Reason
from hookop.errors import DeclarationError
from hookop.handlers.declarations import Declaration, suggestion
from hookop.handlers.dependencies import check_related
from hookop.handlers.failures import from_users_code
from hookop.handlers.kinds import ADMISSION_KINDS, HandlerKind
from hookop.handlers.signatures import name_of
from hookop.testing import runs
from hookop.testing.call_options import CallOptions
from hookop.testing.lookup import declarations_of, reason_for, reasons_of
from hookop.testing.outcomes import Called, NotCalledError
from hookop.testing.scene import Scene
from hookop.testing.stage import Stage

_ONLY_FOR: Mapping[str, tuple[str, ...]] = {
    "old": (Reason.UPDATE, HandlerKind.EVENT, *ADMISSION_KINDS),
    "children": (HandlerKind.SYNC,),
    "type": (HandlerKind.EVENT,),
    **dict.fromkeys(("operation", "subresource", "userinfo", "dryrun"), ADMISSION_KINDS),
}
_WITHOUT_AN_OBJECT = ("reason", "retry", "indices", "client", "memo", "settings", "raises")
# What a handler's arguments would suggest.
_MEANT = {"related": "objects", "cache": "objects", "new": "spec", "meta": "body", "metadata": "body", "uid": "body"}


def call(handler: Callable[..., Any], /, **options: Unpack[CallOptions]) -> Called:
    """Call a handler as the operator would, on an object made from the keywords: `call(provision, spec={"size": 1})`.

    It needs no cluster and makes no request. It raises what the handler does, unless `raises=False`, and
    NotCalledError where the handler's filters do not match.
    """
    __tracebackhide__ = True

    def run() -> Called | Exception:
        # With a factory, the thread's own event loop stays as it is.
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            return runner.run(_attempt(handler, options))

    if not _in_a_loop():
        return _judged(run(), options)
    with ThreadPoolExecutor(1, "hookop-testing") as pool:
        return _judged(pool.submit(contextvars.copy_context().run, run).result(), options)


async def acall(handler: Callable[..., Any], /, **options: Unpack[CallOptions]) -> Called:
    """`call` on the test's own event loop, for an async handler that is given things which belong to that loop."""
    __tracebackhide__ = True
    return _judged(await asyncio.create_task(_attempt(handler, options)), options)


def _in_a_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def _judged(ending: Called | Exception, options: CallOptions) -> Called:
    __tracebackhide__ = True
    if isinstance(ending, Exception):
        raise ending
    if ending.error and options.get("raises", True):
        raise from_users_code(ending.error)
    return ending


async def _attempt(handler: Callable[..., Any], options: CallOptions) -> Called | Exception:
    """What is wrong with the test is returned, so that its traceback is not one of an event loop."""
    try:
        return await _called(handler, options)
    except (TypeError, DeclarationError, NotCalledError) as error:
        return error.with_traceback(None)


async def _called(handler: Callable[..., Any], options: CallOptions) -> Called:
    registry, declarations = declarations_of(handler)
    reason = reason_for(declarations, options)
    first = next(each for each in declarations if reason in reasons_of(each))
    _check(options, first, reason)
    scene = Scene(registry, declarations, reason, options) if first.selector else None
    stage = Stage(registry, scene, options)
    try:
        for each in scene.wanted if scene else [first]:
            each.check_arguments(stage.executor.shared)
        if "related" not in stage.executor.shared:
            check_related(declarations)
        await stage.fill_indices(declarations)
        called = await (_run(stage, scene, first, reason) if scene else runs.lifecycle(stage, first))
    finally:
        stage.executor.threads.close()
    if stage.misuse:
        raise stage.misuse
    return called


def _run(stage: Stage, scene: Scene, declaration: Declaration, reason: str) -> Coroutine[Any, Any, Called]:
    if declaration.traits.reasons:
        return runs.change(stage, scene, Reason(reason))
    if declaration.kind is HandlerKind.SYNC:
        return runs.sync(stage, scene)
    return (runs.admission if declaration.kind in ADMISSION_KINDS else runs.background)(stage, scene, declaration.kind)


def _check(options: CallOptions, declaration: Declaration, reason: str) -> None:
    name = name_of(declaration.signature.fn)
    for key, value in options.items():
        if key not in (known := CallOptions.__annotations__):
            hint = f" Did you mean {_MEANT[key]!r}?" if key in _MEANT else suggestion(key, known)
            raise TypeError(f"call has no keyword {key!r}.{hint}")
        if declaration.selector is None and key not in _WITHOUT_AN_OBJECT:
            raise TypeError(f"{name} is a {reason} handler, which has no object, so {key}= means nothing to it.")
        if value is not None and reason not in _ONLY_FOR.get(key, [reason]):
            raise TypeError(f"{key}= is only for {', '.join(_ONLY_FOR[key])}, but {name} is called for {reason}.")
    if not (type(retry := options.get("retry", 0)) is int and retry >= 0):
        raise TypeError(f"retry= counts the attempts that have failed, so it cannot be {retry!r}.")
