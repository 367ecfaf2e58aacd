"""Validated descriptions of tasks, plans, recipes and experiments."""
