"""The API server turns requests away with 429s."""

import asyncio
import math
import re
from collections import Counter

import httpx
import pytest

import hookop
from hookop.kube import throttle
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.kube.errors import ApiError
from tests.support.accounts import rule, token_for
from tests.support.flow_control import no_seats

OBJECTS = 60


@pytest.fixture
def crowded(control_plane, cluster, tmp_path):
    """The kubeconfig of an account whose patches have a priority level with no seats: one passes at a time."""
    rules = [rule("widgets widgets/status", "get list watch patch"), rule("leases", "*", "coordination.k8s.io")]
    user = {"token": token_for(cluster, "operator", [*rules, rule("events", "*", "")])}
    with no_seats(cluster, "operator"):
        yield str(control_plane.write_kubeconfig(tmp_path / "config", user, namespace=cluster.namespace))


def test_the_operator_slows_down_as_a_whole_and_says_so_once(cluster, registry, run_operator, crowded, caplog):
    hookop.on.create("widgets", id="made")(lambda: "yes")
    for number in range(OBJECTS):
        cluster.create("widgets", f"w{number}")
    operator = run_operator(registry, kubeconfig=crowded, webhook=False, standalone=False)
    for number in range(OBJECTS):
        cluster.wait_converged("widgets", f"w{number}")
    codes = Counter()
    for line in httpx.get(f"{operator.url}/metrics", verify=operator.ssl_context()).text.splitlines():
        if 'method="PATCH"' in line and "_total{" in line:
            codes["429" if '"429"' in line else "other"] += float(line.split()[-1])
    # All the first writes leave together, and so may each be turned away once.
    assert 0 < codes["429"] < codes["other"]
    assert len(re.findall(r" 429\b", caplog.text)) == 1


def test_a_request_with_its_own_deadline_never_waits_behind_the_others(cluster):
    async def ask():
        async with Client(DefaultLogin(), request_timeout=0.05) as client:
            await client._throttle.acquire(0)
            client._throttle.rejected(30, alone=True)
            client._throttle.release()
            with pytest.raises(ApiError, match="not sent") as caught:
                await client.get("/api")
            return caught.value.transient, (await client.send("GET", "/api", timeout=60)).body["kind"]

    assert asyncio.run(ask()) == (True, "APIVersions")


def test_the_limit_is_what_the_server_had_room_for_and_is_lifted_again(monkeypatch):
    monkeypatch.setattr(throttle, "_SPELL_SECONDS", 0)

    async def crowd():
        gate = throttle.Throttle()
        assert all([await gate.acquire(0) for _ in range(10)])
        for _ in range(7):
            gate.rejected(1, alone=False)
            gate.release()
        assert gate.limit == 3
        abandoned = asyncio.create_task(gate.acquire(60))
        await asyncio.sleep(0)
        abandoned.cancel()
        assert all(await asyncio.gather(*(gate.acquire(60) for _ in range(200))))
        assert (gate.limit, gate._in_flight) == (math.inf, 203)

    asyncio.run(crowd())


@pytest.mark.parametrize("message", ["storage is (re)initializing", 'admission webhook "a.b" denied the request: no'])
def test_a_429_about_one_kind_or_object_is_no_overload(message):
    assert not ApiError(429, {"message": message}, 1).overloaded
