"""Detecting usable GPUs, with a mock `nvidia-smi` and, for particular cards, a mock torch."""

import os

import pytest
import torch

from apps.engine.execution import devices

MOCK_TORCH = """
import os, time
from types import SimpleNamespace as Namespace
from unittest.mock import MagicMock

CARDS = os.environ["MOCK_CARDS"].split()
version = Namespace(cuda=None if CARDS == ["cpu-build"] else "13.2")
linalg = MagicMock()

def init():
    if CARDS == ["old-driver"]:
        raise RuntimeError("The NVIDIA driver on your system is too old\\n(found version 11040).")

def eye(size, device):
    card = CARDS[int(device[-1])]
    if card == "V100":
        raise RuntimeError("CUDA error: no kernel image is available\\nFor debugging consider...")
    if card == "crash":
        os.abort()
    if card == "hang":
        time.sleep(600)
    return MagicMock()

cuda = Namespace(
    init=init,
    device_count=lambda: len(CARDS),
    get_device_properties=lambda device: Namespace(name=CARDS[int(device[-1])], total_memory=8),
)
"""


@pytest.fixture
def mock_bin(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").touch(mode=0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices.detect_gpu_memory_sizes.cache_clear()
    yield tmp_path
    devices.detect_gpu_memory_sizes.cache_clear()


@pytest.mark.parametrize(
    ("cards", "expected", "warning"),
    [
        ("old-driver", [], "too old (found version 11040)"),
        ("cpu-build", [], "make install TORCH=cuda"),
        ("V100", [], "cuda:0 (V100) cannot be used"),
        ("V100 H100", ["cuda:1"], "no kernel image"),
        ("H100 crash", ["cuda:0"], "exited with status -6"),
        ("hang", [], "did not answer"),
    ],
)
def test_unusable_gpu_is_logged_and_excluded(mock_bin, monkeypatch, caplog, cards, expected, warning):
    (mock_bin / "torch.py").write_text(MOCK_TORCH)
    monkeypatch.setenv("PYTHONPATH", str(mock_bin))
    monkeypatch.setenv("MOCK_CARDS", cards)
    if cards == "hang":
        monkeypatch.setattr(devices, "PROBE_TIMEOUT_SECONDS", 0.3)
    assert devices.list_available_devices() == (*expected, "cpu")
    assert warning in caplog.text


def test_probe_agrees_with_installed_torch(mock_bin, caplog, device):
    assert device in devices.list_available_devices()
    assert ("cannot be used" in caplog.text) != torch.cuda.is_available()
