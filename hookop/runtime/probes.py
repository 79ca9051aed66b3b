"""Running the `on.probe` handlers."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hookop.handlers.arguments import Environment
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import OwnThreads
from hookop.handlers.lifecycle import run_activity
from hookop.reconciler.outbox import result_patch

# Anyone may ask, so this bounds what they can make the handlers do.
_FRESH_SECONDS = 1.0


class Probes:
    def __init__(self, declarations: Sequence[Declaration], environment: Environment) -> None:
        self._declarations, self._environment = declarations, environment
        self._round: asyncio.Task[dict[str, Any]] | None = None
        self._began = 0.0

    async def __call__(self) -> dict[str, Any]:
        """The results by id. Raises where a handler fails."""
        if self._round is None or (self._round.done() and time.monotonic() - self._began > _FRESH_SECONDS):
            self._round, self._began = asyncio.create_task(self._run()), time.monotonic()
        return dict(await asyncio.shield(self._round))

    async def _run(self) -> dict[str, Any]:
        # A busy operator is not a dead one, so these do not queue for the handlers' pool.
        environment, results = replace(self._environment, executor=OwnThreads()), {}
        for declaration in self._declarations:
            results.update(result_patch(declaration.id, await run_activity(declaration, environment)).get("status", {}))
        return results
