"""Replicas that share shards."""

import itertools

import hookop
from hookop.core.resources import Resource
from hookop.core.shards import shard_of
from hookop.testing import wait_until

LEASE = "hookop-default"
WIDGETS = Resource("test.example", "v1", "widgets")


def names_in(shard, count, resource=WIDGETS, namespace=None):
    """Names, without end, that fall in that shard."""
    names = (f"w{number}" for number in itertools.count())
    return (name for name in names if shard_of(resource, namespace, name, count) == shard)


def one_in_each(cluster, count):
    return [next(names_in(shard, count, namespace=cluster.namespace)) for shard in range(count)]


def holders(cluster):
    """By shard, as the Leases have it."""
    leases = {each["metadata"]["name"]: each["spec"].get("holderIdentity") for each in cluster.list("leases")}
    return {int(name.rpartition("-")[2]): holder for name, holder in leases.items() if ".shard-" in name and holder}


def working(operator):
    return operator._manager.replica.share.working


def spread(*operators, count=2):
    """Wait until each shard is being worked on by one of them, and they have even shares."""

    def is_even():
        shares = [working(each) for each in operators]
        everything = sorted(shard for share in shares for shard in share) == list(range(count))
        return everything and max(map(len, shares)) - min(map(len, shares)) <= 1

    wait_until(is_even, lambda: f"even shares, having {[working(each) for each in operators]}")


def recording(calls, label, hold=lambda name: None):
    registry = hookop.OperatorRegistry()

    @hookop.on.change("widgets", id="deploy", registry=registry)
    def deploy(name, spec):
        calls.add(label, name=name, size=spec["size"])
        hold(name)
        return label

    return registry


def resize(cluster, widgets, size):
    """Who handled each."""
    for name in widgets:
        (cluster.patch if cluster.get("widgets", name) else cluster.create)("widgets", name, spec={"size": size})
    return [cluster.wait_converged("widgets", name)["status"]["deploy"] for name in widgets]


def with_grace(seconds, monkeypatch):
    monkeypatch.setattr("hookop.manager.handover.STORING_SECONDS", 1)
    settings = hookop.OperatorSettings()
    settings.execution.shutdown_grace = seconds
    return settings
