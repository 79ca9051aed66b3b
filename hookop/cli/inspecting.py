"""`hookop status`, `wait` and `trigger`."""

import typer

commands = typer.Typer()
