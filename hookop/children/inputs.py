"""Recording what sync handlers went by, so that a reader can tell whether their answer still holds."""

from collections.abc import Sequence

from hookop.assembly import Context
from hookop.children.owned import OwnedKinds, child_label, is_of
from hookop.children.sync import SyncResult, SyncRun
from hookop.core.churn import UNRECORDED
from hookop.core.copying import replace
from hookop.core.documents import Object
from hookop.core.picks import Pick, Requirement, is_child
from hookop.core.progress import Attempts
from hookop.core.steady import status_digest
from hookop.core.sync_status import SyncStatus
from hookop.handlers.declarations import BEYOND_ESSENCE
from hookop.handlers.related import stored_size
from hookop.handlers.verdict import matches_at_sight
from hookop.protocol import ReconcileRequest

# More children of a kind than this are found by their label.
_FEW = 8
# Progress may take 64 KiB of the 256 that an object's annotations have, and most of the rest is its owner's.
_MAX_PICKS_BYTES = 16 * 1024


def answered(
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
    own_loop, home = request.report.acknowledges, body["metadata"].get("namespace")
    picks = context.picker.picks(result.choices, narrowed=own_loop)
    if stored_size(picks) > _MAX_PICKS_BYTES:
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
            pick = replace(context.picker.pick(kind, min(namespaces) if len(namespaces) == 1 else None), owner=uid)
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
        functions = [declaration.signature, *declaration.related.values()]
        if declaration.filters_read_status and declaration.filter.may_select(run.snapshot.body):
            return True
        if handler.id in result.outcomes and any(each.asks_for(BEYOND_ESSENCE) for each in functions):
            return True
    return False
