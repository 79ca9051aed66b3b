"""The `hookop` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import sys
from typing import Annotated

import typer

import hookop
from hookop.cli import deploy, dev, new, run, shipped, status
from hookop.errors import OperatorError
from hookop.logs import printable
from hookop.manager.signals import exit_despite_threads
from hookop.tracing.environment import drop_missing_propagators

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _module in (new, dev, run, status, deploy, shipped):
    app.add_typer(_module.commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hookop {hookop.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Kubernetes operators in Python, where every handler runs for the latest spec."""


def main() -> None:
    drop_missing_propagators()
    try:
        if sys.argv[1:2] == ["run"] and "--kopf" in sys.argv:
            from hookop.cli import kopf

            kopf.app(sys.argv[2:], prog_name="hookop run")
        elif sys.argv[1:2] == ["kubectl"] and sys.argv[2:] != ["--help"]:
            dev.kubectl(sys.argv[2:])  # past the parser, which would drop a `--`
        else:
            app(prog_name="hookop")
    except OperatorError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        exit_despite_threads(1)
