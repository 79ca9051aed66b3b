"""Manifests for sync handlers to return, and ways to look at what became of them."""

from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
from hookop.testing import wait_until


def config_map(name, namespace=None, **data):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def from_spec(spec):
    """A ConfigMap for each entry of `spec.maps`."""
    return [config_map(name, value=value) for name, value in spec.get("maps", {}).items()]


def values(cluster):
    return {each["metadata"]["name"]: each.get("data", {}).get("value") for each in cluster.list("configmaps")}


def uid_of(cluster, resource, name):
    return (cluster.get(resource, name) or {"metadata": {}})["metadata"].get("uid")


def wait_for_error(cluster, text, resource="widgets", name="w"):
    """The object's status, once its error has this text."""
    last = None

    def shown():
        nonlocal last
        last = status_of(cluster.get(resource, name), Identity())
        return text in (last.error or "")

    wait_until(shown, lambda: f"an error with {text!r}, having {last}")
    assert not last.converged
    return last
