"""Seeded models of every shape that a CRD can have, each with values on both sides of its limits."""

import dataclasses
import datetime
import enum
import itertools
import random
import uuid
from collections.abc import Callable
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

STRAYS = [None, True, 7, -3, 2.5, "", "seven", [], [7], {}, {"zz": 7}]
WORDS = ["", "a", "ab", "abc", "abcd", "A1", "a-b", "a.b", "axb", "é", "😀😀", "a\n"]


@dataclasses.dataclass
class Shape:
    annotation: Any
    sample: Callable[[], Any]
    """Mostly a value that fits."""
    defaults: tuple = ()


class Shapes:
    def __init__(self, seed):
        self.chance, self._names = random.Random(seed), (f"M{n}" for n in itertools.count())

    def value(self, shape):
        return self.chance.choice(STRAYS) if self.chance.random() < 0.07 else shape.sample()

    def any(self, depth):
        nested = [self.listed, self.mapping, self.optional, self.optional, self.model, self.tagged, self.untagged]
        if depth and self.chance.random() < 0.6:
            return self.chance.choice(nested)(depth - 1)
        return self.chance.choice([self.number, self.text, self.choice, self.scalars, self.plain, self.collection])()

    def among(self, annotation, values, defaults=()):
        return Shape(annotation, lambda: self.chance.choice(values), defaults)

    def some(self, **options):
        return {key: value for key, value in options.items() if self.chance.random() < 0.4}

    def number(self, kind=None):
        kind = kind or self.chance.choice([int, float])
        low, high = self.chance.randint(-1, 2), self.chance.randint(5, 8)
        limits = self.some(ge=low, gt=self.chance.randint(-1, 2), le=high, lt=self.chance.randint(5, 8))
        limits |= self.some(multiple_of=2) if kind is int else {}
        return self.among(Annotated[kind, Field(**limits)], [*range(-2, 10), 4, 4, *[0.5, 4.5] * (kind is float)], (4,))

    def text(self):
        pattern = self.chance.choice(["^[a-z]*$", "b", r"^a\.?b"])
        limits = self.some(min_length=self.chance.randint(1, 2), max_length=self.chance.randint(2, 3), pattern=pattern)
        return self.among(Annotated[str, Field(**limits)], [*WORDS, "ab", "ab"], ("ab",))

    def choice(self):
        values = self.chance.choice([("a",), ("a", "a.b"), (2, 4), ("a.b", 4), ("a", None), (True,)])
        as_enum = self.chance.random() < 0.4 and None not in values
        kind = enum.Enum(next(self._names), {f"v{n}": v for n, v in enumerate(values)}) if as_enum else Literal[values]
        return self.among(kind, [*values, *values, "axb", 3], (kind(values[0]) if as_enum else values[0],))

    def scalars(self):
        auto = self.among(Literal["auto", "a.b"], ["auto", "a.b", "axb", "auto2"])
        first, second = self.chance.choice(
            [
                (self.number(int), self.text()),
                (self.number(int), auto),
                (self.number(int), self.number(float)),
                (self.number(int), self.number(int)),
                (self.text(), self.text()),
                (self.text(), auto),
            ]
        )
        return Shape(first.annotation | second.annotation, lambda: self.chance.choice([first, second]).sample())

    def plain(self):
        return self.chance.choice(
            [
                self.among(bool, [True, False], (True, False)),
                self.among(Any, STRAYS),
                self.among(dict[str, Any], [{}, {"a": {"b": [1, None]}}, {"a": None}]),
                self.among(
                    pydantic.AwareDatetime, ["2030-01-02T03:04:05Z", "2030-01-02T03:04:05.5+01:00", "2030-13-02"]
                ),
                self.among(datetime.date, ["2030-01-02", "2030-02-30"], (datetime.date(2030, 1, 1),)),
                self.among(uuid.UUID, [str(uuid.UUID(int=7)), "7"]),
                self.among(pydantic.SecretStr, ["hush"], (pydantic.SecretStr("default"),)),
            ]
        )

    def collection(self):
        return self.chance.choice(
            [
                self.among(Annotated[set[str], Field(min_length=1)], [[], ["a"], ["a", "b"], ["a", 1]]),
                self.among(tuple[int, int], [[1], [1, 2], [1, 2], [1, 2, 3], [1, "a"]], ((1, 2),)),
                self.among(tuple[str, ...], [[], ["a", "a"]], ((),)),
                self.among(dict[Literal["a", "b"], int], [{}, {"a": 1}, {"b": "a"}, {"c": 1}]),
            ]
        )

    def listed(self, depth):
        item, limits = self.any(depth), self.some(min_length=1, max_length=2)
        annotation = Annotated[list[item.annotation], Field(**limits)]
        return Shape(annotation, lambda: [self.value(item) for _ in range(self.chance.randint(0, 3))])

    def mapping(self, depth):
        item, limits = self.any(depth), self.some(min_length=1, max_length=2)
        annotation = Annotated[dict[str, item.annotation], Field(**limits)]
        return Shape(annotation, lambda: {key: self.value(item) for key in "abc"[: self.chance.randint(0, 3)]})

    def optional(self, depth):
        inner = self.any(depth)
        defaults = (None, *inner.defaults)
        return Shape(inner.annotation | None, lambda: inner.sample() if self.chance.random() < 0.7 else None, defaults)

    def model(self, depth, extras=("forbid", "allow"), **fixed):
        """Its fields' names are its own, so no value for one model of a union has a stray field of another."""
        name, fields, shapes = next(self._names), {}, dict(fixed)
        for letter in "abc"[: self.chance.randint(1, 3)]:
            shape, key = self.any(depth), f"{name.lower()}_{letter}"
            options = self.some(alias=f"{key}Alias")
            options |= self.some(default=self.chance.choice(shape.defaults)) if shape.defaults else {}
            fields[key], shapes[options.get("alias", key)] = (shape.annotation, Field(**options)), shape
        fields |= {key: (shape.annotation, ...) for key, shape in fixed.items()}
        config = pydantic.ConfigDict(extra=self.chance.choice(["ignore", *extras]))

        def sample():
            given = {key: self.value(shape) for key, shape in shapes.items() if self.chance.random() < 0.9}
            return given | ({"unheardOf": 1} if self.chance.random() < 0.1 else {})

        return Shape(pydantic.create_model(name, __config__=config, **fields), sample)

    def tagged(self, depth):
        tags = [self.among(Literal[tag], [tag] * 9 + ["z"]) for tag in "ab"]
        extras = [self.chance.choice(["forbid", "allow"])]
        a, b = (self.model(depth, extras, type=tag, shared=self.number(int)) for tag in tags)
        annotation = Annotated[a.annotation | b.annotation, Field(discriminator="type")]
        return Shape(annotation, lambda: self.chance.choice([a, b]).sample())

    def untagged(self, depth):
        extras = [self.chance.choice(["forbid", "allow"])]
        a, b = (self.model(depth, extras, **{key: self.among(bool, [True])}) for key in ("isA", "isB"))
        return Shape(a.annotation | b.annotation, lambda: self.chance.choice([a, b]).sample())
