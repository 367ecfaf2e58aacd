"""Saved tasks and the equation editor."""
