"""A change to a CRD can make objects read differently, with no event and under the same resourceVersion."""

import itertools
import secrets

import pytest

import hookop
from hookop.testing import wait_until
from tests.support.crds import crd

NUMBER = {"type": "integer"}


@pytest.fixture
def group():
    return f"g{secrets.token_hex(4)}.example"


@pytest.fixture
def define(cluster, group):
    def apply(**fields):
        cluster.apply(crd("Dial", group=group, spec_schema={"type": "object", "properties": fields}))

    apply(size=NUMBER, depth=NUMBER)
    yield apply
    cluster.delete("customresourcedefinitions", f"dials.{group}")


@pytest.fixture
def dials(cluster, group, define, calls):
    @hookop.on.create(kind := f"dials.{group}", id="turn")
    @hookop.on.update(kind, id="turn")
    def turn(name, spec):
        calls.add(name, spec=spec)

    for name in ("idle", "busy"):
        cluster.create(kind, name, spec={"size": 1, "depth": 1})
    return kind


def keep_busy_until(cluster, dials, condition):
    """An event after the change lets the next watch go on from there, with no 410."""
    ticks = itertools.count()

    def tick():
        cluster.patch(dials, "busy", subresource="status", status={"tick": next(ticks)})
        return condition()

    wait_until(tick, "the idle object to be handled", 30)


@pytest.mark.parametrize("timeout", [600, 1], ids=["the server ends the watch", "the watch times out first"])
def test_a_new_default_and_a_dropped_field_are_a_change(cluster, registry, run_operator, calls, define, dials, timeout):
    settings = hookop.OperatorSettings()
    settings.watching.server_timeout = timeout
    wait_until(lambda: f"apis/{dials.partition('.')[2]}/v1" in cluster.request("GET", "/openapi/v3")["paths"])
    run_operator(registry, settings=settings)
    cluster.wait_converged(dials, "idle")
    define(size=NUMBER, speed=NUMBER | {"default": 3})
    keep_busy_until(cluster, dials, lambda: len(calls.of("idle")) > 1)
    cluster.wait_converged(dials, "idle")
    assert [call.spec for call in calls.of("idle")] == [{"size": 1, "depth": 1}, {"size": 1, "speed": 3}]
