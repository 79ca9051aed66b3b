"""What a store and a list keep in memory, and that no reader can tell."""

import asyncio
from types import SimpleNamespace

import orjson

from hookop.controller.informer import Informer, Split, Watch
from hookop.controller.scope import WatchScope
from hookop.controller.sharded import ShardedInformer
from hookop.controller.store import UNPACKED, Entry, Key, Store
from hookop.core.resources import Resource

MAPS = Resource("", "v1", "configmaps", kind="ConfigMap")
MANY = range(UNPACKED + 20)


def body(number, version=1, text="é" * 500):
    metadata = {"namespace": "default", "name": f"m{number}", "uid": f"u{number}", "resourceVersion": str(version)}
    metadata["managedFields"] = [{"manager": "kubectl", "fieldsV1": {"f:data": {}}}]
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"text": text}}


def key(number):
    return Key.of(MAPS, body(number))


def is_packed(entry):
    return len(entry._text) < len(entry.encoded)


def listing(informer, bodies):
    """Have it list these, and return what the list held."""

    async def get_bytes(*_):
        return orjson.dumps({"metadata": {"resourceVersion": "9"}, "items": bodies})

    (reflector,) = informer.reflectors.values()
    reflector.client = SimpleNamespace(get_bytes=get_bytes)
    entries, _ = asyncio.run(reflector.fetch(reflector.wanted))
    informer.listed(reflector, entries)
    return entries


def test_all_but_the_objects_that_changed_last_are_packed_and_read_the_same():
    store = Store(MAPS)
    for number in (*MANY, 0):
        store.put(key(number), Entry.of(body(number)))
    assert [number for number in MANY if is_packed(store.get(key(number)))] == list(range(1, 21))
    assert list(store.read_all(None)) == [body(number) for number in MANY]
    assert all(entry.reads_as(Entry.of(entry.body)) for _, entry in store.entries())


def test_a_busy_object_has_no_other_packed_and_a_deleted_one_is_not_kept():
    store = Store(MAPS)
    store.put(key(0), Entry.of(body(0)))
    for version in MANY:
        store.put(key(1), Entry.of(body(1, version)))
    store.put(key(1), None)
    assert not is_packed(store.get(key(0))) and list(store._unpacked) == [("default", "m0")]


def test_a_large_object_is_not_packed_and_none_is_packed_twice():
    large, small = Entry.of(body(0, text="x" * 100_000)), Entry.of(body(0))
    for entry in (large, small, small):
        entry.pack()
    assert not is_packed(large) and is_packed(small) and small.body == body(0)


def test_a_long_list_is_packed_as_it_comes():
    informer = Informer(None, WatchScope([MAPS]), Watch(MAPS, {}))
    as_told = []
    informer.on_delta(lambda delta: as_told.append(is_packed(delta.new)))
    listing(informer, [body(number) for number in MANY])
    assert as_told.count(False) == UNPACKED


def test_a_relist_holds_a_second_copy_only_of_what_reads_differently():
    informer = Informer(None, WatchScope([MAPS]), Watch(MAPS, {}))
    first, changed = listing(informer, [body(number) for number in MANY]), []
    informer.on_delta(lambda delta: changed.append(delta.new.body))
    edited, defaulted = body(0, version=2), body(1, text="a new default")
    second = listing(informer, [edited, defaulted, *map(body, MANY[2:])])
    assert [each.name for each in first if second[each] is not first[each]] == ["m0", "m1"]
    assert changed == [edited, defaulted]


def test_a_relist_tells_of_our_own_write_whose_event_it_replaces():
    informer, events = Informer(None, WatchScope([MAPS]), Watch(MAPS, {})), []
    informer.written(body(0, version=2))
    informer.on_event(lambda key, event_type, entry: events.append(entry.version))
    listing(informer, [body(0, version=2)])
    assert events == [2] and not informer.store.get(key(0)).ahead


def test_another_shards_event_is_read_as_a_bookmark():
    def shard_of(body):
        return int(body["metadata"]["name"][1:])

    informer = ShardedInformer(None, WatchScope([MAPS]), Watch(MAPS, {}, split=Split.BY_NAME), shard_of, frozenset({0}))
    (reflector,) = informer.reflectors.values()
    own, other = ({"type": "MODIFIED", "object": body(number, version=7)} for number in (0, 1))
    assert reflector.decode(orjson.dumps(own)) == own
    skipped = reflector.decode(orjson.dumps(other))
    assert (skipped["type"], skipped["object"]["metadata"]["resourceVersion"]) == ("BOOKMARK", "7")


def test_every_state_of_an_object_is_read_with_one_string_for_its_uid():
    store, uids = Store(MAPS), []
    for version in (1, 2):
        store.put(key(0), Entry.of(body(0, version)))
        uids.append(store.read("default", "m0")["metadata"]["uid"])
    assert uids[0] is uids[1]


def test_a_relist_for_a_store_of_all_shards_holds_no_second_copy_of_other_shards_objects():
    whole, watch = Informer(None, WatchScope([MAPS]), Watch(MAPS, {})), Watch(MAPS, {}, split=Split.BY_NAME)
    informer = ShardedInformer(None, WatchScope([MAPS]), watch, lambda body: 1, frozenset({0}))
    informer.feed(whole)
    first, second = (listing(informer, [body(0)])[key(0)] for _ in range(2))
    assert first is second is whole.store.get(key(0)) and not informer.store
