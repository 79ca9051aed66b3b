"""`hookop serve` and `hookop watch`, with a certificate and a token between them."""

import secrets
from functools import partial

import httpx

from hookop.local.processes import free_port
from hookop.manager.manager import Manager
from hookop.manager.modes import SERVE
from hookop.testing import wait_until
from hookop.testing.operators import RunningOperator
from hookop.tls.certificates import self_signed


class Services:
    def __init__(self, cluster, spawn, folder, stack):
        self._cluster, self._spawn, self._stack = cluster, spawn, stack
        self.address = f"127.0.0.1:{free_port()}"
        self.url, self.token = f"https://{self.address}", secrets.token_urlsafe()
        self.tls_dir, self.token_file, self.ca_file = folder, folder / "token", folder / "ca.crt"
        bundle = self_signed(["127.0.0.1"])
        (folder / "tls.crt").write_bytes(bundle.serving.certificate)
        (folder / "tls.key").write_bytes(bundle.serving.key)
        self.ca_file.write_bytes(bundle.trusted)
        self.token_file.write_text(f"{self.token}\n")

    def serve(self, handlers, *, leads=True, **options):
        """In the test's process, so that handlers can be closures. It returns once the server takes calls."""
        options = {"listen": self.address, "tls_dir": self.tls_dir, "reconcile_token_file": self.token_file} | options
        running = RunningOperator(self._cluster, handlers, wait=False, _manager=partial(Manager, mode=SERVE), **options)
        self._stack.enter_context(running)
        replica = running._manager.replica

        def is_up():
            return replica.context and (replica.context.informers.synced.is_set() or not leads)

        wait_until(lambda: is_up() or running._running.done(), "the server")
        if running._running.done():
            running.stop()
        return running

    def serve_process(self, file, *flags, env=None):
        flags = flags or ("--standalone", "--listen", self.address, "--webhook-url", self.url)
        files = ["--tls-dir", self.tls_dir, "--reconcile-token-file", self.token_file]
        return self._spawn("serve", file, "-n", self._cluster.namespace, *files, *flags, env=env)

    def watch(self, *flags, standalone=True):
        files = ["--reconcile-token-file", self.token_file, "--reconcile-ca-file", self.ca_file]
        return self._spawn("watch", "--reconcile-url", self.url, *files, *flags, *["--standalone"] * standalone)

    def client(self, server):
        headers = {"Authorization": f"Bearer {self.token}"}
        client = httpx.Client(base_url=server.url, verify=server.ssl_context(), headers=headers, timeout=60)
        return self._stack.enter_context(client)
