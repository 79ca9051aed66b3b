"""Sync handlers and their children."""

from hookop.runtime.features import Feature


class Children(Feature):
    pass
