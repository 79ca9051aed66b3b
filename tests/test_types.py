"""A type checker finds the slips that would otherwise show only at start-up."""

import dataclasses
import inspect
import subprocess
import sys
import typing
from pathlib import Path

import hookop
from hookop.options import Flags, Options

PROGRAM = """\
import hookop
from hookop.testing import Cluster, RunningOperator, acall, call

hookop.on.validate("databases", operations=["CREATE", "UPDATE"])
hookop.on.validate("databases", operations=["CRATE"])  # wrong
hookop.on.mutate("databases", operation="UPDATE")
hookop.on.mutate("databases", operation="update")  # wrong
hookop.on.sync("databases", children={"configmaps": "InPlace"}, retries=3)
hookop.on.sync("databases", children=["configmaps"])
hookop.on.sync("databases", children={"configmaps": "Inplace"})  # wrong
hookop.on.timer("databases", intervall=5)  # wrong
hookop.run(namespaces="a", standalone=True, failure_policy="Fail", registry=hookop.OperatorRegistry())
hookop.run(namespce="a")  # wrong
hookop.run(failure_policy="fail")  # wrong
RunningOperator(Cluster("config"), "handlers.py", name="a", namespaces=["a"])
RunningOperator(Cluster("config"), "handlers.py", nmae="a")  # wrong
call(print, spec={"size": 1}, reason="delete", objects=[{}], raises=False).children[0]["kind"]
call(print, reason=hookop.Reason.UPDATE, memo=hookop.Memo()).events[0].reason.upper()
call(print, sepc={})  # wrong
call(print, reason="destroy")  # wrong
call(print).delay + 1  # wrong

async def main() -> None:
    await hookop.operator(namespaces=["a"], listen="127.0.0.1:0")
    (await acall(print, name="a")).body.status.get("a")
    await hookop.operator(standalone="yes")  # wrong

async def awaiting(client: hookop.AsyncClient) -> None:
    (await client.list("pods", labels={"a": "b"}))[0].get("spec")
    client.get("pods", "a")  # wrong
    await client.get("pods")  # wrong

def plain(client: hookop.Client) -> None:
    client.apply({}, force=False).get("spec")
    client.get("pods", "a").get("spec")  # wrong
    hookop.Clint  # wrong
"""


def test_mypy_flags_exactly_the_wrong_lines(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", program]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    flagged = {int(line.split(":")[1]) for line in done.stdout.splitlines() if ": error:" in line}
    assert flagged == {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}, done.stdout


def test_the_typed_keywords_are_those_that_are_accepted():
    assert {*Flags.__annotations__, "namespaces"} == {each.name for each in dataclasses.fields(Options)}
    (typed,) = typing.get_args(typing.get_type_hints(hookop.run)["options"])
    accepted = {*inspect.signature(hookop.operator).parameters, *Flags.__annotations__} - {"options"}
    assert typed.__annotations__.keys() == accepted
