"""Recording what sync handlers went by, so that a reader can tell whether their answer still holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from hookop.assembly import Context
from hookop.children.owned import OwnedKinds, child_label, is_of
from hookop.children.sync import SyncResult, SyncRun
from hookop.core.churn import UNRECORDED
from hookop.core.documents import Object, encode
from hookop.core.picks import Pick, Requirement, is_child
from hookop.core.progress import Attempts
from hookop.core.resources import Resource
from hookop.core.steady import status_digest
from hookop.core.sync_status import SyncStatus
from hookop.handlers.declarations import BEYOND_ESSENCE
from hookop.handlers.verdict import matches_at_sight
from hookop.protocol import ReconcileRequest, RelatedRule

# More children of a kind than this are found by their label, and more picks by name are made one.
_FEW = 8
# Progress may take 64 KiB of the 256 that an object's annotations have, and most of the rest is its owner's.
_MAX_PICKS_BYTES = 16 * 1024


async def answered(
    context: Context, owned: OwnedKinds, run: SyncRun, result: SyncResult, request: ReconcileRequest
) -> SyncStatus:
    """The annotation for a run's result."""
    body = run.snapshot.body
    status = replace(
        SyncStatus.of(run.snapshot, result.outcomes),
        skipped=tuple(handler.id for handler in run.handlers if handler.id not in result.outcomes),
        status=status_digest(body) if _reads_status(run, result) else None,
    )
    if not result.outcomes:
        return status
    rules = await request.report.picks() if owned.related else []
    own_loop, home = request.report.acknowledges, body["metadata"].get("namespace")
    picks = _related_picks(context, owned, rules)
    if not own_loop:  # Metacontroller knows nothing of the operator's namespaces and selectors
        picks = [replace(pick, within=(), label_selector="", field_selector="") for pick in picks]
    if len(encode([pick.dump() for pick in picks])) > _MAX_PICKS_BYTES:
        related = {Pick(api_version=p.api_version, kind=p.kind, resource=p.resource): UNRECORDED for p in picks}
    else:
        # What Metacontroller fetches beyond a parent's namespace differs with its version.
        known = [pick for pick in picks if own_loop or home in (None, pick.namespace)]
        related = dict.fromkeys(picks, UNRECORDED) | {
            pick: pick.digest(run.related, context.identity) for pick in known
        }
    return replace(status, related=related, children=children_record(context, owned, body, run.children))


def children_record(context: Context, owned: OwnedKinds, parent: Object, children: Sequence[Object]) -> dict[Pick, str]:
    """A pick for the children of each kind, with their digest."""
    record, uid = {}, parent["metadata"]["uid"]
    for kind in owned.children:
        if own := [child for child in children if is_of(kind, child) and is_child(child, uid)]:
            namespaces = {child["metadata"].get("namespace") for child in own}
            pick = replace(_pick(context, kind, min(namespaces) if len(namespaces) == 1 else None), owner=uid)
            if len(own) > _FEW or len(namespaces) > 1:
                pick = replace(pick, labels=(Requirement(child_label(context.identity), "Exists"),))
            else:
                pick = replace(pick, names=tuple(sorted(child["metadata"]["name"] for child in own)))
            record[pick] = pick.digest(own, context.identity)
    return record


def is_revertible(stored: SyncStatus, now: SyncStatus) -> bool:
    """Whether `stored` is outdated only by what nothing counts: a change that can be undone, or a new handler."""
    if stored.seq != now.seq or not stored.digest or stored.awaited or stored.unapplied:
        return False
    if now.handlers.keys() - stored.handlers.keys():
        return True
    inputs = [(stored.status, now.status), *((was, now.related.get(pick)) for pick, was in stored.related.items())]
    return stored.digest != now.digest or any(was not in (None, UNRECORDED, digest) for was, digest in inputs)


def could_pass_again(stored: SyncStatus, run: SyncRun) -> bool:
    """`is_revertible`, for an object whose handlers have yet to answer."""
    snapshot = run.snapshot
    digests = {pick: pick.digest(run.related, snapshot.identity) for pick in stored.related}
    sure = {each.id: Attempts() for each in run.handlers if matches_at_sight(each.declaration, snapshot.body)}
    now = replace(SyncStatus.of(snapshot, sure), status=status_digest(snapshot.body), related=digests)
    return is_revertible(stored, now)


def _reads_status(run: SyncRun, result: SyncResult) -> bool:
    for handler in run.handlers:
        declaration = handler.declaration
        functions = [declaration.signature, *(picker for _, picker in handler.related.values())]
        if declaration.filters_read_status and declaration.filter.may_select(run.snapshot.body):
            return True
        if handler.id in result.outcomes and any(each.asks_for(BEYOND_ESSENCE) for each in functions):
            return True
    return False


def _related_picks(context: Context, owned: OwnedKinds, rules: Sequence[RelatedRule]) -> list[Pick]:
    kinds, picks = {(kind.api_version, kind.plural): kind for kind in owned.related}, []
    for rule in rules:
        if kind := kinds.get((rule.api_version, rule.resource)):
            query = context.scope.selectors(kind)
            picks.append(
                replace(
                    _pick(context, kind, rule.namespace),
                    names=tuple(sorted({*(rule.names or ())})),
                    labels=tuple(sorted(_requirements(rule))),
                    label_selector=query.get("labelSelector", ""),
                    field_selector=query.get("fieldSelector", ""),
                )
            )
    return list(dict.fromkeys(_joined(picks) if len(picks) > _FEW else picks))


def _pick(context: Context, kind: Resource, namespace: str | None) -> Pick:
    within = tuple(context.scope.namespaces) if kind.namespaced and not namespace else ()
    return Pick(api_version=kind.api_version, kind=kind.kind, resource=kind.plural, namespace=namespace, within=within)


def _requirements(rule: RelatedRule) -> Iterator[Requirement]:
    if selector := rule.label_selector:
        yield from (Requirement(key, "In", (value,)) for key, value in selector.match_labels.items())
        yield from (Requirement(r.key, r.operator, tuple(sorted(r.values))) for r in selector.match_expressions)


def _joined(picks: Iterable[Pick]) -> Iterator[Pick]:
    names: dict[Pick, set[str]] = defaultdict(set)
    for pick in picks:
        if pick.names:
            names[replace(pick, names=())].update(pick.names)
        else:
            yield pick
    yield from (replace(pick, names=tuple(sorted(each))) for pick, each in names.items())
