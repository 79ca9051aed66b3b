"""Sign in with credentials from somewhere other than a kubeconfig. It is asked again when they are refused."""

import os
from pathlib import Path

import hookop


@hookop.on.login()
def from_files():
    folder = Path(os.environ["CLUSTER_CREDENTIALS"])
    return hookop.ConnectionInfo(
        server=(folder / "server").read_text().strip(),
        token=(folder / "token").read_text().strip(),
        ca_path=folder / "ca.crt",
    )


@hookop.on.create("databases.example.com")
def greet():
    return "hello"
