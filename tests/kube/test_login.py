"""Credentials are renewed, and the cluster stays that of the first login."""

import asyncio
import contextlib
import json
import logging
import os
import pty
import sys
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from kubernetes_asyncio.client import Configuration

import hookop
from hookop.compat import logins
from hookop.kube import sign_in
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin, HandlerLogin
from hookop.local.processes import free_port
from hookop.testing import wait_until
from tests.support.kubeconfigs import SECRET, b64, jwt, plugin, script, user_of, whoami, write
from tests.support.processes import Hookop


@pytest.fixture
def prod(site):
    """Nothing listens there."""
    cluster = {"server": f"https://127.0.0.1:{free_port()}"}
    return lambda name: site.config({"token": f"{SECRET}-of-prod"}, cluster, name=name, namespace="prod")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """KUBECONFIG is its files a and b."""
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/a{os.pathsep}{tmp_path}/b")
    return tmp_path


async def eventually(client, name):
    async with asyncio.timeout(60):
        while (await user_of(client))["username"] != name:  # noqa: ASYNC110 - it is the requests that renew
            await asyncio.sleep(0.05)


def test_after_use_context_old_and_new_clients_stay_and_still_get_new_tokens(site, prod, home, monkeypatch):
    monkeypatch.setattr(sign_in, "_REREAD_SECONDS", 0)
    write(home / "a", site.config(namespace="dev"))
    write(home / "b", prod("prod"))
    login = DefaultLogin()

    async def switch():
        async with Client(login) as client:
            write(home / "a", site.config({"token": site.tokens["bob"]}, namespace="x") | {"current-context": "prod"})
            await eventually(client, "bob")
            return client.credentials.server

    assert asyncio.run(switch()) == site.url
    user, namespace = whoami(login)  # as the Lease's client does, later and on another loop
    assert (user["username"], namespace) == ("bob", "dev")


@pytest.mark.parametrize("change", ["overwritten", "emptied", "deleted"])
def test_a_kubeconfig_that_is_replaced_lends_no_credentials_and_its_plugin_still_runs(site, prod, home, caplog, change):
    write(home / "login.sh", script({"token": site.tokens["alice"]}))
    config, login = write(home / "a", site.config(plugin())), DefaultLogin()
    login.read()
    config.unlink() if change == "deleted" else write(config, prod("dev") if change == "overwritten" else "")
    write(home / "login.sh", script({"token": site.tokens["bob"]}))
    assert [whoami(login)[0]["username"], login.read().server] == ["bob", site.url]
    assert caplog.text.count(f"staying with {site.url}") == 1


def test_a_login_handler_cannot_move_the_operator(site, caplog):
    servers = iter([site.url, f"https://127.0.0.1:{free_port()}"])

    async def answer():
        server, past = next(servers, "https://127.0.0.1:1"), datetime.now(UTC)
        return hookop.ConnectionInfo(server=server, ca_data=site.authority, token=site.tokens["bob"], expiration=past)

    async def use():
        async with Client(HandlerLogin(answer)) as client, asyncio.timeout(60):
            while f"stays with {site.url}" not in caplog.text:
                await eventually(client, "bob")
            return await user_of(client)

    assert asyncio.run(use())["username"] == "bob"


def test_a_login_handlers_headers_must_be_pairs():
    with pytest.raises(ValueError, match="pairs"):
        hookop.ConnectionInfo(server="https://127.0.0.1", headers={"Impersonate-User": "eve"})


def test_kopfs_logins_stay_too_and_keep_impersonation(site, prod, home, registry, run_operator, calls, monkeypatch):
    monkeypatch.setattr(sign_in, "_REREAD_SECONDS", 0)
    monkeypatch.setenv("KUBECONFIG", f"{home}/a{os.pathsep}{home}/b")  # the cluster fixture has set its own
    acting = {"token": site.tokens["alice"], "as": "eve", "as-groups": ["system:masters"]}
    write(home / "a", site.config(acting))
    write(home / "b", prod("prod"))

    @hookop.on.login()
    def login():
        found = logins.login_with_kubeconfig()
        calls.add("login", server=found.server)
        write(home / "a", site.config(acting) | {"current-context": "prod"})
        return found

    hookop.on.event("configmaps")(lambda: None)
    client = run_operator(registry, webhook=False)._manager.process.client
    wait_until(lambda: whoami(client.login) and len(calls) > 1)
    assert {call.server for call in calls} == {site.url}
    assert whoami(client.login)[0]["username"] == "eve"


def test_the_official_client_gets_the_same_cluster_and_prints_no_token(site, prod, home, caplog, monkeypatch):
    monkeypatch.setattr(Configuration, "_default", None)
    caplog.set_level(logging.DEBUG)
    write(home / "a", site.config({"token": site.tokens["alice"], "exec": None}))
    write(home / "b", prod("prod"))
    asyncio.run(logins.configure_clients(DefaultLogin()))
    configured = Configuration.get_default_copy()
    assert (configured.host, configured.api_key["BearerToken"]) == (site.url, f"Bearer {site.tokens['alice']}")
    assert SECRET not in caplog.text


def test_a_pod_uses_its_service_account_and_reads_the_token_again(site, tmp_path, monkeypatch):
    monkeypatch.setattr(sign_in, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(sign_in, "_REREAD_SECONDS", 0)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(site.url).port))
    write(tmp_path / "ca.crt", site.authority)
    write(tmp_path / "namespace", "own")
    login = DefaultLogin()
    for name in ("alice", "bob"):
        write(tmp_path / "token", site.tokens[name])
        user, namespace = whoami(login)
        assert (user["username"], namespace) == (name, "own")


def test_requests_go_on_while_a_plugin_is_slow_to_renew(site, home):
    write(home / "login.sh", script({"token": site.tokens["alice"], "expirationTimestamp": "2020-01-01T00:00:00Z"}))
    write(home / "a", site.config(plugin()))
    held = 'touch "$0.began"; for i in $(seq 1200); do [ -e "$0.go" ] || sleep 0.05; done'

    async def use():
        async with Client(DefaultLogin()) as client, asyncio.timeout(50):
            write(home / "login.sh", script({"token": site.tokens["bob"]}, first=held))
            while not (home / "login.sh.began").exists():
                await eventually(client, "alice")
            meanwhile = await user_of(client)
            write(home / "login.sh.go", "")
            await eventually(client, "bob")
            return meanwhile["username"]

    assert asyncio.run(use()) == "alice"


def test_a_plugin_can_prompt_on_the_terminal(site, home):
    write(home / "login.sh", script({"token": "$typed"}, first="echo Token? >&2; read typed"))
    write(home / "a", site.config(plugin(interactiveMode="Always")))
    program = (
        "from tests.support.kubeconfigs import *; from hookop.kube.credentials import *; print(whoami(DefaultLogin()))"
    )
    keyboard, terminal = pty.openpty()
    command = ("sh", "-c", f'exec "$@" <{os.ttyname(terminal)}', "sh", sys.executable, "-c", program)
    with open(keyboard, "wb", 0) as keys, open(terminal), Hookop(home / "log", command=command) as process:
        process.wait_for("Token?")
        keys.write(f"{site.tokens['bob']}\n".encode())
        process.wait_for("'username': 'bob'")
        assert process.process.wait(60) == 0


@pytest.mark.parametrize(
    ("user", "cluster", "remark"),
    [
        ({"As": "eve"}, {}, "user[dev].As is no field"),
        ({f"token:{SECRET}": None}, {}, "user[dev].<hidden> is no field"),
        ({}, {"proxy": "x"}, "cluster[dev].proxy is no field"),
        ({"token": SECRET} | plugin(), {}, "exec is not run"),
        ({"client-key": "key"}, {}, "client-key is not used"),
        ({"token": SECRET}, {"server": "http://127.0.0.1:1"}, "the user's token is not used"),
    ],
)
def test_a_field_with_no_effect_is_named_once(site, home, caplog, user, cluster, remark):
    write(home / "a", site.config(user, cluster))
    login = DefaultLogin()
    assert login.read().server == login.read().server
    assert caplog.text.count(remark) == 1 and SECRET not in caplog.text


def test_a_kubeconfig_given_in_place_of_its_path_is_not_printed(site):
    content = yaml.safe_dump(site.config())
    for given in (content, b64(content.encode())):
        with pytest.raises(hookop.OperatorError, match=r"^There is no kubeconfig at <no path[^>]*>\. Set KUBECONFIG"):
            DefaultLogin(given).read()


def test_an_expired_oidc_token_is_refreshed_and_saved_for_kubectl(site, home):
    grants = []

    class Issuer(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer({"token_endpoint": f"{url}/token"})

        def do_POST(self):
            grants.append(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            self.answer({"id_token": site.tokens["olga"], "refresh_token": "second"})

        def answer(self, body):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def config(id_token, refresh_token):
        fields = {"client-id": "c", "idp-issuer-url": url, "id-token": id_token, "refresh-token": refresh_token}
        return site.config({"auth-provider": {"name": "oidc", "config": fields}}, name="1e3")

    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as issuer, contextlib.ExitStack() as stack:
        threading.Thread(target=issuer.serve_forever, args=(0.01,)).start()
        stack.callback(issuer.shutdown)
        url = f"http://127.0.0.1:{issuer.server_port}"
        write(home / "a", json.dumps(config(jwt(time.time() - 1), "first")))
        assert [whoami(DefaultLogin())[0]["username"] for _ in range(2)] == ["olga", "olga"]
    assert grants == [{"grant_type": ["refresh_token"], "refresh_token": ["first"]}]
    assert yaml.safe_load((home / "a").read_text()) == config(site.tokens["olga"], "second")
    assert os.listdir(home) == ["a"]
