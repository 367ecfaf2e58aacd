"""Axes, faces and point sets in the unit box."""
