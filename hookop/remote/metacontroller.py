"""The adapter for Metacontroller, whose requests lack the key `hookop`. The rest sees only what `_Report` can do."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import ClassVar

import orjson

from hookop.assembly import Context
from hookop.children.notes import ChildNotes
from hookop.children.owned import HELD, OwnedKinds, is_of, origin_of, place_of, title_under
from hookop.core.conditions import patched
from hookop.core.documents import Object, annotations_of, lookup
from hookop.core.knowledge import recorded_picks
from hookop.core.lru import LRU
from hookop.core.managers import foreign_annotations
from hookop.core.picks import Pick
from hookop.core.snapshot import Snapshot
from hookop.core.sync_status import SyncStatus
from hookop.errors import PermanentError
from hookop.handlers.related import requirements
from hookop.part import Part
from hookop.protocol import (
    Customize,
    CustomizeReply,
    CustomizeRequest,
    Grouped,
    LoopReport,
    Reconcile,
    ReconcileReply,
    ReconcileRequest,
    RelatedRule,
    Strategy,
    applied,
    ungrouped,
)

# It does not call back for its own writes reliably, nor at once.
_POLL_SECONDS = 0.5
# It does not say when an object is gone. What is forgotten early costs one more write or call.
_REMEMBERED = 100_000
_OTHER_PICKS = "A sync handler waits: Metacontroller keeps its earlier related= picks until metadata.generation changes"
_LAST_APPLIED = "metacontroller.k8s.io/last-applied-configuration"


class _Report(LoopReport):
    acknowledges: ClassVar[bool] = False
    has_own_finalizer: ClassVar[bool] = True

    find_picks: Callable[[], Awaitable[list[RelatedRule]]]

    def check_patch(self, patch: Object) -> None:
        beyond = patch.keys() - {"status", "metadata"}
        beyond |= {f"metadata.{key}" for key in patch.get("metadata", {}).keys() - {"labels", "annotations"}}
        if beyond:
            raise PermanentError(
                f"its patch sets {min(beyond)}, but Metacontroller stores only status, labels and annotations"
            )

    async def picks(self) -> list[RelatedRule]:
        return await self.find_picks()


class MetacontrollerAdapter(Part):
    """Makes a full request of a bare one, and a bare reply of the full one. Those of `hookop watch` pass through."""

    def __init__(
        self, context: Context, inner: Reconcile, customize: Customize, owned: Callable[[], Sequence[OwnedKinds]]
    ) -> None:
        self._identity, self._inner, self._customize, self._owned = context.identity, inner, customize, owned
        self._offered: LRU[str, dict[str | None, list[str]]] = LRU(_REMEMBERED)
        """By uid and progress, the changes that went with it. It is written last, so it shows that they are stored."""
        self._picks: LRU[str, tuple[int | None, list[RelatedRule]]] = LRU(_REMEMBERED)
        """By uid, the generation and the rules last given. A request does not say which it went by."""
        self._last_sent: LRU[str, set[int]] = LRU(_REMEMBERED)
        """By uid, hashes of the annotations last sent, until they are seen stored."""

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        body = request.object
        uid, key = body["metadata"]["uid"], self._identity.keys(body).progress
        if request.hookop:
            self._picks.pop(uid, None)
            return await self._inner(request)
        if stored := self._offered.get(uid, {}).get(annotations_of(body).get(key), []):
            del self._offered[uid]
        request.hookop = _Report(listed=True, stored=stored, find_picks=lambda: self._picked_by(body, request.related))
        reply = self._name_the_writer(request) or await self._inner(request)
        if reply.orders.changes and (progress := reply.annotations.get(key)):
            self._offered[uid] = {progress: [change.id for change in reply.orders.changes]} | self._offered.get(uid, {})
        children = [each for each in ungrouped(request.attachments) if not each["metadata"].get("deletionTimestamp")]
        if (notes := ChildNotes(self._identity, body, reply)).status:
            notes.write(self._awaited(body, children, reply))
        if sent := {hash(each) for each in reply.annotations.items() if each[0] in self._identity.keys(body).state}:
            self._last_sent[uid] = sent
        return _bare(body, children, reply)

    def _name_the_writer(self, request: ReconcileRequest) -> ReconcileReply | None:
        """Its field manager is named after its binary. Any other name than the usual must be told to readers."""
        body = request.object
        sent = self._last_sent.get(body["metadata"]["uid"], set())
        for key, manager in foreign_annotations(body, self._identity).items():
            if hash((key, annotations_of(body)[key])) in sent:
                return request.reply(annotations={self._identity.keys(body).writer: manager})
        if sent & set(map(hash, annotations_of(body).items())):  # or a rollback to them would pass for its write
            del self._last_sent[body["metadata"]["uid"]]
        return None

    async def customize(self, request: CustomizeRequest, /) -> CustomizeReply:
        reply, metadata = await self._customize(request), request.parent["metadata"]
        self._picks[metadata["uid"]] = metadata.get("generation"), reply.related_resources
        return reply

    async def _picked_by(self, body: Object, related: Grouped | None) -> list[RelatedRule]:
        """The rules by which the request's related objects were picked."""
        snapshot = Snapshot(body, self._identity)
        if (given := self._picks.get(snapshot.uid)) and given[0] == body["metadata"].get("generation"):
            return given[1]
        # An earlier process gave them, which may have been a release that picked otherwise.
        rules = (await self._customize(CustomizeRequest(parent=body))).related_resources
        if (stored := SyncStatus.on(snapshot)) and not stored.api_version:  # too old to say what it picked
            return [] if stored.is_about(snapshot) and _OTHER_PICKS in stored.awaited else rules
        if snapshot.progress_text is None and stored is None:
            return rules
        recorded, bodies = recorded_picks(snapshot), ungrouped(related)
        return [
            rule
            for rule in rules
            if _has_come(rule, bodies, self._owned()) or any(_stands_for(each, rule) for each in recorded)
        ]

    def _awaited(self, parent: Object, children: Sequence[Object], reply: ReconcileReply) -> Iterator[str]:
        """It does not say how its writes went, so only the children that it shows can."""
        owned = next(each for each in self._owned() if is_of(each.parent, parent))
        observed, prune = {place_of(child): child for child in children}, set(reply.orders.prune or ())
        for unwanted in (each for each in children if each["metadata"]["uid"] in prune):
            yield f"Metacontroller has not deleted {title_under(parent, unwanted)}"
        for manifest in reply.attachments or ():
            child, kind = observed.get(place_of(manifest)), owned.child_kind(manifest)
            updated = kind is not None and owned.children[kind] is not Strategy.ON_DELETE
            if child is None or (updated and origin_of(child, self._identity) != origin_of(manifest, self._identity)):
                yield f"Metacontroller has not applied {title_under(parent, manifest)}"
        yield from reply.orders.waiting or ()
        if reply.orders.held:
            yield HELD
        if reply.orders.pick_again:
            yield _OTHER_PICKS


def _has_come(rule: RelatedRule, bodies: Sequence[Object], owned: Sequence[OwnedKinds]) -> bool:
    """Whether every object that it names is there, by whatever rule."""
    kinds = {
        k for each in owned for k in each.related if (k.api_version, k.plural) == (rule.api_version, rule.resource)
    }
    found = (body["metadata"] for body in bodies if any(is_of(kind, body) for kind in kinds))
    return bool(rule.names) and {each["name"] for each in found if rule.selects(each)} == {*(rule.names or ())}


def _stands_for(pick: Pick, rule: RelatedRule) -> bool:
    if (pick.api_version, pick.resource) != (rule.api_version, rule.resource) or pick.namespace not in (
        None,
        rule.namespace,
    ):
        return False
    named = not pick.names or bool(rule.names and {*rule.names} <= {*pick.names})
    return named and pick.labels in ((), tuple(sorted(requirements(rule))))


def _bare(parent: Object, children: Sequence[Object], reply: ReconcileReply) -> ReconcileReply:
    orders, reply.hookop = reply.orders, None
    if orders.running or orders.changes or reply.annotations:
        reply.resync_within(_POLL_SECONDS)
    patch = orders.patch or {}
    for each in (*(change.patch for change in orders.changes), patch):
        reply.labels |= lookup(each, ("metadata", "labels")) or {}
        reply.annotations |= lookup(each, ("metadata", "annotations")) or {}
    if "status" in patch or any(change.status for change in orders.changes):  # it replaces status whole
        reply.status = patched(applied(parent, orders.changes), patch).get("status")
    # It deletes every child that a reply leaves out.
    wanted, prune = {place_of(manifest) for manifest in reply.attachments or ()}, set(orders.prune or ())
    if kept := [each for each in children if place_of(each) not in wanted and each["metadata"]["uid"] not in prune]:
        reply.attachments = [*(reply.attachments or ()), *map(_as_last_applied, kept)]
    return reply


def _as_last_applied(child: Object) -> Object:
    """The manifest for which it leaves a child alone: any other would update or recreate it."""
    with contextlib.suppress(ValueError, TypeError, LookupError):
        last: Object = orjson.loads(child["metadata"]["annotations"][_LAST_APPLIED])
        if place_of(last) == place_of(child):
            return last
    metadata = {key: value for key, value in child["metadata"].items() if key != "managedFields"}
    return {key: value for key, value in child.items() if key != "status"} | {"metadata": metadata}
