"""What the storm leaves, judged by the handlers' own journal. Each check returns the violations that it finds."""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

from tests.chaos.releases import GRANTS_AT_ONCE, ON_DELETE, RELEASES, REVISIONS, on_change, result_of, secret_of


class Sample(NamedTuple):
    """One "converged". The object was as `body` at some time from `began` to `ended`."""

    body: dict
    seq: int
    ids: frozenset
    revision: str | None
    """The one that the verdict says it went by."""
    began: float
    ended: float
    judged: float
    """When the verdict came. Its Secret was read between `ended` and then."""
    children: dict | None = None
    """By name. None if the object or a child was touched before they could be read."""


class Write(NamedTuple):
    """A user's, of a Secret's password or of whether an object is paused. It took effect from `began` to `ended`."""

    value: str | bool
    began: float
    ended: float
    version: int


def passwords_between(rotations, began, ended):
    """All that one Secret may have held."""
    gone = [each.ended for each in rotations[1:]] + [math.inf]
    return {each.value for each, until in zip(rotations, gone, strict=True) if each.began <= ended and began <= until}


def by_object(journal):
    entries = defaultdict(list)
    for entry in journal:
        entries[entry["name"]].append(entry)
    return entries


def attempts(journal):
    return [entry for entry in journal if entry["work"] != "sync"]


def behind(entries, body, seq, release, passwords):
    """The work of that release which, by one object's entries, is running or has yet to succeed on `body`.

    Its Secret holds one of the `passwords`.
    """
    spec, last = body["spec"], {entry["work"]: entry for entry in entries}
    created_as = next((entry["value"] for entry in entries if entry["work"] == "threaded"), None)
    result = last.get("login", {}).get("result")

    def done(work):
        if not (entry := last.get(work)):
            return work == "notify" and spec == created_as  # it is for updates only
        if work == "field":  # which has a seq of its own
            return (entry["event"], entry["value"]) == ("succeeded", spec["b"])
        if work == "grant":
            return (entry["event"], entry["value"]["b"], entry["result"]) == ("succeeded", spec["b"], result)
        if work == "login" and result not in {result_of(password, release) for password in passwords}:
            return False
        return (entry["event"], entry["value"], entry["seq"]) == ("succeeded", spec, seq)

    owed = [work for work in on_change(release) if not done(work)]
    status = body.get("status", {})
    return owed if (status.get("threaded"), status.get("login")) == (spec, result) else [*owed, "the result in status"]


def pairs_left_behind(journal, bodies, seqs, release, rotations):
    """(object, work) that has not ended on the latest spec, Secret, revision and result."""
    entries, named = by_object(journal), {body["metadata"]["name"]: body for body in bodies}
    return [
        (name, work)
        for name, body in named.items()
        for work in behind(entries[name], body, seqs[name], release, {rotations[secret_of(body["spec"])][-1].value})
    ]


def early_verdicts(journal, samples, rotations):
    """Those that were true at no time while the object was being read, or at none together with its Secret.

    The Secret is read later, and may have gone back by then to what the handlers last saw. So it has until the
    verdict, but the journal must agree with it at one and the same moment.
    """
    entries = by_object(journal)

    def true_after(past, sample, passwords):
        # A reader cannot know of a release until it has come to the object, as one has that ran a handler on it.
        since = max((place for place, entry in enumerate(past) if entry["work"] != "sync"), default=0)
        named = sample.ids - {each["sync"] for each in RELEASES}
        return any(
            (named, sample.revision) == (set(on_change(release).values()), REVISIONS[release])
            and not behind(past, sample.body, sample.seq, release, passwords)
            for release in {entry["release"] for entry in past[since:]}
        )

    def is_early(sample):
        own, secret = entries[sample.body["metadata"]["name"]], rotations[secret_of(sample.body["spec"])]
        if sample.children is not None and wrong_children(sample.body, sample.children):
            return True
        any_password = {each.value for each in secret}
        return not (
            any(true_after(past, sample, any_password) for past, _ in _spans(own, sample.began, sample.ended))
            and any(
                true_after(past, sample, passwords_between(secret, *span))
                for past, span in _spans(own, sample.began, sample.judged)
            )
        )

    return list(filter(is_early, samples))


def _spans(entries, began, ended):
    """That time, cut at each entry: the entries so far, and from when to when there were no more."""
    first, last = (sum(entry["time"] <= time for entry in entries) for time in (began, ended))
    cuts = [began, *(entry["time"] for entry in entries[first:last]), ended]
    return [(entries[:count], span) for count, span in enumerate(itertools.pairwise(cuts), first)]


def starts_out_of_turn(journal):
    """`grant` needs a `login` that last succeeded on its spec, result and revision. `revoke` needs a `backup`."""
    last, found = defaultdict(dict), []

    def in_turn(entry):
        if entry["work"] == "revoke":
            return last[entry["name"], "backup"].get("event") == "succeeded"
        login = last[entry["name"], "login"]
        return (
            login.get("event") == "succeeded"
            and (login["value"], login["result"]) == (entry["value"], entry["result"])
            and REVISIONS[login["release"]] == REVISIONS[entry["release"]]
        )

    for entry in journal:
        if entry["event"] == "started" and entry["work"] in ("grant", "revoke") and not in_turn(entry):
            found.append(entry)
        last[entry["name"], entry["work"]] = entry
    return found


def grants_at_once(journal):
    """Each start of `grant`, with the number of calls that its process then had."""
    running = defaultdict(set)
    for entry in journal:
        if entry["work"] == "grant" and entry["event"] == "started":
            running[entry["pid"]].add(entry["name"])
            yield entry, len(running[entry["pid"]])
        elif entry["work"] == "grant":
            running[entry["pid"]].discard(entry["name"])


def starts_over_the_limit(journal):
    return [entry for entry, count in grants_at_once(journal) if count > GRANTS_AT_ONCE]


def is_in_a_pause(writes, version, time):
    """Whether that version of an object had a pause which, at that time, nobody had asked to end."""
    asked = itertools.takewhile(lambda write: write.value, (each for each in reversed(writes) if each.began <= time))
    return any(write.version <= version for write in asked)


def starts_in_a_pause(journal, pauses):
    """A pause counts from when the watch brings it, which faults delay. So this goes by versions, not by a margin.

    The handler was given a paused version, or the watch had brought one before the handler before it ended.
    """
    watched, found = defaultdict(int), []
    for entry in journal:
        line = entry["pid"], entry["name"], entry["work"] == "sync"  # which runs beside the others
        known = max(entry["version"], watched[line])
        if entry["event"] in ("started", "answered") and is_in_a_pause(pauses[entry["name"]], known, entry["time"]):
            found.append(entry)
        watched[line] = entry["watched"]
    return found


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


def raced_with_the_finalizer(journal, gone, deleted_at):
    """Those that got no cleanup, and whose deletion the API server had in hand before any handler ran.

    It then goes by the finalizers that it first read, though it has accepted one since.
    """
    began = {name: entries[0]["time"] for name, entries in by_object(attempts(journal)).items()}
    cleaned = {entry["name"] for entry in journal if entry["work"] in ON_DELETE}
    return {name for name in gone - cleaned if deleted_at.get(name, math.inf) < began.get(name, 0)}


def overlaps(journal, shard_of=None):
    """Two handlers at once on one object, or a process that runs one after its successor has.

    A shard can come back to a process, so there it is a handler that ends after another process has started one.
    """
    overlapped = [entry for entry in journal if entry["event"] == "overlapped"]
    if shard_of:
        return overlapped + _shared_shards(attempts(journal), shard_of)
    turns = [next(turn) for _, turn in itertools.groupby(attempts(journal), lambda entry: entry["pid"])]
    returns = [turn for place, turn in enumerate(turns) if any(each["pid"] == turn["pid"] for each in turns[:place])]
    return overlapped + returns


def _shared_shards(entries, shard_of):
    last_to_start, found = {}, []
    for entry in entries:
        if entry["event"] == "started":
            last_to_start[shard_of(entry["name"])] = entry["pid"]
        elif last_to_start.get(shard_of(entry["name"]), entry["pid"]) != entry["pid"]:
            found.append(entry)
    return found
