"""Replicas that share shards."""

import itertools

from hookop.core.resources import Resource
from hookop.core.shards import shard_of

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
