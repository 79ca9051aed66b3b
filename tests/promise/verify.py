"""`make verify`: every interleaving of the core's steps with a bounded number of edits and faults, for one object.

The plan, the ledger, the filters, the stamp, the stored format, trust and the verdict are the shipped ones. The API
server is a model, and so is the reconciler's way from one to the next; `machine.py` runs the real reconciler.
"""

import argparse
import functools
import time
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import orjson

import hookop
from hookop.core import storage
from hookop.core.documents import annotations_of, encode, merged
from hookop.core.ledger import Ledger
from hookop.core.plan import plan
from hookop.core.planner import Situation
from hookop.core.progress import Limits, failed, succeeded
from hookop.core.snapshot import Snapshot
from hookop.core.status import ObjectState
from hookop.core.trust import Doubt
from hookop.core.verdict import status_of
from hookop.handlers.catalog import Catalog
from hookop.handlers.execution import Executor
from hookop.reconciler.matcher import Matcher
from hookop.reconciler.related import Fetched
from tests.promise import admin, jobs
from tests.promise.api_server import IDENTITY, KEYS, admitted, is_gone, is_paused, is_terminating, paused, replaced_by

NOW = 1000.0
# Far more than the edits and faults of any bound can cost.
MAX_WRITES = 40

A, B = [{"spec": {"a": value}} for value in (0, 1)], [{"spec": {"b": value}} for value in (None, 1)]
GOLD = [{"metadata": {"labels": {"gold": value}}} for value in (None, "yes")]
READY = [{"status": {"ready": value}} for value in (None, True)]
DELETION = [{"metadata": {"deletionTimestamp": "now"}}]
SECRET = [admin.rotated(value) for value in (None, "B")]
PAUSE = [paused(True)]


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    releases: list
    """The sets of handlers. A restart may move on to any."""
    edits: list
    resource: hookop.Resource = jobs.WIDGETS
    rollbacks: bool = False


SCENARIOS = [
    Scenario("create, update and field", [[jobs.CREATE, jobs.UPDATE, jobs.FIELD]], A + B),
    Scenario("a label filter", [[jobs.BOTH, jobs.GOLD]], A + GOLD),
    Scenario("filters on a value and a diff", [[jobs.PUBLIC, jobs.RESIZE]], [*A, {"spec": {"a": 2}}, B[1]]),
    Scenario("filters on status", [[jobs.PROVISION, jobs.MIGRATE, jobs.READY]], A + READY),
    Scenario("delete handlers that enable each other", [[jobs.BOTH, jobs.DROP, jobs.BACKUP]], A + DELETION),
    Scenario("filters on cleanup", [[jobs.PROVISION, jobs.GOLD_CLEANUP, jobs.READY_CLEANUP]], GOLD + READY),
    Scenario("one handler opens and another closes", [[jobs.CLOSE, jobs.OPEN]], A),
    Scenario("a release that renames", [[jobs.CREATE, jobs.UPDATE], [jobs.CREATE, jobs.renamed(jobs.UPDATE)]], A),
    Scenario("releases that add and drop", [[jobs.PROVISION, jobs.RESIZE], [jobs.PROVISION, jobs.BOTH]], A),
    Scenario("rolled-back progress", [[jobs.BOTH, jobs.DELETE]], A + DELETION, rollbacks=True),
    Scenario("a rollback past a filter", [[jobs.PUBLIC, jobs.RESIZE]], A, rollbacks=True),
    Scenario("a generation that rises with every write", [[jobs.BOTH, jobs.STATUS]], READY, jobs.DEPLOYMENTS),
    Scenario("a related Secret", [[jobs.PROVISION, jobs.LOGIN]], A + SECRET),
    Scenario("a Secret behind a filter", [[jobs.PROVISION, jobs.GATED]], READY + SECRET),
    Scenario("one after another", [[jobs.BILL, jobs.LOGIN]], [A[1], *SECRET]),
    Scenario("new revisions", [[jobs.CODE, jobs.SCHEMA], [*map(jobs.revised, (jobs.CODE, jobs.SCHEMA))]], A),
    Scenario("cleanup in order", [[jobs.BOTH, jobs.ERASE, jobs.DUMP]], A + DELETION),
    Scenario("pausing", [[jobs.LOGIN, jobs.DELETE]], [A[1], *SECRET, *PAUSE, *DELETION]),
]


class Write(NamedTuple):
    """It lands only on the annotations that it was made for."""

    replaces: tuple
    annotations: tuple
    finalizer: bool | None


class Pass(NamedTuple):
    seen: bytes
    inherited: bool
    outcomes: tuple = ()
    halfway: bool = False
    results_stored: int = 0


class State(NamedTuple):
    body: bytes
    edits: int
    faults: int
    release: int = 0
    effects: tuple = ()
    starts: tuple = ()
    doing: Pass | Write | None = None
    contested: tuple = ()
    """The progress that this process found, while a write of the one before may be on its way to replace it."""
    late: Write | None = None
    export: bytes | None = None
    announced: bool = True
    """The present release has looked at the object, so a reader that knows no handlers can be held to the promise."""


class BrokenError(AssertionError):
    pass


class Search:
    def __init__(self, scenario):
        self.scenario, self.executor = scenario, Executor(clock=lambda: NOW)
        self.handlers = [self._declared(release) for release in scenario.releases]
        for name in ("decoded", "written", "edited", "planned", "stored_by", "verdict", "starts_of", "progress_of"):
            setattr(self, name, functools.cache(getattr(self, name)))

    def run(self, edits, faults):
        """Returns the number of states. Breadth first, so that the way to a fault is a shortest one."""
        resource = self.scenario.resource
        new = {"apiVersion": resource.api_version, "kind": resource.kind, "spec": {"a": 0}}
        new["metadata"] = {"uid": "u", "namespace": "n"}
        firsts = [State(encode(admitted(None, new, "user", each)), edits, faults) for each in (None, self._fields(0))]
        came_from = dict.fromkeys(firsts, (None, "it is created"))
        queue = deque(came_from)
        while queue:
            state = queue.popleft()
            own = [] if is_gone(self.decoded(state.body)) else list(self.operators_steps(state))
            if problem := self.problem(state, at_rest=not own):
                steps = []
                while state:
                    state, step = came_from[state]
                    steps.insert(0, step)
                raise BrokenError(f"{self.scenario.name}: {problem}, after:\n  " + "\n  ".join(steps))
            for step, after in (*own, *self.others_steps(state)):
                after = after._replace(starts=self.starts_of(after.body, after.release, after.starts))
                if after not in came_from:
                    came_from[after] = state, step
                    queue.append(after)
        return len(came_from)

    # What must hold

    def problem(self, state, at_rest):
        body, effects, release = self.decoded(state.body), dict(state.effects), self.scenario.releases[state.release]
        if is_gone(body):
            left = jobs.not_cleaned_up(release, body, effects)
            return left and effects and f"it went without its cleanup: {left}"
        if self.progress_of(state.body)[1] > MAX_WRITES:
            return "it never comes to rest"
        verdicts = {self.verdict(state.body, known) for known in {state.release, *[None] * state.announced}}
        if ObjectState.CONVERGED in verdicts:
            if isinstance(state.doing, Pass) and state.doing.halfway:
                return "it reads as converged while a handler runs"
            if left := list(jobs.unmet(release, body, effects, dict(state.starts))):
                return f"it reads as converged too early for {left}"
            if self.planned(state.body, state.release, False)[1].runs:
                return "it reads as converged, but the plan has a run"
            if jobs.not_cleaned_up(release, body, {}) and not body["metadata"].get("finalizers"):
                return "it reads as converged too early for its finalizer"
        if isinstance(state.doing, Pass) and state.doing.halfway:
            seen, job = self.decoded(state.doing.seen), self._running(state)
            if is_paused(seen) or jobs.out_of_turn(job, seen, effects):
                return f"{job.id} runs out of turn"
        if is_paused(body):
            return verdicts != {ObjectState.PAUSED} and f"it is paused, but reads as {verdicts}"
        if at_rest and is_terminating(body):
            return not any(jobs.held_by_a_failure(job, effects) for job in release) and "the finalizer is stuck"
        if at_rest:
            if left := list(jobs.unmet(release, body, effects, dict(state.starts), allowed=jobs.FINISHED)):
                return f"the promise is broken for {left}"
            if not verdicts <= {ObjectState.CONVERGED, ObjectState.FAILED}:
                return f"it rests, but reads as {verdicts}"
        return None

    def _running(self, state):
        doing = state.doing
        run = self.planned(doing.seen, state.release, doing.inherited)[1].runs[len(doing.outcomes)]
        return next(job for job in self.scenario.releases[state.release] if job.id == run.handler.id)

    # What can happen

    def operators_steps(self, state):
        doing, body = state.doing, self.decoded(state.body)
        if isinstance(doing, Write):
            yield "its write arrives", state._replace(body=self.written(state.body, doing), doing=None)
        elif doing:
            yield from self._in_a_pass(state, doing)
        else:
            inherited = state.contested == (annotations_of(body).get(KEYS.progress),)
            _, planned, write = self.planned(state.body, state.release, inherited)
            contested = state.contested if inherited and not planned.settled else ()
            doing = write or (Pass(state.body, inherited) if planned.runs else None)
            after = state._replace(doing=doing, contested=contested, announced=state.announced or not doing)
            if after != state:
                yield "it plans", after
        generation = body["metadata"].get("generation")
        # Only between passes, or the search would count every value that observedGeneration can lag at.
        if not doing and generation != (body.get("status") or {}).get("observedGeneration"):
            observed = encode({"status": {"observedGeneration": generation}})
            yield "its controller sees it", state._replace(body=self.edited(state.body, observed, None))

    def _in_a_pass(self, state, doing):
        runs, done = self.planned(doing.seen, state.release, doing.inherited)[1].runs, len(doing.outcomes)
        by_id = {job.id: job for job in self.scenario.releases[state.release]}
        superseded = is_terminating(self.decoded(state.body)) and not is_terminating(self.decoded(doing.seen))
        if done < len(runs):
            job = by_id[runs[done].handler.id]

            def acted(outcome):
                effects = jobs.acted(dict(state.effects), job, self.decoded(doing.seen), outcome)
                return state._replace(effects=tuple(sorted(effects.items())))

            if not doing.halfway:
                yield f"{job.id} starts", acted("halfway")._replace(doing=doing._replace(halfway=True))
            for outcome in ("success", *("temporary", "permanent") * bool(state.faults)) * doing.halfway:
                ended = doing._replace(halfway=False, outcomes=(*doing.outcomes, outcome))
                faults = state.faults - (outcome != "success")
                yield f"{job.id} ends: {outcome}", acted(outcome)._replace(doing=ended, faults=faults)
        unstored = zip(runs[doing.results_stored :], doing.outcomes[doing.results_stored :], strict=False)
        succeeded_jobs = (by_id[run.handler.id] for run, outcome in unstored if outcome == "success")
        results = {job.id: job.returns(self.decoded(doing.seen)) for job in succeeded_jobs}
        if any(results.values()):
            body = self.edited(state.body, encode({"status": results}), None)
            yield "results are stored", state._replace(body=body, doing=doing._replace(results_stored=done))
            return
        write = self.stored_by(doing._replace(halfway=False, results_stored=0), state.release, state.body)
        body = self.written(state.body, write) if write else state.body
        if done == len(runs) or (superseded and not doing.halfway):
            yield "its outcome is stored", state._replace(body=body, doing=None)
        elif write and doing.halfway:
            yield "its progress so far is stored", state._replace(body=body)

    def others_steps(self, state):
        body, fields = self.decoded(state.body), self._fields(state.release)
        if is_gone(body):
            return
        if state.late:
            yield "the late write arrives", state._replace(body=self.written(state.body, state.late), late=None)
        if is_paused(body):  # at no cost, so that every way can go on to its end
            yield "it is unpaused", state._replace(body=self.edited(state.body, encode(paused(False)), fields))
        for edit in self.scenario.edits if state.edits else ():
            if self.edited(state.body, encode(edit), None) != state.body and merged(body, edit) != body:
                for stamped in (None,) if "status" in edit or edit in DELETION + SECRET else (None, fields):
                    after = state._replace(body=self.edited(state.body, encode(edit), stamped), edits=state.edits - 1)
                    yield f"{'an unstamped' if stamped is None else 'a stamped'} edit: {edit}", after
        if self.scenario.rollbacks and state.edits and KEYS.progress in annotations_of(body):
            yield from self._rollbacks(state, body, fields)
        if state.faults:
            late = state.doing
            if isinstance(late, Pass):
                steps = dict(self._in_a_pass(state, late))
                at_hand = late._replace(halfway=False, results_stored=0)
                late = None if "results are stored" in steps else self.stored_by(at_hand, state.release, state.body)
            found = (annotations_of(body).get(KEYS.progress),)
            for release in range(len(self.handlers)):
                announced = state.announced and release == state.release
                after = state._replace(faults=state.faults - 1, release=release, doing=None, contested=found)
                yield f"a restart, as release {release}", after._replace(late=late or state.late, announced=announced)

    def _rollbacks(self, state, body, fields):
        if state.export is None:
            yield "it is exported", state._replace(export=state.body)
            return
        for stamped in (None, fields):
            rolled_back = encode(admitted(body, replaced_by(body, self.decoded(state.export)), "kubectl", stamped))
            if rolled_back != state.body:  # no write is so late that progress has gone and come back meanwhile
                doing = None if isinstance(state.doing, Write) else state.doing
                after = state._replace(body=rolled_back, edits=state.edits - 1, late=None, doing=doing)
                yield f"{'an unstamped' if stamped is None else 'a stamped'} replace with the export", after

    # The shipped core

    def planned(self, text, release, inherited):
        """The snapshot, the plan, and what is written if nothing runs."""
        body, handlers = self.decoded(text), self.handlers[release].changing
        snapshot, stored = Snapshot(body, IDENTITY), self.progress_of(text)[0]
        fetched = Fetched(admin.PICKER, [admin.RULE], admin.secrets(body))
        matcher = Matcher(self.executor, self.executor.target(self.scenario.resource, body), snapshot, None, fetched)
        planned = plan(Situation(snapshot, stored, {}, NOW, snapshot.has_finalizer, inherited), handlers, matcher)
        if doubt := Doubt.of(snapshot, stored, handlers):
            held = replace(planned, runs=[], settled=False)
            return snapshot, held, self._write(text, doubt.progress, None, doubt.annotations)
        if planned.runs:
            return snapshot, planned, None
        progress = planned.progress if planned.store_first or planned.progress != stored else None
        return snapshot, planned, self._write(text, progress, planned.needs_finalizer)

    def stored_by(self, doing, release, text):
        snapshot, planned, _ = self.planned(doing.seen, release, doing.inherited)
        ledger = Ledger(snapshot, planned)
        for run, outcome in zip(planned.runs, doing.outcomes, strict=False):
            before, delay = ledger.record(run).attempts, 0 if outcome == "temporary" else None
            after = succeeded(before, NOW) if outcome == "success" else failed(before, "no", delay, Limits(), NOW)
            ledger.note(run, after)
        ends_cleanup = snapshot.terminating and len(doing.outcomes) == len(planned.runs)
        finalizer = ledger.needs_finalizer if ends_cleanup else None
        return self._write(text, ledger.progress if ledger.progress != self.progress_of(text)[0] else None, finalizer)

    def verdict(self, text, release):
        declared = None if release is None else self.handlers[release].changing
        return status_of(self.decoded(text), IDENTITY, declared, admin.knowledge(self.decoded(text))).state

    def progress_of(self, text):
        stored = storage.load_own(annotations_of(self.decoded(text)).get(KEYS.progress), "u")
        return (stored.progress, stored.writes) if stored else (None, 0)

    def _write(self, text, progress, finalizer, annotations=()):
        body, annotations = self.decoded(text), dict(annotations)
        if progress:
            annotations[KEYS.progress] = storage.dump(progress, self.progress_of(text)[1] + 1)
        finalizer = None if finalizer == bool(body["metadata"].get("finalizers")) else finalizer
        replaces = tuple((key, annotations_of(body).get(key)) for key in annotations)
        return Write(replaces, tuple(annotations.items()), finalizer) if annotations or finalizer is not None else None

    def _declared(self, release):
        registry = hookop.OperatorRegistry()
        for job in release:
            job.declare(self.scenario.resource, registry, lambda: None)
        return next(iter(Catalog.of(registry, [self.scenario.resource])))

    def _fields(self, release):
        return tuple(self.handlers[release].fields)

    # The API server

    def decoded(self, text):
        return orjson.loads(text)

    def edited(self, text, patch, stamped):
        return encode(admitted(body := self.decoded(text), merged(body, orjson.loads(patch)), "user", stamped))

    def written(self, text, write):
        body = self.decoded(text)
        if any(annotations_of(body).get(key) != value for key, value in write.replaces):
            return text
        metadata = {"annotations": dict(write.annotations)}
        if write.finalizer is not None and not (write.finalizer and is_terminating(body)):
            metadata["finalizers"] = [KEYS.finalizer] if write.finalizer else None
        return encode(admitted(body, merged(body, {"metadata": metadata}), IDENTITY.manager))

    def starts_of(self, text, release, known):
        return tuple(sorted(jobs.baselines(self.scenario.releases[release], self.decoded(text), dict(known)).items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=3)
    parser.add_argument("--faults", type=int, default=1)
    parser.add_argument("--only", default="", help="a part of a scenario's name")
    options, total = parser.parse_args(), 0
    for scenario in (each for each in SCENARIOS if options.only in each.name):
        began = time.monotonic()
        total += (states := Search(scenario).run(options.edits, options.faults))
        print(f"{states:>12,} states in {time.monotonic() - began:4.0f} s: {scenario.name}", flush=True)
    print(f"{total:>12,} states with up to {options.edits} edits and {options.faults} faults; the promise holds in all")


if __name__ == "__main__":
    main()
