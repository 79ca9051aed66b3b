"""`hookop run --kopf`: the flags of `kopf run`, and those of `hookop run` that it lacks."""

import inspect
from typing import Annotated, Any

import typer

from hookop.cli.run import RunFlags
from hookop.compat import aliasing, embedding
from hookop.compat.flags import PARAMETERS, Flags, command
from hookop.compat.loading import load_handlers
from hookop.manager.signals import exit_despite_threads, run_until_signalled


def run(invocation: typer.Context, kopf: bool, **given: Any) -> None:
    """Run an operator written for kopf, with `import kopf` resolving to hookop."""
    flags = Flags(**{name: given.pop(name) for name in PARAMETERS})
    typed = [name for name in given if (source := invocation.get_parameter_source(name)) and source.name != "DEFAULT"]
    options = RunFlags(namespaces=flags.namespaces, standalone=flags.standalone, **given).options()
    flags.configure_logs()
    aliasing.install()
    manager = embedding.build(load_handlers(flags.files, flags.modules), options, given=typed, **flags.for_operator)
    run_until_signalled(manager.run)
    exit_despite_threads(0)


_SWITCH = Annotated[bool, typer.Option("--kopf", help="Chooses this command.")]

app = command(
    run,
    inspect.Parameter("invocation", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context),
    inspect.Parameter("kopf", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_SWITCH),
    *(
        each
        for name, each in inspect.signature(RunFlags).parameters.items()
        if name not in (*PARAMETERS, "all_namespaces")
    ),
)
