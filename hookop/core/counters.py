"""The counters that the stamp keeps in annotations. Anyone can write there, so nonsense reads as zero."""

from collections.abc import Mapping

import orjson

# Leaves room to count on within the 64 bits that JSON codecs agree about.
_MAX_DIGITS = 18


def read_seq(text: str | None) -> int:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS else 0


def read_field_seqs(text: str | None) -> dict[str, int]:
    try:
        counters = orjson.loads(text) if text else {}
    except orjson.JSONDecodeError:
        return {}
    if not isinstance(counters, dict):
        return {}
    return {key: n for key, n in counters.items() if type(n) is int and 0 <= n < 10**_MAX_DIGITS}


def write_field_seqs(counters: Mapping[str, int]) -> str | None:
    return orjson.dumps(counters, option=orjson.OPT_SORT_KEYS).decode() if counters else None
