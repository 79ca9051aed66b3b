"""The handlers of the modelled operator, each with what it keeps in the outside world and what that has to be."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import hookop
from hookop.core import storage
from hookop.core.documents import annotations_of, encode, lookup, merged
from hookop.core.essence import parse_field, scope
from tests.promise.api_server import KEYS

WIDGETS = hookop.Resource("test.example", "v1", "widgets", kind="Widget", subresources=frozenset({"status"}))
DEPLOYMENTS = hookop.Resource("apps", "v1", "deployments", kind="Deployment", subresources=frozenset({"status"}))

FINISHED = ("success", "permanent")


class Effect(NamedTuple):
    """What the latest attempt did to one thing in the outside world."""

    value: bytes
    outcome: str = "halfway"


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    thing: str
    decorators: tuple[str, ...]
    options: dict = field(default_factory=dict)
    pick: Callable = lambda value: value
    """The part of its scope that it applies."""
    applies: Callable = lambda body: True
    """Its filters on the state, said a second time for the check."""
    result: object = None

    @property
    def path(self):
        return parse_field(self.options.get("field"))

    @property
    def id(self):
        return "/".join(filter(None, (self.name, self.options.get("field"))))

    def value(self, body):
        return encode(self.pick(scope(body, self.path)))

    def declare(self, resource, registry, function):
        for decorator in self.decorators:
            getattr(hookop.on, decorator)(resource.plural, id=self.name, registry=registry, **self.options)(function)


def has(*path):
    return lambda body: bool(lookup(body, path))


def after(name):
    return {"when": lambda status: name in status}


def nothing(value):
    return None


CREATE = Job("create", "server", ("create",))
UPDATE = Job("update", "server", ("update",))
BOTH = Job("both", "both", ("create", "update"))
FIELD = Job("field", "field", ("field",), {"field": "spec.b"})
GOLD = Job("gold", "gold", ("update",), {"labels": {"gold": "yes"}}, applies=has("metadata", "labels", "gold"))
PUBLIC = Job("public", "public", ("field",), {"field": "spec.a", "value": 1}, pick=lambda a: a == 1 or None)
RESIZE = Job(
    "resize",
    "size",
    ("update",),
    {"when": lambda diff: any(item.field[:2] in (("spec",), ("spec", "a")) for item in diff)},
    pick=lambda essence: essence["spec"].get("a"),
)
PROVISION = Job("provision", "database", ("create",), pick=nothing, result="done")
MIGRATE = Job("migrate", "schema", ("create",), after("provision"), nothing, has("status", "provision"))
READY = Job("ready", "ready", ("update",), {"when": lambda status: status.get("ready")}, applies=has("status", "ready"))
STATUS = Job("watch", "watch", ("field",), {"field": "status"}, pick=lambda status: lookup(status, ("ready",)))
RESUME = Job("resume", "connection", ("resume",), pick=nothing)
DELETE = Job("delete", "cleanup", ("delete",), pick=nothing)
BACKUP = Job("backup", "backup", ("delete",), pick=nothing, result="done")
DROP = Job("drop", "drop", ("delete",), after("backup"), nothing, has("status", "backup"))

GOLD_CLEANUP = Job("unlist", "unlist", ("delete",), GOLD.options, nothing, GOLD.applies)
READY_CLEANUP = Job("drain", "drain", ("delete",), READY.options, nothing, READY.applies)
OPEN = Job("open", "door", ("field",), {"field": "spec.a", "new": 1}, PUBLIC.pick)
CLOSE = Job("close", "door", ("field",), {"field": "spec.a", "old": 1}, PUBLIC.pick)


def renamed(job):
    return replace(job, name=f"{job.name}2")


def baselines(jobs, body, known):
    """For each thing, the value from which its handler starts, and which it therefore need not run for."""
    new = [job for job in jobs if job.decorators in (("update",), ("field",)) and job.thing not in known]
    if (known and not new) or not (text := annotations_of(body).get(KEYS.progress)):
        return known
    progress, found = storage.load(text).progress, {}
    for job in (job for job in new if job.id in progress.handlers):
        record = progress.handlers[job.id]
        at_creation = job.decorators == ("field",) and (record.owes_create or not known)
        found[job.thing] = b"null" if at_creation else encode(job.pick(progress.bases[record.base].value))
    return known | found | {"progress": b""}


def unmet(jobs, body, effects, starts, *, allowed=("success",)):
    """The things that are not as the object wants them. `starts` are the `baselines`."""
    for job in jobs:
        if not job.applies(body) or job.decorators in (("delete",), ("resume",)):
            continue
        created_too = any(other.thing == job.thing and "create" in other.decorators for other in jobs)
        if (effect := effects.get(job.thing)) is None:
            if created_too or job.value(body) != starts.get(job.thing, job.value(body)):
                yield job.thing
        elif effect.outcome not in allowed or (
            effect.value != job.value(body) and effect != Effect(job.value(_without_default(body)), "permanent")
        ):
            yield job.thing


def _without_default(body):
    """A handler's own patch does not revive a failure (rule 4)."""
    return merged(body, {"spec": {"size": None}}) if body["spec"].get("size") == 1 else body


def acted(effects, job, body, outcome="halfway"):
    """The effects after one step of a handler. Cleanup that is done stays done, should it be repeated."""
    if job.decorators == ("delete",) and job.thing in effects and effects[job.thing].outcome in FINISHED:
        return effects
    return effects | {job.thing: Effect(job.value(body), outcome)}


def not_cleaned_up(jobs, body, effects):
    cleanups = (job for job in jobs if job.decorators == ("delete",) and job.applies(body))
    return [job.thing for job in cleanups if job.thing not in effects or effects[job.thing].outcome not in FINISHED]
