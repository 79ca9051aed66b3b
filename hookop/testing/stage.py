"""The operator's executor, set up for one call without a cluster, and what it reports."""

import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from hookop.background.indexer import entries_for
from hookop.children.sync import combined
from hookop.core.conditions import resolved
from hookop.core.copying import replace
from hookop.core.documents import Object
from hookop.core.essence import parse_field
from hookop.core.progress import Attempts, State
from hookop.errors import PermanentError
from hookop.handlers import registry as registries
from hookop.handlers.cache import Cache
from hookop.handlers.declarations import Declaration, by_id
from hookop.handlers.execution import Call, Executor, Observer, Outcome
from hookop.handlers.indices import Index, put
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.objects import HandlerObject, Memos
from hookop.handlers.patches import own_patch
from hookop.handlers.registry import OperatorRegistry
from hookop.handlers.settings import OperatorSettings
from hookop.handlers.threads import Threads
from hookop.handlers.types import Body, Memo, without_bookkeeping
from hookop.testing.bodies import pruned
from hookop.testing.call_options import CallOptions
from hookop.testing.outcomes import Called, Event
from hookop.testing.scene import Scene

# Sub-handlers may run side by side. A thread is started only when it is needed.
_THREADS = 32


class Stage(Observer):
    def __init__(self, registry: OperatorRegistry, scene: Scene | None, options: CallOptions) -> None:
        self._scene, self.options = scene, options
        self._indexing = by_id(registries.declared(registry, HandlerKind.INDEX))
        self._attempts: list[tuple[Call, Outcome]] = []
        self._events: list[Event] = []
        self.misuse: TypeError | None = None
        """The test's own mistake, which must not pass for a failure of the handler."""
        given, settings = options.get("memo"), options.get("settings") or OperatorSettings()
        self._memo = given if isinstance(given, Memo) else Memo(given or {})
        shared: dict[str, Any] = {name: Index() for name in (*self._indexing, *options.get("indices", ()))}
        shared.setdefault("cache", Cache(cache(scene.cached) if scene else dict))
        self.now = round(time.time(), 3)
        self.executor = Executor(
            settings=settings,
            memos=Memos(self._memo),
            shared=shared,
            client=self._client,
            threads=Threads(_THREADS),
            redact=[parse_field(each) for each in settings.persistence.redact],
            observers=[self],
            post_event=lambda _, *said: self._events.append(Event(*said)),
            clock=lambda: self.now,  # so that a delay is what the handler has asked for
        )

    @property
    def earlier(self) -> Attempts:
        """The attempts before this one."""
        failures = self.options.get("retry", 0)
        return Attempts(state=State.RETRYING, failures=failures, started=self.now) if failures else Attempts()

    def target(self, body: Object, *others: Object) -> HandlerObject:
        assert self._scene
        return self.executor.target(self._scene.resource, body, *others, memo=self._memo)

    async def fill_indices(self, called: Sequence[Declaration]) -> None:
        given, aside = self.options.get("indices", {}), replace(self.executor, observers=(), post_event=None)
        for name, index in given.items():
            for key, values in index.items():
                if isinstance(values, str | Mapping) or not hasattr(values, "__iter__"):
                    raise TypeError(f"indices= takes a list of values for each key, as in {{{key!r}: [{values!r}]}}.")
                for source, value in enumerate(values):
                    put(aside.shared[name], (key, source), {key: value})
        for name, declarations in self._indexing.items():
            if self._scene and name not in given and not any(each in called for each in declarations):
                await self._index(aside, self._scene, declarations)
        self.misuse = None  # an index that asks for `client` is not under test, and its failure has been logged

    def attempted(self, call: Call, outcome: Outcome) -> None:
        self._attempts.append((call, outcome))

    def called(self, after: Object, children: Sequence[Object] = (), warnings: Sequence[object] = ()) -> Called:
        """`after`: the object with the results and the patch."""
        own = [(call, outcome) for call, outcome in self._attempts if call.declaration.kind is not HandlerKind.SUB]
        call, outcome = next((each for each in own if each[1].failure), own[0])
        patch: Object = {}
        for each, _ in own:
            patch = combined(patch, _patch_of(each))
        if scene := self._scene:
            patch, after = resolved(scene.body, patch), pruned(after, scene.resource, scene.definition)
        return Called(
            result=outcome.result,
            patch=patch,
            children=list(children),
            events=self._events,
            body=Body(without_bookkeeping(after)),
            results={each.id: ended.result for each, ended in self._attempts if not ended.failure},
            warnings=[str(each) for each in warnings],
            error=self._error_of(call, outcome),
            delay=None if outcome.attempts.due is None else round(outcome.attempts.due - self.now, 3),
        )

    def _error_of(self, call: Call, outcome: Outcome) -> BaseException | None:
        """A parent only repeats the message of a sub-handler that has failed, so the error is taken from there."""
        if not (failure := outcome.failure):
            return None
        for sub, ended in self._attempts:
            if ended.failure and sub.id.startswith(f"{call.id}/") and failure.message.startswith(f"{sub.id}: "):
                return self._error_of(sub, ended)
        return failure.error

    def _client(self, call: Call) -> object:
        if (client := self.options.get("client")) is None:
            mock = "AsyncMock" if call.declaration.signature.is_async else "Mock"
            self.misuse = TypeError(
                f"{call.id} asks for `client`, and there is no cluster. Give a stand-in, as in "
                f"client=unittest.mock.{mock}(), or test it with run_operator."
            )
            raise self.misuse
        return client

    @staticmethod
    async def _index(executor: Executor, scene: Scene, declarations: Sequence[Declaration]) -> None:
        kinds = {each: scene.selected_by(each.selector) for each in declarations if each.selector}
        for kind in dict.fromkeys(kind for selected in kinds.values() for kind in selected):
            for body in scene.of(kind):
                own = [each for each, selected in kinds.items() if kind in selected]
                entries, _ = await entries_for(executor, own, executor.target(kind, body), None)
                put(executor.shared[own[0].id], body["metadata"]["uid"], entries or {})


def _patch_of(call: Call) -> Object:
    try:
        return own_patch(call.own.get("patch"))
    except PermanentError:  # it is not JSON, for which the call has failed
        return {}
