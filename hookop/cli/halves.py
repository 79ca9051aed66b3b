"""`hookop serve` and `hookop watch`."""

import typer

commands = typer.Typer()
