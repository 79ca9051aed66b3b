"""`hookop new`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

commands = typer.Typer()


@commands.command()
def new(
    folder: Annotated[Path, Argument(metavar="NAME", help="The project's folder, which names the operator.")],
    kind: Annotated[str | None, Option(help="Such as Database. By default it is made from NAME.")] = None,
    group: Annotated[str, Option(help="The kind's API group: a domain of yours.")] = "example.com",
) -> None:
    """Make a project with a kind, a handler, tests, a Dockerfile and chart values. It overwrites nothing."""
    from hookop.scaffold.names import Names
    from hookop.scaffold.project import create

    absolute = Path(os.path.abspath(folder))
    names = Names.of(absolute.name, kind, group)
    created = create(folder, names)
    print(f"Made the operator {names.operator}, for the kind {names.kind} of {names.group}:\n")
    print(*(f"    {folder / name}" for name in created), sep="\n")
    print("\nRun it on a throwaway cluster:\n")
    if absolute != Path.cwd():
        print(f"    cd {shlex.quote(f'./{folder}' if str(folder).startswith('-') else str(folder))}")
    print("    hookop dev handlers.py --apply sample.yaml")
    print(f"\nThen edit handlers.py, and in another terminal:\n\n    hookop kubectl get {names.resource}")
    print("\nREADME.md says how to test and deploy it.")
