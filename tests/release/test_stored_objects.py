"""An upgrade finds objects as a release left them, and goes on from there.

Each sample is a parcel whose size went from 1 to 2; capture.py says what else befell it.
"""

import base64
import contextlib
import json
import uuid
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from hookop.testing import Cluster, RunningOperator
from tests.release import parcels
from tests.support.audit import Audit

RELEASES = sorted(Path(__file__).parent.glob("releases/*/objects"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.parent.name)
def restore(request, control_plane, audit_log, calls):
    """`restore("converged")` puts that sample back, in the namespace that it came from."""

    def restore(sample, **metadata):
        objects = json.loads((request.param / f"{sample}.json").read_text())
        objects[0]["metadata"] |= metadata
        namespace = objects[0]["metadata"]["namespace"]
        cluster = stack.enter_context(Cluster(control_plane.kubeconfig, namespace))
        cluster.apply(*parcels.CRDS, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        # The owner comes first, or its child would be collected as garbage.
        for each in objects:
            put(cluster, each)
        return SimpleNamespace(
            cluster=cluster,
            spec=objects[0]["spec"],
            objects=objects,
            audit=Audit(audit_log, namespace),
            operator=lambda: RunningOperator(cluster, parcels.operator(calls, {})),
        )

    def put(cluster, body):
        """Straight into etcd: the API server would give it a new uid, with which digests are salted."""
        plural, name, uid = f"{body['kind'].lower()}s", body["metadata"]["name"], body["metadata"]["uid"]
        entry = {"key": f"/registry/release.example/{plural}/{cluster.namespace}/{name}", "value": json.dumps(body)}
        encoded = {key: base64.b64encode(text.encode()).decode() for key, text in entry.items()}
        httpx.post(f"{control_plane._etcd}/v3/kv/put", json=encoded, trust_env=False, timeout=60).raise_for_status()
        cluster.wait_for(plural, name, lambda found: found.meta.uid == uid)

    with contextlib.ExitStack() as stack:
        yield restore


def ran(calls):
    """The sync handler is left out, as it is asked on every reconcile."""
    return sorted(call.handler for call in calls if call.handler != "stick")


def assert_left_alone(restored, calls):
    # Starting waits for the first pass, and stopping for whatever that set off.
    with restored.operator():
        pass
    assert ran(calls) == []
    assert restored.audit.writes("parcels") == restored.audit.writes("stickers") == []


@pytest.mark.parametrize(
    ("sample", "weighed", "shipped"),
    [
        ("converged", 2, 2),
        ("packed", 2, 2),
        ("redacted", 2, 2),
        ("failed", 1, 2),
        ("retrying", 1, 2),
        ("subhandlers", 2, 1),
    ],
)
def test_an_object_rests_until_an_edit_and_old_is_each_handlers_last_success(restore, calls, sample, weighed, shipped):
    restored = restore(sample)
    assert_left_alone(restored, calls)

    with restored.operator():
        restored.cluster.patch("parcels", "p", spec={"size": 3})
        assert restored.cluster.wait_converged("parcels", "p")["status"]["weigh"] == {"size": 3}
    assert ran(calls) == ["resize", "ship", "ship/send", "ship/wrap", "weigh"]
    assert calls.of("weigh")[0].old["spec"] == restored.spec | {"size": weighed}
    assert calls.of("ship")[0].old["spec"] == restored.spec | {"size": shipped}
    assert (calls.of("resize")[0].old, calls.of("resize")[0].new) == (2, 3)


@pytest.mark.parametrize(
    ("sample", "owed"), [("retrying-overdue", ["weigh"]), ("subhandlers-overdue", ["ship", "ship/send"])]
)
def test_a_retry_that_has_come_due_repeats_only_what_was_unfinished(restore, calls, sample, owed):
    restored = restore(sample)
    with restored.operator():
        assert restored.cluster.wait_converged("parcels", "p")["status"]["weigh"] == {"size": 2}
    assert ran(calls) == owed
    assert [(call.retry, call.old["spec"]["size"], call.new["spec"]["size"]) for call in calls] == [(1, 1, 2)] * len(
        owed
    )


def test_a_deletion_that_waits_holds_its_object_until_it_is_triggered(restore, calls):
    restored = restore("deleting")
    assert_left_alone(restored, calls)

    with restored.operator():
        restored.cluster.patch("parcels", "p", metadata={"annotations": {"hookop.dev/rerun": "now:refund"}})
        restored.cluster.wait_gone("parcels", "p")
    assert ran(calls) == ["refund"]


def test_a_deletion_that_has_come_due_runs_only_the_unfinished_handler(restore, calls):
    restored = restore("deleting-overdue")
    with restored.operator():
        restored.cluster.wait_gone("parcels", "p")
    assert [(call.handler, call.retry) for call in calls] == [("refund", 1)]


def test_a_child_is_recognised_and_left_alone_until_its_parent_is_edited(restore, calls):
    restored = restore("children")
    assert_left_alone(restored, calls)
    assert calls.of("stick")[0].children == ["p"]

    with restored.operator():
        restored.cluster.patch("parcels", "p", spec={"size": 3})
        restored.cluster.wait_converged("parcels", "p")
    child = restored.cluster.get("stickers", "p")
    assert (child["metadata"]["uid"], child["spec"]["size"]) == (restored.objects[1]["metadata"]["uid"], 3)
    assert restored.audit.writes("stickers") == ["patch"]


def test_progress_that_is_not_recognised_shows_as_runs_and_writes(restore, calls):
    restored = restore("converged", uid=str(uuid.uuid4()), namespace=f"release-{uuid.uuid4()}")
    with restored.operator():
        pass
    assert "announce" in ran(calls)
    assert restored.audit.writes("parcels")
