"""Keeps the `Reconciled` condition and kstatus's health in each object's status. They only ever repeat the verdict."""

import time
from dataclasses import dataclass, field

from hookop.assembly import Context
from hookop.core import conditions, health, kstatus
from hookop.core.conditions import PATH, SET, TIME, patched, type_of
from hookop.core.converted import why_unconverted
from hookop.core.copying import replace
from hookop.core.documents import Object, lookup, merged
from hookop.core.knowledge import Knowledge
from hookop.core.patches import expect, from_merge_patch, unchanged
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.status import ObjectState, ObjectStatus
from hookop.core.steady import HEALTH, OBSERVED, RECONCILED
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.settings import PersistenceSettings
from hookop.handlers.verdict import matches_at_sight, operators_verdict
from hookop.kube.client import timestamp
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import ObjectLogger, log
from hookop.protocol import Reconcile, ReconcileReply, ReconcileRequest, applied, ungrouped

_RETRY_SECONDS = 5.0
_SOON = 0.001
# After this, fields that a schema has dropped are tried again, as it may have been mended.
_DROPPED_SECONDS = 300.0
_FIRST_HANDLERS = (HandlerKind.CHANGE, HandlerKind.CREATE, HandlerKind.UPDATE, HandlerKind.SYNC)


def with_condition(context: Context, inner: Reconcile) -> Reconcile:
    settings, catalog = context.executor.settings.persistence, context.catalog
    wanted = catalog.may_grow or any(_types_for(each, settings) for each in catalog)
    return Conditions(context, inner) if wanted else inner


@dataclass(slots=True)
class _Kind:
    """What is kept on the objects of one kind."""

    handlers: ResourceHandlers
    types: tuple[str, ...]
    dropped: set[str] = field(default_factory=set)
    """The fields of status that did not read back as they were written. To insist on them would be a loop."""
    dropped_until: float = 0

    @property
    def has_health(self) -> bool:
        return HEALTH[0] in self.types

    @property
    def apart(self) -> bool:
        return "status" in self.handlers.resource.subresources

    def saying(self, found: ObjectStatus, generation: int) -> Object:
        """The patch to status."""
        stamp = {OBSERVED: generation, TIME: timestamp(time.time())}
        status: Object = {OBSERVED: generation} if self.has_health else {}
        if self._lost().isdisjoint(("conditions.type", "conditions.status")):
            return status | {SET: [health.condition(each, found) | stamp for each in self.types]}
        return status if found.converged else {}  # alone, it would read as current

    def differences(self, body: Object, status: Object) -> set[str]:
        """The fields in which the object does not say that."""
        found = {OBSERVED} if OBSERVED in status and lookup(body, ("status", OBSERVED)) != status[OBSERVED] else set()
        for each in status.get(SET, ()):
            found |= {f"conditions.{key}" for key in conditions.differences(conditions.find(body, each["type"]), each)}
        return found - self._lost()

    def update(self, body: Object, found: ObjectStatus, *, with_others: bool = False) -> Object | None:
        """The patch to status, if one is needed. `with_others`: the same write changes more of status."""
        generation = body["metadata"].get("generation", 0)
        if found.state is ObjectState.UNHANDLED and not self.own(body):
            return None
        if not (self.differences(body, self.saying(found, generation)) or (with_others and not self.apart)):
            return None
        # Without the subresource this very write raises the generation. If another comes first it falls short,
        # which is safe. A restored object may say the next one already, and then the write would raise nothing.
        ahead = self.saying(found, generation + 1)
        return ahead if not self.apart and self.differences(body, ahead) else self.saying(found, generation)

    def misleads(self, body: Object, found: ObjectStatus) -> bool:
        """Whether it reads as finished, and is not.

        After an edit of the spec the generation shows that it is stale, so a quick pass needs no write of its own.
        A trigger, a new label or a change to a related object leaves the generation as it is.
        """
        if found.converged:
            return False
        generation, reconciled = body["metadata"].get("generation"), conditions.find(body, RECONCILED) or {}
        if RECONCILED in self.types and (reconciled.get("status"), reconciled.get(OBSERVED)) == ("True", generation):
            return True
        read = kstatus.compute(body).status if self.has_health else None
        stalled = health.condition("Stalled", found)["status"] == "True"
        return read is kstatus.Status.CURRENT or (read is kstatus.Status.FAILED and not stalled)

    def own(self, body: Object) -> list[Object]:
        return [each for each in conditions.conditions_of(body) if type_of(each) in self.types]

    def sparing(self, body: Object, status: Object) -> Object:
        """A handler's patch to status, less what would change these fields: each would cause the other's next write."""
        kept = {key: value for key, value in status.items() if key != SET and not (key == OBSERVED and self.has_health)}
        if others := [each for each in status.get(SET, ()) if each["type"] not in self.types]:
            kept[SET] = others
        if "conditions" in status and isinstance(listed := status["conditions"] or [], list):
            others = [each for each in listed if type_of(each) not in self.types]
            present = conditions.conditions_of(body)
            same = others == [each for each in present if type_of(each) not in self.types]
            if self.own(body) or others != listed:
                kept["conditions"] = present if same else others + self.own(body)
        return kept

    def learn(self, written: Object, status: Object) -> None:
        if lost := self.differences(written, status):
            self.dropped, self.dropped_until = self._lost() | lost, time.monotonic() + _DROPPED_SECONDS
            names = "status.conditions" if "conditions.type" in lost else ", ".join(f"status.{x}" for x in sorted(lost))
            log.warning("The schema of %s drops %s, so its objects may be misread", self.handlers.resource, names)

    def _lost(self) -> set[str]:
        return self.dropped if time.monotonic() < self.dropped_until else set()


class Conditions:
    """Wraps a reconciler. It writes by itself, unless a reply is about to write status anyway."""

    def __init__(self, context: Context, inner: Reconcile) -> None:
        self._context, self._inner = context, inner
        self._kinds: dict[Resource, _Kind | None] = {}

    def _kind(self, handlers: ResourceHandlers) -> _Kind | None:
        if handlers.resource not in self._kinds:
            types = _types_for(handlers, self._context.executor.settings.persistence)
            self._kinds[handlers.resource] = _Kind(handlers, types) if types else None
        return self._kinds[handlers.resource]

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        body, handlers = request.object, self._context.catalog.for_object(request.object)
        if handlers is None or (kind := self._kind(handlers)) is None or request.report.gone:
            return await self._inner(request)
        if why_unconverted(body):  # a write would store the placeholder, where no mended conversion could reach it
            return await self._inner(request)
        found, latest, done = self._verdict(kind, body, request), body, True
        first = replace(found, state=ObjectState.BEHIND) if self._is_new(kind, body, found) else found
        moving = handlers.converter and found.api_version not in (None, body["apiVersion"])  # and only seems behind
        if misleads := not moving and kind.misleads(body, first) and kind.update(body, first):
            latest, done = await self._write(kind, body, misleads)
        reply = await self._inner(request)
        reply.orders.close = None  # the call after the write may have a verdict to repeat
        if latest is not body:
            reply.orders.status_now = latest.get("status")
        if _can_carry(kind, request, reply):
            self._spare(kind, latest, reply)
            reply.orders.health = self._once_stored(kind, latest, request, reply)
        else:
            # After a write another call follows, with the newer object.
            if not (misleads or _writes(reply)) and (status := kind.update(body, first if _works(reply) else found)):
                latest, done = await self._write(kind, body, status)
            self._spare(kind, latest, reply)
        if not done:
            reply.resync_within(_RETRY_SECONDS)
        return reply

    def _verdict(self, kind: _Kind, body: Object, request: ReconcileRequest) -> ObjectStatus:
        identity = self._context.identity
        known = Knowledge.among(Snapshot(body, identity), ungrouped(request.attachments), ungrouped(request.related))
        return operators_verdict(body, identity, kind.handlers, known)

    def _is_new(self, kind: _Kind, body: Object, found: ObjectStatus) -> bool:
        """It counts as unhandled only because nothing has been stored yet."""
        if found.state is not ObjectState.UNHANDLED or not kind.has_health:
            return False
        return any(matches_at_sight(each, body) for each in kind.handlers.of(*_FIRST_HANDLERS))

    def _once_stored(
        self, kind: _Kind, body: Object, request: ReconcileRequest, reply: ReconcileReply
    ) -> Object | None:
        """The patch for the verdict that will hold when all of the reply is stored."""
        results = applied(body, reply.orders.changes)
        found = self._verdict(kind, merged(results, {"metadata": {"annotations": reply.annotations}}), request)
        if _works(reply) and found.state in (ObjectState.CONVERGED, ObjectState.UNHANDLED):
            return None
        return kind.update(body, found, with_others=results != body)

    def _spare(self, kind: _Kind, body: Object, reply: ReconcileReply) -> None:
        orders = reply.orders
        for status in (*(change.status for change in orders.changes), (orders.patch or {}).get("status", {})):
            for name in (each["type"] for each in status.get(SET, ()) if each["type"] in kind.types):
                if self._context.executor.once.is_new(
                    f"conditions of {kind.handlers.resource} that hookop keeps", name
                ):
                    ObjectLogger(body).warning("A handler's %s condition is left out: hookop keeps that type", name)
        orders.changes = [
            each.model_copy(update={"status": kind.sparing(body, each.status)}) for each in orders.changes
        ]
        if not all(each.status or each.patch for each in orders.changes):
            reply.resync_within(_SOON)  # no write may follow, and only the next call says that it is dealt with
        if orders.patch and "status" in orders.patch:
            status = kind.sparing(body, orders.patch.pop("status"))
            if status and patched(body, {"status": status}) != body:
                orders.patch["status"] = status

    async def _write(self, kind: _Kind, body: Object, status: Object) -> tuple[Object, bool]:
        """The object as it was last seen, and False where it must be tried again with no event to say so."""
        metadata, resource = body["metadata"], kind.handlers.resource
        operations = [expect(("metadata", "uid"), metadata["uid"]), unchanged(body, PATH)]
        operations += from_merge_patch(body, conditions.resolved(body, {"status": status}))
        url = resource.url(metadata.get("namespace"), metadata["name"], "status" if kind.apart else None)
        client, query = self._context.client, {"fieldManager": self._context.identity.manager}
        try:
            written = await client.patch(url, operations, query)
        except KubeError as error:
            if isinstance(error, ApiError) and error.outdated:
                return body, True  # it has changed, so it will come again
            ObjectLogger(body).warning("Cannot set its conditions %s: %s", ", ".join(kind.types), error)
            return body, False
        kind.learn(written, status)
        return written, True


def _can_carry(kind: _Kind, request: ReconcileRequest, reply: ReconcileReply) -> bool:
    """Whether the reply has a write that reaches status, and nothing whose effect on the verdict is unknown."""
    orders = reply.orders
    if not request.report.acknowledges or orders.patch or any(change.patch for change in orders.changes):
        return False
    return any(change.status for change in orders.changes) or (bool(reply.annotations) and not kind.apart)


def _writes(reply: ReconcileReply) -> bool:
    """A sync handler's patch does not count: if the schema drops it, it is in every reply and changes nothing."""
    return bool(reply.annotations or reply.finalized or reply.orders.changes)


def _works(reply: ReconcileReply) -> bool:
    return reply.orders.running or reply.orders.preparing


def _types_for(handlers: ResourceHandlers, settings: PersistenceSettings) -> tuple[str, ...]:
    has_health = settings.health or handlers.wants_health
    types = (RECONCILED,) * settings.condition + HEALTH * has_health
    if not types or handlers.resource.built_in:  # their conditions have no observedGeneration, if they have any
        return ()
    moved = [PATH, *[("status", OBSERVED)] * has_health]
    moved += [] if "status" in handlers.resource.subresources else [("metadata", "generation")]
    if watched := next((path for path in handlers.fields for each in moved if path == each[: len(path)]), None):
        text = "%s get no %s condition: it would wake the handler of %s without end"
        log.warning(text, handlers.resource, " or ".join(types), ".".join(watched))
    return () if watched else types
