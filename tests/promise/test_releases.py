"""A release that adds, drops or renames handlers loses no work, and a restart hides no failure."""

import pytest

import hookop
from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
from tests.support.objects import handler_of, pass_a_marker, wait_for_state


@pytest.fixture
def release(run_operator):
    """`release(id=(decorators, function))` stops the last one and starts an operator with these handlers."""
    running = []

    def start(**handlers):
        registry = hookop.OperatorRegistry()
        for handler_id, (decorators, function) in handlers.items():
            for decorator in decorators.split():
                getattr(hookop.on, decorator)("widgets", id=handler_id, registry=registry)(function)
        if running:
            running.pop().stop()
        running.extend([run_operator(registry)] if handlers else [])

    return start


def broken():
    raise hookop.PermanentError("a bug")


def idle():
    pass


@pytest.mark.parametrize("decorator", ["create", "update"])
def test_a_handler_that_failed_for_good_runs_under_its_new_name(cluster, release, calls, decorator):
    release(old=(decorator, broken))
    cluster.create("widgets", "w", spec={"size": 1})
    if decorator == "update":
        cluster.wait_converged("widgets", "w")
        cluster.patch("widgets", "w", spec={"size": 2})
    wait_for_state(cluster, "old", "failed")
    release(new=(decorator, lambda: calls.add("new")))
    cluster.wait_converged("widgets", "w")
    assert len(calls) == 1


@pytest.mark.parametrize("edited", ["while stopped", "while dropped", "never"])
def test_a_handler_that_comes_back_sees_the_edits_that_it_missed(cluster, release, calls, edited):
    resize = "update", lambda old, new: calls.add("resize", sizes=(old["spec"]["size"], new["spec"]["size"]))
    release(create=("create", idle), resize=resize)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    release(create=("create", idle))
    if edited == "while stopped":
        release()
    cluster.patch("widgets", "w", spec={"size": 1 if edited == "never" else 2})
    assert handler_of(cluster, "resize") is None
    release(create=("create", idle), resize=resize)
    cluster.wait_converged("widgets", "w")
    assert [call.sizes for call in calls] == [(1, 2)] * (edited != "never")


def test_a_new_handler_sees_the_edit_that_came_with_its_release(cluster, release, calls):
    release(first=("update", idle))
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    release()
    cluster.patch("widgets", "w", spec={"size": 2})
    release(first=("update", idle), second=("update", lambda diff: calls.add("second", diff=diff)))
    cluster.wait_converged("widgets", "w")
    assert [call.diff for call in calls] == [(("change", ("spec", "size"), 1, 2),)]


def test_a_create_handler_that_gains_updates_gets_an_old_with_keys(cluster, release, calls):
    release(provision=("create", idle))
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"size": 2})
    release(provision=("create update", lambda old: calls.add("provision", size=old.get("spec", {})["size"])))
    cluster.wait_converged("widgets", "w")
    assert [call.size for call in calls] == [hookop.UNKNOWN]


@pytest.mark.parametrize("state", ["retrying", "failed"])
@pytest.mark.parametrize("remedy", ["edit", "trigger", "restart"])
def test_a_resume_handler_that_fails_shows_until_it_succeeds(cluster, release, calls, state, remedy):
    def connect():
        calls.add("connect")
        if len(calls) == 1:
            raise hookop.PermanentError("no") if state == "failed" else hookop.TemporaryError("no", delay=3600)

    release(connect=("resume", connect))
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    release(connect=("resume", connect))
    wait_for_state(cluster, "connect", state)
    found = status_of(cluster.get("widgets", "w"), Identity())
    assert (found.state, found.error) == (state, "connect: no")
    if remedy == "restart":
        release(connect=("resume", connect))
    else:
        rerun = {"metadata": {"annotations": {"hookop.dev/rerun": "1"}}}
        cluster.patch("widgets", "w", **({"spec": {"size": 2}} if remedy == "edit" else rerun))
    cluster.wait_converged("widgets", "w")
    pass_a_marker(cluster)
    assert len(calls) == 2
