"""What an operator costs the API server, counted in its audit log."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import hookop
from hookop.reconciler.reconciler import Reconciler
from hookop.testing import wait_until
from tests.support.objects import SEQ, annotations, logged, pass_a_marker


@pytest.fixture(autouse=True)
def patient_reconciler(monkeypatch):
    """On a busy machine a quick pass could outlast the time after which its progress so far is stored."""
    monkeypatch.setattr("hookop.reconciler.reconciler.PATIENCE", 60)


def five_handlers(resource, result=None):
    for number in range(5):

        @hookop.on.create(resource, id=f"h{number}")
        @hookop.on.update(resource, id=f"h{number}")
        async def handler():
            return result


@pytest.mark.parametrize(
    ("resource", "webhook", "result", "expected"),
    [
        ("widgets", True, None, ["patch"]),
        ("widgets", True, "done", ["patch status", "patch"]),
        ("gadgets", True, "done", ["patch"]),
        ("widgets", False, None, ["patch", "patch"]),
    ],
    ids=["stamped", "results in a subresource", "results in the object", "unstamped"],
)
def test_the_writes_that_one_edit_costs(cluster, registry, run_operator, audit, resource, webhook, result, expected):
    five_handlers(resource, result)
    run_operator(registry, webhook=webhook)
    cluster.create(resource, "w", spec={"size": 1})
    cluster.wait_converged(resource, "w")
    before = len(audit.writes(resource, "w"))
    cluster.patch(resource, "w", spec={"size": 2})
    cluster.wait_converged(resource, "w")
    pass_a_marker(cluster, resource)
    assert audit.writes(resource, "w")[before:] == expected


@pytest.mark.parametrize(
    ("result", "when", "condition", "closed"),
    [
        (None, None, False, True),
        ("done", None, False, True),
        (None, lambda: True, False, False),
        (None, None, True, False),
    ],
    ids=["plain", "results", "a filter's function", "a condition"],
)
def test_a_pass_is_closed_by_its_writes_answer_unless_something_needs_the_next_call(
    cluster, registry, run_operator, monkeypatch, result, when, condition, closed
):
    outcomes, close = [], Reconciler.close
    monkeypatch.setattr(Reconciler, "close", lambda *given: outcomes.append(close(*given)) or outcomes[-1])
    hookop.on.create("widgets", id="only", when=when)(lambda: result)
    settings = hookop.OperatorSettings()
    settings.persistence.condition = condition
    run_operator(registry, settings=settings)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    pass_a_marker(cluster, "widgets")
    if closed:
        wait_until(lambda: outcomes)
    assert set(outcomes) == ({True} if closed else set())


def test_an_idle_operator_writes_nothing_through_new_watches_and_a_restart(cluster, registry, run_operator, audit):
    five_handlers("widgets")
    hookop.on.resume("widgets")(lambda: None)
    settings = hookop.OperatorSettings()
    settings.watching.server_timeout = 1
    first = run_operator(registry)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    first.stop()
    assert audit.writes("widgets") == ["patch"]

    second = run_operator(registry, settings=settings)
    requests = []
    second._manager.process.client._on_response = lambda server, method, code: requests.append(method)
    cluster.patch("widgets", "w", subresource="status", status={"noise": 1})
    wait_until(lambda: requests.count("GET") >= 2, "two more watches")
    assert set(requests) == {"GET"}
    assert audit.writes("widgets") == ["patch"]


def test_an_object_that_no_filter_matches_gets_no_write(cluster, registry, run_operator, audit):
    wanted = {"managed": "yes"}
    for decorator in (hookop.on.create, hookop.on.update, hookop.on.delete):
        decorator("widgets", labels=wanted, id=decorator.__name__)(lambda: "done")
    run_operator(registry)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.patch("widgets", "w", spec={"size": 2})
    pass_a_marker(cluster, metadata={"labels": wanted})
    assert audit.writes("widgets", "w") == []
    assert audit.writes("widgets")


def test_stamps_have_no_gaps_under_concurrent_edits_and_cannot_be_forged(cluster, registry, run_operator):
    five_handlers("widgets")
    run_operator(registry)
    cluster.create("widgets", "w", metadata={"annotations": {SEQ: "77"}}, spec={"n": -1})
    with ThreadPoolExecutor(10) as pool:
        edited = list(pool.map(lambda n: cluster.patch("widgets", "w", spec={"n": n}), range(20)))
    assert sorted(int(annotations(body)[SEQ]) for body in edited) == list(range(2, 22))
    assert annotations(cluster.patch("widgets", "w", metadata={"annotations": {SEQ: "1"}}))[SEQ] == "21"


def test_an_object_whose_status_never_rests_still_converges(cluster, registry, run_operator):
    five_handlers("widgets", "done")
    hookop.on.delete("widgets")(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w", spec={"size": 1})
    converged = []

    def churn():
        for beat in range(100_000):
            if converged:
                return
            cluster.patch("widgets", "w", subresource="status", status={"beat": beat})

    with ThreadPoolExecutor(2) as pool:
        try:
            for _ in range(2):
                pool.submit(churn)
            cluster.patch("widgets", "w", spec={"size": 2})
            body = cluster.wait_converged("widgets", "w")
        finally:
            converged.append(True)
    assert body["status"]["h4"] == "done"


def test_sub_handlers_that_each_set_a_key_cost_two_writes_in_all(cluster, registry, run_operator, audit, monkeypatch):
    monkeypatch.setattr("hookop.reconciler.reconciler.PATIENCE", 60)

    @hookop.on.create("widgets", id="parent")
    async def parent():
        async def step(patch, param):
            patch.status.setdefault("steps", {})[f"step-{param}"] = "x" * 100

        for number in range(200):
            hookop.register(step, id=str(number), param=number)

    run_operator(registry)
    cluster.create("widgets", "w")
    assert len(cluster.wait_converged("widgets", "w")["status"]["steps"]) == 200
    assert audit.writes("widgets") == ["patch status", "patch"]


@pytest.mark.parametrize("filtered", [("create", "delete"), ("delete",)])
def test_two_copies_with_one_name_and_other_filters_stop_fighting_and_name_the_remedy(
    cluster, run_operator, audit, calls, caplog, filtered
):
    for team in "ab":
        own = hookop.OperatorRegistry()
        for kind in ("create", "delete"):
            labels = {"team": team} if kind in filtered else None
            getattr(hookop.on, kind)("widgets", id=kind, labels=labels, param=(kind, team), registry=own)(
                lambda param: calls.add(param)
            )
        run_operator(own, webhook=False)
    cluster.create("widgets", "w", metadata={"labels": {"team": "a"}})
    assert "--name" in logged(caplog, "Not released again")
    cluster.wait_for("widgets", "w", lambda body: body.metadata["finalizers"])
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert calls.of(("delete", "a")) and len(audit.writes("widgets")) < 60


def test_an_object_that_was_left_to_a_twin_can_be_deleted_when_the_twin_is_gone(
    cluster, run_operator, caplog, monkeypatch
):
    monkeypatch.setattr("hookop.reconciler.in_flight.ANOTHERS_CLEANUP_SECONDS", 0.5)
    operators = {}
    for team in "ab":
        own = hookop.OperatorRegistry()
        hookop.on.delete("widgets", id="delete", labels={"team": team}, registry=own)(lambda: None)
        operators[team] = run_operator(own, webhook=False)
    cluster.create("widgets", "w", metadata={"labels": {"team": "a"}})
    logged(caplog, "Not released again")
    cluster.wait_for("widgets", "w", lambda body: body.metadata["finalizers"])
    operators["a"].stop()
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert logged(caplog, "Released without cleanup")
