"""Slowing a whole client down while the API server turns requests away."""

import asyncio
import math
import time
from collections import deque

from hookop.logs import log

# The limit grows by half after each spell with no 429. A shorter one would make the API server raise its Retry-After,
# which it does while it rejects something in every second.
_SPELL_SECONDS = 2
# More than an operator's workers have in flight.
_LIFTED_AT = 128
# The most that the API server itself asks for.
_LONGEST_PAUSE = 32
_REMINDER_SECONDS = 60


class Throttle:
    """A limit on the requests in flight, which there is none of until a 429. Requests pass in the order they came."""

    def __init__(self) -> None:
        self.limit = math.inf
        self._in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._paused = False
        self._timer: asyncio.TimerHandle | None = None
        self._warned_at = -math.inf

    async def acquire(self, patience: float) -> bool:
        """Whether a turn came within `patience` seconds. `release` ends it."""
        if self.limit == math.inf:
            self._in_flight += 1
            return True
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        self._admit()
        try:
            await asyncio.wait([turn], timeout=patience)
        except asyncio.CancelledError:
            if not turn.cancel():
                self.release()
            raise
        return not turn.cancel()

    def release(self) -> None:
        """The answer has begun, or none will come."""
        self._in_flight -= 1
        self._admit()

    def rejected(self, retry_after: float, *, alone: bool) -> None:
        """Call it before `release`. If the request was sent `alone`, at a limit of one, all wait as it was told to."""
        # The others in flight are as many as the server has room for.
        self.limit = max(1, min(self.limit, self._in_flight - 1))
        if time.monotonic() - self._warned_at >= _REMINDER_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("The API server answers 429 and asks to wait %gs: sending fewer requests at once", retry_after)
        if not self._paused:
            self._paused = alone
            self._relax_in(min(retry_after, _LONGEST_PAUSE) if alone else _SPELL_SECONDS)

    def close(self) -> None:
        """Stop its timer."""
        if self._timer:
            self._timer.cancel()

    def _relax_in(self, seconds: float) -> None:
        self.close()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._relax)

    def _relax(self) -> None:
        if not self._paused:
            self.limit = math.ceil(self.limit * 1.5)
        self._paused = False
        if self.limit < _LIFTED_AT:
            self._relax_in(_SPELL_SECONDS)
        else:
            self.limit, self._warned_at = math.inf, -math.inf
            log.info("The API server takes all requests again")
        self._admit()

    def _admit(self) -> None:
        while self._waiting and not self._paused and self._in_flight < self.limit:
            if not (turn := self._waiting.popleft()).cancelled():
                self._in_flight += 1
                turn.set_result(None)
