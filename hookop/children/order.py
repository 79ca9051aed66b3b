"""`WHEN_READY`: which of a sync handler's manifests may be applied now, and what the others wait for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hookop.children.drift import is_as_applied
from hookop.children.owned import OwnedKinds, is_child_of, origin_of, place_of, title_under
from hookop.core.annotations import Identity
from hookop.core.copying import replace
from hookop.core.documents import Object
from hookop.core.kstatus import Status, readiness
from hookop.core.picks import Pick, full_name
from hookop.protocol import Strategy

# Of each kind, so that the annotation stays small. Only the operator notices when a further one stops being ready.
_MAX_NAMED = 100
_ALWAYS_READY = (("v1", "ConfigMap"), ("v1", "Secret"))


@dataclass(slots=True)
class Release:
    """What the markers let through."""

    manifests: list[Object] = field(default_factory=list)
    ready: list[Object] = field(default_factory=list)
    """The children that had to be ready for that."""
    waiting: dict[str, list[str]] = field(default_factory=dict)
    """By handler, what it waits for. It prunes nothing meanwhile: what it has dropped may still be serving."""


@dataclass(frozen=True, slots=True)
class Gates:
    identity: Identity
    owned: OwnedKinds
    parent: Object
    children: Sequence[Object]
    sees_drift: bool
    """The children were written by hookop's own loop, so their managedFields show an edit."""

    def release(self, manifests: Mapping[str, Sequence[Object]], marks: Mapping[str, Sequence[int]]) -> Release:
        """Both are by handler. A mark is the number of manifests before a `WHEN_READY`."""
        found, observed = Release(), {place_of(child): child for child in self.children} if marks else {}
        for handler, listed in manifests.items():
            start, end = 0, len(listed)
            for mark in marks.get(handler, ()):
                stage = listed[start:mark]
                if notes := [note for each in stage if (note := self._wait(each, observed.get(place_of(each))))]:
                    found.waiting[handler], end = notes, mark
                    break
                found.ready += [observed[place_of(each)] for each in stage]
                start = mark
            found.manifests += listed[:end]
        return found

    def _wait(self, manifest: Object, child: Object | None) -> str | None:
        """It reads the same at each step of a child's way, as every new text costs a write."""
        title = title_under(self.parent, manifest)
        goal = "complete" if (manifest["apiVersion"], manifest["kind"]) == ("batch/v1", "Job") else "be ready"
        waiting = f"Waiting for {title} to {goal}"
        if child is None or not is_child_of(self.parent, child) or child["metadata"].get("deletionTimestamp"):
            return waiting
        same = origin_of(child, self.identity) == origin_of(manifest, self.identity)
        if (kind := self.owned.child_kind(manifest)) and self.owned.children[kind] is Strategy.ON_DELETE:
            # One without a generation does no work, as a Secret with a password that is generated once.
            if not same and "generation" in child["metadata"]:
                return f"Waiting for {title} to be deleted: its manifest has changed, and its strategy is OnDelete"
        elif not same or (self.sees_drift and not is_as_applied(child, manifest, self.identity)):
            return waiting
        status, reason = readiness(child)
        if status is Status.FAILED:
            return f"Waiting for {title}, which has failed" + (f": {reason}" if reason else "")
        if status is Status.UNKNOWN:
            return f"Waiting for {title}, whose status cannot be read"
        return None if status is Status.CURRENT else waiting


def needing(record: Mapping[Pick, str], ready: Sequence[Object]) -> dict[Pick, str]:
    """The record of a parent's children, such that a reader finds it outdated once one of these is not ready."""

    def names(pick: Pick) -> tuple[str, ...]:
        own = () if (pick.api_version, pick.kind) in _ALWAYS_READY else filter(pick.selects, ready)
        return tuple(sorted(map(full_name, own))[:_MAX_NAMED])

    return {replace(pick, ready=names(pick)): digest for pick, digest in record.items()}


def needing_the_same(record: Mapping[Pick, str], earlier: Iterable[Pick]) -> dict[Pick, str]:
    """`needing`, for a record that is made anew after a write."""
    ready = {(pick.api_version, pick.kind): pick.ready for pick in earlier}
    return {replace(pick, ready=ready.get((pick.api_version, pick.kind), ())): was for pick, was in record.items()}
