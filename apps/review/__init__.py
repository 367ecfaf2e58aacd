"""Frozen decisions and their review."""
