"""A long list and admission share one event loop."""

import asyncio
import base64
import json
import statistics
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx

import hookop
from hookop.core import storage
from hookop.core.annotations import Identity
from hookop.core.baseline import Baseline
from hookop.core.progress import Attempts, Progress, Record, State
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.status.inspector import Inspector
from hookop.testing import Cluster, ControlPlane, RunningOperator, wait_until
from tests.support.crds import crd
from tests.support.rest import listed

COUNT, PAGE = 10_000, 500


def converged_widget(name):
    metadata = {"name": name, "namespace": "default", "uid": str(uuid.uuid4()), "generation": 1}
    body = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": metadata, "spec": {"size": 1}}
    view = Snapshot(body, Identity()).view()
    record = Record(seq=1, digest=view.digest, base=view.digest, attempts=Attempts(state=State.SUCCEEDED))
    progress = Progress(
        uid=metadata["uid"], created=True, handlers={"h": record}, bases={view.digest: Baseline(view.value)}
    )
    metadata["annotations"] = {"hookop.dev/seq": "1", "hookop.dev/progress": storage.dump(progress, 1)}
    return body


def fill(plane):
    """Straight into this test's own etcd, a hundred at a time, where the API server takes them one by one."""

    def put(name):
        entry = {"key": f"/registry/test.example/widgets/default/{name}", "value": json.dumps(converged_widget(name))}
        return {"requestPut": {key: base64.b64encode(text.encode()).decode() for key, text in entry.items()}}

    with httpx.Client(base_url=plane._etcd, trust_env=False, timeout=60) as etcd:
        for first in range(0, COUNT, 100):
            puts = [put(f"w{n:05}") for n in range(first, first + 100)]
            etcd.post("/v3/kv/txn", json={"success": puts}).raise_for_status()


def test_admission_goes_on_while_ten_thousand_objects_are_listed(registry, connect):
    hookop.on.update("widgets", id="h")(lambda: None)
    new = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "new"}}
    review = {"request": {"uid": "1", "operation": "CREATE", "object": new}}
    with ControlPlane(controllers=()) as plane, Cluster(plane.kubeconfig) as cluster:
        fill(plane)
        cluster.apply(crd("Widget"))
        with RunningOperator(cluster, registry, wait=False) as operator, ThreadPoolExecutor() as pool:
            http, api_server = connect(operator, plane.token), connect(operator)
            wait_until(lambda: http.get("/v1/operator").json()["firstPassDone"], "the first pass", 240)
            began, waits = time.monotonic(), []
            listing = pool.submit(listed, http, limit=PAGE)
            while not listing.done():
                asked = time.monotonic()
                assert "patch" in api_server.post("/admission/stamp", json=review).json()["response"]
                waits.append(time.monotonic() - asked)
            items = listing.result()

    print(f"listed in {asked - began:.1f}s, beside {len(waits)} reviews")
    print(f"a review took {statistics.median(waits) * 1000:.0f} ms at the median, {max(waits) * 1000:.0f} ms at most")
    assert [item["name"] for item in items] == [f"w{n:05}" for n in range(COUNT)]
    assert all(item["converged"] for item in items)
    assert len(waits) > 5 * COUNT / PAGE, "a page let fewer than five reviews through"


def test_reporting_on_a_page_lets_other_requests_have_turns():
    class Instant:
        async def get_bytes(self, *_):
            return json.dumps({"metadata": {}, "items": [converged_widget(f"w{n}") for n in range(100)]}).encode()

    async def turns_meanwhile():
        inspector = Inspector(Instant(), Identity(), Resource("test.example", "v1", "widgets"))
        reporting, turns = asyncio.create_task(inspector.page(None, 100, None)), 0
        while not reporting.done():
            turns += 1
            await asyncio.sleep(0)
        assert len(reporting.result()[0]) == 100
        return turns

    assert asyncio.run(turns_meanwhile()) >= 10
