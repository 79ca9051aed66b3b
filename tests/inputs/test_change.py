"""`on.change` and `revision=`."""

import hookop
from hookop.testing import wait_until
from tests.support.objects import handler_of, report_of, wait_for_state


def test_it_runs_for_new_older_and_edited_objects_and_its_result_is_replaced(cluster, run_operator, calls, audit):
    before, after = hookop.OperatorRegistry(), hookop.OperatorRegistry()
    hookop.on.create("widgets", id="first", registry=before)(lambda: None)
    cluster.create("widgets", "w", spec={"result": {"a": 1, "deep": {"x": 1}}, "size": 1})
    run_operator(before).stop()

    @hookop.on.change("widgets", id="echo", registry=after)
    def echo(spec, reason):
        calls.add("echo", reason=reason)
        return spec.get("result")

    hookop.on.change("widgets", id="size", field="spec.size", registry=after)(lambda new: calls.add("size", new=new))
    hookop.on.change("widgets", id="unset", field="spec.unset", registry=after)(lambda: calls.add("unset"))
    run_operator(after)
    assert cluster.wait_converged("widgets", "w")["status"] == {"echo": {"a": 1, "deep": {"x": 1}}}

    cluster.patch("widgets", "w", spec={"result": {"a": None, "deep": {"x": None, "y": 2}}})
    assert cluster.wait_converged("widgets", "w")["status"] == {"echo": {"deep": {"y": 2}}}
    writes = len(audit.writes("widgets"))
    cluster.patch("widgets", "w", spec={"other": 1})
    cluster.wait_converged("widgets", "w")
    assert audit.writes("widgets")[writes:] == ["patch"], "a result that is the same costs no write"
    cluster.patch("widgets", "w", spec={"result": None})
    assert not cluster.wait_converged("widgets", "w").get("status")
    assert [call.reason for call in calls.of("echo")] == ["create", "update", "update", "update"]
    assert [call.new for call in calls.of("size")] == [1] and not calls.of("unset")


def test_a_failure_keeps_the_last_result_and_another_s_creation_holds_no_edit_back(cluster, registry, run_operator):
    @hookop.on.create("widgets", id="stuck")
    def stuck():
        raise hookop.TemporaryError("never", delay=600)

    @hookop.on.change("widgets", id="size")
    def size(spec):
        return 12 // spec["size"]

    run_operator(registry)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_for("widgets", "w", lambda body: body.status["size"] == 12)
    cluster.patch("widgets", "w", spec={"size": 0})
    attempts = wait_for_state(cluster, "size", "retrying").attempts
    assert attempts.due - attempts.ended <= 2 ** (attempts.failures - 1) + 0.01, "not the minute of the other kinds"
    assert cluster.get("widgets", "w")["status"] == {"size": 12}
    cluster.patch("widgets", "w", spec={"size": 2})
    cluster.wait_for("widgets", "w", lambda body: body.status["size"] == 6)


def release(calls, revision, hold=None):
    registry = hookop.OperatorRegistry()
    for kind in ("change", "create", "update"):

        @getattr(hookop.on, kind)("widgets", id=kind, revision=revision, registry=registry)
        async def handler(kind=kind):
            calls.add(kind, revision=revision)
            if hold:
                await hold()

    return registry


def test_a_new_revision_runs_each_kind_of_handler_once_and_taking_it_away_runs_none(cluster, run_operator, calls):
    cluster.create("widgets", "w")
    for revision in (1, 1, "2", 2, None):
        operator = run_operator(release(calls, revision))
        cluster.wait_converged("widgets", "w")
        notes = report_of(cluster).unchecked
        operator.stop()
        assert bool(notes) is (revision is not None), notes
    runs = [(call.handler, str(call.revision)) for call in calls]
    assert runs == [("change", "1"), ("create", "1"), ("change", "2"), ("create", "2"), ("update", "2")]


def test_a_revision_that_is_cut_short_and_rolled_back_is_undone(cluster, run_operator, calls, gate):
    settings = hookop.OperatorSettings()
    settings.execution.shutdown_grace = 0
    cluster.create("widgets", "w")
    run_operator(release(calls, 1)).stop()
    interrupted = run_operator(release(calls, 2, gate.hold), settings=settings, wait=False)
    gate.wait_reached()
    assert handler_of(cluster, "change").due_because == "its revision is now 2"
    interrupted.stop()
    run_operator(release(calls, 1))
    cluster.wait_converged("widgets", "w")
    wait_until(lambda: [call.revision for call in calls.of("change")] == [1, 2, 1], f"three runs, having {calls}")


def test_a_revision_that_a_filter_has_put_off_is_not_converged_once_the_filter_lets_it_in(cluster, run_operator):
    def release(revision):
        registry = hookop.OperatorRegistry()
        hookop.on.create("widgets", id="other", registry=registry)(lambda: None)
        options = {"labels": {"on": "yes"}, "revision": revision, "registry": registry}
        hookop.on.change("widgets", id="size", field="spec.size", **options)(lambda: None)
        return registry

    cluster.create("widgets", "w", spec={"size": 1}, metadata={"labels": {"on": "yes"}})
    run_operator(release(None)).stop()
    cluster.patch("widgets", "w", metadata={"labels": {"on": "no"}})
    run_operator(release(2)).stop()
    assert handler_of(cluster, "size/spec.size").state == "skipped"
    cluster.patch("widgets", "w", metadata={"labels": {"on": "yes"}})
    assert not (report := report_of(cluster)).converged, report.unchecked
