import base64
import json
import random
import zlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from hookop import UNKNOWN
from hookop.core import storage
from hookop.core.baseline import Baseline, digest
from hookop.core.basis import Basis
from hookop.core.documents import leaves, lookup
from hookop.core.progress import Attempts, Progress, Record, State
from hookop.core.redaction import secret_paths
from tests.core.strategies import documents, values

SAMPLES = Path(__file__).with_name("samples")
UID = "7f3a1c52-0000-4000-8000-000000000001"

RETRYING = Attempts(state=State.RETRYING, failures=2, started=100.5, ended=160.25, due=220.25, error="not yet")
EVERY_FIELD = Progress(
    uid=UID,
    created=True,
    ignored=True,
    rerun="token",
    handlers={
        "provision": Record(
            seq=3, digest="d3", attempts=RETRYING, base="d2", echo="d4", subs={"provision/a": RETRYING}
        ),
        "size/spec.size": Record(path=("spec", "size"), seq=1, digest="d1", owes_create=True, skipped=Basis("d3")),
    },
    deletion={"cleanup": Record(seq=3, digest="d3", attempts=Attempts(state=State.SUCCEEDED, ended=300.0))},
    bases={"d2": Baseline({"spec": {"size": 2, "password": None}}, ((("spec", "password"), digest(UID, "secret")),))},
)


def with_base(value):
    return Progress(uid=UID, handlers={"h": Record(seq=1, digest="d", base="d")}, bases={"d": Baseline(value)})


@pytest.mark.parametrize("sample", ["progress-v1.json", "progress-v1-packed.json"])
def test_every_released_format_opens_whole(sample):
    stored = storage.load((SAMPLES / sample).read_text())
    assert (stored.progress, stored.progress.bases, stored.writes) == (EVERY_FIELD, EVERY_FIELD.bases, 7)
    old = stored.progress.bases["d2"].restore(UID, {"spec": {"password": "secret"}})
    assert old == {"spec": {"size": 2, "password": "secret"}}


def test_digests_are_part_of_the_format():
    assert digest(UID, {"b": [1, 2.5, None], "a": "é<"}) == "3a58955cf97c56c24ef68933"


def test_what_is_written_today_is_the_newest_sample():
    assert json.loads(storage.dump(EVERY_FIELD, 7)) == json.loads((SAMPLES / "progress-v1.json").read_text())


@given(values)
def test_a_base_that_fits_comes_back_whole(value):
    assert storage.load(storage.dump(with_base(value), 1)).progress.bases["d"] == Baseline(value)


@pytest.mark.parametrize(("count", "size"), [(1, 400_000), (30, 10_000), (3000, 100), (20_000, 10)])
def test_progress_fits_whatever_the_size_and_never_gives_a_wrong_old_value(count, size):
    noise = random.Random(count)
    old = {"data": {f"key{n}": noise.randbytes(size).hex() for n in range(count)}, "type": "small"}
    text = storage.dump(with_base(old), 1)
    base = storage.load(text).progress.bases["d"]
    assert len(text) < 64 * 1024
    assert base.restore(UID, old) == old
    restored = base.restore(UID, {"data": old["data"] | {"key0": "edited"}, "type": "other"})
    assert restored["type"] == "small"
    assert restored["data"] in (dict.fromkeys(old["data"], UNKNOWN), old["data"] | {"key0": UNKNOWN})


def test_records_of_sub_handlers_are_the_last_to_go():
    noise = random.Random(1)
    subs = {noise.randbytes(20).hex(): RETRYING for _ in range(5000)}
    crowded = replace(with_base(1), handlers={"h": Record(seq=1, digest="d", base="d", subs=subs)})
    assert storage.load(storage.dump(crowded, 1)).progress == with_base(1)


@given(documents, documents, st.lists(st.sampled_from(["a", "b", "*"]), min_size=1, max_size=2))
def test_a_hidden_value_comes_back_right_or_unknown(old, new, pattern):
    paths = list(secret_paths(old, (), [tuple(pattern)]))
    base = Baseline(old).hiding(UID, paths)
    assert all(lookup(base.value, path) is None for path in paths)
    assert all(value is UNKNOWN or value == lookup(old, path) for path, value in leaves(base.restore(UID, new)))


@given(st.data())
def test_damage_anywhere_is_reported_as_unreadable_or_does_no_harm(data):
    document = json.loads(storage.dump(EVERY_FIELD, 7))
    path = data.draw(st.sampled_from([path[:n] for path, _ in leaves(document) for n in range(1, len(path) + 1)]))
    lookup(document, path[:-1])[path[-1]] = data.draw(values | st.none())
    try:
        stored = storage.load(json.dumps(document))
    except storage.UnreadableProgressError:
        return
    assert storage.load(storage.dump(stored.progress, stored.writes)) == stored


def test_a_packed_part_cannot_blow_up():
    packed = base64.b64encode(zlib.compress(b" " * 50_000_000)).decode()
    with pytest.raises(storage.UnreadableProgressError, match="too large"):
        storage.load(json.dumps({"v": 1, "uid": UID, "writes": 1, "packed": packed}))
