"""Writes openapi.json from the routes: `make api`."""

import json
from pathlib import Path

from hookop.manager.modes import operator_app

PUBLISHED = Path(__file__).with_name("openapi.json")


def document():
    return json.dumps(operator_app().openapi(), indent=2, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    PUBLISHED.write_text(document(), encoding="utf-8")
