"""What a release made public may only grow."""

import json
from pathlib import Path

import pytest

from tests.release import surface

SNAPSHOTS = sorted(Path(__file__).parent.glob("releases/*/surface.json"))


@pytest.mark.parametrize("section", surface.SECTIONS)
@pytest.mark.parametrize("snapshot", SNAPSHOTS, ids=lambda path: path.parent.name)
def test_nothing_that_was_released_is_gone_or_changed(snapshot, section, control_plane, cluster):
    released = json.loads(snapshot.read_text())[section]
    current = surface.survey(section, control_plane=control_plane, cluster=cluster, named=released)
    breaches = surface.breaches(released, current)
    assert released and not breaches, "\n".join(breaches)


def test_the_first_release_has_a_snapshot():
    assert "0.1.0" in [path.parent.name for path in SNAPSHOTS]


def compared(after):
    def before(a, b=1, *, c=2): ...

    return surface.breaches(surface.function("f", before), surface.function("f", after))


@pytest.mark.parametrize(
    ("after", "named"),
    [
        (lambda a, b=1: None, ["f(c) is gone"]),
        (lambda a, b=5, *, c=2: None, ["f(b) has lost ['default 1']"]),
        (lambda a, *, b=1, c=2: None, ["f(b) has lost ['position 1']"]),
        (lambda a, /, b=1, *, c=2: None, ["f(a) has lost ['keyword']"]),
        (lambda a, d=0, b=1, *, c=2: None, ["f(b) has lost ['position 1']"]),
        (lambda a, b=1, *, c=2, d: None, ["f(d) is newly required"]),
        (lambda a, b=1, *, c: None, ["f(c) has lost ['default 2']", "f(c) is newly required"]),
    ],
)
def test_the_comparison_names_each_breach(after, named):
    assert [line.partition(", and now")[0] for line in compared(after)] == named


def test_growth_is_no_breach():
    assert compared(lambda a=0, b=1, c=2, d=3, **more: None) == []
    assert surface.breaches({"f": []}, {"f": [], "g": [], "g(a)": [surface.REQUIRED]}) == []
