"""`hookop run --kopf`: the flags of `kopf run`, and those of `hookop run` that it lacks."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from hookop.cli import run as running
from hookop.compat import aliasing, embedding
from hookop.compat.flags import PARAMETERS, Flags, command
from hookop.manager.signals import exit_despite_threads, run_until_signalled
from hookop.options import Options

_OWN = inspect.signature(running.run).parameters


def run(invocation: typer.Context, kopf: bool, **given: Any) -> None:
    """Run an operator written for kopf, with `import kopf` resolving to hookop."""
    flags = Flags(**{name: given.pop(name) for name in PARAMETERS})
    typed = [name for name in given if (source := invocation.get_parameter_source(name)) and source.name != "DEFAULT"]

    def start(files: list[Path] | None, modules: list[str] | None, options: Options) -> None:
        flags.configure_logs()
        aliasing.install()
        operator = embedding.build(running.load_handlers(files, modules), options, given=typed, **flags.for_operator)
        run_until_signalled(operator.run)
        exit_despite_threads(0)

    invocation.obj = start
    running.run(invocation, flags.files, flags.modules, flags.namespaces, standalone=flags.standalone, **given)


_SWITCH = Annotated[bool, typer.Option("--kopf", help="Chooses this command.")]

app = command(
    run,
    inspect.Parameter("kopf", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_SWITCH),
    *(each for name, each in _OWN.items() if name not in (*PARAMETERS, "all_namespaces")),
)
