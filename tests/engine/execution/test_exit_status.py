"""Descriptions of exit statuses."""

import signal

import pytest

from apps.engine.execution import exit_status


@pytest.mark.parametrize(
    ("exit_code", "counters", "expected"),
    [
        (-signal.SIGKILL, "pgfault 7\noom_kill 3\n", "was killed when the machine ran out of memory"),
        (-signal.SIGKILL, "pgfault 7\noom_kill 2\n", "was killed by signal 9"),
        (-signal.SIGKILL, None, "was killed by signal 9"),
        (-signal.SIGSEGV, "oom_kill 3\n", "was killed by signal 11"),
        (1, "oom_kill 3\n", "ended unexpectedly with exit status 1"),
    ],
)
def test_describe_exit_mentions_memory_only_after_an_oom_kill(
    tmp_path, monkeypatch, exit_code, counters, expected
):
    monkeypatch.setattr(exit_status, "KERNEL_COUNTERS_PATH", tmp_path / "vmstat")
    if counters:
        exit_status.KERNEL_COUNTERS_PATH.write_text(counters)
    assert exit_status.describe_exit(exit_code, earlier_oom_kill_count=2).startswith(expected)
