"""Rule 14: what a handler goes by beyond its scope. They are its revision, others' results and related objects."""

from collections.abc import Iterable, Mapping

from msgspec import Struct, field

from hookop.core.baseline import digest
from hookop.core.basis import Basis
from hookop.core.codec import optional, present, strings, typed
from hookop.core.documents import Object
from hookop.core.picks import Pick, dump_picks, load_picks
from hookop.core.snapshot import Snapshot

UNPICKED = "its related objects could not be picked or fetched"


class Inputs(Struct, frozen=True, kw_only=True):
    revision: str | None = None
    results: Mapping[str, str] = field(default_factory=dict)
    """For each handler that it comes after, the digest of that one's result."""
    related: Mapping[Pick, str] | None = field(default_factory=dict)
    """For each pick, the digest of what it selected. None where picking failed."""
    picked_for: Basis | None = None
    """What the functions in `related=` went by. None for a handler that has none."""

    def change_to(self, now: "Inputs", *, has_run: bool) -> str | None:
        """Which of them differs, in words. One that a release has taken away is no change."""
        if now.revision not in (None, self.revision):
            return f"its revision is now {now.revision}"
        for key, found in now.results.items():
            if self.results.get(key, None if has_run else found) != found:
                return f"the result of {key} changed"
        if now.picked_for is None or now.related == self.related:
            return None
        if now.related is None:
            return UNPICKED
        if self.related is None or now.related.keys() != self.related.keys():
            return "it picks other related objects"
        return next(f"{pick.title} changed" for pick, found in now.related.items() if self.related[pick] != found)

    def dump(self) -> Object:
        basis = self.picked_for
        return present(
            revision=self.revision,
            results=self.results,
            related=dump_picks(self.related or {}),
            unpicked=self.related is None,
            **({"pickedFor": basis.digest, "pickedStatus": basis.status, "pickedOn": basis.outside} if basis else {}),
        )

    @classmethod
    def load(cls, found: Object) -> "Inputs":
        """Raises ValueError, TypeError, LookupError or AttributeError for what `dump` cannot have given."""
        essence = optional(found.get("pickedFor"), str)
        status, outside = optional(found.get("pickedStatus"), str), strings(found.get("pickedOn", []))
        return cls(
            revision=optional(found.get("revision"), str),
            results={key: typed(each, str) for key, each in found.get("results", {}).items()},
            related=None if typed(found.get("unpicked", False), bool) else load_picks(found.get("related", []), None),
            picked_for=None if essence is None else Basis(essence, 0, status, outside),
        )


NO_INPUTS = Inputs()


def result_digests(snapshot: Snapshot, ids: Iterable[str]) -> dict[str, str]:
    """Of each handler's result, with those of its sub-handlers."""
    status = found if isinstance(found := snapshot.body.get("status"), dict) else {}
    results = {each: {k: v for k, v in status.items() if f"{k}/".startswith(f"{each}/")} for each in ids}
    return {each: digest(snapshot.uid, found) for each, found in results.items()}
