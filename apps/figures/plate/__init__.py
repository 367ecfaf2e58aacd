"""Figures of the laser plate: its results, its form, and the questions put to its models."""
