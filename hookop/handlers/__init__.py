"""Declaring handlers, and calling them with the arguments that they name."""
