"""Putting the parts together, and running them from start-up to shutdown."""
