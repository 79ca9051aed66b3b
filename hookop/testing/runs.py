"""For each kind of handler, the operator's own way of calling it, on a made-up object."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hookop.admission.review import Review
from hookop.admission.write import Write
from hookop.background.objects import with_related
from hookop.children.declarations import SyncHandler
from hookop.children.owned import child_label, origin_key
from hookop.children.sync import SyncRun
from hookop.controller.pauses import Pauses
from hookop.core.conditions import patched
from hookop.core.copying import replace
from hookop.core.declarations import Reason
from hookop.core.documents import Object, merged
from hookop.core.plan import plan
from hookop.core.planner import Plan, Situation
from hookop.core.progress import Attempts, Progress, State
from hookop.core.records import align
from hookop.core.resources import Resource, Selector
from hookop.core.snapshot import Snapshot
from hookop.core.sync_status import SyncStatus
from hookop.handlers.arguments import Lazy, copy_of
from hookop.handlers.catalog import Handler, ResourceHandlers
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import Call
from hookop.handlers.filters import Presence
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.patches import result_patch
from hookop.handlers.signatures import name_of
from hookop.handlers.stopper import DaemonStopped, Stopper
from hookop.protocol import LoopReport
from hookop.reconciler.matcher import Matcher
from hookop.reconciler.outbox import Outbox
from hookop.reconciler.passes import Pass
from hookop.reconciler.related import Fetched, rules_for
from hookop.testing.bodies import now
from hookop.testing.kinds import as_written
from hookop.testing.outcomes import Called, NotCalledError
from hookop.testing.scene import IDENTITY, Scene
from hookop.testing.stage import Stage


async def change(stage: Stage, scene: Scene, reason: Reason) -> Called:
    """The planner decides and a pass runs it. What `after=` names is taken to have finished."""
    executor = stage.executor
    declarations = [replace(each, after=()) for each in scene.declarations if each.traits.reasons]
    handlers = ResourceHandlers(scene.resource, declarations)
    before, body = scene.stamped(handlers.fields)
    if reason is Reason.DELETE:
        marks = {"deletionTimestamp": now(), "finalizers": [IDENTITY.keys(body).finalizer]}
        body = body | {"metadata": marks | body["metadata"]}
    snapshot, stored = Snapshot(body, IDENTITY, executor.redact), None
    if reason is Reason.RESUME:
        for handler in handlers.changing:  # or an input that is new to its other decorators would come first
            handler.reasons, handler.has_record = handler.reasons & {reason}, False
    if reason is not Reason.CREATE:
        stored = _handled(Snapshot(before, IDENTITY, executor.redact), handlers.changing, due=scene.old is None)
    fetched = Fetched(scene.picker, rules_for(executor, scene.picker, handlers, body), scene.objects)
    matcher = Matcher(executor, stage.target(body, *scene.objects), snapshot, None, fetched)
    resumes = dict.fromkeys(each.id for each in handlers.changing if reason is Reason.RESUME)

    planned = plan(Situation(snapshot, stored, resumes, stage.now, has_finalizer=True), handlers.changing, matcher)
    if planned.store_first:
        situation = Situation(snapshot, planned.progress, planned.resumes, stage.now, has_finalizer=True)
        planned = plan(situation, handlers.changing, matcher)
    planned.runs = [run for run in planned.runs if run.reason is reason]
    if not planned.runs:
        _check_state(scene, reason)
        views = [(snapshot.with_body(before).view(each.path), snapshot.view(each.path)) for each in handlers.changing]
        if reason is Reason.UPDATE and scene.old and all(old.digest == new.digest for old, new in views):
            fields = " or ".join(".".join(each.path) for each in scene.wanted if each.path)
            raise _not_called(scene, reason, f"old= does not differ in {fields or 'anything that counts as a change'}")
        raise _not_called(scene, reason)
    _count(planned, stage.earlier)
    check = LoopReport().check_patch
    pass_ = Pass(planned, matcher, Outbox(), check, None, lambda: None, backlog=False, on_run_end=None, dropped=())
    await pass_.task
    return stage.called(pass_.patched)


async def sync(stage: Stage, scene: Scene) -> Called:
    _check_state(scene, HandlerKind.SYNC)
    handlers = [_SyncHandler.guessing(each, scene) for each in scene.wanted]
    for child in scene.children:
        if not any(each.kind_of(child) for each in handlers):
            words = ", ".join(word for each in handlers for word in each.children) or "nothing"
            raise TypeError(f"children= has a {child['kind']}, but {handlers[0].id} owns only: {words}.")
    snapshot = Snapshot(scene.stamped()[1], IDENTITY, stage.executor.redact)
    if stage.earlier.failures:
        status = SyncStatus.of(snapshot, {each.id: stage.earlier for each in handlers})
        annotations = {snapshot.keys.sync: str(status)}
        snapshot = snapshot.with_body(merged(snapshot.body, {"metadata": {"annotations": annotations}}))
    target = stage.target(snapshot.body, *scene.objects)
    run = SyncRun(stage.executor, handlers, snapshot, target, scene.picker, scene.children, scene.objects, Pauses())
    result = await run.result(LoopReport(picked_by=await run.picks()))
    if not result.outcomes:
        raise _not_called(scene, HandlerKind.SYNC)
    if result.unasked:
        raise _not_called(scene, HandlerKind.SYNC, "its related= picks other objects each time that it is asked")
    children = [_unmarked(each) for manifests in result.manifests.values() for each in manifests]
    return stage.called(patched(snapshot.body, result.patch), children)


async def background(stage: Stage, scene: Scene, kind: HandlerKind) -> Called:
    """A timer, an event handler or an index."""
    body, own = scene.body, dict[str, Any]()
    if kind is not HandlerKind.INDEX:
        _check_state(scene, kind)
    if kind is HandlerKind.TIMER:
        own["stopped"] = DaemonStopped(Stopper())
    elif kind is HandlerKind.EVENT:
        own["type"] = stage.options.get("type", "MODIFIED" if scene.old else "ADDED")
        own["event"] = Lazy(lambda: {"type": own["type"], "object": copy_of(scene.body)})

    def keep(patch: Object, result: Any) -> None:
        nonlocal body
        body = patched(patched(body, patch), result_patch(call.id, result))

    for declaration in scene.wanted:
        call = Call(stage.executor, declaration, stage.target(body), stage.earlier, **own)
        if (matches := call.matches()) is None:
            raise _not_called(scene, kind, "one of its filters has raised an exception, which is in the log")
        if matches:
            related = partial(with_related, call, scene.picker, lambda choice: filter(choice.selects, scene.objects))
            await call.execute(None if kind is HandlerKind.INDEX else keep, related if declaration.related else None)
            return stage.called(body)
    raise _not_called(scene, kind)


async def admission(stage: Stage, scene: Scene, kind: HandlerKind) -> Called:
    options, new, old = stage.options, scene.body, scene.old
    operation = options.get("operation") or ("UPDATE" if old else scene.wanted[0].webhook.operations[0])
    if old and operation != "UPDATE":
        raise TypeError(f"old= is for an UPDATE, not for a {operation}.")
    if kind is HandlerKind.MUTATE and operation == "CREATE":  # the API server adds the rest after the mutators
        later = ("uid", "resourceVersion", "generation", "creationTimestamp")
        new = new | {"metadata": {key: value for key, value in new["metadata"].items() if key not in later}}
    request = {
        **{key: new["metadata"].get(key) for key in ("name", "namespace")},
        "subResource": options.get("subresource"),
        "dryRun": options.get("dryrun"),
        "userInfo": dict(options.get("userinfo", {"username": "test", "groups": ["system:authenticated"]})),
    }
    old = old or (new if operation in ("UPDATE", "DELETE") else None)
    write = Write(Review("", operation, None if operation == "DELETE" else new, old, request), {})
    if not (concerned := list(filter(write.concerns, scene.wanted))):
        hooks = [each.webhook for each in scene.wanted]
        wanted = "; ".join(", ".join(h.operations) + (f" of {h.subresource}" if h.subresource else "") for h in hooks)
        raise _not_called(scene, operation, f"it is only for {wanted}. See old=, operation= and subresource=")
    for declaration in concerned:
        target = stage.target(write.body(), *filter(None, [old]))
        if (call := Call(stage.executor, declaration, target, **write.arguments())).matches():
            stage.attempted(call, await call.execute(partial(write.keep, declaration)))
            return stage.called(write.body(), warnings=write.warnings)
    raise _not_called(scene, operation)


async def lifecycle(stage: Stage, declaration: Declaration) -> Called:
    call = Call(stage.executor, declaration, None, stage.earlier)
    stage.attempted(call, await call.execute())
    return stage.called({})


@dataclass(frozen=True, slots=True, eq=False)
class _SyncHandler(SyncHandler):
    """Of a kind that is known only by the word in `children=`, the manifest tells the rest."""

    guessed: Sequence[Selector] = ()
    namespaced: bool = True

    @classmethod
    def guessing(cls, declaration: Declaration, scene: Scene) -> SyncHandler:
        children = SyncHandler.of(declaration, scene.resource, scene.picker).children
        guessed = [Selector.parse(word) for word, (kind, _) in children.items() if kind in scene.kinds.guessed]
        return cls(declaration, children, guessed, scene.resource.namespaced)

    def kind_of(self, child: Object) -> Resource | None:
        kind = as_written(child, namespaced=self.namespaced or bool(child["metadata"].get("namespace")))
        return kind if any(each.select([kind]) for each in self.guessed) else SyncHandler.kind_of(self, child)


def _handled(snapshot: Snapshot, handlers: Sequence[Handler], *, due: bool) -> Progress:
    """Progress of an object that they have all finished on; and that are `due` all the same, as after a trigger."""
    progress, attempts = align(snapshot, None, handlers), Attempts() if due else Attempts(state=State.SUCCEEDED)
    records = {key: replace(each, owes_create=False, attempts=attempts) for key, each in progress.handlers.items()}
    return replace(progress, created=True, handlers=records)


def _count(planned: Plan[Handler], earlier: Attempts) -> None:
    """Have the planned runs follow these attempts."""
    assert planned.progress
    progress = planned.progress
    handlers, deletion = dict(progress.handlers), dict(progress.deletion)
    for run in planned.runs:
        book: Any = {Reason.DELETE: deletion, Reason.RESUME: planned.resumes}.get(run.reason, handlers)
        book[run.handler.id] = replace(book[run.handler.id], attempts=earlier)
    planned.progress = replace(progress, handlers=handlers, deletion=deletion)


def _unmarked(manifest: Object) -> Object:
    metadata = manifest["metadata"]
    for section, mark in (("labels", child_label(IDENTITY)), ("annotations", origin_key(IDENTITY))):
        del metadata[section][mark]
        if not metadata[section]:
            del metadata[section]
    return manifest


def _check_state(scene: Scene, reason: str) -> None:
    snapshot = Snapshot(scene.body, IDENTITY)
    if snapshot.paused:
        raise _not_called(scene, reason, "the object is paused")
    if snapshot.terminating and reason not in (Reason.DELETE, HandlerKind.EVENT):
        raise _not_called(scene, reason, "the object is being deleted")


def _not_called(scene: Scene, reason: str, why: str | None = None) -> NotCalledError:
    why = why or f"the object does not match its {' or its '.join(dict.fromkeys(map(_filters, scene.wanted)))}"
    return NotCalledError(f"{name_of(scene.wanted[0].signature.fn)} is not called for this {reason}: {why}.")


def _filters(declaration: Declaration) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {shown(inner)}" for key, inner in value.items()) + "}"
        return value.name if isinstance(value, Presence) else name_of(value) if callable(value) else repr(value)

    rule = declaration.filter
    given = {
        "field": ".".join(declaration.path) or None,
        **{name: getattr(rule, name) for name in ("value", "old", "new")},
        **{name: getattr(rule, name) or None for name in ("labels", "annotations")},
        "when": rule.when and rule.when.fn,
    }
    return ", ".join(f"{name}={shown(value)}" for name, value in given.items() if value is not None) or "filters"
