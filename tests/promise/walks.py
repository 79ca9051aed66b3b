"""Seeded random walks through a machine's moves. One that fails is cut down to the steps that matter.

Hypothesis's state machines do the same, but spend most of their time on drawing the steps.
"""

from dataclasses import dataclass
from random import Random

BOTH = (False, True)


def move(weight, when=lambda machine: True, **choices):
    """Marks a method as a move: how often it is tried, when it can be made, and the values of its arguments."""

    def mark(method):
        method.move = weight, when, choices
        return method

    return mark


@dataclass(frozen=True)
class Step:
    method: object
    arguments: dict

    def __call__(self, machine):
        if self.method.move[1](machine):
            self.method(machine, **self.arguments)

    def __str__(self):
        return f"{self.method.__name__}({', '.join(f'{name}={value!r}' for name, value in self.arguments.items())})"


def walk(machine, seed, lives, **options):
    moves = [each for each in vars(machine).values() if hasattr(each, "move")]
    for life in range(lives):
        random = Random(f"{seed}/{life}")
        beginning = machine.beginning(random, **options)
        chosen = random.choices(moves, [each.move[0] for each in moves], k=random.randint(5, 40))
        steps = [Step(each, {name: random.choice(values) for name, values in each.move[2].items()}) for each in chosen]
        if error := _failure(machine, beginning, steps):
            for step in steps[::-1] * 2:
                fewer = [each for each in steps if each is not step]
                if (again := _failure(machine, beginning, fewer)) and str(again) == str(error):
                    steps, error = fewer, again
            error.add_note("\n  ".join([f"Life {life}, begun with {beginning}:", *map(str, steps)]))
            raise error


def _failure(machine, beginning, steps):
    try:
        machine(*beginning).live(steps)
    except Exception as error:
        return error
    return None
