"""Logging in through `on.login` handlers."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from hookop.errors import OperatorError
from hookop.handlers.arguments import Environment
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import OwnThreads
from hookop.handlers.lifecycle import run_activity
from hookop.kube.connection_info import ConnectionInfo
from hookop.kube.credentials import Credentials
from hookop.kube.logins import credentials_of


class HandlerLogin:
    """A Login for clients on any event loop. The handlers run on the one on which this is made."""

    def __init__(self, declarations: Sequence[Declaration], environment: Environment) -> None:
        self._declarations, self._environment = declarations, environment
        self._loop, self._asking = asyncio.get_running_loop(), asyncio.Lock()
        self._latest: Credentials | None = None
        self._given_to: set[asyncio.AbstractEventLoop] = set()

    async def __call__(self) -> Credentials:
        work = self._credentials(asyncio.get_running_loop())
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _credentials(self, asker: asyncio.AbstractEventLoop) -> Credentials:
        async with self._asking:
            # Whoever has had these already was refused with them. The others share one login.
            if self._latest is None or asker in self._given_to or time.time() >= self._latest.renew_at:
                self._latest, self._given_to = await credentials_of(await self._ask()), set()
            self._given_to.add(asker)
            return self._latest

    async def _ask(self) -> ConnectionInfo:
        # The handlers' pool may be full of calls that are themselves waiting for the API server.
        environment, answers = replace(self._environment, executor=OwnThreads()), []
        for declaration in self._declarations:
            answer = await run_activity(declaration, environment)
            if isinstance(answer, ConnectionInfo):
                answers.append(answer)
            elif answer is not None:
                kind = type(answer).__name__
                raise OperatorError(f"The login handler {declaration.id!r} returned a {kind}, not a ConnectionInfo.")
        if not answers:
            raise OperatorError("No login handler returned a ConnectionInfo.")
        return max(answers, key=lambda answer: answer.priority)
