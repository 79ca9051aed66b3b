"""Kinds that a cluster serves, and the ways in which people name them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Final

from hookop.core.copying import replace

VERSION = re.compile(r"v\d+((alpha|beta)\d+)?")


class Marker(Enum):
    EVERYTHING = "*"


EVERYTHING: Final = Marker.EVERYTHING
"""In place of a resource's name, every kind that can be watched: `on.event("example.com", EVERYTHING)`."""


class AmbiguousResourceError(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Resource:
    """A kind as the cluster serves it: the `resource` argument. Group, version and plural identify it."""

    group: str
    version: str
    plural: str
    kind: str = field(default="", compare=False)
    singular: str = field(default="", compare=False)
    shortcuts: frozenset[str] = field(default=frozenset(), compare=False)
    categories: frozenset[str] = field(default=frozenset(), compare=False)
    subresources: frozenset[str] = field(default=frozenset(), compare=False)
    namespaced: bool = field(default=True, compare=False)
    preferred: bool = field(default=True, compare=False)
    verbs: frozenset[str] = field(default=frozenset(), compare=False)

    @property
    def name(self) -> str:
        """`plural.group`, as kubectl and RBAC errors spell it."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def api_version(self) -> str:
        """As in a manifest: `group/version`, or `v1` for the core group."""
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def built_in(self) -> bool:
        """Whether its group is Kubernetes' own. A CRD's has a dot, and ends in k8s.io only with approval."""
        return "." not in self.group or self.group.endswith(".k8s.io")

    def url(self, namespace: str | None = None, name: str | None = None, subresource: str | None = None) -> str:
        """The path of its collection, of one object, or of that object's subresource."""
        root = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        within = f"namespaces/{namespace}" if namespace and self.namespaced else None
        segment = name and name.replace("%", "%25").replace("/", "%2F").replace("?", "%3F").replace("#", "%23")
        return "/".join(filter(None, (root, within, self.plural, segment, subresource)))

    def __hash__(self) -> int:
        return hash(self.plural)  # it is in every key, and a string remembers its hash

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True, kw_only=True)
class Selector:
    group: str | None = None
    version: str | None = None
    any_name: str | Marker | None = None
    kind: str | None = None
    plural: str | None = None
    singular: str | None = None
    shortcut: str | None = None
    category: str | None = None
    test: Callable[[Resource], bool] | None = None

    @classmethod
    def parse(cls, *words: str | Marker | Callable[[Resource], bool], **names: str | None) -> "Selector":
        """From `(group, version, name)`, `("group/version", name)`, `(group, name)` or `"name.group"`."""
        test = None
        positional: dict[str, str | None] = {}
        any_name: str | Marker | None = None
        match words:
            case ():
                pass
            case (str() as word,):
                any_name, _, rest = word.partition(".")
                version, _, group = rest.partition(".")
                if VERSION.fullmatch(version):
                    positional = {"version": version, "group": group}
                elif rest:
                    positional = {"group": rest}
            case (Marker() as any_name,):
                pass
            case (function,) if callable(function):
                test = function
            case (str() as where, str() | Marker() as any_name):
                group, slash, version = where.partition("/")
                if slash:
                    positional = {"group": group, "version": version}
                else:
                    positional = {"group": "", "version": "v1"} if where == "v1" else {"group": where}
            case (str() as group, str() as version, str() | Marker() as any_name):
                positional = {"group": group, "version": version}
            case _:
                raise TypeError(f"{words!r} names no resource: write ('example.com', 'v1', 'databases')")
        given = {key: value for key, value in names.items() if value is not None}
        if not (any_name or test or given.keys() - {"group", "version"}):
            raise TypeError("name a resource, as in ('example.com', 'v1', 'databases') or ('configmaps')")
        return cls(any_name=any_name, test=test, **(positional | given))

    @property
    def specific(self) -> bool:
        """It means one kind, and so is worth waiting for."""
        return not (self.test or self.category or self.any_name is EVERYTHING)

    def select(self, resources: Iterable[Resource]) -> list[Resource]:
        found = [resource for resource in resources if self._fits(resource)]
        if not self.specific:
            return [resource for resource in found if {"list", "watch"} <= resource.verbs]
        # As with kubectl, "pods" is the core kind even where metrics.k8s.io has pods too.
        found = [resource for resource in found if not resource.group] or found
        if len(found) > 1:
            choices = " or ".join(sorted(resource.name for resource in found))
            raise AmbiguousResourceError(f"{self} could be {choices}: name the group")
        return found

    def among(self, resources: Iterable[Resource]) -> Resource | None:
        """The one that it names, of resources that are each there in one version, preferred or not."""
        by_name = {resource.name: resource for resource in resources}
        found = self.select(replace(resource, preferred=True) for resource in by_name.values())
        return by_name[found[0].name] if found else None

    def _fits(self, resource: Resource) -> bool:
        if self.test:
            return resource.preferred and self.test(resource)
        names = {resource.plural, resource.singular, resource.kind.lower(), *resource.shortcuts}
        if self.any_name is EVERYTHING:  # events are written about everything, handlers' failures included
            named = resource.name not in ("events", "events.events.k8s.io")
        else:
            named = self.any_name is None or self.any_name.lower() in names
        return (
            named
            and self.group in (None, resource.group)
            and (resource.preferred if self.version is None else self.version == resource.version)
            and self.kind in (None, resource.kind)
            and self.plural in (None, resource.plural)
            and self.singular in (None, resource.singular)
            and self.shortcut in (None, *resource.shortcuts)
            and self.category in (None, *resource.categories)
        )

    def __str__(self) -> str:
        any_name = "*" if self.any_name is EVERYTHING else self.any_name
        name = any_name or self.plural or self.kind or self.singular or self.shortcut or self.category or "*"
        return ".".join(filter(None, (name, self.version, self.group)))


LEASES = Resource("coordination.k8s.io", "v1", "leases", kind="Lease")
SECRETS = Resource("", "v1", "secrets", kind="Secret")
MUTATING = Resource("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", namespaced=False)
VALIDATING = Resource("admissionregistration.k8s.io", "v1", "validatingwebhookconfigurations", namespaced=False)
CRDS = Resource("apiextensions.k8s.io", "v1", "customresourcedefinitions", namespaced=False)
