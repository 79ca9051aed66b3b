"""`kopf.testing`."""

import asyncio
import contextlib
import io
import logging
import os
import shlex
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any, Self
from unittest import mock

from hookop.compat import embedding
from hookop.compat.flags import Flags, command
from hookop.compat.loading import put_first
from hookop.compat.notices import no_effect
from hookop.compat.settings import OperatorSettings
from hookop.errors import OperatorError
from hookop.handlers import registry as registries
from hookop.handlers.loader import load
from hookop.handlers.registry import OperatorRegistry

__all__ = ["KopfRunner"]


class KopfRunner:
    """Runs `kopf run ...` on a thread while the `with` block lasts, against the cluster in KUBECONFIG.

    `output`, `stdout` and `stderr` each hold all that was printed and logged.
    """

    def __init__(
        self,
        args: str | Sequence[Any] = (),
        *,
        reraise: bool = True,
        timeout: float | None = None,
        registry: OperatorRegistry | None = None,
        settings: OperatorSettings | None = None,
        env: Mapping[str, str] | None = None,
        **for_click: Any,
    ) -> None:
        for name in for_click:
            no_effect(f"KopfRunner({name}=)", "it does not use click's test runner")
        self._arguments = shlex.split(args) if isinstance(args, str) else [str(each) for each in args]
        self._reraise, self._timeout, self._registry, self._settings = reraise, timeout, registry, settings
        self._env, self._stop, self._printed = env or {}, threading.Event(), io.StringIO()
        self.future: Future[KopfRunner] = Future()
        self.exception: BaseException | None = None

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, self._env) if self._env else contextlib.nullcontext())
            stack.enter_context(self._capturing())
            threading.Thread(target=self._run, name="kopf-runner", daemon=True).start()
            self._restore = stack.pop_all()
        return self

    def __exit__(self, _: object, in_block: BaseException | None, __: object) -> None:
        self._stop.set()
        with self._restore:
            if wait([self.future], self._timeout).not_done:
                raise TimeoutError(f"The operator is still running {self._timeout}s after it was told to stop")
        if self.exception and self._reraise:
            raise self.exception from in_block or self.exception.__cause__

    @property
    def output(self) -> str:
        return self._printed.getvalue()

    @property
    def stdout_bytes(self) -> bytes:
        return self.output.encode()

    stdout = stderr = output
    stderr_bytes = stdout_bytes

    @property
    def exit_code(self) -> int:
        return 1 if self.future.result().exception else 0

    @property
    def exc_info(self) -> tuple[Any, ...] | None:
        error = self.future.result().exception
        return (type(error), error, error.__traceback__) if error else None

    def _run(self) -> None:
        try:
            flags = _parsed(self._arguments)
            flags.configure_logs()
            operator = embedding.operator(
                registry=self._load(flags),
                settings=self._settings,
                namespaces=flags.namespaces,
                standalone=flags.standalone,
                stop_flag=self._stop,
                **flags.for_operator,
            )
            asyncio.run(operator)
        except BaseException as error:
            self.exception = error
        self.future.set_result(self)

    def _load(self, flags: Flags) -> OperatorRegistry:
        if self._registry:
            registries.set_default_registry(self._registry)
        registry = registries.get_default_registry()
        modules = {getattr(each.signature.fn, "__module__", "") for each in registries.declared(registry)}
        declared = {getattr(sys.modules.get(module), "__file__", None) for module in modules}
        # An earlier test may have loaded a file into this registry, or into another.
        files = [file for file in flags.files or () if str(file.resolve()) not in declared]
        put_first(file.resolve().parent for file in files)
        load(files, flags.modules or (), again=True)
        return registry

    @contextlib.contextmanager
    def _capturing(self) -> Iterator[None]:
        root = logging.getLogger()
        handlers, level = root.handlers[:], root.level
        try:
            with contextlib.redirect_stdout(self._printed), contextlib.redirect_stderr(self._printed):
                yield
        finally:
            root.handlers = handlers
            root.setLevel(level)


def _parsed(arguments: list[str]) -> Flags:
    if arguments[:1] != ["run"]:
        raise OperatorError(f"KopfRunner takes the arguments of `kopf run`, starting with 'run', not {arguments}.")
    flags: Flags = command(Flags)(arguments[1:], "kopf run", standalone_mode=False)
    return flags
