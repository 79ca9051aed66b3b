"""`make bench`: each framework in turn, each time on a fresh control plane. Linux only."""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import uvloop

from benchmarks import comparison, crowds, report, scale
from benchmarks.rig import OPERATORS, Framework, rig

# kopf's defaults would take ten minutes a round on more.
KOPF_DEFAULTS_UP_TO = 1000


def frameworks(folder):
    yield from map(Framework, ("hookop", "kopf", "kopf tuned"))
    if shutil.which("go"):
        program = Path(folder, "controller-runtime")
        subprocess.run(["go", "build", "-o", program, "."], cwd=OPERATORS / "controller-runtime", check=True)
        yield Framework("controller-runtime", program)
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


async def measure(options, chosen, note):
    for size in options.sizes:
        for _ in range(options.rounds):
            for framework in chosen:
                if framework.name != "kopf" or size <= KOPF_DEFAULTS_UP_TO:
                    note(framework, size, await one_round(framework, size, size > KOPF_DEFAULTS_UP_TO))
    for framework in chosen:
        for _ in range(0 if framework.program else options.retrying_rounds):
            note(framework, None, await comparison.left_behind(framework))
        if framework.name == "hookop" and options.churn:
            note(framework, None, await scale.churn(framework, options.churn))
        for scenario in crowds.SCENARIOS * options.crowd_rounds if framework.name == "hookop" else ():
            note(framework, None, await scenario(framework))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--retrying-rounds", type=int, default=3)
    parser.add_argument("--churn", type=int, default=20_000, help="creations and deletions; 0 for none")
    parser.add_argument("--crowd-rounds", type=int, default=1, help="of hookop among many unrelated or slow objects")
    parser.add_argument("--only", nargs="+", metavar="FRAMEWORK")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="for rounds.jsonl and chart.svg")
    parser.add_argument("--resume", action="store_true", help="add to the rounds that are already there")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rounds = options.out / "rounds.jsonl"

    with tempfile.TemporaryDirectory() as folder, rounds.open("a" if options.resume else "w") as output:

        def note(framework, size, figures):
            line = json.dumps({"framework": framework.name, "size": size, **figures})
            print(line, file=output, flush=True)
            print(line, flush=True)

        chosen = [each for each in frameworks(folder) if not options.only or each.name in options.only]
        uvloop.run(measure(options, chosen, note))
    results = report.Results([json.loads(line) for line in rounds.read_text().splitlines()])
    print(report.tables(results))
    (options.out / "chart.svg").write_text(report.chart(results))


main()
