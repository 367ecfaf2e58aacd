"""Settings, URLs and the entry points. No app or worker imports this package."""

from apps import __version__
from pinnweb.model_loading import load_model

__all__ = ["__version__", "load_model"]
