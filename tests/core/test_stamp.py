import json

import pytest

from hookop.core import storage
from hookop.core.annotations import Identity
from hookop.core.documents import merged
from hookop.core.progress import Progress
from hookop.core.stamp import stamp
from tests.support.objects import FINALIZER, PROGRESS, SEQ

FIELD_SEQS, RERUN = "hookop.dev/field-seqs", "hookop.dev/rerun"


def widget(spec=None, annotations=None, **metadata):
    return {"kind": "Widget", "metadata": {"uid": "u", "annotations": annotations or {}, **metadata}, "spec": spec}


def progress(writes, uid="u"):
    return storage.dump(Progress(uid=uid), writes)


def after_stamp(old, new, fields=()):
    return merged(new["metadata"]["annotations"], stamp(Identity(), fields, old, new).annotations)


def test_creation_counts_one_and_drops_what_was_copied():
    new = widget({"a": 1}, {SEQ: "9", PROGRESS: progress(3), RERUN: "x", "acme.hookop.dev/seq": "4"})
    stamped = after_stamp(None, new, [("spec", "a"), ("spec", "unset")])
    assert stamped == {SEQ: "1", FIELD_SEQS: '{"spec.a":1}', "acme.hookop.dev/seq": "4"}


@pytest.mark.parametrize(
    ("old_seq", "new_value", "expected"),
    [
        ("4", 1, "4"),
        ("4", 2, "5"),
        ("4", True, "5"),
        (None, 2, "1"),
        (None, 1, None),
        ("-1", 2, "1"),
        ("9" * 5000, 2, "1"),
    ],
    ids=lambda value: str(value)[:5],
)
def test_an_update_counts_on_from_the_old_object_if_the_essence_differs(old_seq, new_value, expected):
    old = widget({"a": 1}, {SEQ: old_seq} if old_seq else {})
    assert after_stamp(old, widget({"a": new_value}, {SEQ: "100"})).get(SEQ) == expected


def test_each_field_counts_its_own_changes_and_unknown_ones_are_kept():
    old = widget({"a": 1, "b": 1}, {FIELD_SEQS: '{"spec.a":2,"spec.b":3,"spec.retired":7}'})
    stamped = after_stamp(old, widget({"a": 2, "b": 1}), [("spec", "a"), ("spec", "b")])
    assert json.loads(stamped[FIELD_SEQS]) == {"spec.a": 3, "spec.b": 3, "spec.retired": 7}


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        (progress(5), None, "old"),
        (progress(5), progress(4), "old"),
        (progress(5), "garbage", "old"),
        (progress(5), progress(9, uid="another"), "old"),
        (progress(5), progress(6), "new"),
        (progress(5), '{"v":99}', "new"),
        (progress(5, uid="another"), None, "new"),
        ("garbage", None, "new"),
        ('{"v":99}', None, "new"),
    ],
)
def test_of_two_progress_values_the_later_readable_one_stays(old, new, kept):
    before, after = widget(annotations={PROGRESS: old}), widget(annotations={PROGRESS: new} if new else {})
    assert after_stamp(before, after).get(PROGRESS) == (old if kept == "old" else new)
    assert bool(stamp(Identity(), (), before, after).warnings) == (kept == "old")


@pytest.mark.parametrize(("terminating", "restored"), [(None, FINALIZER), ("now", None)])
def test_the_finalizer_is_put_back_unless_the_object_is_terminating(terminating, restored):
    old = widget(finalizers=[FINALIZER], deletionTimestamp=terminating)
    assert stamp(Identity(), (), old, widget()).finalizer == restored
