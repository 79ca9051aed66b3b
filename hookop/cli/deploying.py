"""`hookop manifests` and `hookop release`."""

import typer

commands = typer.Typer()
