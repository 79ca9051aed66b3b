"""etcd and kube-apiserver, with RBAC on. No pod ever runs."""

import base64
import secrets
import ssl
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import httpx
import yaml

from hookop.errors import OperatorError
from hookop.local.binaries import control_plane_binaries
from hookop.local.processes import Processes, free_port
from hookop.tls.certificates import key_pem, new_key, self_signed

# They give cascading deletion, and namespaces that can be deleted.
CONTROLLERS = ("garbagecollector", "namespace")
_START_SECONDS = 120


class ControlPlane:
    """A real etcd and kube-apiserver on loopback, as a context manager. Its data is gone when it ends."""

    def __init__(self, *, controllers: Sequence[str] = CONTROLLERS, api_server_flags: Sequence[str] = ()) -> None:
        self._controllers, self._flags = controllers, api_server_flags
        self.url = f"https://127.0.0.1:{free_port()}"
        self.token = secrets.token_urlsafe(24)
        """A cluster administrator's."""
        self._bundle = self_signed(["127.0.0.1", "localhost"])
        self._etcd = f"http://127.0.0.1:{free_port()}"

    def __enter__(self) -> Self:
        self.binaries = control_plane_binaries()
        self._processes = Processes()
        self._folder = self._processes.folder
        self.kubeconfig = self._folder / "kubeconfig"
        try:
            self._write_files()
            self._start_etcd()
            self.start_api_server()
            self._start_controllers()
        except BaseException:
            self._processes.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()

    def ssl_context(self) -> ssl.SSLContext:
        """One that trusts the API server."""
        return ssl.create_default_context(cadata=self._bundle.trusted.decode())

    def write_kubeconfig(
        self, path: Path, user: dict[str, object], *, namespace: str = "default", server: str | None = None
    ) -> Path:
        """A kubeconfig for this cluster with another `user` section, such as `{"token": ...}`."""
        authority = base64.b64encode(self._bundle.trusted).decode()
        cluster = {"server": server or self.url, "certificate-authority-data": authority}
        context = {"cluster": "hookop", "user": "hookop", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "hookop",
            "clusters": [{"name": "hookop", "cluster": cluster}],
            "users": [{"name": "hookop", "user": user}],
            "contexts": [{"name": "hookop", "context": context}],
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def stop_api_server(self) -> None:
        """Make an outage. etcd keeps the data."""
        self._processes.stop("kube-apiserver")

    def start_api_server(self) -> None:
        """End an outage, on the same port. It returns once the server is ready."""
        folder = self._folder
        flags = [
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.url.rpartition(':')[2]}",
            f"--tls-cert-file={folder}/tls.crt",
            f"--tls-private-key-file={folder}/tls.key",
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
            # Services get loopback addresses, so a webhook behind one is reached with no kube-proxy.
            "--service-cluster-ip-range=127.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount",
            "--allow-privileged=true",  # as most clusters do
            "--profiling=false",
        ]
        self._processes.start("kube-apiserver", [self.binaries / "kube-apiserver", *flags, *self._flags])
        self._wait_until_ready()

    def _write_files(self) -> None:
        (self._folder / "tls.crt").write_bytes(self._bundle.serving.certificate)
        (self._folder / "tls.key").write_bytes(self._bundle.serving.key)
        (self._folder / "accounts.key").write_bytes(key_pem(new_key()))
        (self._folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, {"token": self.token})

    def _start_etcd(self) -> None:
        peer = f"http://127.0.0.1:{free_port()}"
        flags = [
            f"--data-dir={self._folder}/etcd",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        ]
        self._processes.start("etcd", [self.binaries / "etcd", *flags])

    def _start_controllers(self) -> None:
        program = self.binaries / "kube-controller-manager"
        if self._controllers and program.exists():  # kubebuilder's assets do not have it
            flags = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
            self._processes.start(program.name, [program, *flags, f"--controllers={','.join(self._controllers)}"])

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        headers = {"Authorization": f"Bearer {self.token}"}
        with httpx.Client(base_url=self.url, verify=self.ssl_context(), headers=headers, trust_env=False) as http:
            while time.monotonic() < deadline:
                if exited := self._processes.exited():
                    raise OperatorError(f"The control plane did not start. {exited}")
                try:
                    if http.get("/readyz").is_success and http.get("/api/v1/namespaces/default").is_success:
                        return
                except httpx.TransportError:
                    pass
                time.sleep(0.1)
        raise OperatorError(
            f"The API server was not ready after {_START_SECONDS}s:\n{self._processes.log_tail('kube-apiserver')}"
        )
