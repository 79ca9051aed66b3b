"""`make chaos`: edits, rotations, pauses and rollbacks through replicas, while releases change and all else fails.

The seed fixes the edits and the order of the faults; where each fault strikes depends on timing.
"""

import argparse
import contextlib
import json
import random
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import Path

import orjson

from hookop.core.shards import shard_of
from hookop.errors import RequestError
from hookop.kube.errors import KubeError
from hookop.testing import Cluster, ControlPlane, wait_until
from tests.chaos import checks, scenes
from tests.chaos.reader import Reader, ids_in, revision_in
from tests.chaos.releases import GRANTS_AT_ONCE, RELEASES, REVISIONS, on_change
from tests.chaos.replicas import Replica
from tests.chaos.users import BY_A_USER, CLIENTS, PATIENCE, Users
from tests.support import audit
from tests.support.crds import crd
from tests.support.proxy import Proxy
from tests.support.shards import WIDGETS
from tests.support.tails import Tail

RESTARTS = ("kill the leader", "stop the leader")
FAULTS = (*RESTARTS, "cut connections", "cut off the webhook", "restart the API server", "stall connections")
DEFAULTS = {
    "objects": 500,
    "edits": 10_000,
    "faults": 18,
    "seed": 1,
    "quiet-seconds": 10,
    "shards": 1,
    "clients": CLIENTS,
}


class Storm:
    """Two replicas, of which one leads."""

    FAULTS, SCENES = FAULTS, scenes.ALL

    def __init__(self, folder, plane, cluster, stack, objects, seed, replicas=2, shards=1):
        self.folder, self.plane, self.cluster, self.seed = folder, plane, cluster, seed
        self.replicas = [Replica(folder, plane, stack, shards) for _ in range(replicas)]
        self.shards, self._journal, self._entries = shards, Tail(folder / "journal"), []
        self.service = stack.enter_context(Proxy(*(f"https://{replica.address}" for replica in self.replicas)))
        self.users = Users(cluster, objects)
        self.reader = Reader(plane.kubeconfig, self.users)
        self.faults, self.release, self.chance = Counter(), 0, random.Random(seed)

    def wait(self, condition, what):
        def tend():
            for replica in self.replicas:
                replica.keep_running(self.service.url, self.seed, self.release)
            with contextlib.suppress(KubeError, RequestError):
                return condition()

        return wait_until(tend, what, PATIENCE)

    def leader(self):
        return self.wait(lambda: next((replica for replica in self.replicas if replica.leads), None), "a leader")

    def wait_for_a_first_pass(self):
        self.wait(lambda: self.leader().is_ready, "the new leader's first pass")

    def begin_rollout(self, steps=1):
        """The standby gets a later release, and leads with it after the leader's restart."""
        leader = self.leader()
        self.release = (self.release + steps) % len(RELEASES)
        self.faults["new releases"] += 1
        next(replica for replica in self.replicas if replica is not leader).process.kill()

    def strike(self, fault):
        leader = self.leader()
        self.faults[fault] += 1
        if fault == "kill the leader":
            leader.process.kill()
        elif fault == "stop the leader":
            leader.process.stop()
        elif fault == "cut connections":
            with cut(leader.proxy), cut(self.service):
                time.sleep(1)
        elif fault == "cut off the webhook":
            exported = [name for name in self.users.names if self.users.converged_exports[name]]
            with cut(self.service):
                for name in random.sample(exported, min(len(exported), 50)):
                    self.users.roll_back(name, self.reader.ask)
        elif fault == "stall connections":
            leader.proxy.stall()
        else:
            self.plane.stop_api_server()
            self.plane.start_api_server()

    def create_everything(self):
        """Half are exported once they have converged. The others' creation meets the first edits."""
        first, second = self.users.names[::2], self.users.names[1::2]
        self.users.create_secrets()
        for name in first:
            self.users.create(name)
        for name in first:
            self.wait(lambda name=name: self.reader.ask(name) or self.users.converged_exports[name], "an export")
        for name in second:
            self.users.create(name)

    def edit_through_faults(self, edits, faults, clients):
        """The users go on all the while. A fault strikes in each share of their acts, once there is a leader again."""
        acts = self.users.plan(edits, self.chance, self.reader.ask)
        order = [fault for _ in range(faults) for fault in self.chance.sample(self.FAULTS, len(self.FAULTS))][:faults]
        share = -(-len(acts) // (faults + 1))
        with ThreadPoolExecutor(clients) as pool:
            for number, fault in enumerate([*order, None]):
                if fault in RESTARTS:
                    self.begin_rollout()
                self.leader()
                pending = [pool.submit(act) for act in acts[number * share : (number + 1) * share]]
                if fault:
                    self.wait_for_all(pending[: len(pending) // 2 + 1])
                    self.strike(fault)
                self.wait_for_all(pending)

    def wait_for_all(self, acts):
        for act in acts:
            self.wait(act.done, "a user's act")
            act.result()

    def unpause_everything(self):
        for name in self.users.paused():
            self.users.unpause(name, self.reader.ask)

    def settle(self):
        """The violations at the first moment at which the last release is said to have converged on every object."""
        ids = {*on_change(self.release).values(), RELEASES[self.release]["sync"]}
        reports = []

        def has_come(report):  # the revision is the one thing that this reader cannot check
            return (ids_in(report), revision_in(report), len(report.unchecked)) == (ids, REVISIONS[self.release], 1)

        def unsettled():
            return [each.name for each in reports if not (each.converged and has_come(each))]

        def converged():
            time.sleep(len(self.users.names) / 250)  # a list of them all is not cheap
            reports[:] = self.reader.reports()
            return not unsettled()

        with contextlib.suppress(TimeoutError):
            self.wait(converged, "every object to converge")
        journal, bodies = self.journal(), self.cluster.list("widgets")
        children = {child["metadata"]["name"]: child for child in self.cluster.list("configmaps")}
        seqs = {report.name: report.seq for report in reports}
        return {
            "objects that never converged": unsettled(),
            "pairs on an old spec or input": checks.pairs_left_behind(
                journal, bodies, seqs, self.release, self.users.rotations
            ),
            "children unlike their parent's spec": [
                c for body in bodies for c in checks.wrong_children(body, children)
            ],
        }

    def restart_quietly(self, how, seconds):
        """The writes and runs that a restart over converged objects causes."""
        log, runs = audit.Audit(self.folder / "audit.log", "default"), len(checks.attempts(self.journal()))
        self.strike(how)
        self.wait_for_a_first_pass()
        time.sleep(seconds)
        return log.writes("widgets") + log.writes("configmaps") + checks.attempts(self.journal())[runs:]

    def delete_everything(self):
        """With the webhook cut off, every third is rolled back just before its deletion and every third just after.

        The others of that half are deleted in a pause, which outlasts the leader.
        """
        self.begin_rollout()
        first, second = self.users.names[::2], self.users.names[1::2]
        with cut(self.service):
            for number, name in enumerate(first):
                if number % 3 == 0:
                    self.users.roll_back(name, self.reader.ask)
                if number % 3 == 2:
                    self.users.pause(name, self.reader.ask)
                self.users.delete(name)
                if number % 3 == 1:
                    self.users.roll_back(name, self.reader.ask)
        self.strike("kill the leader")
        for name in second:
            self.users.delete(name)
        self.wait_for_a_first_pass()
        self.unpause_everything()
        with contextlib.suppress(TimeoutError):
            self.wait(lambda: not self.cluster.list("widgets"), "every object to go")
        return [body["metadata"]["name"] for body in self.cluster.list("widgets")]

    def journal(self, since=0):
        self._entries += map(orjson.loads, self._journal.new_text().splitlines())
        return self._entries[since:]

    def deletions(self):
        """Each request's event in the audit log, and when it came."""
        with (self.folder / "audit.log").open() as log:
            events = [json.loads(line) for line in log if '"verb":"delete"' in line]
        return [(event, datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp()) for event in events]

    def children_pruned(self):
        """(child, time) for each deletion that the operator asked for."""
        return [
            (event["objectRef"]["name"], time)
            for event, time in self.deletions()
            if event["objectRef"]["resource"] == "configmaps" and BY_A_USER["fieldManager"] not in event["requestURI"]
        ]


class ShardedStorm(Storm):
    """Up to three replicas, which come and go. Its `leader` is any that holds shards. Releases work side by side."""

    FAULTS, SCENES = (*FAULTS, "scale down", "scale up"), scenes.WITH_SHARDS

    def __init__(self, *arguments, shards):
        super().__init__(*arguments, replicas=3, shards=shards)

    def leader(self):
        return self.wait(lambda: (held := [r for r in self.replicas if r.shards]) and random.choice(held), "a holder")

    def wait_for_a_first_pass(self):
        def is_even():
            shares = [each.shards for each in self.replicas if each.is_wanted]
            is_whole = sorted(shard for share in shares for shard in share) == list(range(self.shards))
            ready = all(each.is_ready for each in self.replicas if each.is_wanted)
            return is_whole and ready and max(map(len, shares)) - min(map(len, shares)) <= 1

        self.wait(is_even, "even shares")

    def begin_rollout(self, steps=1):
        """Each replica gets it at its next restart."""
        self.release = (self.release + steps) % len(RELEASES)
        self.faults["new releases"] += 1

    def strike(self, fault):
        if not fault.startswith("scale"):
            return super().strike(fault)
        self.faults[fault] += 1
        self.scale(random.choice((1, 2)))
        if fault == "scale up":
            self.scale(len(self.replicas))
        return None

    def scale(self, count):
        """Returns when the shards have moved, while the users go on."""
        for place, replica in enumerate(sorted(self.replicas, key=lambda r: (not r.is_wanted, random.random()))):
            replica.is_wanted = place < count
            if replica.lives and not replica.is_wanted:
                replica.process.process.terminate()
        self.wait(lambda: not any(r.lives and not r.is_wanted for r in self.replicas), "replicas to stop")
        self.wait_for_a_first_pass()

    def finish_rollout(self):
        self.scale(len(self.replicas))
        for replica in self.replicas:
            if replica.release != self.release:
                replica.process.stop()
                self.wait_for_a_first_pass()

    def settle(self):
        self.finish_rollout()
        return super().settle()

    def shard_of(self, name):
        return shard_of(WIDGETS, "default", name, self.shards)


@contextlib.contextmanager
def cut(proxy):
    proxy.cut()
    try:
        yield
    finally:
        proxy.restore()


def run(
    folder, objects, edits, faults, seed, quiet_seconds, quiet_restart="kill the leader", shards=1, clients=CLIENTS
):
    """The violations of each kind, and figures that show how much happened."""
    (folder / "locks").mkdir()
    with contextlib.ExitStack() as stack:
        flags = [*audit.flags(folder / "audit.log"), "--etcd-compaction-interval=1m"]  # or a long storm fills etcd
        plane = stack.enter_context(ControlPlane(controllers=(), api_server_flags=flags))
        cluster = stack.enter_context(Cluster(plane.kubeconfig))
        cluster.apply(crd("Widget"))
        kind = partial(ShardedStorm, shards=shards) if shards > 1 else Storm
        storm, began = kind(folder, plane, cluster, stack, objects, seed), time.monotonic()
        users, reader = storm.users, storm.reader
        storm.leader()
        with reader:
            storm.create_everything()
            storm.edit_through_faults(edits, faults, clients)
            storm.strike("cut off the webhook")  # with no edit after it to hide what a rollback has lost
            storm.unpause_everything()
            violations = storm.settle()
            for scene in storm.SCENES:
                scene(storm)
                for kind, found in storm.settle().items():  # before the next runs `login` again
                    violations[kind] += found
            violations["writes and runs once quiet"] = storm.restart_quietly(quiet_restart, quiet_seconds)
            violations["stuck finalizers"] = stuck = storm.delete_everything()
        journal, pruned = storm.journal(), storm.children_pruned()
        gone = {*users.names, *users.short_lived} - {*stuck}
        raced = checks.raced_with_the_finalizer(
            journal, gone, {e["objectRef"]["name"]: at for e, at in storm.deletions()}
        )
        violations |= {
            'early "converged"': checks.early_verdicts(journal, reader.samples, users.rotations),
            "starts out of turn": checks.starts_out_of_turn(journal),
            "starts in a pause": checks.starts_in_a_pause(journal, users.pauses),
            "starts over the limit": checks.starts_over_the_limit(journal),
            "children deleted by mistake": checks.mistaken_deletions(journal, pruned),
            "overlapping passes": checks.overlaps(journal, storm.shard_of if shards > 1 else None),
            "objects gone without cleanup": checks.skipped_cleanups(journal, gone - raced),
        }
        successes = [
            (e["name"], e["work"], e["seq"], str(e["value"]), e["result"]) for e in journal if e["event"] == "succeeded"
        ]
        logs = "".join(path.read_text() for path in folder.glob("*-*.log"))
        ends = [entry for entry in journal if entry["event"] in ("succeeded", "failed")]
        return violations, {
            **storm.faults,
            **dict(sorted(users.done.items())),
            "deletions that the API server let past the finalizer": len(raced),
            "children pruned": len(pruned),
            "attempts that ended in a pause": sum(
                checks.is_in_a_pause(users.pauses[e["name"]], e["watched"], e["time"]) for e in ends
            ),
            "starts that reached the limit": sum(
                count == GRANTS_AT_ONCE for _, count in checks.grants_at_once(journal)
            ),
            "verdicts": reader.asked,
            'verdicts that said "converged"': len(reader.samples),
            "of them checked with their children": sum(sample.children is not None for sample in reader.samples),
            "shards taken, and handed over to even out": tuple(
                sum(len(numbers.split(",")) for numbers in re.findall(rf"{verb} shards? ([\d, ]+) of", logs))
                for verb in ("[Tt]ook", "Handed over")
            ),
            "processes started": sum(replica.starts for replica in storm.replicas),
            "releases that ran handlers": len({entry["release"] for entry in checks.attempts(journal)}),
            "attempts": sum(entry["event"] == "started" for entry in journal),
            "successful runs": len(successes),
            "of them repeated for one seq, value and result": len(successes) - len(set(successes)),
            "seconds": round(time.monotonic() - began),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in DEFAULTS.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    folder = Path(tempfile.mkdtemp(prefix="hookop-chaos-"))
    print(f"Logs, the journal and any violations are in {folder}", flush=True)
    violations, figures = run(folder, **vars(parser.parse_args()))
    (folder / "violations.json").write_text(json.dumps(violations, indent=2, default=sorted))
    for name, value in (figures | {name: len(found) for name, found in violations.items()}).items():
        print(f"{name:<56}{value!s:>10}")
    raise SystemExit(any(violations.values()))


if __name__ == "__main__":
    main()
