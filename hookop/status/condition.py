"""The `Reconciled` condition, for `kubectl wait`. It only ever repeats the verdict."""

import time
from typing import Any

from hookop.assembly import Context
from hookop.core.documents import Object, lookup, merged
from hookop.core.knowledge import Knowledge
from hookop.core.patches import expect, from_merge_patch
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.status import ObjectState, ObjectStatus
from hookop.core.steady import CONDITION
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.verdict import operators_verdict
from hookop.kube.client import timestamp
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import ObjectLogger, log
from hookop.protocol import Grouped, Reconcile, ReconcileReply, ReconcileRequest

_PATH = ("status", "conditions")
_RETRY_SECONDS = 5.0
_MESSAGES = {
    ObjectState.CONVERGED: "Every handler has finished on the latest spec.",
    ObjectState.BEHIND: "Handlers are running, or about to.",
    ObjectState.PAUSED: "The object is paused.",
    ObjectState.DELETING: "The object is being deleted.",
    ObjectState.UNHANDLED: "No handler's filters match.",
}


def with_condition(context: Context, inner: Reconcile) -> Reconcile:
    return Conditions(context, inner) if context.executor.settings.persistence.condition else inner


class Conditions:
    """Wraps a reconciler.

    It writes by itself, as a reply's changes are merge patches: they replace a list whole, and would lose
    a condition that another controller has just set.
    """

    def __init__(self, context: Context, inner: Reconcile) -> None:
        self._inner, self._catalog, self._identity, self._client = (
            inner,
            context.catalog,
            context.identity,
            context.client,
        )
        self._kinds = {handlers.resource for handlers in context.catalog if _can_have_one(handlers)}
        self._warned: set[Resource] = set()

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        body, handlers = request.object, self._catalog.for_object(request.object)
        if handlers is None or handlers.resource not in self._kinds or request.report.gone:
            return await self._inner(request)
        known = Knowledge.among(Snapshot(body, self._identity), _listed(request.attachments), _listed(request.related))
        found, present = operators_verdict(body, self._identity, handlers, known), _own(body)
        wanted = _wanted(found, body)
        outdated = not _says(present, wanted) and not (present is None and found.state is ObjectState.UNHANDLED)
        # After an edit of the spec the generation shows that it is stale, so a quick pass needs no False.
        # A trigger, a new label or a change to a related object leaves the generation as it is.
        misleads = not found.converged and _says(present, {"status": "True", **_observed(body)})
        done = await self._write(handlers.resource, body, wanted) if misleads else True
        reply = await self._inner(request)
        if present:
            _keep(present, reply, body)
        if outdated and not (misleads or _writes(reply)):  # else another call follows, with the newer object
            done = await self._write(handlers.resource, body, wanted)
        if not done:
            reply.resync_within(_RETRY_SECONDS)
        return reply

    async def _write(self, resource: Resource, body: Object, wanted: Object) -> bool:
        """False where it must be tried again with no event to say so."""
        metadata, present, apart = body["metadata"], _own(body), "status" in resource.subresources
        if not apart and "observedGeneration" in wanted:
            # This very write raises the generation. If another comes first, it falls short, which is safe.
            wanted = wanted | {"observedGeneration": wanted["observedGeneration"] + 1}
        since = present.get("lastTransitionTime") if present and present.get("status") == wanted["status"] else None
        condition = wanted | {"lastTransitionTime": since or timestamp(time.time())}
        conditions = [condition if each is present else each for each in _all(body)] + ([] if present else [condition])
        operations = [expect(("metadata", "uid"), metadata["uid"])]
        if isinstance(body.get("status"), dict):
            operations.append(expect(_PATH, lookup(body, _PATH)))
        operations += from_merge_patch(body, {"status": {"conditions": conditions}})
        url = resource.url(metadata.get("namespace"), metadata["name"], "status" if apart else None)
        try:
            written = await self._client.patch(url, operations, {"fieldManager": self._identity.manager})
        except KubeError as error:
            if isinstance(error, ApiError) and error.outdated:
                return True  # it has changed, so it will come again
            ObjectLogger(body).warning("Cannot set the %s condition: %s", CONDITION, error)
            return False
        if not _says(_own(written), wanted) and resource not in self._warned:
            self._warned.add(resource)
            log.warning("The schema of %s drops status.conditions or some of %s", resource, ", ".join(condition))
        return True


def _keep(condition: Object, reply: ReconcileReply, body: Object) -> None:
    """A sync handler that sets the whole list would take it out at every reconcile, and so cause the next."""
    patch = reply.orders.patch or {}
    if isinstance(listed := lookup(patch, _PATH), list) and not _own(patch):
        listed.append(condition)
    if "status" in patch and merged(body, {"status": patch["status"]}) == body:
        del patch["status"]


def _listed(groups: Grouped | None) -> list[Object]:
    return [body for group in (groups or {}).values() for body in group.values()]


def _writes(reply: ReconcileReply) -> bool:
    return bool(reply.annotations or reply.finalized or reply.orders.changes or reply.orders.patch)


def _can_have_one(handlers: ResourceHandlers) -> bool:
    if handlers.resource.built_in:  # their conditions have no observedGeneration, if they have a status at all
        return False
    if watched := next((path for path in handlers.fields if path == _PATH[: len(path)]), None):
        log.warning(
            "%s get no %s condition: it would wake the handler of %s without end",
            handlers.resource,
            CONDITION,
            ".".join(watched),
        )
    return not watched


def _wanted(found: ObjectStatus, body: Object) -> Object:
    status = "True" if found.converged else "Unknown" if found.state is ObjectState.UNHANDLED else "False"
    message = found.error or _MESSAGES[found.state]
    reason = found.state.capitalize()
    return {"type": CONDITION, "status": status, "reason": reason, "message": message, **_observed(body)}


def _observed(body: Object) -> Object:
    generation = body["metadata"].get("generation")
    return {"observedGeneration": generation} if isinstance(generation, int) else {}


def _all(body: Object) -> list[Any]:
    return conditions if isinstance(conditions := lookup(body, _PATH), list) else []


def _own(body: Object) -> Object | None:
    return next((each for each in _all(body) if isinstance(each, dict) and each.get("type") == CONDITION), None)


def _says(condition: Object | None, facts: Object) -> bool:
    return condition is not None and all(condition.get(key) == value for key, value in facts.items())
