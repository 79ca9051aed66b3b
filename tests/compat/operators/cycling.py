"""An operator that can be stopped in mid-cycle: while $HOLD exists, each second handler asks for a retry."""

import os

import kopf
from journal import note


@kopf.on.startup()
def configure(settings, **_):
    settings.posting.enabled = False
    if os.environ["STORAGE"] == "prefix":
        settings.persistence.finalizer = "cycles.test.example/cleanup"
        settings.persistence.diffbase_storage = kopf.AnnotationsDiffBaseStorage(prefix="kopf.test.example", key="was")
        settings.persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix="kopf.test.example")
    elif os.environ["STORAGE"] == "status":
        settings.persistence.diffbase_storage = kopf.StatusDiffBaseStorage(field="status.was")
        settings.persistence.progress_storage = kopf.StatusProgressStorage(name="cycles")


def hold(labels, reason):
    if labels.get("hold") == reason and os.path.exists(os.environ["HOLD"]):
        raise kopf.TemporaryError("held", delay=1)


@kopf.on.create("cogs", id="create_first")
@kopf.on.delete("cogs", id="delete_first")
def first(name, reason, **_):
    note(f"{reason}_first", name)


@kopf.on.create("cogs", id="create_second_under_an_id_that_is_too_long_for_the_name_of_an_annotation")
@kopf.on.delete("cogs", id="delete_second")
async def second(name, reason, labels, **_):
    def begin(**_):
        note(f"{reason}_second/begin", name)

    def end(retry, **_):
        hold(labels, reason)
        note(f"{reason}_second/end", name, retried=retry > 0)

    await kopf.execute(fns={"begin": begin, "end": end})


@kopf.on.update("cogs")
def update_first(name, old, new, **_):
    note("update_first", name, old=old["spec"], new=new["spec"])


@kopf.on.update("cogs", field="spec.size")
def update_second(name, labels, old, new, retry, **_):
    hold(labels, "update")
    note("update_second", name, old=old, new=new, retried=retry > 0)


@kopf.on.field("cogs", field="status.phase")
def phased(name, old, new, **_):
    note("phased", name, old=old, new=new)
