"""Paired statistics of methods."""
