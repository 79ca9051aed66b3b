"""The operator's processes, as `hookop dev` sees them."""

import asyncio
import contextlib
import itertools
import multiprocessing
import signal
import sys
from collections.abc import Callable

from hookop.dev.messages import Imported, Job, Stage
from hookop.dev.terminal import Terminal
from hookop.local.processes import Processes
from hookop.tasks import within

Listener = Callable[[Imported | Stage], None]


class Child:
    """It has a session of its own, so Ctrl-C reaches only its parent, and what handlers start is killed with it.

    It can still read the terminal, as a debugger must: job control applies only within the terminal's session.
    """

    def __init__(self, processes: Processes, name: str, terminal: Terminal) -> None:
        self._processes, self._name, self._terminal = processes, name, terminal
        self._channel, theirs = multiprocessing.Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", "hookop.dev.operator", str(theirs.fileno())]
            self._process = processes.spawn(name, command, pass_fds=[theirs.fileno()])

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def start(self, job: Job, listener: Listener) -> None:
        with contextlib.suppress(ConnectionError):  # `ended` tells of that
            self._channel.send(job)
        asyncio.get_running_loop().add_reader(self._channel.fileno(), self._receive, listener)
        self._life = asyncio.create_task(self._live(listener))

    async def ended(self) -> int:
        """Its exit code, once all that it sent has been heard."""
        return await asyncio.shield(self._life)

    async def end(self, by: signal.Signals, patience: float | None = None) -> None:
        """It is killed after `patience` seconds."""
        self._process.send_signal(by)
        if patience is not None and not await within(patience, self.ended()):
            self._process.kill()
        await self.ended()

    def discard(self) -> None:
        self._processes.stop(self._name)
        self._channel.close()

    async def _live(self, listener: Listener) -> int:
        code = await asyncio.to_thread(self._process.wait)
        self._receive(listener)
        asyncio.get_running_loop().remove_reader(self._channel.fileno())
        self.discard()
        self._terminal.restore()
        return code

    def _receive(self, listener: Listener) -> None:
        try:
            while self._channel.poll():
                listener(self._channel.recv())
        except (EOFError, OSError):
            asyncio.get_running_loop().remove_reader(self._channel.fileno())


class Children:
    """Importing hookop is most of a start, so the next process does that before it is needed."""

    def __init__(self, processes: Processes) -> None:
        self._processes, self._numbers, self._terminal = processes, itertools.count(), Terminal()
        self._spare: Child | None = None

    def prepare(self) -> Child:
        if self._spare and not self._spare.is_running:
            self._spare.discard()
            self._spare = None
        self._spare = self._spare or Child(self._processes, f"operator-{next(self._numbers)}", self._terminal)
        return self._spare

    def start(self, job: Job, listener: Listener) -> Child:
        child, self._spare = self.prepare(), None
        child.start(job, listener)
        return child
