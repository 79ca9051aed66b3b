import random
from collections import Counter

import pytest

from hookop.core.resources import Resource
from hookop.core.shards import deal, quotas, shard_of

WIDGETS = Resource("test.example", "v1", "widgets")


def test_an_objects_shard_is_the_same_in_every_release_and_at_every_version():
    assert [shard_of(WIDGETS, "default", name, 256) for name in ("a", "b", "c")] == [90, 12, 101]
    assert shard_of(Resource("test.example", "v2", "widgets"), "default", "a", 256) == 90


@pytest.mark.parametrize("count", [2, 7, 8, 64])
def test_names_that_differ_only_in_a_number_are_spread_evenly(count):
    sizes = Counter(shard_of(WIDGETS, "default", f"item-{number}", count) for number in range(count * 1000))
    assert len(sizes) == count
    assert 880 < min(sizes.values()) <= max(sizes.values()) < 1120


@pytest.mark.parametrize("seed", range(20))
def test_replicas_that_come_and_go_end_even_and_no_shard_moves_that_need_not(seed):
    chance = random.Random(seed)
    count, held = chance.choice([2, 7, 8, 33]), {}
    for number in range(30):
        before = {member: set(shards) for member, shards in held.items()}
        if leaves := len(held) > 1 and chance.random() < 0.4:
            del held[chance.choice(list(held))]
        else:
            held[newcomer := f"r{number}"] = set()
        due = quotas(count, held)
        while any(len(held[member]) != due[member] for member in held):
            shards = held[member := chance.choice(list(held))]
            if len(shards) > due[member]:
                shards.remove(chance.choice(sorted(shards)))
            shards.update(deal(count, held, due)[member])
        assert sorted(shard for shards in held.values() for shard in shards) == list(range(count))
        assert max(map(len, held.values())) - min(map(len, held.values())) <= 1
        for member, shards in held.items():
            assert shards >= before[member] if leaves else member == newcomer or shards <= before[member]
