"""A client that dawdles is dropped, and holds up no one."""

import contextlib
import socket
from urllib.parse import urlsplit

import httpx
import pytest

import hookop
from hookop.testing import wait_until

pytestmark = pytest.mark.usefixtures("info_logs")

OPENING = b"POST /admission/stamp HTTP/1.1\r\nHost: x\r\nX-Slow: "
WHOLE = b"GET /nowhere HTTP/1.1\r\nHost: x\r\n\r\n"
CHUNKED = b"POST /admission/stamp HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"


@pytest.fixture
def start(run_operator, registry):
    """Starts an operator, and returns a function that connects to it."""
    hookop.on.update("widgets", id="deploy")(lambda: None)
    with contextlib.ExitStack() as stack:

        def start():
            operator = run_operator(registry, failure_policy="Fail")
            address, tls = urlsplit(operator.url), operator.ssl_context()

            def connect(handshake=True):
                plain = stack.enter_context(socket.create_connection((address.hostname, address.port), timeout=60))
                return stack.enter_context(tls.wrap_socket(plain, server_hostname="localhost")) if handshake else plain

            return connect

        yield start


def is_dropped(connection, sending=b""):
    try:
        connection.sendall(sending)
        connection.settimeout(0.01)
        return connection.recv(65536) == b""
    except TimeoutError:
        return False
    except OSError:
        return True


def test_stalled_connections_do_not_hold_up_reviews(cluster, start, monkeypatch):
    monkeypatch.setattr("hookop.server.uvicorn_protocol.HEADER_SECONDS", 600)
    connect = start()
    stalled = [connect() for _ in range(100)]
    for connection in stalled:
        connection.sendall(OPENING)
    for _ in range(100):
        connect(handshake=False)
    assert cluster.create("widgets", "w", spec={})["metadata"]["annotations"]["hookop.dev/seq"] == "1"
    assert not is_dropped(stalled[0])


@pytest.mark.parametrize(
    ("opening", "drip"),
    [(OPENING, b""), (OPENING, b"a"), (b"", b"\r\n"), (WHOLE + OPENING, b"a")],
    ids=["silent", "dripping", "blank lines", "second request"],
)
def test_headers_that_never_end_get_the_connection_dropped(start, monkeypatch, opening, drip):
    monkeypatch.setattr("hookop.server.uvicorn_protocol.HEADER_SECONDS", 0.1)
    connect = start()
    idle, slow = connect(), connect()
    idle.sendall(WHOLE)
    slow.sendall(opening)
    wait_until(lambda: is_dropped(slow, drip), "the drop")
    assert not is_dropped(idle) and not is_dropped(idle, WHOLE)


def test_headers_without_bound_get_the_connection_dropped(start, monkeypatch):
    monkeypatch.setattr("hookop.server.uvicorn_protocol.HEADER_SECONDS", 600)
    connection = start()()
    connection.sendall(OPENING)
    wait_until(lambda: is_dropped(connection, b"a" * 16384), "the drop")


@pytest.mark.parametrize(
    ("opening", "more"),
    [(CHUNKED + b"X: ", b"a" * 16384), (CHUNKED, b"X: a\r\n" * 200), (b"", WHOLE * 400)],
    ids=["a trailer", "trailers", "pipelined requests"],
)
def test_what_would_pile_up_behind_a_request_gets_the_connection_dropped(start, monkeypatch, opening, more):
    monkeypatch.setattr("hookop.server.requests._BODY_SECONDS", 600)
    monkeypatch.setattr("hookop.server.uvicorn_protocol.HEADER_SECONDS", 600)
    connection = start()()
    connection.sendall(opening)
    wait_until(lambda: is_dropped(connection, more), "the drop")


def test_a_connection_that_sends_nothing_is_dropped(start, monkeypatch):
    monkeypatch.setattr("hookop.server.thread._KEEP_ALIVE_SECONDS", 0.5)
    connection = start()()
    wait_until(lambda: is_dropped(connection), "the drop")


def test_an_idle_client_does_not_make_a_stop_time_out(run_operator, registry, caplog):
    hookop.on.update("widgets", id="deploy")(lambda: None)
    operator = run_operator(registry)
    with httpx.Client(verify=operator.ssl_context()) as idle:
        assert idle.get(f"{operator.url}/healthz").is_success
        operator.stop()
    assert not [record.message for record in caplog.records if record.levelname == "ERROR"]
