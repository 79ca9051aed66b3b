"""What a loop watches, and how hard it works."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.loop.watch import Timing


@dataclass(frozen=True, slots=True)
class Coverage:
    resources: Sequence[Resource]
    namespaces: Sequence[str] = ()
    """Names or globs; none for all."""
    concurrency: int = 100
    timing: Timing = field(default_factory=Timing)

    @property
    def has_globs(self) -> bool:
        return any(set(namespace) & set("*?[!,") for namespace in self.namespaces)

    def watched_namespaces(self, resource: Resource) -> Sequence[str | None]:
        return self.namespaces if self.namespaces and resource.namespaced and not self.has_globs else [None]

    def covers(self, body: Object) -> bool:
        namespace = body["metadata"].get("namespace")
        return not (namespace and self.namespaces) or any(_fits(namespace, each) for each in self.namespaces)


def _fits(namespace: str, pattern: str) -> bool:
    """Globs separated by commas; the last that matches decides, and `!` excludes."""
    globs = [glob.strip() for glob in pattern.split(",")]
    verdict = globs[0].startswith("!")
    for glob in globs:
        if fnmatchcase(namespace, glob.removeprefix("!")):
            verdict = not glob.startswith("!")
    return verdict
