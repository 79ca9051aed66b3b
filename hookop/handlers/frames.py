"""Where in its code a running function is. Any thread may ask, and no value is ever shown."""

import asyncio
import gc
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Mapping
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any, NamedTuple

_STANDARD = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib")})
_MAX_FRAMES = 30
_CALLERS = ("hookop.handlers.execution", "hookop.handlers.offloading")
_PARTS: dict[type, tuple[str, str]] = {
    CoroutineType: ("cr_frame", "cr_await"),
    GeneratorType: ("gi_frame", "gi_yieldfrom"),
    AsyncGeneratorType: ("ag_frame", "ag_await"),
}


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    is_own: bool
    """It is the operator's own code, and no library's."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


def of_threads(threads: Iterable[int]) -> list[FrameType]:
    """Of the first of them, outermost first, from the function that hookop has called."""
    tops = sys._current_frames()
    found = next(([each for each, _ in traceback.walk_stack(tops[it])] for it in threads if it in tops), [])
    called = next((at for at, each in enumerate(found) if _module(each) in _CALLERS), 0)
    return found[:called][::-1]


def of_coroutine(coroutine: Any, threads: Mapping[Any, int]) -> list[FrameType]:
    """Outermost first, on into the task or thread that it waits for. `threads` are its own, by their futures."""
    found, seen, it = list[FrameType](), set[int](), coroutine
    while it is not None and id(it) not in seen:  # two tasks may wait for each other
        seen.add(id(it))
        if isinstance(it, asyncio.Future) and it in threads:
            return found + of_threads([threads[it]])
        if not (names := _PARTS.get(type(it))):
            it = _behind(it)
        elif (frame := getattr(it, names[0])) is None:
            break
        elif frame.f_back:  # it blocks its loop, so the rest is on that thread's stack
            return found + _called_by(frame)
        else:
            found.append(frame)
            it = (_package(frame) == "asyncio" and _task_of(it)) or getattr(it, names[1])
    return found or of_threads(threads.values())  # it was cancelled, and its object waits for them


def where(stack: list[Frame]) -> str | None:
    """The innermost line of the operator's own."""
    return next((str(each) for each in reversed(stack) if each.is_own), None)


def _behind(it: Any) -> Any:
    """What a thing without a frame waits for."""
    if isinstance(it, asyncio.Task):
        return it.get_coro()
    if isinstance(it, asyncio.Future):  # a `gather` has children
        return next((each for each in getattr(it, "_children", ()) if not each.done()), None)
    # The iterator of a future, or one step of an async generator. Neither has an attribute for it.
    return next((each for each in gc.get_referents(it) if isinstance(each, (asyncio.Future, *_PARTS))), None)


def _task_of(coroutine: Any) -> Any:
    """`wait`, `wait_for` and a task group await a future of their own, and have the tasks among their variables."""
    for held in gc.get_referents(coroutine):
        tasks = getattr(held, "_tasks", None) if isinstance(held, asyncio.TaskGroup) else held
        for each in list(tasks) if type(tasks) is set else [tasks]:
            if isinstance(each, asyncio.Task) and not each.done():
                return each
    return None


def _called_by(frame: FrameType) -> list[FrameType]:
    for top in sys._current_frames().values():
        if frame in (stack := [each for each, _ in traceback.walk_stack(top)]):
            return stack[stack.index(frame) :: -1]
    return [frame]


def described(frames: list[FrameType], module: str) -> list[Frame]:
    """`module` is the handler's, whose package is the operator's own even where it is installed among libraries."""
    stack = []
    for each in (each for each in frames if _package(each) != "hookop"):
        file = each.f_code.co_filename
        is_library = file.startswith((*_STANDARD, "<")) or f"-packages{os.sep}" in file
        is_own = _package(each) == module.partition(".")[0] or not is_library
        stack.append(Frame(_short(file), each.f_lineno or 0, each.f_code.co_qualname, is_own))
    return stack if len(stack) <= _MAX_FRAMES else stack[: _MAX_FRAMES // 2] + stack[-_MAX_FRAMES // 2 :]


def _short(file: str) -> str:
    """As it is imported, which is how its author knows it."""
    roots = [root for each in sys.path if file.startswith(root := os.path.join(os.path.abspath(each), ""))]
    return file.removeprefix(max(roots, key=len, default="")).encode(errors="replace").decode()


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _package(frame: FrameType) -> str:
    return _module(frame).partition(".")[0]
