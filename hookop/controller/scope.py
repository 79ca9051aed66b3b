"""What a loop watches, and how hard it works."""

import re
import string
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache

from hookop.controller.reflector import Timing
from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.kube.access import Permission

_IN_NAMES = "-" + string.ascii_lowercase + string.digits
# A whole [set], as fnmatch reads it, or one character.
_GLOB_TOKEN = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)


@dataclass(frozen=True, slots=True)
class WatchScope:
    resources: Sequence[Resource]
    namespaces: Sequence[str] = ()
    """Names or globs; none for all."""
    concurrency: int = 100
    timing: Timing = field(default_factory=Timing)
    written: Collection[Resource] = ()
    """Those of the resources that are patched, too."""
    selectors: Callable[[Resource], Mapping[str, str]] = lambda resource: {}
    """The query by which the API server is to filter each of the resources, and each related kind."""
    implied: Mapping[Resource, str] = field(default_factory=dict)
    """Label selectors that leave out only objects which no handler matches."""
    capped: bool = False
    """`concurrency` also limits the objects whose handlers are running."""

    @property
    def has_globs(self) -> bool:
        return any(set(namespace) & set("*?[!,") for namespace in self.namespaces)

    def watched_namespaces(self, resource: Resource) -> Sequence[str | None]:
        return self.namespaces if self.namespaces and resource.namespaced and not self.has_globs else [None]

    def permissions(self) -> Iterator[Permission]:
        for resource in self.resources:
            yield from self.needed_on(resource, ("list", "watch", *(("get", "patch") * (resource in self.written))))

    def needed_on(self, resource: Resource, verbs: Sequence[str]) -> Iterator[Permission]:
        for namespace in self.watched_namespaces(resource):
            for verb in verbs:
                # With globs the watch is cluster-wide, but the writes are not.
                if verb in ("list", "watch") or not (self.has_globs and resource.namespaced):
                    yield Permission(verb, resource.group, resource.plural, namespace)

    def covers(self, body: Object) -> bool:
        namespace = body["metadata"].get("namespace")
        return not (namespace and self.namespaces) or any(_fits(namespace, each) for each in self.namespaces)

    def as_cel(self, name: str) -> str:
        """A CEL expression for whether the namespace that `name` evaluates to is among `namespaces`."""
        return " || ".join(_fits_in_cel(name, pattern) for pattern in self.namespaces)


def _fits(namespace: str, pattern: str) -> bool:
    """Globs separated by commas; the last that matches decides, and `!` excludes."""
    globs = _globs(pattern)
    verdict = not globs[0][0]
    for includes, glob in globs:
        if fnmatchcase(namespace, glob):
            verdict = includes
    return verdict


def _fits_in_cel(name: str, pattern: str) -> str:
    globs = _globs(pattern)
    steps = (
        f" {'|| ' if includes else '&& !'}{name}.matches('^{glob.replace('*', '.*').replace('?', '.')}$'))"
        for includes, glob in globs
    )
    return "(" * len(globs) + ("false" if globs[0][0] else "true") + "".join(steps)


@cache
def _globs(pattern: str) -> list[tuple[bool, str]]:
    """Each with whether it includes."""
    globs = [glob.strip() for glob in pattern.split(",")]
    return [(not glob.startswith("!"), _plain(glob.removeprefix("!"))) for glob in globs]


def _plain(glob: str) -> str:
    """Spelt with only the characters that a namespace's name can have, so nothing needs escaping."""

    def translated(token: str) -> str:
        if token in ("*", "?"):
            return token
        fitting = "".join(each for each in _IN_NAMES if fnmatchcase(each, token))
        return fitting if len(fitting) == 1 else f"[{fitting or '_'}]"

    # No set starts after the last `]`, and each `[` there would search to the end for one.
    end = glob.rfind("]") + 1
    tokens = [*_GLOB_TOKEN.findall(glob[:end]), *glob[end:]]
    spelt = {token: translated(token) for token in set(tokens)}
    return "".join(spelt[token] for token in tokens)
