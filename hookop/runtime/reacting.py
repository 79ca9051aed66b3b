"""Event handlers, indices, timers, daemons, and the login and probe handlers."""

from hookop.runtime.features import Feature


class Reacting(Feature):
    pass
