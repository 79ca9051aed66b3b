"""The operator that stored the samples. They hold its handlers' ids and its manifest's digest: change neither."""

import hookop
from tests.support.crds import crd

# Both are custom kinds, which etcd holds as JSON.
CRDS = [crd("Parcel", group="release.example"), crd("Sticker", group="release.example")]


def operator(calls, errors):
    """A handler raises what `errors` holds for its id, and otherwise succeeds."""
    registry = hookop.OperatorRegistry()

    def handler(name, steps=()):
        def fn(old, new, retry):
            calls.add(name, old=old, new=new, retry=retry)
            for step in steps:
                hookop.register(handler(f"{name}/{step}"), id=step)
            if name in errors:
                raise errors[name]
            return {"size": new["spec"]["size"]} if name == "weigh" else None

        return fn

    @hookop.on.startup(registry=registry)
    def configure(settings):
        settings.persistence.redact = ["spec.contents"]

    for name, fn in {"weigh": handler("weigh"), "ship": handler("ship", ["wrap", "send"])}.items():
        hookop.on.create("parcels", id=name, registry=registry)(fn)
        hookop.on.update("parcels", id=name, registry=registry)(fn)
    hookop.on.create("parcels", id="announce", registry=registry)(handler("announce"))
    hookop.on.field("parcels", field="spec.size", id="resize", registry=registry)(handler("resize"))
    hookop.on.field("parcels", field="spec.address", id="redirect", registry=registry)(handler("redirect"))
    for name in ("recall", "refund"):
        hookop.on.delete("parcels", id=name, registry=registry)(handler(name))

    @hookop.on.sync("parcels", children=["stickers"], field="spec.sticker", id="stick", registry=registry)
    def stick(name, spec, children):
        calls.add("stick", children=list(children["stickers"]))
        sticker = {"apiVersion": "release.example/v1", "kind": "Sticker", "metadata": {"name": name}}
        return [sticker | {"spec": {"text": spec["sticker"], "size": spec["size"]}}]

    return registry
