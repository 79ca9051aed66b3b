"""Whatever a manifest names is put back, however it was edited, and an untouched child costs no write.

DRIFT_SEED picks the edits, and DRIFT_EDITS says how many each kind gets.
"""

import copy
import itertools
import os
import random
from functools import partial

import pytest

import hookop
from hookop.children.drift import is_as_applied
from hookop.core.annotations import Identity
from hookop.core.documents import merged
from hookop.testing import ApiError, wait_until
from tests.children.manifests import MANIFESTS, SWAPS

SEED, EDITS = int(os.environ.get("DRIFT_SEED", "1")), int(os.environ.get("DRIFT_EDITS", "6"))
ORIGIN = "hookop.dev/origin"
WAYS = ("update", "merge patch", "forced apply")
HOWS = {None: ("remove", "change"), dict: ("remove", "change", "empty"), list: ("remove", "change", "empty", "reverse")}
# What to put in an empty field, or in place of a value that must be one of a few.
FILLINGS = {
    "ingress": [{}],
    "egress": [{}],
    "podSelector": {"matchLabels": {"x": "y"}},
    "namespaceSelector": {"matchLabels": {"x": "y"}},
    "nodeSelector": {"x": "y"},
    "tolerations": [{"operator": "Exists"}],
    "args": ["x"],
    "envFrom": [{"secretRef": {"name": "x"}}],
    "resourceNames": ["x"],
    "subjects": [{"kind": "Group", "name": "x", "apiGroup": "rbac.authorization.k8s.io"}],
    "imagePullSecrets": [{"name": "x"}],
    "tls": [{"hosts": ["x.example"]}],
    "externalIPs": ["192.0.2.1"],
    "volumes": [{"name": "x", "emptyDir": {}}],
    "env": [{"name": "X"}],
    "emptyDir": {"medium": "Memory"},
    "securityContext": {"runAsUser": 1},
}
OTHERS = {"TCP": "SCTP", "UDP": "SCTP", "Prefix": "Exact", "Never": "OnFailure", "Forbid": "Allow", "1Gi": "2Gi"}
OTHERS |= {"ClusterIP": "NodePort", "Recreate": "RollingUpdate", "0 * * * *": "1 * * * *", "YQ==": "Yg=="}


def resource_of(manifest):
    group = manifest["apiVersion"].rpartition("/")[0]
    return f"{manifest['kind'].lower()}.{group}".rstrip(".")


def paths(value, path=()):
    """All but those that say which object it is, or hold hookop's own marks."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        inner = (*path, key)
        if inner[0] not in ("apiVersion", "kind") and (inner[0] != "metadata" or len(inner) > 2):
            yield inner
        yield from paths(value[key], inner)


def at(value, path):
    for key in path:
        value = value[key]
    return value


def edit(manifest, path, how, body):
    """Changes `body` at one of the manifest's paths."""
    holder, key, wanted = at(body, path[:-1]), path[-1], at(manifest, path)
    if how == "remove":
        del holder[key]
    elif how == "reverse" and isinstance(wanted, list):
        holder[key].reverse()
    elif isinstance(wanted, bool):
        holder[key] = not wanted
    elif isinstance(wanted, int):
        holder[key] = wanted + 1
    elif isinstance(wanted, str):
        holder[key] = OTHERS.get(wanted, f"{wanted}x")
    elif how == "empty" and wanted:
        holder[key] = type(wanted)()
    elif isinstance(wanted, dict):
        holder[key] = holder.get(key, {}) | FILLINGS.get(key, {"x": "eA=="}) if isinstance(key, str) else {}
    else:
        more = [each | {"name": "x"} if isinstance(each, dict) and "name" in each else each for each in wanted[:1]]
        holder[key] = [*holder.get(key, ()), *FILLINGS.get(key, more)]


def merge_patch(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old.keys() - new.keys()) | {
        k: merge_patch(old.get(k), v) for k, v in new.items() if old.get(k) != v
    }


def send(cluster, live, edited, way):
    url, query = cluster.url(resource_of(live), live["metadata"]["name"]), {"fieldManager": "editor"}
    if way == "update":
        return cluster.request("PUT", url, edited, query=query)
    if way == "merge patch":
        patch = merge_patch(live, edited)
        return cluster.request("PATCH", url, patch, query=query, content_type="application/merge-patch+json")
    body = edited | {"metadata": {key: value for key, value in edited["metadata"].items() if key != "managedFields"}}
    return cluster.request(
        "PATCH", url, body, query=query | {"force": "true"}, content_type="application/apply-patch+yaml"
    )


# Kubernetes merges these entry by entry, so others may add their own. Any other list, and these maps, are one value.
KEYED = {"containers", "initContainers", "env", "ports", "volumes", "volumeMounts", "secrets", "finalizers"}
WHOLE = {"selector", "podSelector", "nodeSelector", "roleRef"}


def differences(wanted, first, live, path=()):
    """Where `live` is not what the manifest made of the child at `first`. It does not look at managedFields."""
    name = path[-1] if path else None
    if isinstance(wanted, dict) and name not in WHOLE and isinstance(live, dict):
        for key in wanted:
            yield from differences(wanted[key], (first or {}).get(key), live.get(key), (*path, key))
    elif isinstance(wanted, list) and name in KEYED:
        rest = iter(live or ())  # in the manifest's order
        for item, was in zip(wanted, first or (), strict=False):
            if not any(not list(differences(item, was, each, (*path, 0))) for each in rest):
                yield path, was, live
    elif first != live:
        yield path, first, live


class Child:
    """One manifest, under a parent of its own."""

    def __init__(self, cluster, name):
        self.cluster, self.name, self.manifest = cluster, name, MANIFESTS[name]
        cluster.create("widgets", name)

    def get(self):
        return self.cluster.get(resource_of(self.manifest), self.name)

    def renew(self):
        """Without what earlier edits have added."""
        self.cluster.delete(resource_of(self.manifest), self.name)
        wait_until(self.get, f"{self.name} to be made again")

    def is_repaired_after(self, change, way, what):
        """False where the API server refuses the edit, or it changes nothing."""
        first, edited = (live := self.get()), copy.deepcopy(live)
        try:
            change(edited)
            if edited == live:
                return False
            stored = send(self.cluster, live, edited, way)
        except (ApiError, LookupError):
            return False

        def left():
            now = self.get()
            marks = {ORIGIN: now["metadata"]["annotations"][ORIGIN]}
            at_rest = is_as_applied(now, merged(self.manifest, {"metadata": {"annotations": marks}}), Identity())
            return list(differences(self.manifest, first, now)) or ([] if at_rest else ["it is applied at each call"])

        def story():
            sync = self.cluster.get("widgets", self.name)["metadata"]["annotations"]["hookop.dev/sync"]
            return f"the repair of {self.name} after {what} by {way} (DRIFT_SEED={SEED}): {left()} {sync}"

        wait_until(lambda: not left(), story)
        assert self.get()["metadata"]["uid"] == first["metadata"]["uid"]
        return stored["metadata"]["resourceVersion"] != live["metadata"]["resourceVersion"]


@pytest.fixture
def start(registry, run_operator):
    def start(names):
        kinds = sorted({resource_of(MANIFESTS[name]) for name in names})
        hookop.on.sync("widgets", children=kinds, id="one")(lambda name: [MANIFESTS[name]])
        return run_operator(registry)

    return start


def made(cluster, names):
    children = [Child(cluster, name) for name in names]
    for name in names:
        cluster.wait_converged("widgets", name)
    return children


def writes(audit):
    plurals = {f"{each['kind'].lower()}s".replace("ys", "ies").replace("sss", "sses") for each in MANIFESTS.values()}
    return {plural: audit.writes(plural) for plural in plurals}


def test_an_untouched_child_costs_no_write(cluster, registry, start, run_operator, audit):
    first = start(MANIFESTS)
    for child in made(cluster, MANIFESTS):
        cluster.patch(resource_of(child.manifest), child.name, metadata={"annotations": {"theirs": "x"}})
        cluster.patch("widgets", child.name, spec={"unrelated": 1})
        cluster.wait_converged("widgets", child.name)
    first.stop()
    run_operator(registry).stop()
    assert [write for each in writes(audit).values() for write in each] == ["patch"] * len(MANIFESTS)


@pytest.mark.timeout(1800)
def test_whatever_a_manifest_names_is_put_back(cluster, registry, start, run_operator, audit):
    operator = start(MANIFESTS)
    for child in made(cluster, MANIFESTS):
        cases = [
            (path, how, way)
            for path in paths(child.manifest)
            for how in HOWS.get(type(at(child.manifest, path)), HOWS[None])
            for way in WAYS
        ]
        random.Random(f"{SEED} {child.name}").shuffle(cases)
        done = 0
        for path, how, way in cases:
            if child.is_repaired_after(partial(edit, child.manifest, path, how), way, (how, path)):
                if (done := done + 1) == EDITS:
                    break  # and it is left with whatever was added
                child.renew()
        assert done >= min(EDITS, 5), child.name
        print(f"{child.name}: {done} edits")
    operator.stop()
    before = writes(audit)
    run_operator(registry).stop()
    assert writes(audit) == before


def test_edits_that_hide_from_the_record_of_fields_or_stand_in_a_repairs_way_are_undone(cluster, start):
    def swap(path, value, body):
        holder = at(body, path[:-1])
        holder[path[-1]] = value(holder[path[-1]]) if callable(value) else value

    start(names := {name for name, _, _ in SWAPS})
    children = {child.name: child for child in made(cluster, names)}
    for (name, path, value), way in itertools.product(SWAPS, WAYS[:2]):
        assert children[name].is_repaired_after(partial(swap, path, value), way, path), path
        children[name].renew()


def test_a_repair_that_must_remove_anothers_field_leaves_the_rest_of_theirs(cluster, start, audit):
    start(["deployment"])
    (child,) = made(cluster, ["deployment"])

    def change(body):
        body["spec"] |= {"strategy": {"type": "RollingUpdate"}, "revisionHistoryLimit": 3, "replicas": 7}
        body["spec"]["template"]["spec"]["containers"].append({"name": "sidecar", "image": "i"})

    assert child.is_repaired_after(change, "update", "a new strategy")
    spec = child.get()["spec"]
    assert (spec["revisionHistoryLimit"], spec["template"]["spec"]["containers"][-1]["name"]) == (3, "sidecar")


def test_an_empty_list_is_watched_though_an_edit_and_its_undoing_have_left_it_to_nobody(
    cluster, registry, start, run_operator
):
    first = start(["deny-all"])
    (child,) = made(cluster, ["deny-all"])
    first.stop()
    for ingress in ([{}], None):
        cluster.patch("networkpolicies", "deny-all", spec={"ingress": ingress})
    run_operator(registry)
    assert child.is_repaired_after(lambda body: body["spec"].update(ingress=[{}]), "merge patch", "allowing all")
