"""The reference pages name all that is public."""

import dataclasses
import re
from pathlib import Path

import hookop
from hookop.handlers import options
from hookop.handlers.kinds import TRAITS, HandlerKind

DOCS = Path(__file__).parents[2] / "docs"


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
