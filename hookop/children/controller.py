"""The loop's part in children and related objects: watch them, show them to the reconciler, carry out its reply."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from hookop.children.apply import ChildWriter, explained
from hookop.children.owned import OwnedKinds, child_label, grouped, ungrouped
from hookop.controller.reflector import Reflector, Sink
from hookop.controller.scope import WatchScope
from hookop.controller.store import Key
from hookop.controller.triggers import ChildCache, RelatedCache
from hookop.controller.writer import Writer
from hookop.core.annotations import Identity
from hookop.core.baseline import digest
from hookop.core.documents import Object, TooDeepError, annotations_of
from hookop.core.essence import essence
from hookop.core.resources import Resource
from hookop.core.sync_status import SyncStatus, abridged
from hookop.kube.client import Client
from hookop.kube.errors import ApiError, backoff
from hookop.logs import ObjectLogger
from hookop.protocol import Customize, CustomizeRequest, ReconcileReply, ReconcileRequest

_FIRST_BACKOFF, _MAX_BACKOFF = 0.25, 30.0
# Children that wait for one another take a few writing rounds in a row; more than this is a loop.
_CALM_ROUNDS = 10
_UNFETCHED = "A sync handler waits for the related objects that it now picks"
_RESTLESS = (
    "Children or status never settle, so writes are slowed down: a sync handler returns something new at each call, "
    "such as a time or a random value, or another controller keeps undoing it"
)


@dataclass(slots=True)
class _Parent:
    customized_for: str | None = None
    failures: int = 0
    streak: int = 0
    """Rounds in a row that wrote something, with no edit between them but the sync handlers' own."""
    streak_for: str | None = None
    held_until: float = 0

    def count(self, *, wrote: bool) -> None:
        self.streak = self.streak + 1 if wrote else 0
        if self.streak > _CALM_ROUNDS:
            self.held_until = time.monotonic() + backoff(self.streak - _CALM_ROUNDS, _FIRST_BACKOFF, _MAX_BACKOFF)


class ChildController:
    def __init__(
        self,
        client: Client,
        identity: Identity,
        families: Iterable[OwnedKinds],
        coverage: WatchScope,
        customize: Customize,
        wake: Callable[[Key], None],
    ) -> None:
        self._client, self._identity, self._customize, self._wake = client, identity, customize, wake
        self.families = {family.parent: family for family in families}
        self._children, self._related = ChildCache(self._wake_owner), RelatedCache(wake)
        self._parents: dict[Key, _Parent] = {}

        def watches(kinds: Iterable[Resource], sink: Sink, **query: str) -> list[Reflector]:
            return [
                Reflector(client, kind, namespace, sink, coverage.timing, coverage.covers, query)
                for kind in dict.fromkeys(kinds)
                for namespace in coverage.watched_namespaces(kind)
            ]

        every = self.families.values()
        self.watches = [
            *watches((k for f in every for k in f.children), self._children, labelSelector=child_label(identity)),
            *watches((k for f in every for k in f.related), self._related),
        ]

    async def describe(self, key: Key, request: ReconcileRequest) -> None:
        """Add the object's children and related objects to the request."""
        family, body = self.families[key.resource], request.object
        parent = self._parents.setdefault(key, _Parent())
        if family.related and not request.finalizing and (state := _state_of(body)) != parent.customized_for:
            rules = (await self._customize(CustomizeRequest(parent=body))).related_resources
            kinds = {(kind.api_version, kind.plural): kind for kind in family.related}
            if self._parents.get(key) is parent:  # it may have been deleted meanwhile
                self._related.follow(key, [(kinds[rule.api_version, rule.resource], rule) for rule in rules])
            parent.customized_for = state
        request.attachments = grouped(body, filter(family.child_kind, self._children.of(body["metadata"]["uid"])))
        request.related = grouped(body, self._related.of(key))
        if request.hookop:
            request.hookop.picked_by = self._related.rules_of(key)

    async def carry_out(self, key: Key, request: ReconcileRequest, reply: ReconcileReply, writer: Writer) -> None:
        """Write the children and the sync handlers' patch, and put how that went into the reply's annotation."""
        body, orders, parent = request.object, reply.hookop, self._parents.get(key)
        annotation = self._identity.keys(body).sync
        stored = annotations_of(body).get(annotation)
        if not (parent and orders and orders.synced):
            return
        if orders.pick_again:
            parent.customized_for = None
        if (synced := SyncStatus.parse(reply.annotations.get(annotation, stored))) is None:
            return
        family, observed = self.families[key.resource], ungrouped(request.attachments)
        redacted = orders.redacted or family.has_secrets
        children = ChildWriter(self._client, self._identity, family, self._children, body, observed, redacted=redacted)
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
        awaited = abridged([*children.awaited, *([_UNFETCHED] if orders.pick_again else [])])
        reply.annotations[annotation] = str(replace(synced, unapplied=unapplied, awaited=awaited))
        if reply.annotations[annotation] == stored:
            del reply.annotations[annotation]

    def forget(self, key: Key) -> None:
        if self._parents.pop(key, None):
            self._related.follow(key, ())

    async def _patch(self, patch: Object | None, writer: Writer, unapplied: list[str], *, redacted: bool) -> None:
        try:
            await writer.patch(patch or {})
        except ApiError as error:
            unapplied.append(f"The sync handlers' patch cannot be applied: {explained(error, redacted=redacted)}")

    def _wake_owner(self, owner: Object, namespace: str | None) -> None:
        group = owner["apiVersion"].rpartition("/")[0]
        for kind in self.families:
            if (kind.group, kind.kind) == (group, owner["kind"]):
                key = Key(kind, namespace if kind.namespaced else None, owner["name"])
                if key in self._parents:  # any other has its first turn still to come
                    self._wake(key)


def _state_of(body: Object) -> str | None:
    """All that a `related` function can go by."""
    return _digest_of(body, [essence(body), body.get("status"), body["metadata"].get("ownerReferences")])


def _digest_of(body: Object, part: object) -> str | None:
    try:
        return digest(body["metadata"]["uid"], part)
    except TooDeepError:
        return None
