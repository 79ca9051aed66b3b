"""Create, update, field, delete and resume handlers. An object's `role` label picks those that it gets."""

import datetime

import kopf
from journal import GROUP, note

PLAIN, FAILING, FILTERED = ({"role": role} for role in ("plain", "failing", "filtered"))


@kopf.on.create(GROUP, "v1", "sprockets", labels=PLAIN)
@kopf.on.update(GROUP, "v1", "sprockets", labels=PLAIN)
def provision(name, namespace, uid, body, meta, spec, status, labels, annotations, reason, old, new, diff, **more):
    more["logger"].info("Provisioning %s", name)
    note(
        "provision",
        name,
        reason=reason,
        namespace=namespace,
        spec=spec,
        old=old,
        new=new,
        diff=sorted(diff),
        labels=labels,
        note=annotations.get("note"),
        earlier=status.get("provision"),
        retry=more["retry"],
        param=more["param"],
        greeting=more["memo"].greeting,
        resource=[more["resource"].group, more["resource"].version, more["resource"].plural],
        same_object=uid == meta["uid"] == body["metadata"]["uid"] == body.metadata.uid,
        types=[
            isinstance(value, kind)
            for value, kind in [
                (body, kopf.Body),
                (meta, kopf.Meta),
                (spec, kopf.Spec),
                (status, kopf.Status),
                (diff, kopf.Diff),
                (more["patch"], kopf.Patch),
                (more["started"], datetime.datetime),
                (more["runtime"], datetime.timedelta),
            ]
        ],
    )
    return {"size": spec["size"], reason: True}


@kopf.on.create("sprockets", labels=PLAIN, id="announce", param={"loud": True})
async def by_plural(name, body, patch, status, param, **_):
    child = {"apiVersion": "v1", "kind": "ConfigMap", "spec": {"template": {}}}
    kopf.adopt(child, nested="spec.template")
    kopf.label(child, {"made-by": "announce"})
    other = {"metadata": {"name": "other"}}
    kopf.append_owner_reference(other, body, controller=False)
    kopf.info(body, reason="Announced", message="all is well")
    kopf.warn(body, reason="Warned", message="mind the gap")
    kopf.event(body, type="Normal", reason="Told", message="as you were")
    kopf.exception(body, reason="Caught", exc=ValueError("a bad value"))
    patch.status["phase"] = "Announced"
    note("announce", name, param=param, sees=status.get("provision"), child=child, other=other)


@kopf.on.create("Sprocket", labels=PLAIN)
@kopf.on.update("Sprocket", labels=PLAIN)
async def steps(name, spec, **_):
    def step(word):
        def run(**_):
            note(f"steps/{word}", name, size=spec["size"])
            return word

        return run

    await kopf.execute(fns={word: step(word) for word in ("one", "two")})

    @kopf.subhandler(id="three")
    def three(**_):
        note("steps/three", name, size=spec["size"])


@kopf.on.field("sprx", labels=PLAIN, field="spec.size")
def resized(name, reason, old, new, diff, **_):
    note("resized", name, reason=reason, old=old, new=new, diff=diff)
    return new


@kopf.on.update(f"sprockets.{GROUP}", labels=PLAIN, field="spec.teeth")
def toothed(name, old, new, diff, **_):
    note("toothed", name, old=old, new=new, diff=sorted(diff))


@kopf.on.resume(GROUP, "sprockets")
def resumed(name, reason, spec, **_):
    note("resumed", name, reason=reason, spec=spec)


@kopf.on.delete(f"{GROUP}/v1", "sprockets", labels=PLAIN)
def dismantle(name, reason, spec, meta, **_):
    note("dismantle", name, reason=reason, spec=spec, finalizers=meta["finalizers"])


@kopf.on.delete("sprockets", labels=FILTERED, optional=True)
def optional(name, **_):
    note("optional", name)


@kopf.on.create("sprockets", labels=FAILING)
def flaky(name, retry, **_):
    note("flaky", name, retry=retry)
    if retry < 2:
        raise kopf.TemporaryError("not yet", delay=0.1)
    return "at last"


@kopf.on.create("sprockets", labels=FAILING)
def refusing(name, retry, patch, **_):
    note("refusing", name, retry=retry)
    patch.status["why"] = "no"
    raise kopf.PermanentError("never")


@kopf.on.create("sprockets", labels=FAILING, id="limited", param="limited", retries=2, backoff=0.1)
@kopf.on.create("sprockets", labels=FAILING, id="late", param="late", timeout=30, backoff=60)
@kopf.on.create("sprockets", labels=FAILING, id="excused", param="excused", errors=kopf.ErrorsMode.IGNORED)
@kopf.on.create("sprockets", labels=FAILING, id="fatal", param="fatal", errors=kopf.ErrorsMode.PERMANENT)
def broken(name, param, retry, **_):
    note(param, name, retry=retry)
    raise ValueError("broken")


def is_big(spec, **_):
    return spec["size"] > 1


def _filtered(decorator, handler, **filters):
    @decorator("sprockets", id=handler, **{"labels": FILTERED, **filters})
    def matched(name, spec, **_):
        note(handler, name, size=spec["size"])


_filtered(kopf.on.create, "present", annotations={"note": kopf.PRESENT})
_filtered(kopf.on.create, "absent", annotations={"note": kopf.ABSENT})
_filtered(kopf.on.create, "asked", labels={"role": lambda value, **_: value == "filtered"})
_filtered(kopf.on.create, "small", when=kopf.not_(is_big))
_filtered(kopf.on.create, "holding", field="spec.size", value=1)
_filtered(kopf.on.update, "big", when=kopf.all_([is_big, kopf.any_([is_big]), kopf.none_([])]))
_filtered(kopf.on.update, "either", field="spec.size", value=2)
_filtered(kopf.on.update, "transition", field="spec.size", old=2, new=3)


@kopf.on.create("sprockets", registry=kopf.OperatorRegistry())
def elsewhere(name, **_):
    note("elsewhere", name)


@kopf.on.field("gauges", field="status.phase")
def phased(name, old, new, **_):
    note("phased", name, old=old, new=new)


@kopf.on.update("gauges")
def regauged(name, diff, **_):
    note("regauged", name, diff=sorted(diff))


@kopf.on.create("gauges", labels={"role": "patching"})
def defaulted(patch, **_):
    patch.spec["unit"] = "bar"


@kopf.on.create("configmaps", labels={"role": "built-in"})
@kopf.on.update("", "v1", "configmaps", labels={"role": "built-in"})
def configured(name, reason, new, diff, **_):
    note("configured", name, reason=reason, data=new["data"], diff=sorted(diff) if reason == "update" else None)
