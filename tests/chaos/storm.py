"""`make chaos`: edits through two replicas, while leaders are killed and the API server and the network fail.

The seed fixes the edits and the order of the faults; where each fault strikes depends on timing.
"""

import argparse
import contextlib
import itertools
import json
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
from hookop.kube.errors import ApiError, KubeError
from hookop.local.processes import free_port
from hookop.testing import Cluster, ControlPlane, wait_until
from tests.support import audit
from tests.support.crds import crd
from tests.support.processes import Hookop
from tests.support.proxy import Proxy

FAULTS = ("kill the leader", "cut connections", "restart the API server", "stall connections")
LEASE_SECONDS = 6
CLIENTS = 4
PATIENCE = 240


class Replica:
    """One of two, started again whenever it ends, as a Deployment would."""

    def __init__(self, folder, plane, stack):
        self.address = f"127.0.0.1:{free_port()}"
        self.proxy = stack.enter_context(Proxy(plane.url))
        self._folder, self.process, self.starts = folder, None, 0
        self._kubeconfig = plane.write_kubeconfig(
            folder / self.address[-5:], {"token": plane.token}, server=self.proxy.url
        )
        stack.callback(lambda: self.process and self.process.kill())

    def keep_running(self, webhook_url, seed):
        if self.process is None or self.process.process.poll() is not None:
            self.starts += 1
            flags = ["--kubeconfig", self._kubeconfig, "--listen", self.address, "--webhook-url", webhook_url]
            self.process = Hookop(
                self._folder / f"{self.address[-5:]}-{self.starts}.log",
                *("run", Path(__file__).with_name("handlers.py"), *flags, "--lease-duration", LEASE_SECONDS),
                env={"CHAOS_FOLDER": str(self._folder), "CHAOS_SEED": f"{seed}-{self.starts}"},
            )

    @property
    def leads(self):
        return self.process.process.poll() is None and "Watching widgets" in self.process.log


class Storm:
    def __init__(self, folder, plane, cluster, stack, seed):
        self.folder, self.plane, self.cluster, self.seed = folder, plane, cluster, seed
        self.replicas = [Replica(folder, plane, stack) for _ in range(2)]
        self.service = stack.enter_context(Proxy(*(f"https://{replica.address}" for replica in self.replicas)))
        self.faults = Counter()

    def wait(self, condition, what):
        def tend():
            for replica in self.replicas:
                replica.keep_running(self.service.url, self.seed)
            with contextlib.suppress(KubeError):
                return condition()

        return wait_until(tend, what, PATIENCE)

    def leader(self):
        return self.wait(lambda: next((replica for replica in self.replicas if replica.leads), None), "a leader")

    def strike(self, fault):
        leader = self.leader()
        self.faults[fault] += 1
        if fault == "kill the leader":
            leader.process.kill()
        elif fault == "cut connections":
            for proxy in (leader.proxy, self.service):
                proxy.cut()
            time.sleep(1)
            for proxy in (leader.proxy, self.service):
                proxy.restore()
        elif fault == "stall connections":
            leader.proxy.stall()
        else:
            self.plane.stop_api_server()
            self.plane.start_api_server()

    def edit_through_faults(self, names, edits, faults):
        """The edits go on all the while. A fault strikes after each share of them, once there is a leader again."""
        chance = random.Random(self.seed)
        # Few values, so that many edits are reverts.
        plan = [(chance.choice(names), {chance.choice("ab"): chance.randrange(3)}) for _ in range(edits)]
        order = [fault for _ in range(faults) for fault in chance.sample(FAULTS, len(FAULTS))][:faults]
        share, done = -(-edits // (faults + 1)), itertools.count(1)
        with ThreadPoolExecutor(CLIENTS) as clients:
            for number, fault in enumerate([*order, None]):
                self.leader()
                halfway, target = threading.Event(), number * share + share // 2

                def edit(name, spec, halfway=halfway, target=target):
                    insist(lambda: self.cluster.patch("widgets", name, spec=spec))
                    if next(done) >= target:
                        halfway.set()

                pending = [clients.submit(edit, *each) for each in plan[number * share : (number + 1) * share]]
                if fault:
                    self.wait(halfway.is_set, "half of a share of edits")
                    self.strike(fault)
                self.wait(lambda pending=pending: all(future.done() for future in pending), "a share of edits")
                for future in pending:
                    future.result()

    def journal(self):
        return [json.loads(line) for line in (self.folder / "journal").read_text().splitlines()]


def insist(request, done_already=()):
    def attempt():
        try:
            request()
        except KubeError as error:
            return isinstance(error, ApiError) and error.code in done_already
        return True

    wait_until(attempt, "a request to pass", PATIENCE)


def pairs_on_an_old_spec(journal, objects):
    last = {(entry["name"], entry["handler"]): entry for entry in journal}
    behind = 0
    for body in objects:
        name, spec = body["metadata"]["name"], body["spec"]
        for handler, value in {"threaded": spec, "step1": spec, "step2": spec, "field": spec["b"]}.items():
            entry = last.get((name, handler), {})
            behind += (entry.get("event"), entry.get("value")) != ("succeeded", value)
        behind += body.get("status", {}).get("threaded") != spec
    return behind


def overlaps(journal):
    """Two handlers at once on one object, or a process that runs one after its successor has."""
    turns = [pid for pid, _ in itertools.groupby(entry["pid"] for entry in journal)]
    return sum(entry["event"] == "overlapped" for entry in journal) + len(turns) - len(set(turns))


def run(folder, objects, edits, faults, seed, quiet_seconds):
    (folder / "locks").mkdir()
    with contextlib.ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(controllers=(), api_server_flags=audit.flags(folder / "audit.log")))
        cluster = stack.enter_context(Cluster(plane.kubeconfig))
        cluster.apply(crd("Widget"))
        storm, began = Storm(folder, plane, cluster, stack, seed), time.monotonic()
        storm.leader()
        names = [f"w{number}" for number in range(objects)]
        for name in names:
            insist(lambda name=name: cluster.create("widgets", name, spec={"a": 0, "b": 0}), [409])
        storm.edit_through_faults(names, edits, faults)

        def converged():
            time.sleep(0.5)  # a list of them all is not cheap
            bodies = cluster.list("widgets")
            return bodies if all(status_of(body, Identity()).converged for body in bodies) else None

        bodies = storm.wait(converged, "every object to converge")
        figures = {"pairs on an old spec": pairs_on_an_old_spec(storm.journal(), bodies)}
        writes, runs = audit.Audit(folder / "audit.log", "default"), len(storm.journal())
        storm.strike("kill the leader")  # a restart over converged objects is quiet too
        storm.wait(lambda: "Ready: " in storm.leader().process.log, "the new leader's first pass")
        time.sleep(quiet_seconds)
        figures["writes and runs once quiet"] = len(writes.writes("widgets")) + len(storm.journal()) - runs

        for number, name in enumerate(names):
            insist(lambda name=name: cluster.delete("widgets", name), [404])
            if number == objects // 2:
                storm.strike("kill the leader")
        with contextlib.suppress(TimeoutError):
            storm.wait(lambda: not cluster.list("widgets"), "every object to go")
        journal = storm.journal()
        successes = [(e["name"], e["handler"], e["seq"], str(e["value"])) for e in journal if e["event"] == "succeeded"]
        violations = figures | {
            "overlapping passes": overlaps(journal),
            "stuck finalizers": len(cluster.list("widgets")),
            "objects gone without cleanup": objects - len({run[0] for run in successes if run[1] == "cleanup"}),
        }
        return violations, {
            **storm.faults,
            "processes started": sum(replica.starts for replica in storm.replicas),
            "attempts": sum(entry["event"] == "started" for entry in journal),
            "successful runs": len(successes),
            "of them repeated for one seq and value": len(successes) - len(set(successes)),
            "seconds": round(time.monotonic() - began),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"objects": 500, "edits": 10_000, "faults": 12, "seed": 1, "quiet-seconds": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    folder = Path(tempfile.mkdtemp(prefix="hookop-chaos-"))
    print(f"Logs and the journal are in {folder}", flush=True)
    violations, figures = run(folder, **vars(parser.parse_args()))
    for name, value in (figures | violations).items():
        print(f"{name:<42}{value:>8}")
    raise SystemExit(any(violations.values()))


if __name__ == "__main__":
    main()
