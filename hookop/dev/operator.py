"""The operator's process under `hookop dev`. It imports hookop, waits for its job, and only then reads users' code."""

import asyncio
import contextlib
import importlib
import io
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from hookop.assembly import Assembly
from hookop.core.copying import replace
from hookop.crds.install import install
from hookop.dev.imports import report_imports
from hookop.dev.messages import RELOAD, Imported, Job, Stage
from hookop.dev.rerun import Reruns
from hookop.errors import OperatorError
from hookop.handlers.loader import load_handlers
from hookop.handlers.registry import definitions
from hookop.handlers.settings import OperatorSettings
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.logs import printable
from hookop.manager.manager import Manager
from hookop.manager.modes import RUN, Mode, Process, operator_app
from hookop.manager.signals import exit_despite_threads, run_until_signalled
from hookop.tasks import alongside, until, within

# At a reload, for running handlers, and then again for cleanup handlers.
_GRACE_SECONDS = 0.4
_STORING_SECONDS = 0.2
# Objects are applied after `on.ready`, unless a slow handler holds that up.
_FIRST_PASS_SECONDS = 0.5


class _Parent:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._channel, self._turn = Connection(descriptor), threading.RLock()

    def job(self) -> Job:
        try:
            job: Job = self._channel.recv()
        except (EOFError, ConnectionError):  # it has ended without needing this process
            sys.exit(0)
        return job

    def tell(self, message: Imported | Stage) -> None:
        with self._turn, contextlib.suppress(ConnectionError):  # handlers import on any thread
            self._channel.send(message)


class _Operator:
    def __init__(self, job: Job, parent: _Parent, mode: Mode) -> None:
        self._job, self._parent, self._settings = job, parent, OperatorSettings()
        self._registry = load_handlers(job.files, job.modules)
        mode = replace(mode, assemble=self._assemble)
        self._manager = Manager(self._registry, job.options, mode, settings=self._settings)

    async def run(self, stop: asyncio.Event) -> None:
        loop, give_up = asyncio.get_running_loop(), asyncio.Event()
        self._assembly: asyncio.Future[Assembly] = loop.create_future()

        def leave_handlers_behind() -> None:
            if self._manager.replica.leading:  # else it is past them, and at the cleanup handlers
                give_up.set()

        def hurry() -> None:
            self._settings.execution.shutdown_grace = _GRACE_SECONDS
            stop.set()
            loop.call_later(_GRACE_SECONDS + _STORING_SECONDS, leave_handlers_behind)

        signal.signal(RELOAD, lambda *_: loop.call_soon_threadsafe(hurry))
        await until(stop, self._install_crds())
        if not stop.is_set():
            async with alongside(self._tell_when_ready()):
                await until(give_up, self._manager.run(stop))

    async def _install_crds(self) -> None:
        if not (defined := definitions(self._registry)):
            return
        async with Client(DefaultLogin(self._job.options.kubeconfig)) as client:
            try:
                await install(client, defined)
            except OperatorError as error:
                if not any(text in str(error) for text in ("immutable", "storedVersions")):
                    raise
                raise OperatorError(f"{error}\nThat change needs a fresh cluster: restart `hookop dev`.") from None

    async def _assemble(self, process: Process) -> Assembly:
        if token := self._job.link_token:
            # In the fragment, which a browser sends to no server. The token dies with this cluster.
            print(f"Status page: {process.https.url}/#token={token}")
            print("(Its certificate is self-signed, so your browser will ask.)\n", flush=True)
        self._parent.tell(Stage.LISTENING)
        self._assembly.set_result(assembly := await RUN.assemble(process))
        return replace(assembly, parts=[*assembly.parts, Reruns(assembly.context)]) if self._job.rerun else assembly

    async def _tell_when_ready(self) -> None:
        await (await self._assembly).context.informers.synced.wait()
        await within(_FIRST_PASS_SECONDS, self._manager.ready.wait())
        self._parent.tell(Stage.READY)


def main() -> None:
    """Its one argument is the descriptor of the channel to `hookop dev`."""
    parent, app = _Parent(int(sys.argv[1])), operator_app()
    job = parent.job()
    job.configure_logs()
    # Before the import: handlers' own clients must find this cluster, never the user's real one.
    os.environ["KUBECONFIG"] = str(job.options.kubeconfig)
    importlib.invalidate_caches()  # a package may have been installed during the wait
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # a process that is killed flushes nothing
    report_imports(parent.tell)
    try:
        run_until_signalled(_Operator(job, parent, replace(RUN, app=lambda: app)).run)
    except OperatorError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        exit_despite_threads(1)
    except Exception:
        traceback.print_exc()
        exit_despite_threads(1)
    exit_despite_threads(0)


if __name__ == "__main__":
    main()
