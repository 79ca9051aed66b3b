"""One operator on one fresh control plane, and the means to load and measure it."""

import asyncio
import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from hookop import Resource
from hookop.kube.apply import apply_manifests
from hookop.kube.client import MERGE_PATCH, Client
from hookop.kube.credentials import DefaultLogin
from hookop.local.control_plane import ControlPlane
from hookop.local.processes import free_port
from tests.support.crds import crd
from tests.support.kopf_env import kopf_program

OPERATORS = Path(__file__).with_name("operators")
ITEMS = Resource("bench.example", "v1", "items", kind="Item")
CLIENTS = 16


@dataclass(frozen=True)
class Framework:
    name: str
    program: Path | None = None
    """A compiled operator, which takes no file of handlers."""

    def launch(self, handlers, address):
        """The command and its environment."""
        if self.program:
            # Streaming lists need a newer etcd than the local control plane has.
            return [self.program], {"KUBE_FEATURE_WatchListClient": "false"}
        if self.name == "hookop":  # as deployed: with its Lease, its shared certificate and its webhook
            flags = ["--listen", address, "--webhook-url", f"https://{address}"]
            return [sys.executable, "-m", "hookop", "run", handlers, "-A", *flags], {"BENCH_FRAMEWORK": "hookop"}
        environment = {"BENCH_FRAMEWORK": "kopf", "BENCH_TUNED": "yes" if self.name == "kopf tuned" else ""}
        return [kopf_program(), "run", handlers, "-A", "--standalone"], environment


def item(name, value=0):
    """About 1 kB as the API server returns it."""
    spec = {"value": value, "settings": {f"key-{n}": f"{name}-{n}".ljust(40, "x") for n in range(8)}}
    return {"apiVersion": ITEMS.api_version, "kind": ITEMS.kind, "metadata": {"name": name}, "spec": spec}


class Rig:
    def __init__(self, plane, client, framework, handlers, log, memory_cap):
        self.plane, self.client, self._memory_cap = plane, client, memory_cap
        self.address = f"127.0.0.1:{free_port()}"
        self.reported = {}  # the last value that the handlers reported, by key
        self.reports = 0
        self.own_writes = 0
        self._command, self._environment = framework.launch(OPERATORS / handlers, self.address)
        self._log, self._waiters, self._partial = log, {}, b""
        self._reader, self._writer = os.pipe()
        asyncio.get_running_loop().add_reader(self._reader, self._read_reports)

    def start(self):
        self._log_start = os.fstat(self._log.fileno()).st_size
        environment = {
            "KUBECONFIG": str(self.plane.kubeconfig),
            "BENCH_REPORT_FD": str(self._writer),
            "PYTHONPATH": str(OPERATORS),
        }
        self.process = subprocess.Popen(
            self._command,
            env=os.environ | environment | self._environment,
            pass_fds=[self._writer],
            stdout=self._log,
            stderr=self._log,
        )
        if self._memory_cap:  # stricter than a pod's limit: it counts what is mapped, touched or not
            resource.prlimit(self.process.pid, resource.RLIMIT_DATA, (self._memory_cap, self._memory_cap))

    def restart(self):
        """Returns the count of writes that the new process starts from."""
        self.process.terminate()
        self.process.wait()
        writes = self.operator_writes()
        self.start()
        return writes

    def close(self):
        self.process.kill()
        self.process.wait()
        asyncio.get_running_loop().remove_reader(self._reader)
        os.close(self._reader)
        os.close(self._writer)

    async def create(self, name):
        await self.client.post(ITEMS.url("default"), item(name))

    async def edit(self, name, value):
        self.own_writes += 1
        return await self.client.patch(ITEMS.url("default", name), {"spec": {"value": value}}, kind=MERGE_PATCH)

    async def handled(self, key, value):
        if self.reported.get(key) != value:
            self._waiters[key, value] = future = asyncio.get_running_loop().create_future()
            await asyncio.wait_for(future, 900)

    async def logged(self, text):
        """Wait for the text in the log of the latest process."""
        while text.encode() not in os.pread(self._log.fileno(), 1 << 20, self._log_start):  # noqa: ASYNC110 - a file
            await asyncio.sleep(0.01)

    async def burst(self, names, request, value):
        """Make the request for every name from 16 clients. Returns the seconds until the last handler has run."""
        began = time.perf_counter()
        await in_parallel(names, request)
        for name in names:
            await self.handled(name, value)
        return time.perf_counter() - began

    async def at_rest(self, seconds=1.0):
        """Wait until the operator has used next to no CPU, and reported nothing, for that long."""
        while True:
            cpu, reports = self.cpu_seconds(), self.reports
            await asyncio.sleep(seconds)
            if self.cpu_seconds() - cpu <= 0.025 * seconds and self.reports == reports:
                return

    def cpu_seconds(self):
        assert self.process.poll() is None, "the operator has exited"
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def api_server_cpu_seconds(self):
        return sum(sample.value for sample in self._api_server_samples("process_cpu_seconds_total "))

    def resident_mb(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    def peak_mib(self):
        return int(Path(f"/proc/{self.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    def operator_writes(self):
        """To the objects, as the API server counts them. Events are not among them."""
        samples = self._api_server_samples("apiserver_request_total{")
        ours = [s for s in samples if s.labels["resource"] == ITEMS.plural and s.labels["verb"] in ("PATCH", "PUT")]
        return int(sum(sample.value for sample in ours)) - self.own_writes

    def _api_server_samples(self, prefix):
        headers = {"Authorization": f"Bearer {self.plane.token}"}
        text = httpx.get(f"{self.plane.url}/metrics", headers=headers, verify=self.plane.ssl_context(), timeout=60).text
        lines = [line for line in text.splitlines() if line.startswith(prefix)]
        return [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]

    def _read_reports(self):
        *lines, self._partial = (self._partial + os.read(self._reader, 1 << 16)).split(b"\n")
        for line in lines:
            key, value = line.decode().split()
            self.reported[key] = int(value)
            self.reports += 1
            if future := self._waiters.pop((key, int(value)), None):
                future.set_result(None)


async def in_parallel(names, request):
    remaining = iter(names)

    async def client():
        for name in remaining:
            await request(name)

    await asyncio.gather(*(client() for _ in range(CLIENTS)))


@contextlib.asynccontextmanager
async def rig(framework, handlers="noop.py", first_report="warm-up", memory_cap=None):
    definition = crd("Item", group=ITEMS.group)
    with ControlPlane(controllers=()) as plane, tempfile.TemporaryFile() as log:
        async with Client(DefaultLogin(str(plane.kubeconfig)), request_timeout=120) as client:
            await apply_manifests(client, [definition, item("warm-up")], "default")
            with contextlib.closing(Rig(plane, client, framework, handlers, log, memory_cap)) as running:
                running.start()
                try:
                    await asyncio.wait_for(running.handled(first_report, 0), 120)
                    await running.at_rest()
                    yield running
                except Exception:
                    log.seek(max(0, log.tell() - 3000))
                    print(log.read().decode(errors="replace"), file=sys.stderr)
                    raise
