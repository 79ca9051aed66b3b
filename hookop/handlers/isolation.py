"""An async handler runs in a task of its own, so what it does to that task is never taken for hookop's doing."""

import asyncio
import contextvars
from collections.abc import Coroutine
from typing import Any

from hookop.handlers.failures import is_ctrl_c

_UNSET = object()


async def isolated(work: Coroutine[Any, Any, Any]) -> tuple[Any, BaseException | None, bool]:
    """Await the work to its end. A cancellation is passed on to it, and the caller must raise that again.

    Returns its result, its error, and whether the caller was cancelled meanwhile, whatever the work made of that.
    """
    caller, context = asyncio.current_task(), contextvars.copy_context()
    assert caller
    before = caller.cancelling()
    try:
        result, error = await caller.get_loop().create_task(_caught(work), context=context)
    except asyncio.CancelledError as cancelled:  # before its first step, or after its last
        work.close()
        result, error = None, cancelled
    for variable, value in context.items():  # the next handler sees what this one has set
        if variable.get(_UNSET) is not value:
            variable.set(value)
    return result, error, caller.cancelling() > before


async def _caught(work: Coroutine[Any, Any, Any]) -> tuple[Any, BaseException | None]:
    try:
        return await work, None
    except BaseException as error:  # from a task, SystemExit and KeyboardInterrupt would end the loop
        if is_ctrl_c(error):
            raise
        return None, error
