"""`related=` on change handlers: what they pick is an input."""

import pytest

import hookop
from hookop.core.baseline import digest
from hookop.core.essence import essence
from hookop.testing import wait_until
from tests.children.test_order import complete_job, job
from tests.status.test_condition import conditions
from tests.support.objects import PROGRESS, annotations, logged, pass_a_marker, reasons, report_of, wait_for_state
from tests.support.secrets import secret, texts

BY_NAME = {"secrets": lambda spec: spec.get("secret")}


@pytest.fixture
def reader(calls):
    @hookop.on.change("widgets", id="read", related=BY_NAME)
    def read(name, related):
        calls.add(name, text=texts(related))

    return lambda name="w": [call.text for call in calls.of(name)]


@pytest.mark.parametrize("apart", [False, True], ids=["run", "serve and watch"])
def test_it_runs_when_what_it_picks_comes_changes_or_goes_and_for_nothing_else(
    cluster, registry, run_operator, services, reader, audit, apart
):
    if apart:
        services.serve(registry)
        services.watch().wait_ready()
    else:
        run_operator(registry)
    cluster.create("widgets", "w", spec={"secret": "admin"})
    steps = [
        lambda: None,
        lambda: secret(cluster, "admin", "1"),
        lambda: secret(cluster, "admin", "2"),
        lambda: cluster.delete("secrets", "admin"),
        lambda: secret(cluster, "other", "3"),
        lambda: cluster.patch("widgets", "w", spec={"secret": "other"}),
        lambda: secret(cluster, "admin", "4"),
        lambda: cluster.patch("secrets", "other", metadata={"finalizers": ["test.example/x"]}),
        lambda: cluster.patch("secrets", "other", metadata={"finalizers": None}),
    ]
    writes = []
    for step in steps:
        before = len(audit.writes("widgets", "w"))
        step()
        cluster.wait_converged("widgets", "w")
        writes.append(len(audit.writes("widgets", "w")) - before)
    pass_a_marker(cluster)
    assert reader() == ["", "1", "2", "", "3"]
    assert writes[1:] == [2, 2, 2, 0, 1, 0, 0, 0]


def test_an_object_in_the_same_namespace_answers_to_its_full_name_too(cluster, registry, run_operator):
    @hookop.on.change("widgets", id="read", related=BY_NAME)
    def read(related, namespace):
        found, name = related["secrets"], f"{namespace}/admin"
        return [list(found), name in found, found[name] is found.get(name) is found["admin"], "other/admin" in found]

    secret(cluster, "admin", "1")
    cluster.create("widgets", "w", spec={"secret": "admin"})
    run_operator(registry)
    assert cluster.wait_converged("widgets", "w")["status"]["read"] == [["admin"], True, True, False]


def test_a_rotation_while_the_operator_is_down_shows_at_once_and_is_named(cluster, registry, run_operator, reader):
    secret(cluster, "admin", "1")
    cluster.create("widgets", "w", spec={"secret": "admin"})
    run_operator(registry).stop()
    assert report_of(cluster).converged
    secret(cluster, "admin", "2")
    assert (report := report_of(cluster)).state == "behind" and reasons(report) == {"read": "the Secret admin changed"}
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    assert reader() == ["1", "2"]


def test_a_secret_that_changes_back_around_a_crash_is_applied_again(cluster, registry, run_operator, calls, gate):
    @hookop.on.change("widgets", id="read", related=BY_NAME)
    async def read(related):
        @hookop.subhandler(id="first")
        async def first():
            calls.add("first", text=texts(related))

        @hookop.subhandler(id="second")
        async def second():
            if texts(related) == "B":
                await gate.hold()

    settings = hookop.OperatorSettings()
    settings.execution.shutdown_grace = 0
    secret(cluster, "admin", "A")
    cluster.create("widgets", "w", spec={"secret": "admin"})
    operator = run_operator(registry, settings=settings)
    secret(cluster, "admin", "B")
    gate.wait_reached()
    operator.stop()
    secret(cluster, "admin", "A")
    assert reasons(report_of(cluster)) == {"read": "the Secret admin changed"}
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    assert [call.text for call in calls] == ["A", "B", "A"]


def test_a_handler_on_one_field_follows_an_edit_to_what_it_picks_by(cluster, registry, run_operator, calls):
    @hookop.on.change("widgets", id="size", field="spec.size", related=BY_NAME)
    def size(related):
        calls.add("size", text=texts(related))

    hookop.on.change("widgets", id="unset", field="spec.unset", related=BY_NAME)(lambda: calls.add("unset"))
    for name in "ab":
        secret(cluster, name, name)
    cluster.create("widgets", "w", spec={"secret": "a", "size": 1})
    run_operator(registry).stop()
    cluster.patch("widgets", "w", spec={"secret": "b"})
    assert list(reasons(report_of(cluster))) == ["size/spec.size"]
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"other": 1})
    cluster.wait_converged("widgets", "w")
    assert [(call.handler, call.text) for call in calls] == [("size", "a"), ("size", "b")]


def test_a_picked_field_ends_a_wait_and_revives_a_failure_and_other_fields_do_not(
    cluster, registry, run_operator, calls, caplog
):
    @hookop.on.change("widgets", id="grant", related={"gadgets": lambda: {"names": ["g"], "field": "status.phase"}})
    def grant(related):
        calls.add("grant")
        phase = related["gadgets"]["g"].status.get("phase")
        if phase != "ready":
            raise hookop.PermanentError(phase) if phase else hookop.TemporaryError("not yet", delay=3600)

    def set_status(**status):
        cluster.patch("gadgets", "g", status=status)

    cluster.create("gadgets", "g")
    cluster.create("widgets", "w")
    run_operator(registry)
    wait_for_state(cluster, "grant", "retrying")
    assert logged(caplog, "not yet") == "Next try in 3600s: not yet"
    set_status(phase="broken")
    wait_for_state(cluster, "grant", "failed")
    set_status(phase="ready")
    assert report_of(cluster).state != "failed"
    cluster.wait_converged("widgets", "w")
    set_status(heartbeat=1)
    cluster.patch("gadgets", "g", spec={"size": 2})
    cluster.wait_converged("widgets", "w")
    assert len(calls) == 3


def test_a_bad_pick_fails_its_handler_alone_until_it_is_mended(cluster, registry, run_operator, reader, calls):
    hookop.on.change("widgets", id="other")(lambda: calls.add("other"))
    hookop.on.change("widgets", id="gold", labels={"a": "b"}, related={"secrets": lambda spec: spec["x"]})(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w", spec={"secret": 5})
    assert wait_for_state(cluster, "read", "failed").attempts.error.startswith("related secrets: give a name")
    cluster.patch("widgets", "w", spec={"secret": "admin"})
    cluster.wait_converged("widgets", "w")
    assert reader() == [""] and len(calls.of("other")) == 2


def test_cleanup_and_resume_read_them_and_kwargs_do_not(cluster, registry, run_operator, calls):
    @hookop.on.change("widgets", id="both", related=BY_NAME)
    @hookop.on.delete("widgets", id="both")
    def both(related, reason):
        calls.add(reason, text=texts(related))
        if reason == "delete" and texts(related) != "right":
            raise hookop.TemporaryError("wrong password", delay=600)

    hookop.on.resume("widgets", id="resume", related=BY_NAME)(lambda related: calls.add("resume", text=texts(related)))
    hookop.on.create("widgets", id="all", related=BY_NAME)(lambda **kwargs: calls.add("all", names=set(kwargs)))
    secret(cluster, "admin", "wrong")
    cluster.create("widgets", "w", spec={"secret": "admin"})
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    wait_for_state(cluster, "both", "retrying")
    secret(cluster, "admin", "right")
    cluster.wait_gone("widgets", "w")
    assert [call.text for call in calls.of("delete")] == ["wrong", "right"] and calls.of("resume")[0].text == "wrong"
    assert "spec" in calls.of("all")[0].names and "related" not in calls.of("all")[0].names


def test_a_secret_shows_neither_in_errors_nor_by_a_digest_that_could_be_guessed(
    cluster, registry, run_operator, caplog
):
    @hookop.on.change("widgets", id="first")
    def first():
        return "a result, so that the next handler gets a later state of the object"

    @hookop.on.change("widgets", id="leak", related=BY_NAME, backoff=600)
    def leak(related):
        raise ValueError(f"cannot log in with {texts(related)}")

    secret(cluster, "admin", "hunter2-hunter2")
    run_operator(registry)
    uid = cluster.create("widgets", "w", spec={"secret": "admin"})["metadata"]["uid"]
    assert "cannot log in with" in wait_for_state(cluster, "leak", "retrying").attempts.error
    stored, body = annotations(cluster.get("widgets", "w"))[PROGRESS], cluster.get("secrets", "admin")
    assert "hunter2" not in stored + "".join(caplog.messages)

    def guess(salt):
        return digest("", [digest(salt, essence(body))]) in stored

    assert guess(body["metadata"]["uid"]) and not guess(uid) and not guess("")


def test_more_picks_than_can_be_listed_are_followed_all_the_same(cluster, registry, run_operator, reader):
    names = [f"secret-with-a-long-name-{number}" for number in range(300)]
    cluster.create("widgets", "w", spec={"secret": names})
    run_operator(registry)
    assert report_of(cluster).unchecked == [
        "Related secrets were not checked: too many are picked to list them on the object."
    ]
    secret(cluster, names[150], "1")
    wait_until(lambda: reader() == ["", "1"], "a second run")


def test_a_handler_that_keeps_changing_what_it_picks_is_slowed_down(cluster, registry, run_operator, calls, caplog):
    @hookop.on.change("widgets", id="loop", related={"secrets": lambda name: name})
    def loop(name, spec):
        calls.add(name)
        if spec.get("restless"):
            secret(cluster, name, str(len(calls)))

    run_operator(registry)
    cluster.create("widgets", "w", spec={"restless": True})
    assert "(the Secret w changed); the next such run waits" in logged(caplog, "times in a row for its inputs")
    cluster.patch("widgets", "w", spec={"restless": False})
    cluster.wait_converged("widgets", "w")


def test_a_pick_of_status_hears_that_the_object_has_become_ready(cluster, registry, run_operator):
    hookop.on.sync("gadgets", id="work", children={"jobs.batch": "Recreate"})(lambda: [job(1), hookop.WHEN_READY])

    @hookop.on.change("widgets", id="grant", related={"gadgets": lambda: {"names": ["g"], "field": "status"}})
    def grant(related):
        if conditions(related["gadgets"]["g"])["Ready"]["status"] != "True":
            raise hookop.TemporaryError("its gadget is not ready", delay=3600)

    settings = hookop.OperatorSettings()
    settings.persistence.health = True
    run_operator(registry, settings=settings)
    cluster.create("gadgets", "g")
    cluster.wait_for("gadgets", "g", lambda body: "Job migrate" in conditions(body)["Ready"]["message"])
    cluster.create("widgets", "w")
    wait_for_state(cluster, "grant", "retrying")
    complete_job(cluster)
    cluster.wait_for("gadgets", "g", lambda body: conditions(body)["Ready"]["status"] == "True")
    cluster.wait_converged("widgets", "w")


def test_cleanup_that_keeps_changing_what_it_picks_is_slowed_down(cluster, registry, run_operator, calls, caplog):
    @hookop.on.delete("widgets", id="revoke", related={"secrets": lambda name: name})
    def revoke(name):
        calls.add("revoke")
        secret(cluster, name, str(len(calls)))
        raise hookop.TemporaryError("the server is down", delay=600)

    run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    wait_until(lambda: len(calls) >= 20 or any("times in a row" in each for each in caplog.messages))
    assert len(calls) < 20, "no wait and no warning"


def test_an_empty_namespace_in_a_pick_settles(cluster, registry, run_operator, audit):
    picks = {"secrets": lambda spec: {"names": ["admin"], "namespace": spec["namespace"]}}
    hookop.on.change("widgets", id="read", related=picks)(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w", spec={"namespace": ""})
    for _ in range(5):
        pass_a_marker(cluster, spec={"namespace": cluster.namespace})
    assert len(audit.writes("widgets", "w")) < 5
