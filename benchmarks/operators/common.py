"""What lets one file of handlers run under hookop and under kopf."""

import importlib
import os

framework = importlib.import_module(os.environ["BENCH_FRAMEWORK"])
ITEMS = ("bench.example", "v1", "items")
_REPORTS = int(os.environ["BENCH_REPORT_FD"])

if os.environ.get("BENCH_TUNED"):
    framework.set_default_lifecycle(framework.lifecycles.all_at_once)

    @framework.on.startup()
    async def tune(settings, **_):
        settings.posting.enabled = False


def report(key, value):
    os.write(_REPORTS, f"{key} {value}\n".encode())
