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
        own, options = self.pick(scope(body, self.path)), self.options
        inputs = [body["metadata"].get("secret")] * ("related" in options) + [options.get("revision")]
        inputs += [lookup(body, ("status", key)) for key in options.get("after", ())]
        return encode([own, inputs] if self.has_inputs else own)

    @property
    def has_inputs(self):
        return not {"related", "revision", "after"}.isdisjoint(self.options)

    def returns(self, body):
        return self.result(body) if callable(self.result) else self.result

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


PICKS = {"related": {"secrets": lambda: "admin"}}
LOGIN = Job("login", "login", ("change",), PICKS, result=lambda body: f"as {body['metadata'].get('secret')}")
BILL = Job("bill", "bill", ("change",), {"after": ["login"]})
GATED = Job("gated", "gated", ("change",), PICKS | READY.options, applies=READY.applies)
CODE = Job("code", "code", ("change",), {"revision": 1})
SCHEMA = Job("schema", "tables", ("create",), {"revision": 1}, nothing)
CHECK = Job("check", "check", ("change",), {"every": 100_000})
DUMP = Job("dump", "dump", ("delete",), pick=nothing, result="file")
ERASE = Job("erase", "erase", ("delete",), {"after": ["dump"]}, nothing)


def revised(job):
    return replace(job, options=job.options | {"revision": 2})


def out_of_turn(job, body, effects):
    """Those that it comes after, and that have not succeeded on this state of the object."""
    before = {"login": LOGIN, "dump": DUMP}
    wanted = {key: Effect(before[key].value(body), "success") for key in job.options.get("after", ())}
    return [key for key, effect in wanted.items() if effects.get(key) != effect]


def held_by_a_failure(job, effects):
    return any(effects.get(key, Effect(b"")).outcome == "permanent" for key in job.options.get("after", ()))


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
        if "permanent" in allowed and held_by_a_failure(job, effects):
            continue
        created_too = any(other.thing == job.thing and {"create", "change"} & {*other.decorators} for other in jobs)
        if (effect := effects.get(job.thing)) is None:
            if created_too or job.value(body) != starts.get(job.thing, job.value(body)):
                yield job.thing
        elif effect.outcome not in allowed:
            yield job.thing
        elif effect.value != job.value(body):
            steps = (effects.get(other.thing) for other in jobs if other.name == job.name)
            failed = any(step and step.outcome == "permanent" for step in steps)
            if not (failed and effect.value == job.value(_without_default(body))):
                yield job.thing


def _without_default(body):
    """A handler's own patch does not revive a failure (rule 4)."""
    return merged(body, {"spec": {"size": None}}) if body["spec"].get("size") == 1 else body


def acted(effects, job, body, outcome="halfway"):
    """The effects after one step of a handler. Cleanup that is done stays done, should it be repeated."""
    finished = job.thing in effects and effects[job.thing].outcome in FINISHED
    if job.decorators == ("delete",) and finished and outcome != "success":
        return effects
    return effects | {job.thing: Effect(job.value(body), outcome)}


def not_cleaned_up(jobs, body, effects):
    cleanups = (job for job in jobs if job.decorators == ("delete",) and job.applies(body))
    return [job.thing for job in cleanups if job.thing not in effects or effects[job.thing].outcome not in FINISHED]
