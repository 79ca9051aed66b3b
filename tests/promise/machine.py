"""One object's life under every kind of fault, on the real stamp, reconciler, writer and verdict.

Only the API server and the loop are modelled. Each handler stops halfway until the machine lets it go on, so an
edit, a crash or a late write can come between any two steps. A reader asks for the verdict after every step.
"""

import asyncio
import contextlib
import copy

import hookop
from hookop.children.owned import grouped
from hookop.controller.writer import GoneError, OutdatedError, Writer
from hookop.core import storage
from hookop.core.documents import annotations_of, lookup, merged
from hookop.core.essence import scope
from hookop.core.snapshot import Snapshot
from hookop.core.status import ObjectState
from hookop.core.verdict import plain_state, status_of
from hookop.handlers.catalog import Catalog
from hookop.handlers.execution import Executor
from hookop.kube.errors import ApiError, KubeError
from hookop.protocol import LoopReport, ReconcileRequest
from hookop.reconciler.reconciler import Reconciler
from tests.promise import admin, jobs
from tests.promise.api_server import (
    IDENTITY,
    KEYS,
    FailedTestError,
    admitted,
    is_gone,
    is_paused,
    is_terminating,
    json_patched,
    paused,
    replaced_by,
)
from tests.promise.family import Family
from tests.promise.jobs import Job
from tests.promise.walks import BOTH, move

RETRY_DELAY = 1

STEPS = [Job("steps", step, ("create", "update")) for step in ("step1", "step2")]
CLEANUP_STEPS = [Job("teardown", step, ("delete",), {"retries": 1}, jobs.nothing) for step in ("undo1", "undo2")]
LOGIN_STEPS = [Job("logins", step, ("change",), jobs.PICKS) for step in ("login1", "login2")]
DEFAULTS = Job("defaults", "defaults", ("create", "update"))
RENAMED = jobs.renamed(jobs.UPDATE)
REVISED = {job: jobs.revised(job) for job in (jobs.CODE, jobs.SCHEMA)}

# Each life has the first, and a few of the others.
BASIS = [jobs.CREATE, jobs.UPDATE, jobs.DELETE]
FEATURES = {
    "field": [jobs.FIELD],
    "label": [jobs.GOLD],
    "sub-handlers": STEPS,
    "value": [jobs.PUBLIC],
    "diff": [jobs.RESIZE],
    "result": [jobs.PROVISION, jobs.MIGRATE],
    "status": [jobs.READY],
    "patch": [DEFAULTS],
    "resume": [jobs.RESUME],
    "cleanup chain": [jobs.DROP, jobs.BACKUP],
    "cleanup steps": CLEANUP_STEPS,
    "generation": [jobs.STATUS],
    "rename": [],
    "drop": [jobs.FIELD, jobs.RESIZE],
    "rollback": [],
    "sync": [],
    "related": [jobs.LOGIN],
    "related steps": LOGIN_STEPS,
    "related behind a filter": [jobs.GATED],
    "after": [jobs.BILL, jobs.LOGIN],
    "cleanup in order": [jobs.ERASE, jobs.DUMP],
    "revision": [jobs.CODE, jobs.SCHEMA],
    "every": [jobs.CHECK],
    "pause": [],
}
EDITS = {
    "a": lambda value: {"spec": {"a": value}},
    "b": lambda value: {"spec": {"b": value}},
    "label": lambda value: {"metadata": {"labels": {"gold": "yes" if value else None}}},
    "status": lambda value: {"status": {"ready": value or None}},
    "size": lambda value: {"spec": {"size": 50 if value else None}},
    "secret": admin.rotated,
    "pause": paused,
}
_EDITED_FOR = {"label": "label", "status": "status", "generation": "status", "patch": "size", "pause": "pause"}
_EDITED_FOR |= dict.fromkeys(("related", "related steps", "after"), "secret")
_AT = {"label": ("metadata", "labels", "gold"), "status": ("status", "ready"), "secret": ("metadata", "secret")}
_AT["pause"] = ("metadata", "annotations", KEYS.paused)


class Network:
    """What the writer takes for its client. After so many requests, the next is lost or held up."""

    def __init__(self, machine, delivered, late):
        self._machine, self._delivered, self._late = machine, delivered, late

    async def patch(self, url, operations, query):
        request = operations, query["fieldManager"]
        self._delivered -= 1
        if self._delivered < 0:
            self._machine.on_their_way += [request] * self._late
            raise KubeError("no answer")
        if not self._machine.land(*request):
            raise ApiError(422, {"message": "the server rejected our request due to an error in our request"})
        return copy.deepcopy(self._machine.body)

    async def find(self, url):
        return None if is_gone(self._machine.body) else copy.deepcopy(self._machine.body)


class Machine:
    def __init__(self, features, stamped, b, settled):
        self.loop = asyncio.new_event_loop()
        self.now = 1000.0
        self.history = []  # every state of the object; the last is the present one
        self.on_their_way = []
        self.effects, self.starts = {}, {}
        self.halfway = {}  # the futures on which running handlers wait, each with its job
        self.succeeded_at = {}
        self.may_repeat = False
        self.announced = True  # this release has looked, so a reader that knows no handlers is held to the promise
        self.violations = []
        self.undo = self.users_size = None
        self.features, self.settled = features, settled
        self.all_jobs = self.jobs = list(dict.fromkeys(BASIS + [job for name in features for job in FEATURES[name]]))
        self.keys = ["a", *(_EDITED_FOR[name] for name in features if name in _EDITED_FOR), "b"]
        self.keys += ["secret", "status"] * (jobs.GATED in self.jobs)
        self.resource = jobs.DEPLOYMENTS if "generation" in features else jobs.WIDGETS
        self.family = Family() if "sync" in features else None
        self.start_process(listed=False)
        metadata = {"name": "w", "namespace": "n", "uid": "u"}
        body = {"apiVersion": self.resource.api_version, "kind": self.resource.kind, "metadata": metadata}
        self.commit(merged(body, {"spec": {"a": 0, "b": b}}), stamped=stamped)

    @staticmethod
    def beginning(random, features=None):
        features = features or random.sample(sorted(FEATURES), random.randint(1, 4))
        return features, random.choice(BOTH), random.choice((None, 0)), random.choice(BOTH)

    def live(self, steps):
        try:
            if self.settled:
                self.settle()
            for step in steps:
                if self.gone:
                    return
                step(self)
                self.check()
            self.settle()
        finally:
            self.kill()
            self.loop.close()

    # The operator

    def start_process(self, listed):
        registry, groups = hookop.OperatorRegistry(), {}
        for job in self.jobs:
            groups.setdefault(job.name, []).append(job)
        for group in groups.values():
            group[0].declare(self.resource, registry, self.function_for(group))
        if self.family:
            self.family.declare(self.resource, registry)
        catalog, executor = Catalog.of(registry, [self.resource]), Executor(clock=lambda: self.now)
        self.handlers = next(iter(catalog))
        self.reconcile_one = self.reconciler = Reconciler(catalog, IDENTITY, executor, patience=0, picker=admin.PICKER)
        if self.family:
            self.reconcile_one = self.family.around(self.reconciler, catalog, executor)
        self.listed, self.report, self.started_at = listed, LoopReport(), len(self.history)
        self.secret_seen_at = self.started_at - 1
        self.closed_at = None  # the state for which the loop makes no further call
        self.effects.pop(jobs.RESUME.thing, None)

    def function_for(self, group):
        async def alone(body, patch, related=None):
            if group == [DEFAULTS] and "size" not in body.spec:
                patch.spec["size"] = 1
            return await self.work(group[0], body, related)

        async def with_steps():
            for job in group:

                @hookop.subhandler(id=job.thing)
                async def step(body, job=job, related=None):
                    await self.work(job, body, related)

        return alone if len(group) == 1 else with_steps

    async def work(self, job, body, related):
        seen = int(body["metadata"]["resourceVersion"])
        body = self.history[seen - 1]
        if related:
            body = merged(body, admin.rotated(lookup(related, ("secrets", "admin", "data", "k"))))
        if self.is_needless(job, body, seen):
            self.violations.append(f"{job.name} ran again with nothing changed and nothing failed")
        if is_paused(body) or jobs.out_of_turn(job, merged(body, admin.rotated(self.secret_shown)), self.effects):
            self.violations.append(f"{job.name} runs out of turn")
        repeats = job is jobs.CHECK and self.effects.get(job.thing) == jobs.Effect(job.value(body), "success")
        self.effects = self.effects if repeats else jobs.acted(self.effects, job, body)
        self.halfway[future := self.loop.create_future()] = None if repeats else job
        try:
            outcome = await future
        finally:
            del self.halfway[future]
        if outcome == "temporary" and job in CLEANUP_STEPS:
            outcome = "permanent"  # its parent has one attempt
        self.effects = self.effects if repeats else jobs.acted(self.effects, job, body, outcome)
        if outcome == "temporary":
            raise hookop.TemporaryError("not yet", delay=RETRY_DELAY)
        if outcome == "permanent":
            raise hookop.PermanentError("never")
        self.succeeded_at[job.name, job.thing] = seen
        return job.returns(body)

    def is_needless(self, job, body, seen):
        since = self.succeeded_at.get((job.name, job.thing))
        if not since or self.may_repeat or job in (DEFAULTS, jobs.STATUS, jobs.RESUME, jobs.CHECK):
            return False
        if job.decorators in (("create",), ("delete",)):
            return True
        if job.has_inputs:  # the Secret's watch may be ahead of the object's, or behind it
            return {*map(job.value, self.history[since - 1 :]), self.effects[job.thing].value} == {job.value(body)}
        return all(scope(state, job.path) == scope(body, job.path) for state in self.history[since - 1 : seen])

    def run_until_blocked(self, work=None):
        async def run():
            result = await work if work else None
            await asyncio.sleep(0)
            while self.loop._ready:  # noqa: ASYNC110 - asyncio tells in no other way whether anything can go on
                await asyncio.sleep(0)
            return result

        return self.loop.run_until_complete(run())

    def turn(self, body, delivered=99, late=False, save_midway=True, secret_lag=0):
        """One call of the reconciler and the writes that it asks for. Returns its reply, and whether it asked."""
        self.report.listed, body = self.listed, copy.deepcopy(body)
        request = ReconcileRequest(object=body, finalizing=is_terminating(body), hookop=self.report)
        self.secret_seen_at = max(self.secret_seen_at, len(self.history) - 1 - secret_lag, 0)
        shown = self.history[self.secret_seen_at]
        request.related, self.report.picked_by = grouped(body, admin.secrets(shown)), [admin.RULE]
        if not self.halfway:
            self.secret_shown = shown["metadata"].get("secret")
        if self.family:
            self.family.before_call(request)
        reply = self.run_until_blocked(self.reconcile_one(request))
        self.report = LoopReport()
        wrote = bool(self.family and self.family.after_reply(request, reply, delivered > 0))
        writer = Writer(Network(self, delivered - wrote, late), IDENTITY, self.resource, body, self.report)
        with contextlib.suppress(KubeError, OutdatedError, GoneError):
            if save_midway or not self.halfway:
                self.loop.run_until_complete(writer.store(reply))
                if reply.orders.close and writer.body is not body and reply.orders.close(writer.body, self.report):
                    self.closed_at, self.report = self.body, LoopReport()
            return reply, wrote or writer.body is not body
        return reply, True

    # The API server

    @property
    def body(self):
        return self.history[-1]

    @property
    def gone(self):
        return is_gone(self.body)

    @property
    def exports(self):
        return [state for state in self.history if KEYS.progress in annotations_of(state)]

    def commit(self, body, manager="user", stamped=False):
        old = self.body if self.history else None
        if (body := admitted(old, body, manager, self.handlers.fields if stamped else None)) != old:
            self.history.append(merged(body, {"metadata": {"resourceVersion": str(len(self.history) + 1)}}))
            self.starts = jobs.baselines(self.jobs, self.body, self.starts)

    def land(self, operations, manager):
        with contextlib.suppress(FailedTestError):
            new = json_patched(self.body, operations)
            had, has = (each["metadata"].get("finalizers") for each in (self.body, new))
            if not self.gone and not (has and not had and is_terminating(new)):
                self.commit(new, manager, stamped=manager != IDENTITY.manager)
                return True
        return False

    # What can happen

    @move(5, key=range(6), value=(1, 1, 0, None), stamped=BOTH, steps=range(8))
    def edit(self, key, value, stamped, steps):
        """Some of the operator's steps may follow, as chance alone would seldom get it far into a pass."""
        key, body = self.keys[key % len(self.keys)], self.body
        self.undo = key, lookup(body, _AT.get(key, ("spec", key)))
        self.set(key, value, stamped)
        self.go_on(steps)

    @move(2, lambda self: self.undo, stamped=BOTH)
    def revert(self, stamped):
        self.set(*self.undo, stamped)

    def set(self, key, value, stamped):
        self.commit(merged(self.body, EDITS[key](value)), stamped=stamped and key not in ("status", "secret"))
        self.users_size = self.body["spec"].get("size") if key == "size" else self.users_size

    def go_on(self, steps):
        for _ in range(min(steps, 2)):
            if not self.gone:
                self.turn(self.body, save_midway=False)
        if steps > 2:
            self.handlers_go_on("success", steps - 3)

    @move(2, lambda self: "rollback" in self.features and self.exports, back=range(1, 9), stamped=BOTH)
    def roll_back(self, back, stamped):
        exports = self.exports
        self.commit(replaced_by(self.body, exports[-min(back, len(exports))]), "kubectl", stamped)
        self.may_repeat, self.users_size = True, None
        # No write is so late, and no cache so far behind, that progress has gone and come back meanwhile.
        self.on_their_way, self.started_at = [], len(self.history)

    @move(8, delivered=(9, 9, 9, 0, 1), late=BOTH, lag=(0, 0, 0, 1, 3), secret_lag=(0, 0, 3))
    def reconcile(self, delivered, late, lag, secret_lag):
        """A process starts with a list, so it sees nothing from before its time."""
        body = self.history[max(self.started_at - 1, 0, len(self.history) - 1 - lag)]
        self.turn(body, delivered, late, secret_lag=secret_lag)

    @move(2, lambda self: self.on_their_way, which=range(4))
    def a_late_write_lands(self, which):
        self.land(*self.on_their_way.pop(which % len(self.on_their_way)))

    @move(6, lambda self: self.halfway, outcome=("success",) * 4 + ("temporary", "permanent"), more=range(4))
    def handlers_go_on(self, outcome, more=0):
        for each in [outcome] + ["success"] * more:
            if self.halfway:
                self.may_repeat |= each != "success"
                next(iter(self.halfway)).set_result(each)
                self.run_until_blocked()

    @move(2, clean=BOTH, release=range(4), revert=(None, None, False, True))
    def restart(self, clean, release, revert):
        if clean:
            for part in {self.reconciler, self.reconcile_one}:
                self.run_until_blocked(part.drain())
            self.until_at_rest(waits=False)
        self.may_repeat |= not clean
        self.kill()
        if revert is not None and self.undo and not self.gone:
            self.revert(stamped=revert)
        before, self.jobs = self.jobs, self.all_jobs
        if release & 1 and "rename" in self.features:
            self.jobs = [RENAMED if job is jobs.UPDATE else job for job in self.jobs]
        if release & 2 and "drop" in self.features:
            self.jobs = [job for job in self.jobs if job not in FEATURES["drop"]]
        if release & 1:
            self.jobs = [REVISED.get(job, job) for job in self.jobs]
        self.may_repeat |= self.jobs != before
        self.announced &= self.jobs == before
        self.start_process(listed=True)
        self.go_on(2 * (revert is None and (jobs.RESUME in self.jobs or "revision" in self.features)))

    @move(3, lambda self: self.family, key=(0, 1), lost=(False, False, False, True))
    def change_the_family(self, key, lost):
        self.family.change(key, lose_the_child=lost)

    @move(3, lambda self: jobs.CHECK in self.jobs, steps=range(5))
    def a_repeat_falls_due(self, steps):
        self.now += 2 * jobs.CHECK.options["every"]
        self.go_on(steps)

    @move(1)
    def time_passes(self):
        self.now += RETRY_DELAY
        self.the_controller_sees_it()

    def the_controller_sees_it(self):
        if (generation := self.body["metadata"].get("generation")) and not self.gone:
            self.commit(merged(self.body, {"status": {"observedGeneration": generation}}))

    @move(0.7, lambda self: not is_terminating(self.body), steps=range(6))
    def delete(self, steps):
        self.commit(merged(self.body, {"metadata": {"deletionTimestamp": "now"}}))
        self.go_on(steps)

    @move(1)
    def settle(self):
        self.until_at_rest()
        if is_paused(self.body) and not self.gone:
            assert self.verdicts() == {ObjectState.PAUSED}, "it is paused, but does not read so"
            self.set("pause", None, stamped=True)
            self.until_at_rest()
        self.announced = True
        self.check_the_promise()

    def until_at_rest(self, waits=True):
        """No more edits or faults. The loop calls again only when a reply or a write tells it to."""
        for _ in range(100):
            if self.gone or self.body is self.closed_at:
                return
            seen = self.body
            reply, wrote = self.turn(seen)
            self.the_controller_sees_it()
            self.check()
            if self.halfway:
                self.handlers_go_on("success")
            elif not (wrote or reply.hookop.running or self.body is not seen):
                if not 0 < reply.resync_after_seconds <= (600 if waits else 0.01):
                    return
                self.now += reply.resync_after_seconds
        raise AssertionError("it never comes to rest")

    # What must hold

    def check(self):
        assert len(self.halfway) <= 1, "two handlers run at once"
        assert not self.violations, self.violations
        self.cleanup_is_never_skipped()
        self.converged_is_never_early()
        self.the_plain_state_is_the_verdict()
        assert self.users_size in (None, self.body["spec"].get("size")), "a patch has overwritten the user's value"

    def cleanup_is_never_skipped(self):
        handled = self.effects.keys() - {jobs.RESUME.thing}
        if self.gone and handled:
            assert not (left := jobs.not_cleaned_up(self.jobs, self.body, self.effects)), f"{left} went without cleanup"

    def converged_is_never_early(self):
        if ObjectState.CONVERGED in self.verdicts():
            running = [job.name for job in self.halfway.values() if job not in (jobs.RESUME, None)]
            left = [*running, *self.unmet()]
            assert not left, f"it reads as converged too early for {left}"

    def the_plain_state_is_the_verdict(self):
        snapshot = Snapshot(self.body, IDENTITY)
        stored = storage.load_own(snapshot.progress_text, snapshot.uid)
        if not self.family and (state := plain_state(snapshot, stored and stored.progress, self.handlers.changing)):
            found = status_of(self.body, IDENTITY, self.handlers.changing)
            assert state is found.state, f"the metrics take it for {state}, and the verdict for {found.state}"
            assert not any(each.unstamped or each.attempts.error for each in found.handlers), "the metrics miss news"

    def verdicts(self):
        known = (self.handlers.changing, *[None] * self.announced)
        others = admin.knowledge(self.body, *((self.family.children, [self.family.secret]) if self.family else ()))
        return {status_of(self.body, IDENTITY, declared, others).state for declared in known}

    def unmet(self, **options):
        children = self.family.unmet(self.body) if self.family else ()
        return [*jobs.unmet(self.jobs, self.body, self.effects, self.starts, **options), *children]

    def check_the_promise(self):
        self.check()
        if is_terminating(self.body):
            assert self.gone or any(jobs.held_by_a_failure(j, self.effects) for j in self.jobs), (
                "the finalizer is stuck"
            )
            return
        left = self.unmet(allowed=jobs.FINISHED)
        assert not left, f"the promise is broken for {left}"
        assert self.verdicts() <= {ObjectState.CONVERGED, ObjectState.FAILED}, "it rests, but does not read so"
        if (resumed := self.effects.get(jobs.RESUME.thing)) and resumed.outcome != "success":
            assert self.verdicts() == {ObjectState.FAILED}, "it reads as converged though a resume handler has failed"
        self.now += 3600 * (jobs.CHECK not in self.jobs)
        assert not self.turn(self.body)[1] and not self.halfway, "it writes or runs after convergence"

    def kill(self):
        self.reconciler.abort()
        self.run_until_blocked()
