"""Which of an object's timers and daemons run, and whether they need the finalizer."""

from hookop.background.objects import BackgroundObject
from hookop.background.runner import Runner
from hookop.controller.store import Key
from hookop.core.documents import Object, encode_cut
from hookop.core.essence import essence
from hookop.handlers.declarations import Declaration, by_id
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.stopper import DaemonStopped, Stopper
from hookop.handlers.stopper import DaemonStoppingReason as Why
from hookop.tasks import KeyedTasks

SUPERVISED_KINDS = (HandlerKind.TIMER, HandlerKind.DAEMON)

_Id = tuple[HandlerKind, str]


class Supervisor:
    def __init__(self, target: BackgroundObject, tasks: KeyedTasks[Key]) -> None:
        self._target, self._tasks = target, tasks
        self._runners: dict[_Id, Runner] = {}
        self._finished: dict[_Id, bool] = {}
        """Those that ended by themselves, and whether in failure."""
        self._essence: int | None = None

    def seen(self, body: Object) -> None:
        before, self._essence = self._essence, hash(encode_cut(essence(body)))
        if edited := before != self._essence:
            self._finished = {key: failed for key, failed in self._finished.items() if not failed}
        for runner in self._runners.values():
            runner.seen(body, edited=edited)
        if body["metadata"].get("deletionTimestamp"):
            self.stop(Why.RESOURCE_DELETED)
        if self._target.is_paused(body):
            for runner in self._runners.values():
                runner.pause()

    def adjust(self, body: Object, *, has_finalizer: bool, may_start: bool) -> bool:
        """Start and stop what the filters say. Returns whether the object needs the finalizer."""
        self.seen(body)
        if self._target.is_paused(body):
            return False  # the finalizer stays as it is
        wanted = {} if body["metadata"].get("deletionTimestamp") else self._wanted(body)
        for key, runner in self._runners.items():
            if wanted.get(key) is not runner.declaration and not runner.stopper.reason:
                runner.stop(Why.FILTERS_MISMATCH)
            runner.release()
        for key, declaration in wanted.items():
            # One that is still stopping is started again when it has.
            if may_start and key not in self._runners and (has_finalizer or declaration.kind is HandlerKind.TIMER):
                self._start(key, declaration, body)
        return any(kind is HandlerKind.DAEMON for kind, _ in (*wanted, *self._runners))

    def stop(self, why: Why) -> None:
        for runner in self._runners.values():
            runner.stop(why)

    def _wanted(self, body: Object) -> dict[_Id, Declaration]:
        stopped, wanted = DaemonStopped(Stopper()), {}
        for kind in SUPERVISED_KINDS:
            for name, declarations in by_id(self._target.handlers.of(kind)).items():
                running = self._runners.get(key := (kind, name))
                for declaration in () if key in self._finished else declarations:
                    verdict = self._target.call(declaration, body, stopped=stopped).matches()
                    # A filter that fails changes nothing.
                    if verdict or (verdict is None and running and running.declaration is declaration):
                        wanted[key] = declaration
                        break
        return wanted

    def _start(self, key: _Id, declaration: Declaration, body: Object) -> None:
        runner = self._runners[key] = Runner(self._target, declaration, body)

        def ended(_: object) -> None:
            del self._runners[key]
            if runner.stopper.reason is Why.DONE:
                self._finished[key] = runner.failed
            self._target.wake()

        self._tasks.spawn(self._target.key, runner.run()).add_done_callback(ended)
