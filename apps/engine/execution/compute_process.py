"""A child process that executes units, so that its parent imports no torch and can kill it at any time."""

import contextlib
import pickle
import subprocess
import sys

from apps.engine.execution.devices import build_child_environment
from apps.engine.execution.exit_status import describe_exit, read_oom_kill_count
from apps.engine.execution.records import KeyValueStore
from apps.engine.execution.work_units import SerializedUnit, WorkUnitError


class ComputeProcess:
    def __init__(self, device: str) -> None:
        self.device = device
        self._child = self._start_child()

    def _start_child(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-m", "apps.engine.compute", self.device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=build_child_environment(),
            process_group=0,  # Only the parent receives Ctrl-C.
        )

    @property
    def pid(self) -> int:
        return self._child.pid

    def execute_units(self, units: list[SerializedUnit], store: KeyValueStore) -> dict[str, str]:
        """Execute `units` and write their results to `store`. Return error messages by failed key.

        Raise `ProcessExitedError` if the child exits first. The next call starts a new child.
        """
        if self._child.poll() is not None:
            self.close()
            self._child = self._start_child()
        child = self._child
        assert child.stdin and child.stdout
        oom_kill_count = read_oom_kill_count()
        try:
            # Pickled twice, so that the child's reader thread imports nothing.
            pickle.dump(pickle.dumps((units, store)), child.stdin)
            child.stdin.flush()
            failures: dict[str, str] = pickle.load(child.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            message = f"The training process {describe_exit(child.wait(), oom_kill_count)}."
            raise ProcessExitedError(message) from None
        if failures and self.device != "cpu":
            # A CUDA fault is sticky, and an aborted graph capture keeps its memory: only an exit clears them.
            self.kill_child()
        return failures

    def send_signal(self, signal_number: int) -> None:
        self._child.send_signal(signal_number)

    def kill_child(self) -> None:
        """Free the device immediately. Thread-safe."""
        self._child.kill()
        self._child.wait()

    def close(self) -> None:
        self.kill_child()
        for pipe in filter(None, (self._child.stdin, self._child.stdout)):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()


class ProcessExitedError(WorkUnitError):
    """The child exited before it replied."""
