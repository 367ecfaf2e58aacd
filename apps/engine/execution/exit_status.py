"""Describing a child process's exit status, including out-of-memory kills that the kernel reports."""

import re
import signal
from contextlib import suppress
from pathlib import Path

KERNEL_COUNTERS_PATH = Path("/proc/vmstat")


def read_oom_kill_count() -> int:
    """The number of out-of-memory kills since boot, including those in control groups; 0 if unknown."""
    with suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)$", KERNEL_COUNTERS_PATH.read_text(), re.MULTILINE):
            return int(match[1])
    return 0


def describe_exit(exit_code: int, earlier_oom_kill_count: int) -> str:
    """Completes "The process ...". `earlier_oom_kill_count` was read while the process was alive."""
    if exit_code >= 0:
        return f"ended unexpectedly with exit status {exit_code}"
    if exit_code == -signal.SIGKILL and read_oom_kill_count() > earlier_oom_kill_count:
        return "was killed when the machine ran out of memory"
    return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
