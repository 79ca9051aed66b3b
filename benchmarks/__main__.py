"""`make bench`: each framework in turn, each time on a fresh control plane. Linux only."""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import uvloop

from benchmarks import comparison, crowds, family, huge, report, scale, shards
from benchmarks.rig import OPERATORS, Framework, rig

# kopf's defaults would take ten minutes a round on more.
KOPF_DEFAULTS_UP_TO = 1000
HOOKOP = Framework("hookop")
SCENARIOS = (
    "compare",
    "family",
    "shards",
    "watchers",
    "limited",
    "crowds",
    "retrying",
    "churn",
    "peaks",
    "huge",
    "spread",
)


def frameworks(options, folder):
    names = options.only or report.FRAMEWORKS
    yield from (Framework(name) for name in ("hookop", "kopf", "kopf tuned") if name in names)
    if "controller-runtime" not in names or not {"compare", "family"} & {*options.run}:
        return
    if shutil.which("go"):
        subprocess.run(["go", "build", "-o", folder, "./..."], cwd=OPERATORS / "controller-runtime", check=True)
        yield Framework("controller-runtime", Path(folder))
    else:
        print("Go is not installed, so controller-runtime is left out.")


async def one_round(framework, size, largest):
    names = comparison.names_of(size)
    async with rig(framework) as running:
        figures = await comparison.create_and_edit(running, names) | await comparison.single_edits(running, names)
        if framework.name == "hookop" and largest:
            figures |= await scale.steady_load(running, names) | await scale.restart(running)
            figures |= await scale.edit_during_a_restart(running, names)
        elif framework.name == "hookop":
            figures |= await scale.stamp_at_rest(running) | await scale.stamp_in_a_burst(running, names)
    return figures


def rounds_of(options, chosen):
    """Each as its scenario, its framework, the size that it is compared at, and its function with its arguments."""
    for size in options.sizes:
        for framework in chosen * options.rounds:
            if framework.name != "kopf" or size <= KOPF_DEFAULTS_UP_TO:
                yield "compare", framework, size, one_round, size, size > KOPF_DEFAULTS_UP_TO
    for framework in chosen * options.family_rounds:
        if not framework.name.startswith("kopf"):
            yield "family", framework, None, family.measure, options.family
    for framework in chosen * options.retrying_rounds:
        if not framework.program:
            yield "retrying", framework, None, comparison.left_behind
    if HOOKOP in chosen:
        yield "shards", HOOKOP, None, shards.four_beside_one, options.shards
        yield "watchers", HOOKOP, None, shards.cost_of_watching, options.watchers
        yield "limited", HOOKOP, None, shards.under_a_limit, options.limited
        yield from (("crowds", HOOKOP, None, each) for each in crowds.TIMED * options.crowd_rounds)
        yield "churn", HOOKOP, None, scale.churn, options.churn
        yield from (("peaks", HOOKOP, None, each) for each in crowds.PEAKS * options.crowd_rounds)
        yield "huge", HOOKOP, None, huge.restart_and_relist, options.huge
        yield "spread", HOOKOP, None, huge.spread_over_four, options.spread


async def measure(options, chosen, output):
    for scenario, framework, size, run, *arguments in rounds_of(options, chosen):
        if scenario in options.run:
            began, figures = time.monotonic(), await run(framework, *arguments)
            took = round(time.monotonic() - began)
            line = json.dumps({"framework": framework.name, "size": size, "took_s": took, **figures})
            print(line, file=output, flush=True)
            print(line, flush=True)


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    scenarios = {"nargs": "*", "choices": SCENARIOS, "metavar": "SCENARIO"}
    parser.add_argument("--run", default=SCENARIOS, help=f"only these of: {', '.join(SCENARIOS)}", **scenarios)
    parser.add_argument("--skip", default=(), help="all but these", **scenarios)
    parser.add_argument("--only", nargs="+", choices=report.FRAMEWORKS, metavar="FRAMEWORK")
    parser.add_argument("--sizes", type=int, nargs="*", default=[1000, 10_000], help="of compare")
    parser.add_argument("--rounds", type=int, default=3, help="of compare")
    parser.add_argument("--family-rounds", type=int, default=1)
    parser.add_argument("--retrying-rounds", type=int, default=3)
    parser.add_argument("--crowd-rounds", type=int, default=1, help="of crowds and peaks")
    parser.add_argument("--family", type=int, default=500, metavar="N", help="parents with children and a Secret")
    parser.add_argument("--shards", type=int, default=10_000, metavar="N", help="objects for one replica and for four")
    parser.add_argument("--watchers", type=int, default=1000, metavar="N", help="objects whose events others get")
    parser.add_argument("--limited", type=int, default=400, metavar="N", help="objects whose handler has a limit")
    parser.add_argument("--churn", type=int, default=20_000, metavar="N", help="creations and deletions")
    parser.add_argument("--huge", type=int, default=100_000, metavar="N", help="objects in a restart and a relist")
    parser.add_argument("--spread", type=int, default=50_000, metavar="N", help="objects at rest, in one and in four")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="for rounds.jsonl and chart.svg")
    parser.add_argument("--resume", action="store_true", help="add to the rounds that are already there")
    options = parser.parse_args()
    # A size of 0 leaves its scenario out too.
    options.run = [each for each in options.run if each not in options.skip and getattr(options, each, None) != 0]
    return options


def main():
    options = parse()
    options.out.mkdir(parents=True, exist_ok=True)
    rounds = options.out / "rounds.jsonl"
    with tempfile.TemporaryDirectory() as folder, rounds.open("a" if options.resume else "w") as output:
        uvloop.run(measure(options, list(frameworks(options, folder)), output))
    results = report.Results([json.loads(line) for line in rounds.read_text().splitlines()])
    print(report.tables(results))
    (options.out / "chart.svg").write_text(report.chart(results))


main()
