"""A shard is listed while the watch goes on, whether that is ahead of the list or behind it."""

import asyncio
import random

import orjson
import pytest

from hookop.controller.informer import Informer, Origin, Split, Watch
from hookop.controller.scope import WatchScope
from hookop.controller.sharded import ShardedInformer
from hookop.controller.store import Entry, Key
from hookop.core.resources import Resource

MAPS = Resource("", "v1", "configmaps", kind="ConfigMap")
SHARDS = 3


def shard_of(body):
    owners = body["metadata"].get("ownerReferences")
    return int(owners[0]["name"] if owners else body["metadata"]["name"]) % SHARDS


class World:
    """What a server has, and a watch of it that lags at random."""

    def __init__(self, chance, split, with_whole):
        self.chance, self.split, self.objects, self.unsent, self.version = chance, split, {}, [], 0
        watch, scope = Watch(MAPS, {}, split=split), WatchScope([MAPS])
        self.informer = ShardedInformer(None, scope, watch, shard_of, frozenset())
        self.whole = Informer(None, scope, watch.whole)
        assert not with_whole or self.informer.feed(self.whole)
        (self.reflector,) = self.informer.reflectors.values()
        self.reflector.fetch, self.reflector.has_listed = self.fetch, True

    def write(self):
        name, self.version = str(self.chance.randrange(6)), self.version + 1
        old = self.objects.get(name)
        metadata = {"namespace": "n", "name": name, "uid": f"u{self.version}"} | (old["metadata"] if old else {})
        metadata["resourceVersion"] = str(self.version)
        deletes = old and self.chance.random() < 0.3
        if self.split is Split.BY_PARENT and not deletes:
            metadata["ownerReferences"] = [{"name": str(self.chance.randrange(SHARDS))}]
        body = self.objects[name] = {"metadata": metadata, "data": {"version": self.version}}
        if deletes:
            del self.objects[name]
        self.unsent.append({"type": "DELETED" if deletes else "MODIFIED" if old else "ADDED", "object": body})

    def send(self):
        event = self.reflector.decode(orjson.dumps(self.unsent.pop(0)))
        if self.reflector.wanted(event["object"]):
            self.informer.changed(event["type"], event["object"])

    def go_on(self):
        for _ in range(self.chance.randrange(12)):
            self.send() if self.unsent and self.chance.random() < 0.5 else self.write()

    async def fetch(self, wanted):
        self.go_on()
        listed = {Key.of(MAPS, body): Entry.of(body) for body in self.objects.values() if wanted(body)}
        self.listed_at = version = self.version
        self.go_on()
        return listed, str(version)


def contents(informer):
    return {key.name: entry.body for key, entry in informer.store.entries()}


@pytest.mark.parametrize("with_whole", [False, True])
@pytest.mark.parametrize("split", [Split.BY_NAME, Split.BY_PARENT])
def test_the_store_ends_on_just_the_objects_of_its_shards_and_never_goes_back(split, with_whole):
    async def walk(seed):
        world, held, last = World(chance := random.Random(seed), split, with_whole), set(), {}

        def check(delta):
            if delta.new and split is Split.BY_NAME:
                assert delta.new.version > last.get(delta.key, 0) or delta.origin is Origin.FIRST_LIST, seed
                assert delta.new.version >= last.get(delta.key, 0), seed
                last[delta.key] = delta.new.version

        world.informer.on_delta(check)
        for _ in range(12):
            if (shard := chance.randrange(SHARDS)) in held:
                world.informer.drop(frozenset({shard}))
            else:
                await world.informer.gain(frozenset({shard}))
            held ^= {shard}
            world.go_on()
        while world.unsent:
            world.send()
        assert contents(world.informer) == {n: b for n, b in world.objects.items() if shard_of(b) in held}, seed
        assert contents(world.whole) == (world.objects if with_whole else {}), seed

    async def walks():
        for seed in range(300):
            await walk(seed)

    asyncio.run(walks())


def test_another_shards_event_is_not_decoded():
    world = World(random.Random(0), Split.BY_NAME, with_whole=False)
    world.informer.begin_with(frozenset({0}))

    def decoded(name):
        body = {"metadata": {"name": name, "uid": "u", "resourceVersion": "7"}, "data": {}}
        return world.reflector.decode(orjson.dumps({"type": "ADDED", "object": body}))["object"]

    assert "data" in decoded("0")
    assert decoded("1") == {"metadata": {"name": "1", "resourceVersion": "7"}}
