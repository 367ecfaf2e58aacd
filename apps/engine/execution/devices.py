"""Detecting CPU cores and usable GPUs. It imports neither torch nor NumPy, which fix their thread counts."""

import json
import logging
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

# One thread per process gives the highest throughput, and results independent of the core count.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
PROBE_TIMEOUT_SECONDS = 120
PROBE_SCRIPT_PATH = Path(__file__).parents[1] / "compute/gpu_probe.py"

logger = logging.getLogger(__name__)


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def detect_gpu_memory_sizes() -> dict[str, int]:
    """The memory in bytes of each GPU that passes a test computation, by device name. Failures are logged."""
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return {}
    memory_sizes = {}
    for result in _run_gpu_probe():
        if "error" in result:
            message = "%s cannot be used, so the CPU or another GPU takes its work: %s"
            logger.warning(message, result["name"], result["error"])
        else:
            memory_sizes[result["device"]] = result["memory"]
    return memory_sizes


def _run_gpu_probe() -> list[dict[str, Any]]:
    """One result for each GPU that the probe reached, and one more if the probe itself failed."""
    command = [sys.executable, "-P", str(PROBE_SCRIPT_PATH)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as probe:
        try:
            output, error_output = probe.communicate(timeout=PROBE_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            probe.kill()
            output = probe.communicate()[0]
            error_output = f"CUDA did not answer in {PROBE_TIMEOUT_SECONDS} s."
    results = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    if probe.returncode:
        last_line = error_output.strip().rpartition("\n")[2]
        error = last_line or f"The CUDA probe exited with status {probe.returncode}."
        results.append({"name": "An NVIDIA GPU", "error": error})
    return results


def list_available_devices() -> tuple[str, ...]:
    """The GPUs, then `cpu`."""
    return (*detect_gpu_memory_sizes(), "cpu")


def build_child_environment() -> dict[str, str]:
    """Make a child import this copy of `apps`, and never one in its working directory."""
    path = [str(Path(__file__).parents[3]), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {"PYTHONPATH": os.pathsep.join(path), "PYTHONSAFEPATH": "1"}
    return os.environ | SINGLE_THREAD_ENVIRONMENT | variables
