"""Optimizers. The web process imports these modules, so they import torch only inside functions."""
