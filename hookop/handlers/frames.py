"""Where in its code a running function is. Any thread may ask, and no value is ever read."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

_LIBRARIES = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_MAX_FRAMES = 30


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    is_own: bool
    """It is the operator's own code, and no library's."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


def of_thread(thread: int) -> list[Frame]:
    """The outermost first, from the function that hookop has called."""
    found = list(traceback.walk_stack(frame)) if (frame := sys._current_frames().get(thread)) else []
    called = next((at for at, (each, _) in enumerate(found) if _module(each) == "hookop.handlers.execution"), 0)
    return _described([each for each, _ in reversed(found[:called])])


def of_coroutine(coroutine: Any) -> list[Frame]:
    if not getattr(coroutine, "cr_running", False):
        return _described(list(_awaited(coroutine)))
    for top in sys._current_frames().values():  # it blocks its loop, so it is on that thread's stack
        stack = [each for each, _ in traceback.walk_stack(top)]
        if (own := coroutine.cr_frame) in stack:
            return _described(stack[stack.index(own) :: -1])
    return []


def where(stack: list[Frame]) -> str | None:
    """The innermost line of the operator's own."""
    return next((str(each) for each in reversed(stack) if each.is_own), None)


def _awaited(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        yield frame
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)


def _described(frames: list[FrameType]) -> list[Frame]:
    frames = [each for each in frames if _package(each) != "hookop"]
    # An operator may be installed among its libraries. The handler itself shows that, unless something wraps it.
    installed = (
        frames and all(each.f_code.co_filename.startswith(_LIBRARIES) for each in frames) and _package(frames[0])
    )
    stack = []
    for each in frames:
        file = each.f_code.co_filename
        is_own = _package(each) == installed or not file.startswith((*_LIBRARIES, "<frozen"))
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
