"""`proxy-url`, and the proxy variables as Go reads them."""

import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from hookop.errors import OperatorError
from hookop.kube.connection import basic
from hookop.kube.credentials import DefaultLogin
from hookop.kube.errors import UnreachableError
from tests.support.kubeconfigs import SECRET, whoami, write

PROXY = "http://proxy.test.example:3128"


@pytest.fixture
def proxy_to(site, tmp_path, monkeypatch):
    """The proxy that a login picks. Nothing connects."""
    for name in ("https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    return lambda cluster: DefaultLogin(str(write(tmp_path / "config", site.config(None, cluster)))).read().proxy


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("x.example, 10.96.0.0/12", "10.111.0.1:443", "10.112.0.1:443"),
        ("fd00::/8", "[fd00::1]", "[fe00::1]"),
        ("10.0.0.1", "10.0.0.1:6443", "110.0.0.1:6443"),
        ("10.0.0.1:443", "10.0.0.1", "10.0.0.1:6443"),
        ("[fd00::1]:6443", "[fd00::1]:6443", "[fd00::1]"),
        ("Corp.example", "api.corp.example", "api.notcorp.example"),
        ("corp.example:6443", "corp.example:6443", "corp.example"),
        (".corp.example", "api.corp.example", "corp.example"),
        ("*.corp.example", "api.corp.example", "corp.example"),
        ("", "127.0.0.2", "api.example"),
        (",", "localhost:6443", "api.example."),
    ],
)
def test_no_proxy_takes_ranges_addresses_domains_and_ports(proxy_to, monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert [proxy_to({"server": f"https://{host}"}) for host in (direct, proxied)] == [None, PROXY]


def test_a_star_turns_the_variables_off_but_not_proxy_url(proxy_to, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "bare.test.example:3128")
    assert proxy_to({"server": "https://api.example"}) == "http://bare.test.example:3128"
    monkeypatch.setenv("no_proxy", "*")
    assert proxy_to({"server": "https://api.example"}) is None
    assert proxy_to({"server": "https://api.example", "proxy-url": PROXY}) == PROXY


def test_a_socks_proxy_is_refused_by_name(proxy_to, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", socks := f"socks5://me:{SECRET}@127.0.0.1:1080")
    for source, cluster in (("proxy-url", {"proxy-url": socks}), ("HTTPS_PROXY", {"server": "https://api.example"})):
        with pytest.raises(OperatorError, match=f"{source} names a SOCKS proxy") as caught:
            proxy_to(cluster)
        assert SECRET not in str(caught.value)


def test_requests_pass_through_proxy_url_whose_password_is_never_shown(site, tmp_path):
    def pump(source, target):
        with contextlib.suppress(OSError):
            while chunk := source.recv(65536):
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            if self.headers["Proxy-Authorization"] != basic("me", SECRET):
                return self.send_error(407)
            with socket.create_connection(("127.0.0.1", urlsplit(site.url).port)) as server:
                self.send_response(200)
                self.end_headers()
                threading.Thread(target=pump, args=(server, self.connection), daemon=True).start()
                return pump(self.connection, server)

    def through(user):
        cluster = {"proxy-url": f"http://{user}:{SECRET}@127.0.0.1:{proxy.server_port}"}
        return whoami(DefaultLogin(str(write(tmp_path / "config", site.config(None, cluster)))))[0]["username"]

    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as proxy, contextlib.ExitStack() as stack:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        stack.callback(proxy.shutdown)
        assert through("me") == "alice"
        with pytest.raises(UnreachableError, match="407") as caught:
            through("stranger")
    assert SECRET not in str(caught.value)
