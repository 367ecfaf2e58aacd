"""Watching an experiment, and reading its result."""
