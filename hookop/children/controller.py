"""The controller's steps for children and related objects: show them to the reconciler, and carry out its reply."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hookop.assembly import Context
from hookop.children.apply import ChildWriter, explained
from hookop.children.drift import our_part
from hookop.children.index import ChildIndex
from hookop.children.inputs import children_record
from hookop.children.notes import ChildNotes
from hookop.children.order import needing_the_same
from hookop.children.owned import CHILD_VERBS, RELATED_VERBS, OwnedKinds, child_label, grouped
from hookop.controller import triggers
from hookop.controller.informer import Delta, Informer, Split
from hookop.controller.store import Key
from hookop.controller.writer import OutdatedError, Writer
from hookop.core.baseline import digest
from hookop.core.documents import Object, TooDeepError
from hookop.core.essence import essence
from hookop.core.kstatus import readiness
from hookop.core.resources import Resource
from hookop.core.sync_status import abridged
from hookop.kube.access import Permission
from hookop.kube.errors import ApiError
from hookop.kube.retry import backoff
from hookop.logs import ObjectLogger
from hookop.part import Part
from hookop.protocol import Customize, CustomizeRequest, ReconcileReply, ReconcileRequest, ungrouped

_FIRST_BACKOFF, _MAX_BACKOFF = 0.25, 30.0
# Children that wait for one another take a few writing rounds in a row; more than this is a loop.
_CALM_ROUNDS = 10
_PICK_AGAIN_SECONDS = 1.0
_SOON = 0.05
_UNFETCHED = "A handler waits for the related objects that it now picks"
_UNSEEN = "A sync handler has yet to see its children as they now are"
_MEDDLED = "A child has been changed or deleted since it was written"
_RESTLESS = (
    "Children or status never settle, so writes are slowed down: a sync handler returns something new at each call, "
    "such as a time or a random value, or another controller keeps undoing it"
)


@dataclass(slots=True)
class _Parent:
    customized_for: str | None = None
    shown: OwnedKinds | None = None
    """The kinds whose objects went with the last request."""
    failures: int = 0
    streak: int = 0
    """Rounds in a row that wrote something, with no edit between them but the sync handlers' own."""
    streak_for: str | None = None
    held_until: float = 0
    follows_readiness: bool = False
    """Its sync handlers have returned `WHEN_READY`, or are being asked and may."""

    def count(self, *, wrote: bool) -> None:
        self.streak = self.streak + 1 if wrote else 0
        if self.streak > _CALM_ROUNDS:
            self.held_until = time.monotonic() + backoff(self.streak - _CALM_ROUNDS, _FIRST_BACKOFF, _MAX_BACKOFF)


class ChildController(Part):
    def __init__(self, context: Context, owned: Callable[[], Sequence[OwnedKinds]], customize: Customize) -> None:
        self._context, self._customize, self._owned_now = context, customize, owned
        self._owned: dict[Resource, OwnedKinds] = {}
        self._parents: dict[Key, _Parent] = {}
        self._children: dict[Resource, Informer] = {}
        self._related: dict[Resource, Informer] = {}
        self._index = ChildIndex(context.identity)
        self._readers, self._owners = triggers.Readers(), self._index.parents
        self.take_up()

    def take_up(self) -> None:
        context, informers = self._context, self._context.informers
        changed = {each.parent: each for each in self._owned_now() if each != self._owned.get(each.parent)}
        for parent, owned in changed.items():
            if parent not in self._owned:
                informers.handled[parent].on_delta(self._forget_deleted)
            for kind in (kind for kind in owned.children if kind not in self._children):
                labelled = {"labelSelector": child_label(context.identity)}
                self._children[kind] = informers.of(kind, labelled, split=Split.BY_PARENT)
                triggers.connect(self._children[kind], self._concerned, context.queue)
            for kind in (kind for kind in owned.related if kind not in self._related):
                self._related[kind] = informers.of(kind, context.scope.selectors(kind))
                triggers.connect(self._related[kind], self._readers, context.queue, backlog=True)
        if changed:
            self._owned = self._owned | changed
            self._index.cover(self._owned, self._children)
        for key in (key for key in self._parents if key.resource in changed):
            context.queue.add(key, backlog=True)

    def __contains__(self, resource: object) -> bool:
        return resource in self._owned

    def permissions(self) -> Iterator[Permission]:
        for kinds, verbs in ((self._children, CHILD_VERBS), (self._related, RELATED_VERBS)):
            for kind in kinds:
                yield from self._context.scope.needed_on(kind, verbs)

    async def before_call(self, key: Key, request: ReconcileRequest) -> None:
        """Add the object's children and related objects to the request."""
        owned, body = self._owned[key.resource], request.object
        parent = self._parents.setdefault(key, _Parent())
        parent.follows_readiness = True
        if parent.shown is not owned:
            parent.shown, parent.customized_for = owned, None
        if owned.related and (state := _state_of(body)) != parent.customized_for:
            rules = (await self._customize(CustomizeRequest(parent=body))).related_resources
            kinds = {(kind.api_version, kind.plural): kind for kind in self._related}
            if self._parents.get(key) is parent:  # it may have been deleted meanwhile
                self._readers.follow(key, [(kinds[rule.api_version, rule.resource], rule) for rule in rules])
            parent.customized_for = state
        picks = self._readers.picks.get(key, ())
        request.attachments = grouped(body, self._index.children(key, body, owned.children))
        request.related = grouped(
            body, (each for kind, rule in picks for each in self._related[kind].store.picked(rule))
        )
        request.report.picked_by = [rule for kind, rule in picks if rule.namespace not in self._related[kind].skipped]

    async def after_reply(self, key: Key, request: ReconcileRequest, reply: ReconcileReply, writer: Writer) -> None:
        """Write the children and the sync handlers' patch, and put how that went into the reply's annotation."""
        body, orders, parent = request.object, reply.orders, self._parents.get(key)
        if parent and parent.shown is not self._owned[key.resource]:
            raise OutdatedError  # a kind has been taken up since, whose objects the handlers were not shown
        notes = ChildNotes(self._context.identity, body, reply)
        if parent:
            parent.follows_readiness = orders.waiting is not None
        if parent and orders.pick_again:
            parent.customized_for = None
            reply.resync_within(_PICK_AGAIN_SECONDS)
        if not (parent and (synced := notes.status)):
            return
        owned, observed = self._owned[key.resource], ungrouped(request.attachments)
        redacted = orders.redacted or owned.has_secrets
        children = ChildWriter(self._context, owned, self._children, body, observed, orders.held, redacted=redacted)
        manifests, prune = reply.attachments or [], set(orders.prune or ())
        declared = _digest_of(body, essence(body))
        if parent.streak_for != declared or not (orders.patch or children.has_work(manifests, prune)):
            parent.streak, parent.streak_for, parent.held_until = 0, declared, 0
        if time.monotonic() >= parent.held_until:
            await children.write(manifests, prune)
            await self._patch(orders.patch, writer, children.unapplied, redacted=redacted)
            if writer.body is not body:
                parent.streak_for = _digest_of(body, essence(writer.body))
            # An error that reads differently each time would be a loop too.
            new_errors = not set(abridged(children.unapplied)) <= set(synced.unapplied)
            parent.count(wrote=children.wrote or writer.body is not body or new_errors)

        unapplied = abridged([*children.unapplied, *([_RESTLESS] if parent.streak > _CALM_ROUNDS else [])])
        parent.failures = parent.failures + 1 if unapplied else 0
        if unapplied:
            delay = backoff(parent.failures, _FIRST_BACKOFF, _MAX_BACKOFF)
            reply.resync_within(max(delay, parent.held_until - time.monotonic()))
            if unapplied != synced.unapplied:
                ObjectLogger(body).warning("%s", "; ".join(unapplied))
        awaited, record = [*children.awaited, *([_UNFETCHED] if orders.pick_again else [])], None
        awaited += orders.waiting or ()
        if children.wrote and not unapplied:
            now = list(self._index.children(key, body, owned.children))
            after = ChildWriter(self._context, owned, self._children, body, now, orders.held, redacted=redacted)
            if not after.has_work(manifests, ()):
                record = needing_the_same(children_record(self._context, owned, body, now), synced.children)
            elif not awaited:  # no digest of them as they should be exists yet for a reader to compare with
                awaited = [_MEDDLED]
        unseen = owned.reads_children and record is not None and not awaited
        notes.write([_UNSEEN] if unseen else awaited, unapplied, record)
        if unseen:
            reply.resync_within(_SOON)
        if not (awaited or unapplied) and (unseen or (writer.body is not body and notes.is_outdated_by(writer.body))):
            notes.leave_to_next_round()

    async def _patch(self, patch: Object | None, writer: Writer, unapplied: list[str], *, redacted: bool) -> None:
        try:
            await writer.patch(patch or {})
        except ApiError as error:
            unapplied.append(f"The sync handlers' patch cannot be applied: {explained(error, redacted=redacted)}")

    def _concerned(self, delta: Delta) -> Iterator[Key]:
        """A parent that does not read its children need not hear of a change that leaves one as it was applied."""
        old, new, identity = delta.old, delta.new, self._context.identity
        for key in filter(self._parents.get, self._owners(delta)):  # any other has its first turn still to come
            if (
                self._owned[key.resource].reads_children
                or not (old and new)
                or our_part(old.body, identity) != our_part(new.body, identity)
                or (self._parents[key].follows_readiness and readiness(old.body) != readiness(new.body))
            ):
                yield key

    def _forget_deleted(self, delta: Delta) -> None:
        if delta.new is None and self._parents.pop(delta.key, None) is not None:
            self._readers.follow(delta.key, ())


def _state_of(body: Object) -> str | None:
    """All that a `related` function can go by."""
    return _digest_of(body, [essence(body), body.get("status"), body["metadata"].get("ownerReferences")])


def _digest_of(body: Object, part: object) -> str | None:
    try:
        return digest(body["metadata"]["uid"], part)
    except TooDeepError:
        return None
