"""`hookop chart` and `hookop image-context`."""

import sys

import typer

from hookop.errors import OperatorError

commands = typer.Typer()


@commands.command()
def chart() -> None:
    """Print the path of the Helm chart, as in: helm install NAME "$(hookop chart)" -f values.yaml"""
    from hookop.scaffold import shipped

    print(shipped.chart())


@commands.command()
def image_context() -> None:
    """Write the base image's build context as a tar, to pipe into `docker build -`."""
    from hookop.scaffold import shipped

    if sys.stdout.isatty():
        raise OperatorError(f"This writes a tar. Run: hookop image-context | docker build -t {shipped.BASE_IMAGE} -")
    shipped.write_image_context(sys.stdout.buffer)
