"""The parsers that are written here neither crash nor take more than linear time, whatever they are given.

FUZZ_EXAMPLES=5000 makes it a long search from a fresh seed, which also compares CPU times.
"""

import base64
import contextlib
import itertools
import json
import os
import re
import time
import zlib
from fnmatch import fnmatchcase
from pathlib import Path

import orjson
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hookop.controller.scope import WatchScope
from hookop.core import documents, storage
from hookop.core.annotations import MAX_ANNOTATION_BYTES, Identity, Rerun, read_field_seqs, read_seq
from hookop.core.documents import MAX_DEPTH, decode, structure_sizes
from hookop.core.essence import field_key, parse_field
from hookop.core.progress import Attempts, State
from hookop.core.resources import Resource
from hookop.core.stamp import stamp
from hookop.core.sync_status import SyncStatus
from hookop.core.verdict import status_of
from hookop.status.reports import ObjectReport
from tests.support.objects import PROGRESS

LONG = int(os.environ.get("FUZZ_EXAMPLES", "0"))
search = settings(max_examples=LONG or 40, derandomize=not LONG, database=None)

FRESH = itertools.count()
WIDGETS = Resource("test.example", "v1", "widgets")
SAMPLE = json.loads((Path(__file__).parent / "samples/progress-v1.json").read_text())
FAILING = Attempts(state=State.RETRYING, failures=2, started=1.5, ended=2.5, due=3.25, error="no")
SYNCED = json.loads(str(SyncStatus(uid=SAMPLE["uid"], seq=1, rerun="r", handlers={"h": FAILING}, awaited=("a",))))


def spelt(*pieces, most=8):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


JSON_PIECES = ("[", "]", "{", "}", '"', "\\", '\\"', ",", ":", "0", " ", "\n", "é", '"a":', "[]")
GLOB_PIECES = ("[", "]", "!", "*", "?", "-", "a", "z", "0", "^", "\\", "'", ".", "[!", "&")
strings = spelt(*JSON_PIECES)
values = st.recursive(
    st.integers(0, 9) | strings, lambda inner: st.lists(inner) | st.dictionaries(strings, inner), max_leaves=8
)
oddities = st.sampled_from([None, True, -1, 2**64 - 1, 1e308, "", "x", [], {}, [[]], ["a"] * 2000, nested(300)])


@st.composite
def damaged(draw, document):
    """The document with one part replaced or taken out."""
    if not isinstance(document, dict | list) or not document or draw(st.integers(0, 9)) == 0:
        return draw(oddities)
    copy = document.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if draw(st.integers(0, 9)) == 0:
        del copy[key]
    else:
        copy[key] = draw(damaged(copy[key]))
    return copy


def packed(content):
    return SAMPLE | {"packed": base64.b64encode(zlib.compress(json.dumps(content).encode())).decode()}


def widget(annotations):
    metadata = {"name": "w", "uid": SAMPLE["uid"], "annotations": annotations}
    return {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": metadata, "spec": {"size": 1}}


def use(annotations):
    """As the stamp and the REST routes do."""
    body = widget(annotations)
    orjson.dumps(stamp(Identity(), [("spec",)], body, widget({})).operations(widget({})))
    orjson.dumps(stamp(Identity(), [("spec",)], widget({PROGRESS: json.dumps(SAMPLE)}), body).operations(body))
    return ObjectReport.of(WIDGETS, body, status_of(body, Identity())).model_dump_json()


@search
@given(values, st.integers(1, 9))
def test_structure_is_counted_alike_wherever_the_pieces_end(value, piece):
    text = json.dumps(value, indent=1, ensure_ascii=False).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "_PIECE_BYTES", piece)
        *_, size = structure_sizes(text)
    assert size == len(re.sub(rb"\s", b"", re.sub(rb'"(?:[^"\\]|\\.)*"', b'""', text)))


@search
@given(values, values, values)
def test_the_cut_changes_nothing_beside_what_is_too_deep(before, inside, after):
    deep = b"[" * 2000 + orjson.dumps(inside) + b"]" * 2000
    first, middle, last = decode(b"[%s,%s,%s]" % (orjson.dumps(before), deep, orjson.dumps(after)))
    assert (first, last) == (before, after) and documents.deeper_than(middle, MAX_DEPTH)


@search
@given(damaged(SAMPLE) | damaged(SAMPLE).map(packed))
@example(SAMPLE | {"writes": 2**64 - 1})
@example(SAMPLE | {"bases": {key: {"value": nested(300)} for key in SAMPLE["bases"]}})
@example(SAMPLE | {"bases": {key: {"value": 1, "hidden": [[["a"] * 2000, "d"]]} for key in SAMPLE["bases"]}})
def test_progress_is_unreadable_or_can_be_used_and_stored_again(document):
    text = json.dumps(document)
    shown = json.loads(use({PROGRESS: text}))
    try:
        stored = storage.load(text)
    except storage.UnreadableProgressError:
        assert shown["state"] == "unreadable"
        return
    for base in stored.progress.bases.values():
        base.restore("u", {})
    assert storage.own_writes(text, stored.progress.uid) == stored.writes
    assert storage.load(storage.dump(stored.progress, stored.writes + 1)).writes == stored.writes + 1


@search
@given(damaged(SYNCED))
@example(SYNCED | {"seq": 1e308})
@example(SYNCED | {"rerun": nested(300)})
def test_a_sync_annotation_is_absent_or_can_be_used_and_stored_again(document):
    text = json.dumps(document)
    assert use({"hookop.dev/sync": text})
    if (parsed := SyncStatus.parse(text)) and parsed.uid:
        assert SyncStatus.parse(str(parsed)).handlers.keys() == parsed.handlers.keys()


@search
@given(st.text() | spelt(":", ",", " ", "*", "a", "9" * 100, *JSON_PIECES))
def test_any_text_is_a_trigger_and_a_counter(text):
    assert use({PROGRESS: json.dumps(SAMPLE)} | {f"hookop.dev/{key}": text for key in ("rerun", "seq", "field-seqs")})
    if rerun := Rerun.parse(text):
        assert 0 < len(rerun.token) <= 128 and Rerun.parse(str(rerun)).ids == rerun.ids


@search
@given(spelt(*GLOB_PIECES).filter(lambda glob: not glob.startswith("!")), st.text("az0-", min_size=1, max_size=3))
def test_a_glob_means_the_same_to_fnmatch_the_operator_and_the_api_server(glob, namespace):
    scope = WatchScope([], [glob])
    regex = re.fullmatch(r"\(false \|\| n\.matches\('([^'\\]*)'\)\)", scope.as_cel("n"))[1]
    covered = scope.covers({"metadata": {"namespace": namespace}})
    assert fnmatchcase(namespace, glob) == covered == bool(re.search(regex, namespace))


@search
@given(*[spelt(".", "\\", "a", most=5) | st.lists(spelt(".", "\\", "a", most=2), max_size=3)] * 2)
def test_field_paths_are_refused_or_have_keys_of_their_own(one, other):
    with contextlib.suppress(ValueError):
        paths = parse_field(one), parse_field(other)
        assert len(set(map(field_key, paths))) == len(set(paths))


def globbed(text):
    scope = WatchScope([], [f"{next(FRESH)}{text}"])  # or it might come from a cache
    return scope.as_cel("n"), scope.covers({"metadata": {"namespace": "a" * 63}})


# Each with what its text is made of, a size to repeat it up to, and the likeliest text to take quadratic time.
PARSERS = {
    "the cut": (lambda text: decode(b"[" * 2000 + text.encode()), JSON_PIECES, 2**19, ('"', '\\"', "")),
    "structure": (lambda text: max(structure_sizes(text.encode())), JSON_PIECES, 2**21, ('"', "\\", "")),
    "progress": (storage.load, JSON_PIECES, MAX_ANNOTATION_BYTES - 99, ("[", "[],", "0]")),
    "sync": (SyncStatus.parse, JSON_PIECES, MAX_ANNOTATION_BYTES - 99, ("[", "[],", "0]")),
    "counters": (lambda text: (read_seq(text), read_field_seqs(text)), JSON_PIECES, 2**17, ("", "0", "")),
    "rerun": (lambda text: str(Rerun.parse(text)), (":", ",", " ", "a", "*"), 2**20, (":", " ,", "")),
    "globs": (globbed, (*GLOB_PIECES, ","), 2**14, ("", "[", "")),
    "fields": (lambda text: field_key(parse_field(text)), (".", "\\", "a"), 2**19, ("", "a.", "a")),
}


def cpu_seconds(parse, shape, size):
    head, unit, tail = shape
    text, started = head + unit * (size // len(unit)) + tail, time.process_time()
    with contextlib.suppress(ValueError):  # a refusal; all else is a crash
        parse(text)
    return time.process_time() - started


@pytest.mark.parametrize("name", PARSERS)
@pytest.mark.timeout(3000 if LONG else 60)
def test_a_long_repetitive_text_takes_linear_time(name):
    """In the short form, what fails a quadratic parser is the test's timeout."""
    parse, pieces, size, suspect = PARSERS[name]
    cpu_seconds(parse, suspect, max(size, 2**17))

    @settings(search, max_examples=LONG // 20 or 5)
    @given(st.tuples(spelt(*pieces, most=3), spelt(*pieces, most=4).filter(bool), spelt(*pieces, most=3)))
    def pumped(shape):
        large = cpu_seconds(parse, shape, size)
        if LONG:  # 16 times the text takes a quadratic parser 256 times as long
            small = cpu_seconds(parse, shape, size // 16)
            # Asked twice, as a garbage collection may fall into one run.
            assert min(large, cpu_seconds(parse, shape, size)) < 0.05 + 64 * small

    pumped()
