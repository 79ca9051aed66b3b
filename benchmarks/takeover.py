"""How long a standby takes to replace a leader that is killed, or stopped cleanly: python -m benchmarks.takeover [RUNS]

Each figure runs from the signal to the standby's having given every object its first pass, on default settings.
"""

import contextlib
import itertools
import random
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from hookop.testing import Cluster, ControlPlane, wait_until
from tests.support.processes import Hookop

EXAMPLE = Path(__file__).parents[1] / "examples/databases"
OBJECTS = 100


def takeovers(start, number, runs):
    leader = start().wait_ready()
    for _ in range(runs):
        (standby := start()).wait_for("Standing by")
        time.sleep(random.uniform(0, 2))  # anywhere between two renewals
        signalled = time.monotonic()
        leader.process.send_signal(number)
        wait_until(lambda standby=standby: "Ready: " in standby.log, "the takeover")
        yield time.monotonic() - signalled
        leader = standby
    leader.stop()


def main(runs=5):
    with (
        ControlPlane() as plane,
        Cluster(plane.kubeconfig) as cluster,
        tempfile.TemporaryDirectory() as folder,
        contextlib.ExitStack() as stack,
    ):
        cluster.apply(EXAMPLE / "crd.yaml", EXAMPLE / "database.yaml")
        for index in range(1, OBJECTS):
            cluster.create("databases", f"db-{index}", spec={"size": 1})
        logs = (Path(folder, f"{index}.log") for index in itertools.count())

        def start():
            flags = ["--kubeconfig", plane.kubeconfig, "--listen=127.0.0.1:0"]
            replica = Hookop(next(logs), "run", EXAMPLE / "handlers.py", *flags)
            stack.callback(replica.kill)
            return replica

        for number in (signal.SIGTERM, signal.SIGKILL):
            seconds = list(takeovers(start, number, runs))
            print(f"{number.name}: median {statistics.median(seconds):.1f}s, worst {max(seconds):.1f}s, {runs} runs")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
