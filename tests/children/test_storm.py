"""Whatever happens to parents, children, related objects and the operator, all ends as the handler wants it."""

import contextlib
import random

import pytest

import hookop
from hookop.kube.errors import ApiError
from hookop.testing import wait_until
from tests.support.children import config_map, values

PARENTS, SLOTS = ("p", "q", "r"), ("a", "b", "c")


@pytest.mark.parametrize(("seed", "strategy"), [(1, "InPlace"), (2, "Recreate")])
def test_children_end_as_wanted_and_then_nothing_is_written(cluster, registry, run_operator, audit, seed, strategy):
    chance = random.Random(seed)

    @hookop.on.sync("widgets", children={"configmaps": strategy}, related={"secrets": lambda: "shared"})
    def maps(name, spec, related):
        if spec["broken"]:
            raise RuntimeError("broken")
        suffix = related["secrets"]["shared"].metadata.labels["suffix"]
        return [config_map(f"{name}-{slot}", value=f"{spec['value']}-{suffix}") for slot in spec["slots"]]

    def some_spec(broken):
        return {"value": chance.randrange(3), "slots": chance.sample(SLOTS, chance.randrange(4)), "broken": broken}

    cluster.create("secrets", "shared", metadata={"labels": {"suffix": "0"}})
    for parent in PARENTS:
        cluster.create("widgets", parent, spec=some_spec(False))
    operator, suffix = run_operator(registry), "0"
    for step in range(150):
        parent = chance.choice(PARENTS)
        child = f"{parent}-{chance.choice(SLOTS)}"
        with contextlib.suppress(ApiError):  # the child may not exist just now
            match "restart" if step % 50 == 25 else chance.choice(["edit", "edit", "drift", "delete", "related"]):
                case "edit":
                    cluster.patch("widgets", parent, spec=some_spec(chance.random() < 0.2))
                case "drift":
                    cluster.patch("configmaps", child, data={"value": chance.choice(["drifted", None])})
                case "delete":
                    cluster.delete("configmaps", child)
                case "related":
                    cluster.patch("secrets", "shared", metadata={"labels": {"suffix": (suffix := str(step))}})
                case "restart":
                    operator.stop()
                    operator = run_operator(registry, wait=False)

    specs = {parent: cluster.patch("widgets", parent, spec={"broken": False})["spec"] for parent in PARENTS}
    wanted = {f"{p}-{slot}": f"{spec['value']}-{suffix}" for p, spec in specs.items() for slot in spec["slots"]}
    wait_until(lambda: values(cluster) == wanted, lambda: f"{wanted}, having {values(cluster)}")
    for parent in PARENTS:
        cluster.wait_converged("widgets", parent)

    operator.stop()
    writes = audit.writes("configmaps"), audit.writes("widgets")
    run_operator(registry).stop()
    assert (audit.writes("configmaps"), audit.writes("widgets")) == writes
