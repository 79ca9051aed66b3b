"""Sync handlers, and the children and related objects that they declare."""
