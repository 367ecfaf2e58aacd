"""Running a reader in a child process, with limits on its memory and time.

A native parser can crash on a damaged file, and a long parse would hold the interpreter lock of the server.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from resource import RLIMIT_CORE, RLIMIT_CPU, RLIMIT_DATA, setrlimit
from typing import cast

from apps.engine.datafiles.formats import FileFormat, run_reader
from apps.engine.datafiles.table import FileFormatError, RawTable
from apps.engine.execution.devices import build_child_environment

MAX_MEMORY_BYTES = 1_500_000_000
MAX_CPU_SECONDS = 120
MAX_READER_PROCESSES = 2
_process_semaphore = threading.BoundedSemaphore(MAX_READER_PROCESSES)


class ReaderProcessError(FileFormatError):
    """The child process ended without a result, possibly for a reason unrelated to the file."""


def run_reader_isolated(file_format: FileFormat, data: bytes, decimal_mark: str | None) -> list[RawTable]:
    environment = build_child_environment()
    command = [sys.executable, "-m", __name__, file_format, decimal_mark or ""]
    with (
        _process_semaphore,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as child,
    ):
        assert child.stdin and child.stdout
        try:
            with child.stdin:
                child.stdin.write(data)
            result: list[RawTable] | FileFormatError = pickle.load(child.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise ReaderProcessError(
                f"The reader ended with status {child.wait()}. The file is damaged, or reading it exceeds "
                f"the limit of {MAX_MEMORY_BYTES / 1e9:g} GB of memory or {MAX_CPU_SECONDS} s."
            ) from None
    if isinstance(result, FileFormatError):
        raise result
    return result


def main() -> None:
    file_format, decimal_mark = cast(FileFormat, sys.argv[1]), sys.argv[2]
    os.nice(10)
    limits = {RLIMIT_DATA: MAX_MEMORY_BYTES, RLIMIT_CPU: MAX_CPU_SECONDS, RLIMIT_CORE: 0}
    for limit_type, limit in limits.items():
        with suppress(ValueError, OSError):  # A lower limit already applies.
            setrlimit(limit_type, (limit, limit))
    result: list[RawTable] | FileFormatError
    try:
        result = run_reader(file_format, sys.stdin.buffer.read(), decimal_mark or None)
    except FileFormatError as error:
        result = error
    except MemoryError:
        result = FileFormatError(f"The reader exceeds its memory limit of {MAX_MEMORY_BYTES / 1e9:g} GB.")
    pickle.dump(result, sys.stdout.buffer, protocol=5)


if __name__ == "__main__":
    main()
