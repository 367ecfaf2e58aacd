"""Collocation sampling rules and mixtures. All points are in unit-box coordinates."""
