"""Stores that compute processes unpickle, so they are in an importable module."""

from dataclasses import dataclass

import torch

from apps.engine.execution.records import DirectoryStore


@dataclass(frozen=True)
class CudaFaultStore(DirectoryStore):
    device: str = "cpu"

    def write_object(self, key, data):
        """An index out of bounds. On a GPU it is a device-side assertion, which every later call repeats."""
        torch.zeros(1, device=self.device)[torch.tensor([5], device=self.device)].cpu()
