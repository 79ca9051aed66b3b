"""What people do to the objects during the storm. Each request is repeated until the API server has taken it."""

import math
import random
import threading
import time
from collections import Counter, defaultdict, deque
from functools import partial

from hookop.kube.errors import ApiError, KubeError
from hookop.testing import wait_until
from tests.chaos.checks import children_of
from tests.support.objects import PROGRESS

PATIENCE = 240
# Tells the users' deletions from the operator's in the audit log.
BY_A_USER = {"fieldManager": "a-user"}


class Users:
    def __init__(self, cluster, objects):
        self._cluster = cluster
        self.names, self.short_lived = [f"w{number}" for number in range(objects)], []
        self.recent, self.done = deque(maxlen=30), Counter()
        self.exports, self.converged_exports = defaultdict(dict), defaultdict(dict)
        self._children_touched = defaultdict(dict)
        self._counting = threading.Lock()

    def plan(self, edits, chance, ask):
        """So many edits, and other acts among them. `ask` is for the verdict, as a pipeline does after its write."""
        acts = []
        for _ in range(edits):
            # Few values, so that many edits are reverts.
            acts.append(partial(self.edit, chance.choice(self.names), {chance.choice("ab"): chance.randrange(3)}))
        for act, share in {self.roll_back: 0.05, self.edit_child: 0.03, self.delete_child: 0.03}.items():
            acts += [partial(act, chance.choice(self.names), ask) for _ in range(math.ceil(edits * share))]
        self.short_lived = [f"brief{number}" for number in range(math.ceil(edits * 0.01))]
        acts += [partial(self.create_and_delete, name, chance.uniform(0, 0.5)) for name in self.short_lived]
        chance.shuffle(acts)
        return acts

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
            after = self._cluster.request("PUT", url, body, query={"fieldManager": "kubectl-replace"})["metadata"]
            self._count("replaces from an old export", name)
            if after["annotations"][PROGRESS] != before["annotations"][PROGRESS]:
                self._count("replaces that rolled progress back", name)

        insist(replace, [404])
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

    def _count(self, what, name):
        self.recent.append(name)
        with self._counting:
            self.done[what] += 1


def insist(request, done_already=()):
    def attempt():
        try:
            request()
        except KubeError as error:
            return isinstance(error, ApiError) and error.code in done_already
        return True

    wait_until(attempt, "a request to pass", PATIENCE)
