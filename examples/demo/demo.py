"""Edit an object faster than its handlers can follow, kill the operator, and see that every handler catches up."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

from hookop.testing import Cluster, ControlPlane

HERE = Path(__file__).parent


class Operator:
    """`hookop run`, with its log on this terminal."""

    def __init__(self, kubeconfig: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        flags = ["--kubeconfig", kubeconfig, "--standalone", "--listen", address, "--webhook-url", f"https://{address}"]
        command = [sys.executable, "-m", "hookop", "run", HERE / "handlers.py", "--log-format", "json", *flags]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    def __enter__(self) -> "Operator":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def show_log_until(self, text: str) -> None:
        for line in self.process.stderr:
            entry = json.loads(line) if line.startswith("{") else {"message": line.rstrip()}
            who = f"{entry['handler']} (seq {entry['seq']}): " if "handler" in entry else ""
            print(f"      {who}{entry['message']}")
            if text in who + entry["message"]:
                return
        sys.exit("The operator ended unexpectedly.")


def resize(cluster: Cluster, *sizes: int) -> None:
    for size in sizes:
        body = cluster.patch("databases", "orders", spec={"size": size})
        print(f"==> size: {size}, which is seq {body['metadata']['annotations']['hookop.dev/seq']}")
        time.sleep(0.1)


def caught_up(body: dict) -> bool:
    annotations, size = body["metadata"]["annotations"], body["spec"]["size"]
    field_seqs = json.loads(annotations["hookop.dev/field-seqs"])
    print(f"\n{'HANDLER':<18}{'ITS SEQ':<9}{'OBJECT SEQ':<12}{'STATE':<11}SIZE APPLIED (spec says {size})")
    verdicts = []
    for handler, record in json.loads(annotations["hookop.dev/progress"])["handlers"].items():
        latest = field_seqs[".".join(record["field"])] if "field" in record else int(annotations["hookop.dev/seq"])
        applied = body["status"][handler]["size"]
        print(f"{handler:<18}{record['seq']:<9}{latest:<12}{record['state']:<11}{applied}")
        verdicts.append((record["seq"], record["state"], applied) == (latest, "succeeded", size))
    return bool(verdicts) and all(verdicts)


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    print("==> Starting etcd and kube-apiserver")
    with ControlPlane(controllers=()) as plane, Cluster(plane.kubeconfig) as cluster:
        cluster.apply(HERE.parent / "databases" / "crd.yaml")
        print("==> Starting the operator")
        with Operator(plane.kubeconfig) as operator:
            operator.show_log_until("Ready")
            print("==> Creating a database of size 1")
            cluster.create("databases", "orders", spec={"size": 1})
            operator.show_log_until("Resizing")
            resize(cluster, 2, 3, 4)
            operator.show_log_until("slow (seq 4): Resizing")
            resize(cluster, 5, 6)
            print("==> Killing the operator inside its slow handler")
        print("==> Starting it again")
        with Operator(plane.kubeconfig) as operator:
            operator.show_log_until("flaky (seq 6): Next try")
            resize(cluster, 7, 8)
            operator.show_log_until("flaky (seq 8): Succeeded")
            body = cluster.wait_converged("databases", "orders")
    if not caught_up(body):
        sys.exit("\nA handler was left behind.")
    print("\nEvery handler ran for the latest spec.")


if __name__ == "__main__":
    main()
