"""What the storm leaves, judged by the handlers' own journal. Each check returns the violations that it finds."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from tests.chaos.releases import ON_DELETE, RELEASES, on_change


class Sample(NamedTuple):
    """One "converged". The object was as `body` at some time from `began` to `ended`."""

    body: dict
    seq: int
    ids: frozenset
    began: float
    ended: float
    children: dict | None = None
    """By name. None if the object or a child was touched before they could be read."""


def by_object(journal):
    entries = defaultdict(list)
    for entry in journal:
        entries[entry["name"]].append(entry)
    return entries


def attempts(journal):
    return [entry for entry in journal if entry["work"] != "sync"]


def behind(entries, body, seq, release):
    """The work of that release which, by one object's entries, is running or has yet to succeed on `body`."""
    spec, last = body["spec"], {entry["work"]: entry for entry in entries}
    created_as = next((entry["value"] for entry in entries if entry["work"] == "threaded"), None)

    def done(work):
        if not (entry := last.get(work)):
            return work == "notify" and spec == created_as  # it is for updates only
        if work == "field":  # which has a seq of its own
            return (entry["event"], entry["value"]) == ("succeeded", spec["b"])
        return (entry["event"], entry["value"], entry["seq"]) == ("succeeded", spec, seq)

    owed = [work for work in on_change(release) if not done(work)]
    return owed if body.get("status", {}).get("threaded") == spec else [*owed, "the result in status"]


def pairs_on_an_old_spec(journal, bodies, seqs, release):
    entries, named = by_object(journal), {body["metadata"]["name"]: body for body in bodies}
    return [(name, work) for name, body in named.items() for work in behind(entries[name], body, seqs[name], release)]


def early_verdicts(journal, samples):
    """Those that were true at no time while the object was being read."""
    entries = by_object(journal)

    def true_after(past, sample):
        # A reader cannot know of a release until it has come to the object, as one has that ran a handler on it.
        since = max((place for place, entry in enumerate(past) if entry["work"] != "sync"), default=0)
        named = sample.ids - {each["sync"] for each in RELEASES}
        return any(
            named == set(on_change(release).values()) and not behind(past, sample.body, sample.seq, release)
            for release in {entry["release"] for entry in past[since:]}
        )

    def is_early(sample):
        own = entries[sample.body["metadata"]["name"]]
        first, last = (sum(entry["time"] <= time for entry in own) for time in (sample.began, sample.ended))
        if sample.children is not None and wrong_children(sample.body, sample.children):
            return True
        return not any(true_after(own[:count], sample) for count in range(first, last + 1))

    return list(filter(is_early, samples))


def children_of(name):
    """The names that they can have."""
    return f"{name}-main", f"{name}-extra"


def wrong_children(body, children):
    """Those that are missing, left over, not as the spec says, or not the parent's."""
    spec, (main, extra) = body["spec"], children_of(body["metadata"]["name"])
    right = {key: str(value) for key, value in spec.items()}, [body["metadata"]["uid"]]

    def found(name):
        child = children.get(name)
        return child and (child.get("data"), [owner["uid"] for owner in child["metadata"].get("ownerReferences", ())])

    return [
        name for name, wanted in {main: right, extra: right if spec["a"] else None}.items() if found(name) != wanted
    ]


def mistaken_deletions(journal, deletions):
    """Of the operator's (child, time) deletions, those that the sync handler's last answer did not ask for."""
    answers = by_object(entry for entry in journal if entry["work"] == "sync")

    def asked_for(child, time):
        before = [entry["value"] for entry in answers[child.rpartition("-")[0]] if entry["time"] <= time]
        return before and child not in before[-1]

    return [(child, time) for child, time in deletions if not asked_for(child, time)]


def skipped_cleanups(journal, gone):
    """Objects that a handler has acted on, and that each delete handler has not succeeded on since."""

    def cleaned(entries):
        since = itertools.takewhile(lambda entry: entry["work"] in ON_DELETE, reversed(entries))
        return {entry["work"] for entry in since if entry["event"] == "succeeded"} == set(ON_DELETE)

    return [name for name, entries in by_object(attempts(journal)).items() if name in gone and not cleaned(entries)]


def overlaps(journal):
    """Two handlers at once on one object, or a process that runs one after its successor has."""
    turns = [next(turn) for _, turn in itertools.groupby(attempts(journal), lambda entry: entry["pid"])]
    returns = [turn for place, turn in enumerate(turns) if any(each["pid"] == turn["pid"] for each in turns[:place])]
    return [entry for entry in journal if entry["event"] == "overlapped"] + returns
