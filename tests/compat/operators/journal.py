"""Where these operators write down their calls, one JSON line each. They know only kopf."""

import json
import os
from collections.abc import Mapping

GROUP = "test.example"


def note(handler, name=None, **facts):
    line = json.dumps({"handler": handler, "name": name, **facts}, default=_plain)
    with open(os.environ["JOURNAL"], "a") as file:
        file.write(line + "\n")


def _plain(value):
    return dict(value) if isinstance(value, Mapping) else list(value)
