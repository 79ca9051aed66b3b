"""What handlers go by beyond their object: related objects and children, and the digest of each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hookop.core.annotations import Identity
from hookop.core.baseline import digest
from hookop.core.codec import optional, present, strings, typed
from hookop.core.documents import Object, Path, TooDeepError, annotations_of, controller_of, encode, encode_within_limit
from hookop.core.essence import essence, field_key, scope
from hookop.core.kstatus import is_ready
from hookop.core.steady import steady, steady_status


class Requirement(NamedTuple):
    """One part of a label selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.operator in ("In", "NotIn") else self.key in labels
        return found is (self.operator in ("In", "Exists"))


@dataclass(frozen=True, slots=True, kw_only=True)
class Pick:
    """Some objects of one kind, said so that a reader finds the same ones as the operator."""

    api_version: str
    kind: str
    resource: str
    namespace: str | None = None
    names: tuple[str, ...] = ()
    """Empty for any name."""
    labels: tuple[Requirement, ...] = ()
    within: tuple[str, ...] = ()
    """The operator's `--namespace` patterns, for a pick that names no namespace."""
    label_selector: str = ""
    field_selector: str = ""
    """With `label_selector`, what the operator has the API server filter the kind by."""
    owner: str | None = None
    """For children, their parent's uid."""
    ready: tuple[str, ...] = ()
    """The full names of the children that must be ready. The digest differs while one is not."""
    field: Path | None = None
    """The part of each that counts; empty for its essence. None for all that a sync handler can go by."""
    unlisted: bool = False
    """It stands for more picks than there is room to store, so only the operator can work out its digest."""

    @property
    def title(self) -> str:
        whose = f"{field_key(self.field)} of " if self.field else ""
        return f"{whose}the {self.kind} {self.names[0]}" if len(self.names) == 1 else f"{whose}a related {self.kind}"

    def selects(self, body: Object) -> bool:
        """`within` and the two selectors are for whoever fetches."""
        metadata = body["metadata"]
        return (
            (body.get("apiVersion"), body.get("kind")) == (self.api_version, self.kind)
            and self.namespace in (None, metadata.get("namespace"))
            and (not self.names or metadata["name"] in self.names)
            and all(each.holds(metadata.get("labels") or {}) for each in self.labels)
            and (self.owner is None or is_child(body, self.owner))
        )

    def digest(self, bodies: Iterable[Object], identity: Identity) -> str:
        """Of those of `bodies` that it selects."""
        found = [body for body in bodies if self.selects(body)]
        if self.ready and not all(is_ready(body) for body in found if full_name(body) in self.ready):
            return "not ready"
        each = (_of_child(body, identity) if self.owner else _of_related(body, self.field) for body in found)
        return digest("", sorted(each))

    def dump(self) -> Object:
        return present(
            apiVersion=self.api_version,
            kind=self.kind,
            resource=self.resource,
            namespace=self.namespace,
            names=self.names,
            labels=[list(each) for each in self.labels],
            within=self.within,
            labelSelector=self.label_selector,
            fieldSelector=self.field_selector,
            ready=self.ready,
            unlisted=self.unlisted,
        ) | ({} if self.field is None else {"field": self.field})

    @classmethod
    def load(cls, found: Object, owner: str | None) -> "Pick":
        """Raises ValueError, TypeError, LookupError or AttributeError for what `dump` cannot have given."""
        labels = found.get("labels", ())
        return cls(
            api_version=typed(found["apiVersion"], str),
            kind=typed(found["kind"], str),
            resource=typed(found["resource"], str),
            namespace=optional(found.get("namespace"), str),
            names=strings(found.get("names", [])),
            labels=tuple(Requirement(typed(key, str), typed(how, str), strings(values)) for key, how, values in labels),
            within=strings(found.get("within", [])),
            label_selector=typed(found.get("labelSelector", ""), str),
            field_selector=typed(found.get("fieldSelector", ""), str),
            owner=owner,
            ready=strings(found.get("ready", [])),
            field=strings(found["field"]) if "field" in found else None,
            unlisted=typed(found.get("unlisted", False), bool),
        )


def dump_picks(picks: Mapping[Pick, str]) -> list[Object]:
    """Each with its digest."""
    return sorted((pick.dump() | {"digest": digest} for pick, digest in picks.items()), key=encode)


def load_picks(found: Iterable[Object], owner: str | None) -> dict[Pick, str]:
    return {Pick.load(each, owner): typed(each["digest"], str) for each in found}


def full_name(body: Object) -> str:
    return f"{body['metadata'].get('namespace') or ''}/{body['metadata']['name']}"


def is_child(body: Object, owner: str) -> bool:
    """One that is terminating is as good as gone."""
    return (controller_of(body) or {}).get("uid") == owner and not body["metadata"].get("deletionTimestamp")


def _of_related(body: Object, field: Path | None) -> str:
    """Salted with its own uid, which whoever may read only the parent does not know."""
    metadata = body["metadata"]
    standing = bool(metadata.get("deletionTimestamp")), metadata.get("ownerReferences")
    try:
        encode_within_limit(body)  # the operator holds such an object cut short, and a reader whole
    except TooDeepError:
        return digest(metadata["uid"], standing)
    if field is None:
        return digest(metadata["uid"], [essence(body), steady_status(body), standing])
    return digest(metadata["uid"], steady(body, field, scope(body, field)))


def _of_child(body: Object, identity: Identity) -> str:
    """Whoever edits an applied field takes it out of the applier's managedFields. A repair restores the digest."""
    metadata, applier = body["metadata"], (f"{identity.manager}.children", "Apply")
    entries = metadata.get("managedFields") or ()
    applied = [each.get("fieldsV1") for each in entries if (each.get("manager"), each.get("operation")) == applier]
    origin = annotations_of(body).get(f"{identity.prefix}/origin")
    try:
        return digest("", [metadata.get("namespace"), metadata["name"], origin, applied])
    except TooDeepError:
        return digest("", [metadata.get("namespace"), metadata["name"], origin])
