"""Each of the storm's checks passes a true record, and fails a doctored one."""

import pytest

from tests.chaos import checks
from tests.chaos.releases import RELEASES, on_change

A, B = {"a": 0, "b": 0}, {"a": 1, "b": 1}


def entry(work, event="succeeded", value=None, **fields):
    usual = {"name": "w", "time": 0, "seq": 1, "release": 0, "pid": 1}
    return usual | {"work": work, "event": event, "value": value} | fields


def handled(spec, *, but=None, release=0, **fields):
    return [
        entry(work, event, spec["b"] if work == "field" else spec, release=release, **fields)
        for work in on_change(release)
        for event in ("started", "succeeded")
        if work != but
    ]


def widget(spec):
    return {"metadata": {"name": "w", "uid": "u"}, "spec": spec, "status": {"threaded": spec}}


def child(spec, owner="u"):
    return {"metadata": {"ownerReferences": [{"uid": owner}]}, "data": {key: str(spec[key]) for key in spec}}


def is_early(journal, spec, *, seq=1, release=0, children=None):
    """Whether a "converged" is, that was read between the times 5 and 6."""
    ids = frozenset({*on_change(release).values(), RELEASES[release]["sync"]})
    return bool(checks.early_verdicts(journal, [checks.Sample(widget(spec), seq, ids, 5, 6, children)]))


@pytest.mark.parametrize("work", on_change(0))
def test_a_handler_that_missed_the_last_edit_is_found(work):
    assert checks.pairs_on_an_old_spec(handled(A) + handled(B, seq=2), [widget(B)], {"w": 2}, 0) == []
    journal = handled(A) + handled(B, seq=2, but=work)
    assert checks.pairs_on_an_old_spec(journal, [widget(B)], {"w": 2}, 0) == [("w", work)]
    assert is_early(journal, B, seq=2)


def test_only_an_object_that_is_as_it_was_created_needs_no_update_handler():
    assert not is_early(handled(A, but="notify"), A)
    assert is_early(handled(A, but="notify") + handled(B, but="notify"), B)


def test_a_lost_result_is_found():
    body = widget(B) | {"status": {"threaded": A}}
    assert checks.pairs_on_an_old_spec(handled(B), [body], {"w": 1}, 0) == [("w", "the result in status")]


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
    assert not is_early([*met, entry("index", "succeeded", A, release=1)], A, release=1)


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
    backup, cleanup = entry("backup"), entry("cleanup")
    assert checks.skipped_cleanups([*handled(A), backup, cleanup], {"w"}) == []
    assert checks.skipped_cleanups(handled(A), set()) == []
    for end in ([], [backup], [cleanup], [backup, entry("cleanup", "started")], [backup, cleanup, *handled(B)]):
        assert checks.skipped_cleanups(handled(A) + end, {"w"}) == ["w"]


def test_handlers_at_once_and_a_process_that_comes_back_are_found():
    assert checks.overlaps(handled(A, pid=1) + handled(B, pid=2)) == []
    journal = [entry("field", "started"), entry("field", "overlapped", pid=2), entry("field")]
    assert checks.overlaps(journal) == journal[1:]
