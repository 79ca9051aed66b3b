"""Rule 4: what a pass's own writes do."""

import time

import pytest

import hookop
from hookop.testing import wait_until
from tests.support.crds import crd
from tests.support.objects import (
    handler_of,
    logged,
    pass_a_marker,
    wait_for_state,
)


def test_a_handlers_own_patch_neither_ends_its_wait_nor_resets_its_retries(
    cluster, registry, run_operator, calls, webhook
):
    @hookop.on.create("widgets", id="stamping")
    @hookop.on.update("widgets", id="stamping")
    def stamping(patch, retry):
        calls.add("stamping", retry=retry)
        patch.metadata.annotations["tried"] = str(retry)
        raise hookop.TemporaryError("not yet", delay=0.01 if retry < 2 else 3600)

    run_operator(registry, webhook=webhook)
    cluster.create("widgets", "w")
    wait_until(lambda: (found := handler_of(cluster, "stamping")) and found.attempts.failures == 3)
    cluster.delete("widgets", "w")
    assert [call.retry for call in calls] == [0, 1, 2]


def test_a_patch_to_the_spec_is_a_change_like_any_other(registry, run_operator, calls, edit, webhook):
    @hookop.on.create("widgets", id="defaults")
    @hookop.on.update("widgets", id="defaults")
    def defaults(spec, patch):
        calls.add("defaults", spec=spec)
        patch.spec["colour"] = "blue"

    run_operator(registry, webhook=webhook)
    edit(size=1)
    assert [call.spec for call in calls] == [{"size": 1}, {"size": 1, "colour": "blue"}]


def test_a_handler_that_keeps_waking_itself_is_slowed_down(cluster, registry, run_operator, calls, caplog, webhook):
    @hookop.on.create("widgets", id="restless")
    @hookop.on.update("widgets", id="restless")
    def restless(patch, spec):
        calls.add("restless", size=spec["size"])
        patch.metadata.annotations["at"] = str(time.time_ns())

    run_operator(registry, webhook=webhook)
    cluster.create("widgets", "w", spec={"size": 1})
    assert "metadata.annotations.at" in logged(caplog, "3 times in a row; the next pass waits 0.5s")
    cluster.patch("widgets", "w", spec={"size": 2})
    wait_until(lambda: calls[-1].size == 2)


def test_phases_in_status_follow_each_other_freely_until_they_look_endless(cluster, registry, run_operator, caplog):
    @hookop.on.field("widgets", field="status.phase", id="step")
    def step(new, spec, patch):
        patch.status["phase"] = min(new + 1, spec["last"])

    run_operator(registry)
    for name, last in (("finite", 8), ("endless", 10**6)):
        cluster.create("widgets", name, spec={"last": last})
        cluster.patch("widgets", name, subresource="status", status={"phase": 0})
        cluster.wait_for("widgets", name, lambda body: body["status"]["phase"] >= 8)
    assert "watch a narrower field" in logged(caplog, "due 22 times in a row; the next pass waits 0.25s")
    assert not any("due 2 times" in each for each in caplog.messages)


def test_a_handler_on_the_whole_status_is_not_woken_by_its_own_result(cluster, registry, run_operator, calls, edit):
    @hookop.on.field("widgets", field="status", id="seen")
    def seen(new):
        calls.add("seen", new=new)
        return len(calls)

    run_operator(registry)
    edit()
    cluster.patch("widgets", "w", subresource="status", status={"phase": "Up"})
    assert cluster.wait_converged("widgets", "w")["status"] == {"phase": "Up", "seen/status": 1}
    assert [call.new for call in calls] == [{"phase": "Up"}]


@pytest.mark.parametrize("error", [hookop.TemporaryError("not yet", delay=3600), hookop.PermanentError("never")])
def test_a_patch_that_the_schema_alters_makes_no_tight_loop(cluster, registry, run_operator, calls, caplog, error):
    cluster.apply(crd("Pruned", spec_schema={"type": "object", "properties": {"known": {"type": "integer"}}}))

    @hookop.on.create("pruneds", id="create")
    def create(name, patch):
        calls.add(name)
        if name == "w":
            patch.spec.update(known=len(calls), unknown=1)
            raise error

    run_operator(registry)
    cluster.create("pruneds", "w", spec={})
    if isinstance(error, hookop.PermanentError):
        assert logged(caplog, "3 times in a row")
    else:
        wait_for_state(cluster, "create", "retrying", "pruneds")
        pass_a_marker(cluster, "pruneds")
        assert len(calls.of("w")) == 1
