"""Handlers of the operator itself: startup, ready, cleanup, probe and login."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import Any

from hookop.core.progress import State
from hookop.errors import OperatorError
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import Call, Executor
from hookop.handlers.patches import result_patch
from hookop.kube.connection_info import ConnectionInfo

# Anyone may ask for the probes, so this bounds what they can make the handlers do.
_FRESH_SECONDS = 1.0


async def run_to_end(executor: Executor, declaration: Declaration) -> Any:
    """Call it until it succeeds, and return its result. Raises OperatorError when it has failed for good."""
    outcome = await Call(executor, declaration).execute()
    while outcome.attempts.due is not None:
        await asyncio.sleep(outcome.attempts.due - time.time())
        outcome = await Call(executor, declaration, None, outcome.attempts).execute()
    if outcome.failure and outcome.attempts.state is State.FAILED:
        cause = outcome.failure.error if outcome.failure.unexpected else None
        name = f"The {declaration.kind} handler {declaration.id!r}"
        raise OperatorError(f"{name} failed: {outcome.attempts.error}") from cause
    return outcome.result


async def run_all(executor: Executor, declarations: Sequence[Declaration], *, fatal: bool = False) -> None:
    """One that fails has been logged. Unless that is `fatal`, the others run all the same."""
    for declaration in declarations:
        with contextlib.suppress(*() if fatal else (OperatorError,)):
            await run_to_end(executor, declaration)


async def connection_info(executor: Executor, logins: Sequence[Declaration]) -> ConnectionInfo:
    """The best answer of the login handlers."""
    answers = []
    for declaration in logins:
        answer = await run_to_end(executor, declaration)
        if isinstance(answer, ConnectionInfo):
            answers.append(answer)
        elif answer is not None:
            kind = type(answer).__name__
            raise OperatorError(f"The login handler {declaration.id!r} returned a {kind}, not a ConnectionInfo.")
    if not answers:
        raise OperatorError("No login handler returned a ConnectionInfo.")
    return max(answers, key=lambda answer: answer.priority)


class Probes:
    def __init__(self, executor: Executor, declarations: Sequence[Declaration]) -> None:
        self._executor, self.declarations = executor, declarations
        self._round: asyncio.Task[dict[str, Any]] | None = None
        self._began = 0.0

    async def __call__(self) -> dict[str, Any]:
        """The results by id. Raises where a handler fails."""
        if self._round is None or (self._round.done() and time.monotonic() - self._began > _FRESH_SECONDS):
            self._round, self._began = asyncio.create_task(self._run()), time.monotonic()
        return dict(await asyncio.shield(self._round))

    async def _run(self) -> dict[str, Any]:
        results = {}
        for declaration in self.declarations:
            results.update(
                result_patch(declaration.id, await run_to_end(self._executor, declaration)).get("status", {})
            )
        return results
