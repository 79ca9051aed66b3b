"""Choosing which replica reconciles which objects."""
