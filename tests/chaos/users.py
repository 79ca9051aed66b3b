"""What people do to the objects during the storm. Each request is repeated until the API server has taken it."""

import math
import random
import threading
import time
from collections import Counter, defaultdict, deque
from functools import partial

from hookop.kube.errors import ApiError, KubeError
from hookop.testing import wait_until
from tests.chaos.checks import Write, children_of
from tests.chaos.releases import SECRETS
from tests.support.objects import PROGRESS
from tests.support.pausing import PAUSED

PATIENCE = 240
CLIENTS = 4
# Tells the users' deletions from the operator's in the audit log.
BY_A_USER = {"fieldManager": "a-user"}
PASSWORDS = ("first-password", "second-password", "third-password")


class Users:
    def __init__(self, cluster, objects):
        self._cluster = cluster
        self.names, self.short_lived = [f"w{number}" for number in range(objects)], []
        self.recent, self.done = deque(maxlen=30), Counter()
        self.exports, self.converged_exports = defaultdict(dict), defaultdict(dict)
        self._children_touched = defaultdict(dict)
        self._counting = threading.Lock()
        self.rotations, self.pauses = defaultdict(list), defaultdict(list)
        # One at a time for each Secret and each object, so that those lists have the API server's order.
        self._turns = {name: threading.Lock() for name in (*self.names, *SECRETS)}

    def plan(self, edits, chance, ask):
        """So many edits, and other acts among them. `ask` is for the verdict, as a pipeline does after its write."""

        def edit(name):
            # Few values, so that many edits are reverts.
            return partial(self.edit, name, {chance.choice("ab"): chance.randrange(3)})

        pauses = math.ceil(edits * 0.03)
        acts = [edit(chance.choice(self.names)) for _ in range(edits - 2 * pauses)]
        # Each is work for a third of the objects.
        acts += [partial(self.rotate, chance.choice(SECRETS), chance.choice((1, -1))) for _ in range(10 + edits // 400)]
        for act, share in {self.roll_back: 0.05, self.edit_child: 0.03, self.delete_child: 0.03}.items():
            acts += [partial(act, chance.choice(self.names), ask) for _ in range(math.ceil(edits * share))]
        self.short_lived = [f"brief{number}" for number in range(math.ceil(edits * 0.01))]
        acts += [partial(self.create_and_delete, name, chance.uniform(0, 0.5)) for name in self.short_lived]
        chance.shuffle(acts)
        for name in chance.choices(self.names, k=pauses):
            start, length = chance.randrange(len(acts)), chance.randrange(4 * CLIENTS, edits // 20 + 8 * CLIENTS)
            acts.insert(start, partial(self.interrupt, name, edit(name), chance.uniform(0, 0.1), ask))
            acts.insert(start + length // 2, edit(name))
            acts.insert(start + length, partial(self.unpause, name, ask))
        return acts

    def create_secrets(self):
        for name in SECRETS:
            self._write_secret(name, PASSWORDS[0], self._cluster.create)

    def rotate(self, name, steps):
        """To the next of a few passwords, or with -1 to the one before."""
        with self._turns[name]:
            held = [each.value for each in self.rotations[name]]
            password = PASSWORDS[(PASSWORDS.index(held[-1]) + steps) % len(PASSWORDS)]
            self._write_secret(name, password, self._cluster.patch)
        self._count("rotations")
        if held[-2:-1] == [password]:
            self._count("rotations that undid the last")
        if self.paused():
            self._count("rotations during a pause")

    def _write_secret(self, name, password, request):
        began = time.time()
        body = insist(lambda: request("secrets", name, stringData={"k": password}))
        self.rotations[name].append(Write(password, began, time.time(), int(body["metadata"]["resourceVersion"])))

    def interrupt(self, name, edit, seconds, ask):
        """A pause so soon after an edit that it may meet a pass."""
        edit()
        time.sleep(seconds)
        self.pause(name, ask)

    def pause(self, name, ask):
        self._annotate(name, "true")
        self._count("pauses", name)
        ask(name)

    def unpause(self, name, ask):
        self._annotate(name, None)
        self._count("unpauses", name)
        ask(name)

    def paused(self):
        return [name for name in self.names if self._is_paused(name)]

    def _is_paused(self, name):
        return any(write.value for write in self.pauses[name][-1:])

    def _annotate(self, name, text):
        self._write_pause(name, partial(self._cluster.patch, "widgets", name, metadata={"annotations": {PAUSED: text}}))

    def _write_pause(self, name, request):
        """Notes what a request has made of the pause, and returns by how much that has changed."""
        with self._turns[name]:
            began, was = time.time(), self._is_paused(name)
            body = insist(request, [404])
            metadata = body["metadata"] if body else {"resourceVersion": 0}
            paused = PAUSED in metadata.get("annotations", ())
            self.pauses[name].append(Write(paused, began, time.time(), int(metadata["resourceVersion"])))
            return paused - was

    def create(self, name):
        insist(lambda: self._cluster.create("widgets", name, spec={"a": 0, "b": 0}), [409])

    def delete(self, name):
        insist(lambda: self._cluster.delete("widgets", name), [404])

    def create_and_delete(self, name, seconds):
        self.create(name)
        time.sleep(seconds)
        self.delete(name)
        self._count("short-lived objects", name)

    def edit(self, name, spec):
        insist(lambda: self._cluster.patch("widgets", name, spec=spec))
        self._count("edits", name)
        if self._is_paused(name):
            self._count("edits during a pause")

    def export(self, body, converged):
        """A file without progress or the finalizer is beyond the promise while the webhook is down."""
        metadata = body["metadata"]
        if PROGRESS in metadata.get("annotations", ()) and "finalizers" in metadata:
            exports = self.converged_exports if converged else self.exports
            exports[metadata["name"]][metadata["resourceVersion"]] = body

    def roll_back(self, name, ask):
        """The requests of `kubectl replace`, with what `kubectl get -o yaml` once printed."""
        # Mostly one that was converged, as its progress claims that nothing is left to do.
        converged, others = list(self.converged_exports[name].values()), list(self.exports[name].values())
        if not (exports := converged if converged and random.random() < 0.8 else converged + others):
            return
        export, url = random.choice(exports), self._cluster.url("widgets", name)
        metadata = {key: value for key, value in export["metadata"].items() if key != "managedFields"}

        def replace():
            before = self._cluster.request("GET", url)["metadata"]
            body = export | {"metadata": metadata | {"resourceVersion": before["resourceVersion"]}}
            after = self._cluster.request("PUT", url, body, query={"fieldManager": "kubectl-replace"})
            self._count("replaces from an old export", name)
            if after["metadata"]["annotations"][PROGRESS] != before["annotations"][PROGRESS]:
                self._count("replaces that rolled progress back", name)
            return after

        if change := self._write_pause(name, replace):
            self._count("replaces that brought a pause back" if change > 0 else "replaces that ended a pause")
        ask(name)

    def edit_child(self, name, ask):
        edit = partial(self._cluster.patch, "configmaps", data={random.choice("ab"): "edited"})
        self._touch_child(name, edit, "children edited", ask)

    def delete_child(self, name, ask):
        def delete(child):
            self._cluster.request("DELETE", self._cluster.url("configmaps", child), query=BY_A_USER)

        self._touch_child(name, delete, "children deleted", ask)

    def touched_children(self, name, since):
        return any(until >= since for until in list(self._children_touched[name].values()))

    def _touch_child(self, name, request, what, ask):
        def touch():
            request(random.choice(children_of(name)))
            self._count(what, name)

        until, client = self._children_touched[name], threading.get_ident()
        until[client] = math.inf
        insist(touch, [404])
        until[client] = time.time()
        ask(name)

    def _count(self, what, name=None):
        if name:
            self.recent.append(name)
        with self._counting:
            self.done[what] += 1


def insist(request, done_already=()):
    """Returns the reply, or None if it was done already."""
    reply = None

    def attempt():
        nonlocal reply
        try:
            reply = request()
        except KubeError as error:
            return isinstance(error, ApiError) and error.code in done_already
        return True

    wait_until(attempt, "a request to pass", PATIENCE)
    return reply
