"""Secrets for handlers to pick."""

import base64


def secret(cluster, name, text, **metadata):
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, **metadata}, "stringData": {"k": text}}
    cluster.apply(manifest)


def texts(related):
    """Of the Secrets in the argument `related`, as one string."""
    return ",".join(base64.b64decode(each["data"]["k"]).decode() for _, each in sorted(related["secrets"].items()))
