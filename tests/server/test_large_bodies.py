"""Whatever is sent to an open route, the operator stays within the chart's memory, and valid reviews pass."""

import base64
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import orjson
import pytest

import hookop
from hookop.local.processes import free_port
from hookop.testing import wait_until
from tests.support.objects import PROGRESS, SEQ, annotations

MIB = 2**20
ETCD_LIMIT = 3 * MIB // 2
HANDLERS = """
import hookop

hookop.on.update("widgets", id="deploy")(lambda: None)
"""


def review(spec, old_spec=b"0"):
    objects = b'"object":{"metadata":{},"spec":%s},"oldObject":{"metadata":{},"spec":%s}' % (spec, old_spec)
    return b'{"request":{"uid":"1","operation":"UPDATE",%s}}' % objects


def filled(item, size):
    return b"[" + (item + b",") * (size // (len(item) + 1)) + item + b"]"


def text(size):
    """One wide character makes Python keep four bytes for each."""
    return '"😀'.encode() + b"a" * size + b'"'


def packed_review():
    def body(writes):
        content = b'{"bases":{"b":{"value":%s}}}' % filled(b"[" * 50 + b"]" * 50, 4 * MIB - 200)
        progress = {"v": 1, "uid": "u", "writes": writes, "packed": base64.b64encode(zlib.compress(content)).decode()}
        return {"metadata": {"uid": "u", "annotations": {PROGRESS: orjson.dumps(progress).decode()}}}

    return orjson.dumps({"request": {"uid": "1", "operation": "UPDATE", "object": body(1), "oldObject": body(2)}})


def test_no_bodies_take_the_operator_past_the_charts_memory_limit(cluster, spawn, tmp_path):
    (source := tmp_path / "handlers.py").write_text(HANDLERS)
    address = f"127.0.0.1:{free_port()}"
    operator = spawn("run", source, "--standalone", "-n", cluster.namespace, f"--listen={address}").wait_ready()

    def post(body):
        options = {"verify": False, "trust_env": False, "timeout": 120}
        return httpx.post(f"https://{address}/admission/stamp", content=body, **options).status_code

    def peak():
        return int(Path(f"/proc/{operator.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    at_rest = peak()
    assert post(b"[" * 2000 + b'"' + b'\\"' * 28_000) == 400
    assert post(packed_review()) == 200
    assert post(filled(b"{}", 15 * MIB)) == 413
    assert peak() - at_rest < 64 * MIB
    densest = filled(b"[" * 50 + b"]" * 50, ETCD_LIMIT)
    assert post(review(densest, densest)) == 200
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(post, [filled(b"{}", 31 * MIB)] * 6)) <= {413, 503}
        assert set(pool.map(post, [review(text(31 * MIB))] * 6)) <= {200, 503}
    assert post(review(text(31 * MIB), b"[" * 2000 + b"]" * 2000)) == 200
    assert peak() < 512 * MIB
    assert post(review(b"1")) == 200


def test_the_largest_reviews_that_the_api_server_sends_are_stamped(cluster, registry, run_operator):
    hookop.on.update("configmaps", id="deploy", when=lambda: False)(lambda: None)
    run_operator(registry, failure_policy="Fail")
    for name, character in (("escaped", "<"), ("like-structure", "{")):
        cluster.create("configmaps", name, data={"k": character * (MIB - 1)})
        assert annotations(cluster.patch("configmaps", name, metadata={"labels": {"a": "b"}}))[SEQ] == "2"


@pytest.fixture
def small_budget(monkeypatch):
    for name, size in (("TOTAL", 9 * MIB), ("LARGE", 8 * MIB), ("_ORDINARY", MIB // 4), ("_UNMEASURED", MIB // 4)):
        monkeypatch.setattr(f"hookop.server.budget.{name}_BYTES", size)


@pytest.mark.usefixtures("small_budget")
def test_large_bodies_that_stall_leave_room_for_ordinary_reviews_and_give_theirs_back(
    cluster, registry, run_operator, connect
):
    hookop.on.update("widgets", id="deploy")(lambda: None)
    operator = run_operator(registry, failure_policy="Fail")
    http, address, large = connect(operator), urlsplit(operator.url), review(text(MIB // 2))
    plain = socket.create_connection((address.hostname, address.port))
    with operator.ssl_context().wrap_socket(plain, server_hostname="localhost") as stalled:
        stalled.sendall(b"POST /admission/stamp HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % (30 * MIB))
        assert http.post("/admission/stamp", content=large).status_code == 200
        stalled.sendall(b" " * 7 * (MIB // 2))
        wait_until(lambda: http.post("/admission/validate", content=large).headers.get("Retry-After"))
        assert annotations(cluster.create("widgets", "w", spec={}))[SEQ] == "1"
    wait_until(lambda: http.post("/admission/stamp", content=large).status_code == 200)


@pytest.mark.usefixtures("small_budget")
def test_a_review_counts_for_as_long_as_its_handler_runs(registry, run_operator, connect, gate):
    hookop.on.validate("widgets", id="check")(gate.hold)
    http, body = connect(run_operator(registry)), orjson.loads(review(text(MIB)))
    body["request"]["resource"] = {"group": "test.example", "version": "v1", "resource": "widgets"}
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(http.post, "/admission/validate", json=body)
        gate.wait_reached()
        assert http.post("/admission/stamp", json=body).status_code == 503
        gate.open()
        assert first.result().json()["response"]["allowed"]
    assert http.post("/admission/stamp", json=body).status_code == 200
