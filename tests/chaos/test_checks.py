"""Each of the storm's checks passes a true record, and fails a doctored one."""

import pytest

from tests.chaos import checks
from tests.chaos.releases import GRANTS_AT_ONCE, RELEASES, REVISIONS, SECRETS, on_change, result_of

A, B = {"a": 0, "b": 0}, {"a": 1, "b": 1}
OLD = result_of("old", 0)


def writes(values):
    """By the time at which each began, which is also its version. Each took a tenth of a second."""
    return [checks.Write(value, time, time + 0.1, time) for time, value in values.items()]


def rotated(passwords=None):
    return dict.fromkeys(SECRETS, writes({-1: "old"} | (passwords or {})))


def entry(work, event="succeeded", value=None, **fields):
    usual = {"name": "w", "time": 0, "seq": 1, "release": 0, "pid": 1, "result": None, "version": 0, "watched": 0}
    return usual | {"work": work, "event": event, "value": value} | fields


def handled(spec, *, but=None, release=0, password="old", only=None, **fields):
    fields |= {"release": release, "result": result_of(password, release)}
    return [
        entry(work, event, spec["b"] if work == "field" else spec, **fields)
        for work in only or on_change(release)
        for event in ("started", "succeeded")
        if work != but
    ]


def widget(spec, result=OLD):
    return {"metadata": {"name": "w", "uid": "u"}, "spec": spec, "status": {"threaded": spec, "login": result}}


def child(spec, owner="u"):
    return {"metadata": {"ownerReferences": [{"uid": owner}]}, "data": {key: str(spec[key]) for key in spec}}


def is_early(journal, spec, *, seq=1, release=0, children=None, password="old", rotations=None):
    """Whether a "converged" is, whose object was read between the times 5 and 6, and its Secret before 8."""
    ids = frozenset({*on_change(release).values(), RELEASES[release]["sync"]})
    sample = checks.Sample(widget(spec, result_of(password, release)), seq, ids, REVISIONS[release], 5, 6, 8, children)
    return bool(checks.early_verdicts(journal, [sample], rotated(rotations)))


def left_behind(journal, body, *, seq=1, release=0, rotations=None):
    return [work for _, work in checks.pairs_left_behind(journal, [body], {"w": seq}, release, rotated(rotations))]


@pytest.mark.parametrize("work", on_change(0))
def test_a_handler_that_missed_the_last_edit_is_found(work):
    assert left_behind(handled(A) + handled(B, seq=2), widget(B), seq=2) == []
    journal = handled(A) + handled(B, seq=2, but=work)
    assert left_behind(journal, widget(B), seq=2) == [work]
    assert is_early(journal, B, seq=2)


def test_only_an_object_that_is_as_it_was_created_needs_no_update_handler():
    assert not is_early(handled(A, but="notify"), A)
    assert is_early(handled(A, but="notify") + handled(B, but="notify"), B)


def test_a_lost_result_is_found():
    for body in (widget(A) | {"spec": B}, widget(B, result_of("new", 0))):
        assert left_behind(handled(B), body) == ["the result in status"]


def test_a_missed_rotation_revision_or_result_is_found():
    body, rotations = widget(A, result_of("new", 0)), {1: "new"}
    login, grant = (handled(A, password="new", only=[work]) for work in ("login", "grant"))
    assert left_behind(handled(A) + login + grant, body, rotations=rotations) == []
    assert left_behind(handled(A) + login, body, rotations=rotations) == ["grant"]
    assert left_behind(handled(A), widget(A), rotations=rotations) == ["login"]
    assert left_behind(handled(A), widget(A), release=3) == []
    assert left_behind(handled(A) + handled(A, release=1, only=["index"]), widget(A), release=1) == ["login"]


@pytest.mark.parametrize("meanwhile", [{"password": "new"}, {"release": 1}])
def test_a_login_that_was_cut_short_on_an_input_that_went_back_is_found(meanwhile):
    journal = handled(A) + handled(A, only=["login"], **meanwhile)[:1]
    assert "login" in left_behind(journal, widget(A))
    assert is_early(journal, A)
    assert not is_early(journal + handled(A, only=["login"]), A)


def test_converged_is_early_unless_the_secret_was_as_handled_at_some_time_before_the_verdict():
    assert is_early(handled(A), A, rotations={4: "new"})
    assert not is_early(handled(A), A, rotations={4.95: "new"})  # its reply came after the read began
    assert not is_early(handled(A), A, rotations={4: "new", 7: "old"})
    assert is_early(handled(A), A, rotations={4: "new", 9: "old"})
    assert not is_early(handled(A, password="new"), A, password="new", rotations={4: "new"})


def test_converged_is_early_if_the_secret_went_back_only_after_a_login_had_begun():
    journal = handled(A) + handled(A, only=["login"], password="new", time=6.5)[:1]
    assert is_early(journal, A, rotations={4: "new", 7: "old"})
    assert not is_early(journal, A, rotations={5.5: "new", 7: "old"})


def test_converged_is_early_on_the_old_revision_once_its_successor_has_run_a_handler():
    journal = handled(A) + handled(A, release=1, only=["index"])
    assert is_early(journal, A, release=1)
    assert not is_early(journal + handled(A, release=1, only=["login", "grant"]), A, release=1)


def test_a_start_out_of_turn_is_found():
    started, succeeded = handled(A, only=["login"])
    grant, revoke = handled(A, only=["grant"])[0], entry("revoke", "started")
    assert checks.starts_out_of_turn([started, succeeded, grant, entry("backup"), revoke]) == []
    others = [{"event": "failed"}, {"value": B}, {"result": "another"}, {"release": 1}, {"name": "another"}]
    for before in ([], [succeeded, started], *([succeeded | other] for other in others)):
        assert checks.starts_out_of_turn([*before, grant]) == [grant]
    for before in ([], [entry("backup", "started")], [entry("backup", "failed")]):
        assert checks.starts_out_of_turn([*before, revoke]) == [revoke]


def test_a_call_too_many_in_one_process_is_found():
    *full, last = (entry("grant", "started", name=f"w{number}") for number in range(GRANTS_AT_ONCE + 1))
    assert checks.starts_over_the_limit([*full, last]) == [last]
    assert checks.starts_over_the_limit([*full, last | {"pid": 2}]) == []
    for end in ("succeeded", "failed"):
        assert checks.starts_over_the_limit([*full, full[0] | {"event": end}, last]) == []


@pytest.mark.parametrize(("work", "event"), [("field", "started"), ("backup", "started"), ("sync", "answered")])
def test_a_start_in_a_pause_that_had_reached_the_process_is_found(work, event):
    def found(*before, **fields):
        start = entry(work, event, **{"time": 15, "version": 9} | fields)
        return start in checks.starts_in_a_pause([*before, start], {"w": writes({10: True, 12: True, 20: False})})

    assert found(version=10)
    assert found(entry(work, watched=10))
    assert not found(entry(work, watched=9), watched=10)  # the two may have crossed
    assert not found(entry(work, watched=10, pid=2))
    assert not found(version=10, time=20.05)


def test_converged_is_early_unless_it_was_true_at_some_time_of_the_read():
    assert not is_early(handled(A) + handled(B, time=5.5), B)
    assert not is_early(handled(A) + handled(B, time=5.5), A)
    assert is_early(handled(A) + handled(B, time=7), B)


def test_converged_is_early_on_progress_that_was_rolled_back():
    assert is_early(handled(A) + handled(B, seq=2, time=1), A)


def test_converged_is_early_after_a_stamped_revert():
    assert is_early(handled(A), A, seq=3)


def test_converged_is_early_while_a_handler_runs():
    assert is_early([*handled(A), entry("step2", "started", A)], A)


def test_converged_is_early_without_the_handlers_of_a_release_that_has_come_to_the_object():
    met = [*handled(A), entry("sync", "answered", release=1)]
    assert not is_early(met, A)
    assert is_early(met, A, release=1)
    assert is_early([*met, entry("index", "started", A, release=1)], A)
    assert not is_early(met + handled(A, release=1, only=["index", "login", "grant"]), A, release=1)


@pytest.mark.parametrize(
    ("spec", "children", "wrong"),
    [
        (A, {"w-main": child(A)}, []),
        (B, {"w-main": child(B), "w-extra": child(B)}, []),
        (B, {"w-main": child(B)}, ["w-extra"]),
        (A, {"w-main": child(A), "w-extra": child(A)}, ["w-extra"]),
        (A, {"w-main": child(B)}, ["w-main"]),
        (A, {"w-main": child(A, owner="another")}, ["w-main"]),
    ],
)
def test_a_child_that_is_missing_left_over_stale_or_disowned_is_found(spec, children, wrong):
    assert checks.wrong_children(widget(spec), children) == wrong
    assert is_early(handled(spec), spec, children=children) == bool(wrong)


def test_a_deletion_is_a_mistake_unless_the_last_answer_left_the_child_out():
    both, one = ["w-main", "w-extra"], ["w-main"]
    journal = [entry("sync", "answered", names, time=time) for time, names in {1: both, 3: one, 5: both}.items()]
    mistakes = [("w-extra", 0), ("w-extra", 2), ("w-main", 4), ("w-extra", 6)]
    assert checks.mistaken_deletions(journal, [("w-extra", 4), *mistakes]) == mistakes


def test_cleanup_that_was_left_out_unfinished_or_overtaken_is_found():
    ends = [entry(work) for work in ("backup", "cleanup", "revoke")]
    assert checks.skipped_cleanups(handled(A) + ends, {"w"}) == []
    assert checks.skipped_cleanups(handled(A), set()) == []
    for end in ([], ends[1:], ends[::2], ends[:2], [*ends[::2], entry("cleanup", "started")], ends + handled(B)):
        assert checks.skipped_cleanups(handled(A) + end, {"w"}) == ["w"]


def test_only_a_deletion_that_came_before_every_handler_excuses_a_missing_cleanup():
    journal = handled(A, time=5)
    assert checks.raced_with_the_finalizer(journal, {"w"}, {"w": 4}) == {"w"}
    assert checks.raced_with_the_finalizer(journal, {"w"}, {"w": 6}) == set()
    assert checks.raced_with_the_finalizer([*journal, entry("backup", time=7)], {"w"}, {"w": 4}) == set()


def test_two_processes_at_once_in_one_shard_are_found_though_a_shard_may_come_back():
    def shard_of(name):
        return name[0]

    assert checks.overlaps(handled(A, pid=1) + handled(B, pid=2) + handled(A, pid=1), shard_of) == []
    for other, found in (("w2", 1), ("x", 0)):
        journal = [entry("field", "started"), entry("field", "started", pid=2, name=other), entry("field")]
        assert checks.overlaps(journal, shard_of) == journal[2:] * found


def test_handlers_at_once_and_a_process_that_comes_back_are_found():
    assert checks.overlaps(handled(A, pid=1) + handled(B, pid=2)) == []
    journal = [entry("field", "started"), entry("field", "overlapped", pid=2), entry("field")]
    assert checks.overlaps(journal) == journal[1:]
