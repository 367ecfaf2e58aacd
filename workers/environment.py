"""The software and processor versions that affect this worker's numerical results."""

import hashlib
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from apps import engine
from workers.experiment_attempt import get_package_versions

EnvironmentHistory = dict[str, list[str]]
"""For each component, its distinct versions in the order of their first use."""


@cache
def describe_environment() -> dict[str, str]:
    fingerprints = {"engine source": _hash_engine_source(), "processor": _read_processor_name()}
    return get_package_versions() | fingerprints


def extend_history(history: EnvironmentHistory, *environments: Mapping[str, str]) -> EnvironmentHistory:
    extended_history = {component: list(versions) for component, versions in history.items()}
    for environment in environments:
        for component, version in environment.items():
            if version not in extended_history.setdefault(component, []):
                extended_history[component].append(version)
    return extended_history


def _hash_engine_source() -> str:
    """Distinguishes two checkouts that have the same package version."""
    root = Path(engine.__file__).parent
    source_hash = hashlib.sha256()
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.toml")]):
        source_hash.update(path.read_bytes())
    return source_hash.hexdigest()[:12]


def _read_processor_name() -> str:
    """BLAS libraries choose their kernels by processor model, which changes rounding."""
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return platform.machine()
