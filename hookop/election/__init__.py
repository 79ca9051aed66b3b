"""Choosing the one replica that reconciles."""
