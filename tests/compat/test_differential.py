"""The same operator files, flags and story under real kopf and under hookop.

Every call and every object must be the same under both, but for what a test here names.
Each of those is in docs/guides/migrating-from-kopf.md.
"""

import itertools
import json

import pytest

from tests.compat.scenario import play
from tests.support.frameworks import Stage

DIFFERING = {"seen", "check", "login", "regauged"}
SAME = {
    *("startup", "cleanup", "provision", "announce", "resized", "toothed", "dismantle", "configured", "phased"),
    "resumed",
    *("steps/one", "steps/two", "steps/three", "flaky", "refusing", "limited", "late", "excused", "fatal"),
    *("absent", "asked", "small", "holding", "big", "either", "transition", "tick", "polite", "stubborn"),
}


@pytest.fixture(scope="module")
def kopf(control_plane, kinds, tmp_path_factory):
    return play("kopf", control_plane, tmp_path_factory.mktemp("kopf"))


@pytest.fixture(scope="module")
def ours(control_plane, kinds, tmp_path_factory):
    return play("hookop", control_plane, tmp_path_factory.mktemp("hookop"))


def calls(story, handler, name=None):
    return [call for call in story.calls if call["handler"] == handler and name in (None, call["name"])]


def unrepeated(items):
    return [item for item, _ in itertools.groupby(items)]


# One test, so that parallel workers do not each play the story.
def test_one_operator_does_the_same_under_both_but_for_the_listed_differences(kopf, ours):
    assert {call["handler"] for call in kopf.calls} == {call["handler"] for call in ours.calls} == SAME | DIFFERING
    assert {each: calls(ours, each) for each in SAME} == {each: calls(kopf, each) for each in SAME}
    assert ours.objects == kopf.objects
    for seen in ("events", "admitted", "warnings", "probe", "exit"):
        assert getattr(ours, seen) == getattr(kopf, seen)
    for name in ("dry", "refused", "full"):  # other calls came from waiting for the webhooks
        assert calls(ours, "check", name) == calls(kopf, "check", name) != []
    for handler in ("seen", "login"):  # how often depends on the framework's own writes and clients
        assert unrepeated(calls(ours, handler)) == unrepeated(calls(kopf, handler))

    sub_handlers_finish_before_the_next_handler(kopf, ours)
    a_watched_status_field_wakes_only_its_own_handler(kopf, ours)
    settings_without_effect_are_each_named_once(ours)


def sub_handlers_finish_before_the_next_handler(kopf, ours):
    def order(story):
        return [call["handler"] for call in story.calls if call["name"] == "plain"][:6]

    assert order(kopf) == ["provision", "announce", "steps/one", "resized", "steps/two", "steps/three"]
    assert order(ours) == ["provision", "announce", "steps/one", "steps/two", "steps/three", "resized"]


def a_watched_status_field_wakes_only_its_own_handler(kopf, ours):
    assert (len(calls(kopf, "regauged", "phasing")), len(calls(ours, "regauged", "phasing"))) == (2, 0)
    assert calls(ours, "regauged", "patching") == calls(kopf, "regauged", "patching") != []


def settings_without_effect_are_each_named_once(ours):
    messages = [json.loads(line)["message"] for line in ours.log.splitlines()]
    assert sorted(text.partition(" has no effect")[0] for text in messages if " has no effect" in text) == [
        "After the takeover, what settings.persistence.diffbase_storage leaves out",
        "settings.admission.managed",
        "settings.networking.error_backoffs",
        "settings.peering.priority",
    ]


@pytest.mark.usefixtures("kinds")
@pytest.mark.parametrize("framework", ["kopf", "hookop"])
def test_a_program_embeds_its_operator_and_tests_it_with_kopf_runner(cluster, tmp_path, framework):
    cluster.create("bolts", "bolt", spec={})
    stage = Stage(cluster, tmp_path)
    with stage.python(framework, "embedded.py", cluster.namespace) as program:
        assert program.process.wait(120) == 0
    assert stage.calls() == [
        *({"handler": "met", "name": "bolt", "way": way} for way in ("run", "operator", "tasks")),
        {"handler": "met", "name": "bolt", "way": None},
        {"handler": "runner", "name": None, "code": 0, "error": None, "logged": True},
    ]
