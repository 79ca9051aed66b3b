"""Faults that chance seldom times well. Each begins when all has converged, and no later edit hides what it loses."""

import json
from collections import Counter
from functools import partial

from hookop.testing import wait_until
from tests.chaos.releases import RELEASES, REVISIONS, SECRETS, secret_of
from tests.chaos.users import PATIENCE


class HalfWay:
    """From now on, `login` ends for half of so many objects and hangs for the rest."""

    def __init__(self, storm, title, objects):
        # Each process counts for itself.
        self._storm, self._title, self._half = storm, title, objects // (2 if storm.shards == 1 else 6)
        self._since, self._file = len(storm.journal()), storm.folder / "hang"
        draft = storm.folder / "hang.draft"
        draft.write_text(json.dumps({"scene": title, "after": self._half}))
        draft.rename(self._file)

    def logins(self):
        """How many objects' last entry since then is of each event."""
        return Counter({entry["name"]: entry["event"] for entry in self._entries()}.values())

    def let_go(self):
        self._file.unlink()

    def kill(self, *others, leader=None):
        """The leader, once it has come that far, and the `others` before it."""
        storm = self._storm

        def reached():
            events = Counter(entry["event"] for entry in self._entries())
            return events["started"] > events["succeeded"] + events["failed"] >= self._half

        storm.wait(reached, "half of the logins")
        leader = leader or storm.leader()
        for replica in (*others, leader):
            replica.process.kill()
        self.let_go()
        storm.faults["kill the leader"] += 1
        last = self.logins()
        storm.faults[f"{self._title}: logins done at the kill"] = last["succeeded"]
        storm.faults[f"{self._title}: logins cut short"] = last["started"]
        # Its holder is dead, and the storm's other kills wait for it to run out.
        if storm.shards == 1 or others:
            for lease in storm.cluster.list("leases"):
                storm.cluster.patch("leases", lease["metadata"]["name"], spec={"holderIdentity": ""})

    def _entries(self):
        return [entry for entry in self._storm.journal(self._since) if entry["work"] == "login"]


def pause_in_a_pass(storm):
    """The first handler ends when the pause has come, so the others have to wait for the unpause."""

    def pauses_heard():
        return sum(replica.process.log.count("Paused: ") for replica in storm.replicas)

    storm.leader()
    users, names = storm.users, storm.users.names[:5]
    half_way, heard = HalfWay(storm, "a pause", 0), pauses_heard()
    for name in names:
        users.edit(name, {"a": (storm.cluster.get("widgets", name)["spec"]["a"] + 1) % len(SECRETS)})
    storm.wait(lambda: half_way.logins()["started"] == len(names), "the logins to start")
    for name in names:
        users.pause(name, storm.reader.ask)
    storm.wait(lambda: pauses_heard() >= heard + len(names), "the pauses to come")
    half_way.let_go()
    storm.wait(lambda: not half_way.logins()["started"], "the logins to end")
    storm.unpause_everything()


def take_a_secret_back(storm):
    """It goes A → B → A around a kill of all replicas. The other Secrets are rotated while none runs."""
    users = storm.users
    [(secret, readers)] = Counter(secret_of(body["spec"]) for body in storm.cluster.list("widgets")).most_common(1)
    half_way = HalfWay(storm, "a Secret taken back", readers)
    users.rotate(secret, 1)
    half_way.kill(*storm.replicas)
    for name in SECRETS:
        users.rotate(name, -1)
        storm.faults["rotations while no operator ran"] += 1
    for name in users.names:
        storm.reader.ask(name)


def interrupt_a_revision(storm, *, take_back):
    """The first leader that has it is killed half-way through the objects. The next has it too, or the old release."""
    old, leader = storm.release, storm.leader()
    steps = next(n for n in range(len(RELEASES)) if REVISIONS[(old + n) % len(RELEASES)] != REVISIONS[old])
    storm.begin_rollout(steps)
    half_way = HalfWay(storm, f"a revision {'taken back' if take_back else 'carried on'}", len(storm.users.names))
    storm.strike("stop the leader")
    if take_back:
        # The one that has stopped stays down until then, or the old release might lead first.
        wait_until(lambda: any(each.leads for each in storm.replicas if each is not leader), "a leader", PATIENCE)
        storm.release = old
    half_way.kill()


def interrupt_a_rollout(storm):
    """One replica has the new revision, and is killed half-way. Its shards go back to the old release."""
    old = storm.release
    storm.begin_rollout(next(n for n in range(len(RELEASES)) if REVISIONS[(old + n) % len(RELEASES)] != REVISIONS[old]))
    half_way = HalfWay(storm, "a rollout taken back", len(storm.users.names) // 2)
    (updated := storm.leader()).process.stop()
    storm.wait(lambda: updated.shards, "the new release to hold shards")
    storm.release = old
    half_way.kill(leader=updated)


WITH_SHARDS = (pause_in_a_pass, take_a_secret_back, interrupt_a_rollout)
ALL = (pause_in_a_pass, take_a_secret_back, *(partial(interrupt_a_revision, take_back=each) for each in (True, False)))
