"""Objects and handlers at the limits. None of them stops the others."""

import json
import shlex
import threading

import pytest

import hookop
from hookop.core.annotations import MAX_ANNOTATION_BYTES, annotation_bytes
from tests.support.objects import PROGRESS, SEQ, annotations, logged, pass_a_marker


@pytest.fixture
def handle(registry, run_operator, calls):
    def start(resource="widgets", **options):
        @hookop.on.create(resource, id="h")
        @hookop.on.update(resource, id="h")
        def handler(name, reason):
            calls.add(name, reason=reason)

        return run_operator(registry, **options)

    return start


def test_a_config_map_of_one_mib_that_json_spells_in_six_is_stamped_and_handled(cluster, handle, calls):
    handle("configmaps")
    cluster.create("configmaps", "c", data={"text": "<" * (2**20 - 100)})
    cluster.wait_converged("configmaps", "c")
    cluster.patch("configmaps", "c", data={"more": "<"})
    assert annotations(cluster.wait_converged("configmaps", "c"))[SEQ] == "2"
    assert [call.reason for call in calls] == ["create", "update"]


def filler(free):
    return {"annotations": {"filler": "x" * (MAX_ANNOTATION_BYTES - len("filler") - free)}}


def test_progress_shrinks_to_the_room_that_the_annotations_leave(cluster, handle, calls):
    handle()
    cluster.create("widgets", "w", metadata=filler(700), spec={f"key{n}": str(hash(str(n))) for n in range(200)})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"key1": "edited"})
    assert annotation_bytes(annotations(cluster.wait_converged("widgets", "w"))) <= MAX_ANNOTATION_BYTES
    assert [call.reason for call in calls] == ["create", "update"]


def test_full_annotations_refuse_no_write_and_are_reported(cluster, handle, calls, caplog):
    handle()
    assert SEQ not in annotations(cluster.create("widgets", "w", metadata=filler(3)))
    logged(caplog, "too few for the operator's progress")
    pass_a_marker(cluster)
    assert not calls.of("w")
    cluster.patch("widgets", "w", metadata={"annotations": {"filler": None}})
    cluster.wait_converged("widgets", "w")


@pytest.mark.parametrize(("depth", "listed"), [(101, False), (600, True), (3000, False), (3000, True)])
def test_json_nested_past_the_limit_is_reported(cluster, handle, calls, caplog, kubectl, depth, listed):
    head = '{"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "deep"}, "spec": '
    if not listed:
        handle()
    text = head + '{"a":' * depth + '"]}"' + "}" * depth + "}"
    kubectl("create", "--raw", cluster.url("widgets"), "-f", "-", stdin=text)
    if listed:
        handle()
    logged(caplog, "nested more than 100 levels deep")
    pass_a_marker(cluster)
    assert not calls.of("deep")
    cluster.patch("widgets", "deep", spec={"a": None})
    cluster.wait_converged("widgets", "deep")


@pytest.mark.parametrize(
    ("text", "problem"),
    [("{broken", "it is damaged"), (json.dumps({"v": 99}), "it has format 99")],
    ids=["damaged", "newer"],
)
def test_unreadable_progress_is_left_alone_and_the_way_out_works(
    cluster, handle, calls, caplog, kubectl, text, problem
):
    cluster.create("widgets", "w", metadata={"annotations": {PROGRESS: text}})
    handle()
    complaint = logged(caplog, problem)
    cluster.patch("widgets", "w", spec={"size": 2})
    pass_a_marker(cluster)
    assert annotations(cluster.get("widgets", "w"))[PROGRESS] == text
    assert not calls.of("w") and caplog.messages.count(complaint) == 1
    kubectl(*shlex.split(complaint.rpartition("with: kubectl ")[2]))
    cluster.wait_converged("widgets", "w")


def test_a_handler_that_blocks_the_event_loop_is_named_and_admission_goes_on(cluster, registry, run_operator, caplog):
    release = threading.Event()

    @hookop.on.create("widgets", id="blocker")
    async def blocker():
        release.wait(120)

    run_operator(registry)
    try:
        cluster.create("widgets", "w")
        assert __file__ in logged(caplog, "Handler 'blocker' has blocked the event loop")
        assert annotations(cluster.patch("widgets", "w", spec={"size": 2}))[SEQ] == "2"
    finally:
        release.set()
    cluster.wait_converged("widgets", "w")
