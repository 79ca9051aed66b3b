"""The guards on writes, against the real API server."""

import asyncio

import pytest

from hookop import Resource
from hookop.controller.writer import GoneError, OutdatedError, Writer
from hookop.core.annotations import Identity
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.protocol import Change, LoopOrders, LoopReport, ReconcileReply
from tests.support.objects import FINALIZER, PROGRESS, annotations

WIDGETS = Resource("test.example", "v1", "widgets", subresources=frozenset({"status"}))


@pytest.fixture
def store(cluster):
    def run(seen, progress, **orders):
        async def write():
            async with Client(DefaultLogin(str(cluster.kubeconfig))) as client:
                reply = ReconcileReply(annotations={PROGRESS: progress}, hookop=LoopOrders(**orders))
                await Writer(client, Identity(), WIDGETS, seen, LoopReport()).store(reply)

        asyncio.run(write())
        return cluster.get("widgets", "w")

    return run


RESULT = [Change(id="1", status={"late": True})]


def test_nothing_lands_on_a_new_object_of_the_same_name(cluster, store):
    old = cluster.create("widgets", "w")
    cluster.delete("widgets", "w")
    new = cluster.create("widgets", "w")
    with pytest.raises(GoneError):
        store(old, "1", changes=RESULT)
    assert cluster.get("widgets", "w") == new


@pytest.mark.parametrize("before", [{}, {"other": "1"}, {PROGRESS: '<a href="x">&\u2028é'}])
def test_a_late_write_does_not_land_on_newer_progress(cluster, store, before):
    seen = cluster.create("widgets", "w", metadata={"annotations": before})
    newer = store(seen, "newer")
    with pytest.raises(OutdatedError):
        store(seen, "late", changes=RESULT)
    assert cluster.get("widgets", "w") == newer


def test_progress_is_stored_though_the_object_has_changed_otherwise(cluster, store):
    seen = cluster.create("widgets", "w", metadata={"annotations": {"theirs": "1"}})
    cluster.patch("widgets", "w", metadata={"annotations": {"theirs": "2"}}, spec={"size": 2})
    assert annotations(store(seen, "ours")) == {"theirs": "2", PROGRESS: "ours"}


def test_a_finalizer_that_another_has_just_added_is_not_lost(cluster, store):
    seen = cluster.create("widgets", "w")
    fresh = cluster.patch("widgets", "w", metadata={"finalizers": ["other.example/keep"]})
    with pytest.raises(OutdatedError):
        store(seen, "1", finalizer=True)
    assert store(fresh, "1", finalizer=True)["metadata"]["finalizers"] == ["other.example/keep", FINALIZER]
