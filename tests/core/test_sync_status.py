import json

import pytest

from hookop.core.progress import Attempts, State
from hookop.core.sync_status import SyncStatus, abridged

FAILING = Attempts(state=State.RETRYING, failures=2, started=1.5, ended=2.5, due=3.25, error="no")


def test_it_reads_back_as_it_was_written():
    synced = SyncStatus(
        uid="u", seq=3, digest="d", rerun="t", handlers={"a": FAILING}, unapplied=("x",), awaited=("y",)
    )
    assert SyncStatus.parse(str(synced)) == synced


@pytest.mark.parametrize(
    "change",
    [{"v": 2}, {"handlers": []}, {"handlers": {"a": {"state": "odd"}}}, {"handlers": {"a": 1}}, {"seq": "x"}],
)
def test_what_cannot_be_read_counts_as_absent(change):
    assert SyncStatus.parse(json.dumps(json.loads(str(SyncStatus(uid="u"))) | change)) is None


def test_it_stays_small_however_many_children_fail():
    notes = abridged(f"{number} {'x' * 5000}" for number in range(1000))
    assert notes[-1] == "and 995 more"
    assert len(str(SyncStatus(uid="u", unapplied=notes))) < 4096
