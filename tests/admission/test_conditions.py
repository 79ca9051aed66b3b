"""Objects that no handler can match are not sent to the stamp."""

import pytest

import hookop
from hookop.testing import ApiError
from tests.support.objects import PROGRESS, SEQ, annotations

MINE = {"mine": "yes"}
AWKWARD = 'a "quoted" \\ line\n\x01 😀'


def test_only_what_some_handler_can_match_is_stamped_and_only_once(cluster, registry, run_operator):
    hookop.on.update("configmaps", id="both", labels={"mine": "yes", "tier": hookop.PRESENT})(lambda: None)
    hookop.on.update("configmaps", id="other", labels={"also": "yes", "not": hookop.ABSENT})(lambda: None)
    hookop.on.delete("configmaps", id="noted", annotations={"note": AWKWARD}, labels={"a": bool})(lambda: None)
    hookop.on.event("configmaps", id="keeps_no_state")(lambda: None)
    hookop.on.update("secrets", id="asks", labels={"mine": lambda value: value is None})(lambda: None)
    run_operator(registry, failure_policy="Fail")

    def seq(resource="configmaps", **metadata):
        body = {"metadata": {"name": "dry", **metadata}}
        return annotations(cluster.request("POST", cluster.url(resource), body, query={"dryRun": "All"})).get(SEQ)

    assert seq(labels=MINE | {"tier": ""}) == seq(labels={"also": "yes"}) == seq(annotations={"note": AWKWARD}) == "1"
    assert seq(labels=MINE | {"tier": "", "also": "yes"}) == seq("secrets") == "1"
    assert {seq(), seq(labels=MINE), seq(labels={"also": "yes", "not": ""}), seq(annotations={"note": "a"})} == {None}


def test_other_objects_do_not_wait_for_an_operator_that_is_down(cluster, registry, run_operator):
    for kind in ("configmaps", "widgets"):
        hookop.on.update(kind, id="deploy", labels=MINE)(lambda: None)
    run_operator(registry, failure_policy="Fail").stop()
    for kind in ("configmaps", "widgets"):
        cluster.create(kind, "theirs")
        assert not annotations(cluster.patch(kind, "theirs", metadata={"labels": {"mine": "no"}}))
        with pytest.raises(ApiError, match="failed calling webhook"):
            cluster.patch(kind, "theirs", metadata={"labels": MINE})


def test_an_object_that_leaves_a_filter_and_comes_back_keeps_its_progress_and_misses_no_edit(
    cluster, registry, run_operator
):
    seen = []

    @hookop.on.create("widgets", labels=MINE)
    @hookop.on.update("widgets", labels=MINE)
    def deploy(reason, spec):
        seen.append((reason, spec["size"]))

    run_operator(registry)
    assert not annotations(cluster.create("widgets", "w", spec={"size": 1}))
    assert annotations(cluster.patch("widgets", "w", metadata={"labels": MINE}))[SEQ] == "1"
    cluster.wait_converged("widgets", "w")
    assert annotations(cluster.patch("widgets", "w", metadata={"labels": None}))[SEQ] == "2"
    left = cluster.wait_for("widgets", "w", lambda body: "ignored" in annotations(body)[PROGRESS])
    bare = {"metadata": {"name": "w", "resourceVersion": left["metadata"]["resourceVersion"]}, "spec": {"size": 2}}
    replaced = cluster.request("PUT", cluster.url("widgets", "w"), left | bare)
    assert annotations(replaced)[PROGRESS] == annotations(left)[PROGRESS]
    cluster.patch("widgets", "w", metadata={"labels": MINE})
    cluster.wait_converged("widgets", "w")
    assert seen == [("create", 1), ("update", 2)]
