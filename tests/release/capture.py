"""Run on a release's commit, to add its snapshot and samples: `python -m tests.release.capture`."""

# ruff: noqa: E402
import json
import time
from pathlib import Path

# Before the imports, which keep the function.
clock = {"behind": 0}
time.time = lambda now=time.time: now() - clock["behind"]

import hookop
from hookop.testing import Cluster, ControlPlane, RunningOperator
from tests.release import parcels, surface
from tests.support import crds
from tests.support.calls import Calls

YEAR = 365 * 86400
WAITING = hookop.TemporaryError("not yet", delay=10 * YEAR)  # the longest wait that hookop stores
OVERDUE = hookop.TemporaryError("not yet", delay=3600)

# What is added to the spec, and which handler raises what once the size has gone from 1 to 2.
SAMPLES = {
    "converged": ({}, {}),
    "packed": ({"notes": "fragile " * 1100}, {}),
    "redacted": ({"contents": "a surprise"}, {}),
    "children": ({"sticker": "this side up"}, {}),
    "failed": ({}, {"weigh": hookop.PermanentError("too heavy")}),
    "retrying": ({}, {"weigh": WAITING}),
    "retrying-overdue": ({}, {"weigh": OVERDUE}),
    "subhandlers": ({}, {"ship/send": WAITING}),
    "subhandlers-overdue": ({}, {"ship/send": OVERDUE}),
    "deleting": ({}, {"refund": WAITING}),
    "deleting-overdue": ({}, {"refund": OVERDUE}),
}


def stored(cluster, spec, errors):
    raising = {}

    def settled(body):
        progress = body.meta.annotations["hookop.dev/progress"]
        return '"failures"' in progress and '"pending"' not in progress

    with RunningOperator(cluster, parcels.operator(Calls(), raising)):
        cluster.create("parcels", "p", spec={"size": 1, "address": "1 Main Street", **spec})
        cluster.wait_converged("parcels", "p")
        raising.update(errors)
        cluster.patch("parcels", "p", spec={"size": 2})
        if not errors or "refund" in errors:
            cluster.wait_converged("parcels", "p")
        if "refund" in errors:
            cluster.delete("parcels", "p")
        if errors:
            cluster.wait_for("parcels", "p", settled)
    objects = [*cluster.list("parcels"), *cluster.list("stickers")]
    for each in objects:
        del each["metadata"]["resourceVersion"]  # etcd's revision, which is not part of what it holds
    return objects


def main():
    folder = Path(__file__).with_name("releases") / hookop.__version__
    (folder / "objects").mkdir(parents=True)  # fails for a release that is there: it is never captured again
    with ControlPlane() as plane, Cluster(plane.kubeconfig) as admin:
        admin.apply(*crds.STANDING, *parcels.CRDS)

        def cluster_for(name):
            admin.create("namespaces", namespace := f"release-{hookop.__version__.replace('.', '-')}-{name}")
            return Cluster(plane.kubeconfig, namespace)

        sections = {}
        for section in surface.SECTIONS:
            with cluster_for(section) as cluster:
                sections[section] = surface.survey(section, control_plane=plane, cluster=cluster)
        (folder / "surface.json").write_text(surface.dumps(sections))
        for name, (spec, errors) in SAMPLES.items():
            # Set back, so that the wait is over by the clock of any machine that runs the tests.
            clock["behind"] = 5 * YEAR if OVERDUE in errors.values() else 0
            with cluster_for(name) as cluster:
                objects = stored(cluster, spec, errors)
            (folder / "objects" / f"{name}.json").write_text(json.dumps(objects, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
