"""One operator on one fresh control plane, and the means to load and measure it."""

import asyncio
import contextlib
import hashlib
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

CHECKOUT = Path(__file__).parents[1]
OPERATORS = Path(__file__).with_name("operators")
ITEMS = Resource("bench.example", "v1", "items", kind="Item")
CLIENTS = 16


@dataclass(frozen=True)
class Framework:
    name: str
    program: Path | None = None
    """A folder of compiled operators, each named as the file of handlers whose work it does."""
    flags: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    """Where its replicas listen, if that must be known beforehand."""
    webhook_url: str | None = None

    def launch(self, handlers, address):
        """The command and its environment."""
        if self.program:
            # Streaming lists need a newer etcd than the local control plane has.
            return [self.program / handlers.stem], {"KUBE_FEATURE_WatchListClient": "false"}
        if self.name == "hookop":  # as deployed: with its Lease, its shared certificate and its webhook
            flags = ["--listen", address, "--webhook-url", self.webhook_url or f"https://{address}", *self.flags]
            return [sys.executable, "-m", "hookop", "run", handlers, "-A", *flags], {"BENCH_FRAMEWORK": "hookop"}
        environment = {"BENCH_FRAMEWORK": "kopf", "BENCH_TUNED": "yes" if self.name == "kopf tuned" else ""}
        return [kopf_program(), "run", handlers, "-A", "--standalone"], environment


def free_address():
    return f"127.0.0.1:{free_port()}"


def item(name, value=0):
    """About 1 kB as the API server returns it. Its settings look random, or compression would have it too easy."""
    settings = {f"key-{n}": hashlib.sha1(f"{name}-{n}".encode()).hexdigest() for n in range(8)}
    spec = {"value": value, "settings": settings}
    return {"apiVersion": ITEMS.api_version, "kind": ITEMS.kind, "metadata": {"name": name}, "spec": spec}


class Replica:
    """One process of the operator, through its restarts."""

    def __init__(self, address, command, environment, report_fd, memory_cap):
        self.address, self._command, self._environment = address, command, environment
        self._report_fd, self._memory_cap = report_fd, memory_cap
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - until `close`

    def start(self):
        self._log_start = os.fstat(self._log.fileno()).st_size
        self.process = subprocess.Popen(
            self._command, env=self._environment, pass_fds=[self._report_fd], stdout=self._log, stderr=self._log
        )
        if self._memory_cap:  # stricter than a pod's limit: it counts what is mapped, touched or not
            resource.prlimit(self.process.pid, resource.RLIMIT_DATA, (self._memory_cap, self._memory_cap))

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def close(self):
        self.process.kill()
        self.process.wait()
        self._log.close()

    @property
    def is_running(self):
        return self.process.poll() is None

    def has_logged(self, text):
        """Since its latest start."""
        return text.encode() in os.pread(self._log.fileno(), 1 << 20, self._log_start)

    def log_tail(self):
        return os.pread(self._log.fileno(), 3000, max(0, self._log.tell() - 3000)).decode(errors="replace")

    def cpu_seconds(self):
        assert self.is_running, "the operator has exited"
        return time.clock_gettime(~self.process.pid << 3 | 2)  # as clock_getcpuclockid; /proc counts only in ticks

    def resident_mb(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    def peak_mib(self):
        return int(Path(f"/proc/{self.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


class Rig:
    def __init__(self, plane, client, framework, handlers, memory_cap):
        self.plane, self.client, self._memory_cap = plane, client, memory_cap
        self._framework, self._handlers = framework, OPERATORS / handlers
        self.replicas = []
        self.reported = {}  # the last value that the handlers reported, by key
        self.reports = 0
        self.own_writes = 0
        self._waiters, self._partial = {}, b""
        self._reader, self._writer = os.pipe()
        asyncio.get_running_loop().add_reader(self._reader, self._read_reports)

    @property
    def operator(self):
        """The first replica, which is mostly the only one."""
        return self.replicas[0]

    def add_replica(self):
        addresses = self._framework.addresses
        address = addresses[len(self.replicas)] if addresses else free_address()
        command, own = self._framework.launch(self._handlers, address)
        environment = {
            "KUBECONFIG": str(self.plane.kubeconfig),
            "BENCH_REPORT_FD": str(self._writer),
            "PYTHONPATH": os.pathsep.join(map(str, (OPERATORS, CHECKOUT))),
        }
        replica = Replica(address, command, os.environ | environment | own, self._writer, self._memory_cap)
        replica.start()
        self.replicas.append(replica)
        return replica

    def restart(self):
        """Returns the count of writes that the new process starts from."""
        self.operator.stop()
        writes = self.operator_writes()
        self.operator.start()
        return writes

    def close(self):
        for replica in self.replicas:
            replica.close()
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
        while not self.operator.has_logged(text):
            assert self.operator.is_running, "the operator has exited"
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
            if self.cpu_seconds() - cpu <= 0.025 * seconds * len(self.replicas) and self.reports == reports:
                return

    def cpu_seconds(self):
        return sum(replica.cpu_seconds() for replica in self.replicas)

    def api_server_cpu_seconds(self):
        return sum(sample.value for sample in self._api_server_samples("process_cpu_seconds_total "))

    def resident_mb(self):
        return self.operator.resident_mb()

    def peak_mib(self):
        return self.operator.peak_mib()

    def operator_writes(self):
        """To the objects. Events are not among them."""
        return self.requests([ITEMS], ("PATCH", "PUT")) - self.own_writes

    def requests(self, kinds, verbs, code=None):
        """By anyone, as the API server counts them."""
        samples, plurals = self._api_server_samples("apiserver_request_total{"), {each.plural for each in kinds}
        ours = (each for each in samples if each.labels["resource"] in plurals and each.labels["verb"] in verbs)
        return int(sum(each.value for each in ours if code in (None, each.labels["code"])))

    def note(self, key, value):
        self.reported[key] = value
        self.reports += 1
        if future := self._waiters.pop((key, value), None):
            future.set_result(None)

    def _api_server_samples(self, prefix):
        headers = {"Authorization": f"Bearer {self.plane.token}"}
        text = httpx.get(f"{self.plane.url}/metrics", headers=headers, verify=self.plane.ssl_context(), timeout=60).text
        lines = [line for line in text.splitlines() if line.startswith(prefix)]
        return [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]

    def _read_reports(self):
        *lines, self._partial = (self._partial + os.read(self._reader, 1 << 16)).split(b"\n")
        for line in lines:
            key, value = line.decode().split()
            self.note(key, int(value))


async def in_parallel(names, request):
    remaining = iter(names)

    async def client():
        for name in remaining:
            await request(name)

    await asyncio.gather(*(client() for _ in range(CLIENTS)))


@contextlib.asynccontextmanager
async def in_background(*coroutines):
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        yield
        assert not any(task.done() for task in tasks), tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@contextlib.asynccontextmanager
async def rig(framework, handlers="noop.py", first_report="warm-up", memory_cap=None, replicas=1):
    with ControlPlane(controllers=()) as plane:
        async with Client(DefaultLogin(str(plane.kubeconfig)), request_timeout=120) as client:
            await apply_manifests(client, [crd(ITEMS.kind, group=ITEMS.group), item("warm-up")], "default")
            with contextlib.closing(Rig(plane, client, framework, handlers, memory_cap)) as running:
                try:
                    for _ in range(replicas):
                        running.add_replica()
                    await asyncio.wait_for(running.handled(first_report, 0), 120)
                    await running.at_rest()
                    yield running
                except Exception:
                    print(*(each.log_tail() for each in running.replicas), sep="\n", file=sys.stderr)
                    raise
