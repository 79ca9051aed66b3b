"""Which shard an object belongs to, and which replica should hold which shards."""

import hashlib
from collections.abc import Collection, Iterable, Mapping

from hookop.core.resources import Resource

MAX_SHARDS = 256


def shard_of(resource: Resource, namespace: str | None, name: str, count: int) -> int:
    """By name and not by uid: a namesake must land where the deleted object's pass runs.

    Replicas of different releases work side by side, so this can never change.
    """
    title = f"{resource.group}/{resource.plural}/{namespace or ''}/{name}"
    return int.from_bytes(hashlib.blake2b(title.encode(), digest_size=8).digest()) % count


def quotas(count: int, members: Collection[str]) -> dict[str, int]:
    """How many shards each should hold. The members come oldest first, and the oldest get what does not divide.

    So a newcomer raises nobody's quota, a departure lowers nobody's, and no shard moves that need not.
    """
    return {member: count // len(members) + (place < count % len(members)) for place, member in enumerate(members)}


def deal(count: int, held: Mapping[str, Collection[int]], quota: Mapping[str, int]) -> dict[str, list[int]]:
    """Who should claim which of the shards that nobody holds. Those who see the same come to the same."""
    free = sorted(set(range(count)).difference(*held.values()))
    dealt = {}
    for member, due in quota.items():
        lacks = max(0, due - len(held[member]))
        dealt[member], free = free[:lacks], free[lacks:]
    return dealt


def spelt(shards: Iterable[int], count: int) -> str:
    """As in `shards 1, 5 of 8`."""
    numbers = sorted(shards)
    return f"shard{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))} of {count}"
