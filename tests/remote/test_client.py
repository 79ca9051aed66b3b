"""The loop survives whatever a reconcile endpoint answers. Kubernetes is real; respx is the endpoint."""

import asyncio
import contextlib
import json

import httpx
import pytest
import respx

import hookop
from hookop.manager.watch import run_watch
from hookop.options import Options
from hookop.protocol import LoopReport, NoReplyError, ReconcileRequest
from hookop.remote.client import RemoteReconciler
from hookop.testing import wait_until
from hookop.testing.background import BackgroundLoop
from hookop.tls.certificates import self_signed

URL = "https://127.0.0.1:1"
REPLY = httpx.Response(200, json={"annotations": {"seen": "yes"}, "hookop": {}})
QUIET = httpx.Response(200, json={"hookop": {}})


@pytest.fixture
def endpoint():
    with respx.mock(base_url=URL, assert_all_called=False) as mock:
        yield mock


@pytest.fixture
def token_file(tmp_path):
    (path := tmp_path / "token").write_text("first\n")
    return path


@contextlib.contextmanager
def watching(token_file):
    background, stop = BackgroundLoop(), asyncio.Event()
    remote, options = RemoteReconciler(URL, token_file, None, 10), Options(standalone=True, listen="127.0.0.1:0")
    running = background.start(run_watch(remote, options, stop))
    try:
        yield
    finally:
        background.loop.call_soon_threadsafe(stop.set)
        running.result()
        background.close()


def plan(cluster, instance):
    kinds = [{"apiVersion": "test.example/v1", "resource": "widgets"}]
    timing = {"concurrency": 1, "watchTimeout": 60, "watchSilence": 65, "pageSize": 500}
    return {"instance": instance, "name": "default", "kinds": kinds, "namespaces": [cluster.namespace], **timing}


def in_turn(*answers):
    """The last one is repeated."""
    waiting = list(answers)

    def answer(request):
        if isinstance(this := waiting.pop(0) if len(waiting) > 1 else waiting[0], Exception):
            raise this
        return this

    return answer


def ask(token_file, ca_file=None):
    async def once():
        async with RemoteReconciler(URL, token_file, ca_file, 30) as remote:
            return await remote(ReconcileRequest(object={}, hookop=LoopReport()))

    return asyncio.run(once())


def test_an_object_is_retried_through_every_kind_of_failure(cluster, endpoint, token_file, caplog):
    failures = [
        httpx.ReadTimeout("slow"),
        httpx.ConnectError("refused"),
        httpx.Response(502, text="<html>"),
        httpx.Response(429, headers={"Retry-After": "1"}),
    ]
    endpoint.get("/watches").mock(
        side_effect=in_turn(httpx.Response(500), httpx.Response(200, json=plan(cluster, "a")))
    )
    endpoint.post("/reconcile").mock(side_effect=in_turn(*failures, REPLY, QUIET))
    cluster.create("widgets", "w")
    with watching(token_file):
        wait_until(lambda: cluster.get("widgets", "w")["metadata"].get("annotations") == {"seen": "yes"}, "the reply")
    for told in (
        "did not answer within 10s",
        "refused",
        "answered 502",
        f"next try in 1.0s: {URL}/reconcile answered 429",
    ):
        assert told in caplog.text
    assert "Traceback" not in caplog.text


def test_a_report_is_sent_again_if_its_call_fails(cluster, endpoint, token_file):
    change = httpx.Response(200, json={"hookop": {"changes": [{"id": "c", "status": {"done": True}}]}})
    endpoint.get("/watches").respond(json=plan(cluster, "a"))
    route = endpoint.post("/reconcile").mock(side_effect=in_turn(change, httpx.Response(500), QUIET))
    cluster.create("widgets", "w")
    with watching(token_file):
        wait_until(lambda: route.call_count >= 3, "three calls")
    reports = [json.loads(call.request.content)["hookop"] for call in route.calls]
    assert [report.get("stored") for report in reports[:3]] == [None, ["c"], ["c"]]
    assert {report["instance"] for report in reports} == {"a"}


def test_a_replica_that_does_not_lead_is_passed_over_at_once(endpoint, token_file):
    standby = httpx.Response(503, headers={"Connection": "close", "Retry-After": "1"})
    endpoint.post("/reconcile").mock(side_effect=[standby, standby, REPLY])
    assert ask(token_file).annotations == {"seen": "yes"}


def test_the_token_is_read_for_each_call(endpoint, token_file):
    route = endpoint.post("/reconcile").mock(return_value=REPLY)

    async def twice():
        async with RemoteReconciler(URL, token_file, None, 30) as remote:
            for _ in range(2):
                await remote(ReconcileRequest(object={}, hookop=LoopReport()))
                token_file.write_text("second")

    asyncio.run(twice())
    assert [call.request.headers["authorization"] for call in route.calls] == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (httpx.Response(200, text="<html>"), "does not answer as `hookop serve` does"),
        (httpx.Response(200, json={"labels": 1}), "does not answer as `hookop serve` does"),
        (httpx.Response(200, json={}), "does not answer as `hookop serve` does"),
        (httpx.Response(307, headers={"Location": f"{URL}/elsewhere"}), "answered 307"),
        (httpx.Response(401, json={"detail": "Unknown token."}), "answered 401: Unknown token"),
        (httpx.Response(429, headers={"Retry-After": "soon"}), "answered 429"),
    ],
)
def test_what_is_no_reply_is_never_stored(endpoint, token_file, response, message):
    endpoint.post("/reconcile").mock(return_value=response)
    with pytest.raises(NoReplyError, match=message):
        ask(token_file)


def test_a_server_with_another_certificate_is_not_trusted(registry, services, tmp_path):

    hookop.on.create("widgets", id="create")(lambda: None)
    services.serve(registry)
    ca_file = tmp_path / "other.crt"

    async def rotate():
        async with RemoteReconciler(services.url, services.token_file, ca_file, 30) as remote:
            for content, message in ((b"", "no PEM certificate"), (self_signed(["a"]).trusted, "--reconcile-ca-file")):
                ca_file.write_bytes(content)
                with pytest.raises(NoReplyError, match=message):
                    await remote.plan()
            ca_file.write_bytes(services.ca_file.read_bytes())
            return await remote.plan()

    assert [kind.resource for kind in asyncio.run(rotate()).kinds] == ["widgets"]
