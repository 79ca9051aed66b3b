"""YAML and JSON as kubectl reads them.

PyYAML parses the syntax. Its types are not Go's: it takes `22:22` for a number, and `1e3` for a string.
"""

import base64
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

# libyaml where PyYAML has it: Go's parser is a port of it, and allows tabs in the same places.
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAG = "tag:yaml.org,2002:"
_TYPES: dict[str, tuple[type, ...]] = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}
_WORDS = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")


def load_all(content: bytes) -> list[Any]:
    """The documents that are not empty. A ValueError names the line and never quotes it, as it may hold a secret."""
    try:
        documents = _json_objects(content) or list(_Builder(content).documents())
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{line}{error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"byte {error.position} is not printable UTF-8 or UTF-16") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return [document for document in documents if document is not None]


def dump(document: Any) -> str:
    """YAML that both kubectl and PyYAML read back as it was."""

    class Dumper(yaml.SafeDumper):
        def represent_text(self, text: str) -> yaml.Node:
            return self.represent_scalar(f"{_TAG}str", text, None if isinstance(_plain(text), str) else '"')

    Dumper.add_representer(str, Dumper.represent_text)
    return yaml.dump(document, Dumper=Dumper, sort_keys=False)


class _JsonStream(json.JSONDecoder):
    """Objects one after another, as jq prints them."""

    def decode(self, s: str, *_: Any, **__: Any) -> list[Any]:
        documents, rest = [], s.lstrip()
        while rest:
            document, end = self.raw_decode(rest)
            documents.append(document)
            rest = rest[end:].lstrip()
        return documents


def _json_objects(content: bytes) -> list[Any]:
    """Empty unless it is JSON. Not all JSON is YAML: an emoji's pair of escapes is not."""
    try:
        documents: list[Any] = json.loads(
            content, cls=_JsonStream, parse_float=lambda text: _number(float(text)), parse_constant=str
        )
    except ValueError:
        return []
    return documents if documents and isinstance(documents[0], dict) else []


class _Builder:
    """Makes JSON values of the parser's events."""

    def __init__(self, content: bytes) -> None:
        self._events: Iterator[Any] = yaml.parse(content, _PARSER)
        self._anchors: dict[str, Any] = {}

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors = {}
                yield self._value(next(self._events))

    def _value(self, event: Any) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _error(event, "an alias has no anchor before it; quote a value that starts with *")
            return self._anchors[event.anchor]
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item) for item in self._members()]
        else:
            value = self._mapping()
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._members():
            key, value = self._value(event), self._value(next(self._events))
            if key == "<<" and not getattr(event, "style", None):
                # In Go, a merge overwrites the keys above it.
                for source in reversed(value if isinstance(value, list) else [value]):
                    if not isinstance(source, dict):
                        raise _error(event, "<< needs a mapping, or a list of them")
                    mapping |= source
            elif isinstance(key, str | int | float):
                mapping[key if isinstance(key, str) else json.dumps(key)] = value
            else:
                raise _error(event, "a key must be a string or a number")
        return mapping


def _scalar(event: Any) -> Any:
    text, tag = event.value, (event.tag or "").removeprefix(_TAG)
    if tag == "binary":
        try:
            return base64.b64decode(text).decode(errors="replace")
        except ValueError:
            raise _error(event, "!!binary needs base64") from None
    if tag not in _TYPES and (tag or event.style):
        return text
    if _NOT_FINITE.fullmatch(text):
        raise _error(event, "JSON has no infinity and no NaN")
    value = _plain(text)
    if tag and type(value) not in _TYPES[tag]:
        raise _error(event, f"the value is no !!{tag}")
    return value


def _plain(text: str) -> Any:
    """What a word without quotes means."""
    if text in _WORDS:
        return _WORDS[text]
    digits = text if text[0] == "_" else text.replace("_", "")
    if (match := _INTEGER.fullmatch(digits)) and -(2**63) <= (whole := int(digits, 8 if match["octal"] else 0)) < 2**64:
        return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return _number(number)
    return text


def _number(number: float) -> int | float:
    """Go writes 1.0 as 1, so it passes where an integer is needed."""
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def _error(event: Any, problem: str) -> ValueError:
    return ValueError(f"line {event.start_mark.line + 1}: {problem}")
