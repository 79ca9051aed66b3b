"""Handlers that run outside a pass, and keep no record on the object: events, indices, timers and daemons."""
