"""Stored experiments: their rows, files, queue state and results."""
