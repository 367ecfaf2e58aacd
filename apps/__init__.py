"""The Django apps and the engine."""

__version__ = "0.2.0"
