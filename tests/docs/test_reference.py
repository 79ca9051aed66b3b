"""The reference pages name all that is public."""

import dataclasses
import re
import typing
from pathlib import Path

import hookop
from hookop.handlers import options
from hookop.handlers.kinds import TRAITS, HandlerKind

DOCS = Path(__file__).parents[2] / "docs/reference"
DECORATORS = [kind for kind in HandlerKind if kind is not HandlerKind.SUB]


def test_the_settings_page_lists_every_setting_with_its_default():
    listed = dict(re.findall(r"^\| `(\w+\.\w+)` \| `(.*?)` \|", (DOCS / "settings.md").read_text(), re.MULTILINE))
    groups = dataclasses.asdict(hookop.OperatorSettings())
    assert listed == {f"{group}.{name}": repr(value) for group in groups for name, value in groups[group].items()}


def test_the_handlers_page_names_every_decorator_option_and_argument():
    in_code = " ".join(re.findall(r"`([^`\n]+)`", (DOCS / "handlers.md").read_text()))
    kinds = ("Update", "Delete", "Resume", "Timer", "Daemon", "Admission")
    names = {
        *hookop.on.__all__,
        *(name for kind in kinds for name in getattr(options, f"{kind}Options").__annotations__),
        *(name for kind in HandlerKind if kind is not HandlerKind.SYNC for name in TRAITS[kind].arguments),
    }
    assert names - set(re.findall(r"\w+", in_code)) == set()


def documented_for(heading):
    """Each name in the first column of a table on the handlers page, with the decorators that its "For" names."""
    section = (DOCS / "handlers.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n#")[0]
    groups = {
        "all": set(DECORATORS),
        "those with a resource": {kind for kind in DECORATORS if "body" in TRAITS[kind].arguments},
        "change handlers": {kind for kind in DECORATORS if TRAITS[kind].reasons},
    }

    def kinds(text):
        return {kind for word in text.split(", ") for kind in groups.get(word) or [HandlerKind(word.strip("`"))]}

    for names, who in re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.MULTILINE):
        included, _, excluded = who.partition(" but ")
        for name in re.findall(r"`(\w+)`", names):
            yield name, kinds(included) - (kinds(excluded) if excluded else set())


def test_each_option_is_for_exactly_the_decorators_that_the_page_says():
    def options_of(kind):
        return typing.get_args(typing.get_type_hints(getattr(hookop.on, kind))["options"])[0].__annotations__

    documented = dict(documented_for("Options"))
    assert len(documented) > 10
    assert documented == {name: {kind for kind in DECORATORS if name in options_of(kind)} for name in documented}


def test_each_argument_is_for_exactly_the_decorators_that_the_page_says():
    documented = dict(documented_for("Arguments"))
    assert len(documented) > 20
    assert documented == {name: {kind for kind in DECORATORS if name in TRAITS[kind].arguments} for name in documented}
