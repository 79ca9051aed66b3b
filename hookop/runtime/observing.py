"""Metrics, Events, the condition and the probes."""

from hookop.runtime.features import Feature


class Observing(Feature):
    pass
