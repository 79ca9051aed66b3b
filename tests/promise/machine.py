"""One object's life under every kind of fault, on the real stamp, plan, pass and storage.

Only the API server and the loop are modelled. Each handler stops halfway until the machine lets it go on, so an
edit, a crash or a late write can come between any two steps.
"""

import asyncio
import copy
from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import hookop
from hookop.core import storage
from hookop.core.annotations import Identity
from hookop.core.documents import annotations_of, merged
from hookop.core.essence import scope
from hookop.core.stamp import stamp
from hookop.core.status import ObjectState
from hookop.core.verdict import status_of
from hookop.handlers.catalog import Catalog
from hookop.handlers.execution import Executor
from hookop.protocol import LoopReport, ReconcileRequest
from hookop.reconciler.reconciler import Reconciler

WIDGETS = hookop.Resource("test.example", "v1", "widgets", kind="Widget")
IDENTITY = Identity()
KEYS = IDENTITY.keys({})
ESSENCE, FIELD = (), ("spec", "b")
RETRY_DELAY = 1


@dataclass
class Effect:
    """What the latest attempt did to one thing in the outside world."""

    value: object
    finished: bool = False


@dataclass
class Write:
    replaces: str | None
    annotations: dict
    finalizer: bool | None


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.now = 1000.0
        self.history = []  # every state of the object; the last is the present one
        self.gone = False
        self.on_their_way = []
        self.effects = {}
        self.halfway = []  # futures on which running handlers wait
        self.succeeded_at = {}
        self.anything_failed = False
        self.violations = []
        self.update_id = "update"
        self.start_process(listed=False)

    # The operator

    def start_process(self, listed):
        registry = hookop.OperatorRegistry()

        def declare(handler_id, decorators, thing, path=ESSENCE, **options):
            async def handler(body):
                await self.work(handler_id, thing, path, body)

            for decorator in decorators:
                decorator("widgets", id=handler_id, registry=registry, **options)(handler)

        declare("create", [hookop.on.create], "server")
        declare(self.update_id, [hookop.on.update], "server")
        declare("field", [hookop.on.field], "field", FIELD, field="spec.b")
        declare("gold", [hookop.on.update], "gold", labels={"tier": "gold"})
        declare("delete", [hookop.on.delete], "cleanup")

        @hookop.on.create("widgets", id="steps", registry=registry)
        @hookop.on.update("widgets", id="steps", registry=registry)
        async def steps():
            for step in ("step1", "step2"):

                @hookop.subhandler(id=step)
                async def run(body, step=step):
                    await self.work(step, step, ESSENCE, body)

        executor = Executor(clock=lambda: self.now)
        self.reconciler = Reconciler(Catalog.of(registry, [WIDGETS]), IDENTITY, executor, patience=0)
        self.listed = listed

    async def work(self, handler, thing, path, body):
        seen = int(body["metadata"]["resourceVersion"])
        since = self.succeeded_at.get(handler)
        if since and not self.anything_failed:
            follows = handler not in ("create", "delete")
            states = [scope(state, path) for state in self.history[since - 1 : seen]]
            if not follows or all(state == scope(body, path) for state in states):
                self.violations.append(f"{handler} ran again with nothing changed and nothing failed")
        effect = self.effects[thing] = Effect(scope(body, path))
        self.halfway.append(future := self.loop.create_future())
        try:
            outcome = await future
        finally:
            self.halfway.remove(future)
        effect.finished = outcome != "temporary"
        if outcome == "temporary":
            raise hookop.TemporaryError("not yet", delay=RETRY_DELAY)
        if outcome == "permanent":
            raise hookop.PermanentError("never")
        self.succeeded_at[handler] = seen

    def run_until_blocked(self, work=None):
        async def run():
            result = await work if work else None
            for _ in range(3):
                await asyncio.sleep(0)
            return result

        return self.loop.run_until_complete(run())

    def ask(self, body):
        """One call of the reconciler: its reply, and the write that it asks for."""
        terminating = "deletionTimestamp" in body["metadata"]
        report = LoopReport(listed=self.listed)
        request = ReconcileRequest(object=copy.deepcopy(body), finalizing=terminating, hookop=report)
        reply = self.run_until_blocked(self.reconciler(request))
        has_finalizer = KEYS.finalizer in body["metadata"].get("finalizers", ())
        finalizer = None if reply.hookop.finalizer == has_finalizer else reply.hookop.finalizer
        if not reply.annotations and finalizer is None:
            return reply, None
        return reply, Write(annotations_of(body).get(KEYS.progress), reply.annotations, finalizer)

    # The API server

    @property
    def body(self):
        return self.history[-1]

    @property
    def terminating(self):
        return "deletionTimestamp" in self.body["metadata"]

    def commit(self, body, stamped=False):
        if stamped:
            result = stamp(IDENTITY, [FIELD], self.body if self.history else None, body)
            body = merged(body, {"metadata": {"annotations": result.annotations}})
        self.history.append(merged(body, {"metadata": {"resourceVersion": str(len(self.history) + 1)}}))
        self.gone = self.terminating and not self.body["metadata"].get("finalizers")

    def land(self, write):
        if self.gone or (write.annotations and annotations_of(self.body).get(KEYS.progress) != write.replaces):
            return
        metadata = {"annotations": write.annotations}
        if write.finalizer is not None and not (write.finalizer and self.terminating):
            metadata["finalizers"] = [KEYS.finalizer] if write.finalizer else None
        self.commit(merged(self.body, {"metadata": metadata}))

    # What can happen

    @initialize(stamped=st.booleans(), b=st.sampled_from([None, 0]), gold=st.booleans(), settled=st.booleans())
    def create(self, stamped, b, gold, settled):
        metadata = {"name": "w", "uid": "u", "labels": {"tier": "gold" if gold else "tin"}}
        body = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": metadata}
        self.commit(merged(body, {"spec": {"a": 0, "b": b}}), stamped)
        self.undo = None
        if settled:
            self.settle()

    @precondition(lambda self: not self.gone)
    @rule(
        key=st.sampled_from("ab"), value=st.sampled_from([None, 0, 1]), stamped=st.booleans(), steps=st.integers(0, 5)
    )
    def edit(self, key, value, stamped, steps):
        """Some of the operator's steps may follow, as chance alone would seldom get it far into a pass."""
        self.undo = {"spec": {key: self.body["spec"].get(key)}}
        self.commit(merged(self.body, {"spec": {key: value}}), stamped)
        for _ in range(min(steps, 2)):
            self.reconcile(None, 0)
        if steps > 2:
            self.handlers_go_on("success", steps - 3)

    @precondition(lambda self: not self.gone and self.undo)
    @rule(stamped=st.booleans())
    def revert(self, stamped):
        self.commit(merged(self.body, self.undo), stamped)

    @precondition(lambda self: not self.gone)
    @rule(tier=st.sampled_from(["gold", "tin"]), stamped=st.booleans())
    def change_what_the_filter_sees(self, tier, stamped):
        self.commit(merged(self.body, {"metadata": {"labels": {"tier": tier}}}), stamped)

    @rule(fate=st.sampled_from(["stored", "stored", "lost", "late"]), lag=st.sampled_from([0, 0, 0, 1, 3]))
    def reconcile(self, fate, lag):
        if self.gone:
            return
        _, write = self.ask(self.history[max(0, len(self.history) - 1 - lag)])
        if write and (fate == "stored" or (fate is None and not self.halfway)):  # a quick pass saves nothing midway
            self.land(write)
        elif write and fate == "late":
            self.on_their_way.append(write)

    @precondition(lambda self: self.on_their_way)
    @rule(which=st.integers(0, 3))
    def a_late_write_lands(self, which):
        self.land(self.on_their_way.pop(which % len(self.on_their_way)))

    @precondition(lambda self: self.halfway)
    @rule(outcome=st.sampled_from(["success", "success", "success", "temporary", "permanent"]), more=st.integers(0, 4))
    def handlers_go_on(self, outcome, more=0):
        for each in [outcome] + ["success"] * more:
            if self.halfway:
                self.anything_failed |= each != "success"
                self.halfway[0].set_result(each)
                self.run_until_blocked()

    @rule(renamed=st.booleans(), reverted=st.sampled_from([None, "stamped", "unstamped"]))
    def crash(self, renamed, reverted):
        self.anything_failed = True
        self.kill()
        if reverted and self.undo and not self.gone:
            self.revert(reverted == "stamped")
        if renamed:
            self.update_id = "renamed" if self.update_id == "update" else "update"
        self.start_process(listed=True)

    @rule()
    def time_passes(self):
        self.now += RETRY_DELAY

    @precondition(lambda self: len(self.history) > 12 and not self.terminating)
    @rule()
    def delete(self):
        self.commit(merged(self.body, {"metadata": {"deletionTimestamp": "now"}}))

    @precondition(lambda self: not self.gone)
    @rule()
    def settle(self):
        """No more edits or faults. The loop calls again only when a reply or a write tells it to."""
        for _ in range(100):
            reply, write = self.ask(self.body)
            if write:
                self.land(write)
            if self.gone:
                break
            if self.halfway:
                self.handlers_go_on("success")
            elif not write and not reply.resync_after_seconds and not reply.hookop.running:
                break
            elif not write:
                self.now += reply.resync_after_seconds
        else:
            raise AssertionError("it never comes to rest")
        self.check_the_promise()

    # What must hold

    @invariant()
    def one_handler_at_a_time_and_none_needlessly(self):
        assert len(self.halfway) <= 1
        assert not self.violations

    def check_the_promise(self):
        if self.terminating:
            assert self.gone, "the finalizer is stuck"
            assert not self.effects or self.effects["cleanup"].finished, "it went without its cleanup"
            return
        essence = scope(self.body, ESSENCE)
        expected = dict.fromkeys(("server", "step1", "step2"), essence)
        if "field" in self.effects or scope(self.body, FIELD) is not None:
            expected["field"] = scope(self.body, FIELD)
        matches = self.body["metadata"]["labels"]["tier"] == "gold"
        if matches and ("gold" in self.effects or essence != self.created_as()):
            expected["gold"] = essence
        for thing, value in expected.items():
            assert self.effects.get(thing) == Effect(value, finished=True), f"the promise is broken for {thing}"
        assert status_of(self.body, IDENTITY).state in (ObjectState.CONVERGED, ObjectState.FAILED)
        self.now += 3600
        assert self.ask(self.body)[1] is None and not self.halfway, "it writes or runs after convergence"

    def created_as(self):
        """The essence that creation covered, which an update handler need not run for."""
        first = next(text for state in self.history if (text := annotations_of(state).get(KEYS.progress)))
        progress = storage.load(first).progress
        return progress.bases[progress.handlers["gold"].base].value

    def kill(self):
        self.reconciler.abort()
        self.run_until_blocked()

    def teardown(self):
        try:
            if self.history and not self.gone:
                self.settle()
        finally:
            self.kill()
            self.loop.close()
