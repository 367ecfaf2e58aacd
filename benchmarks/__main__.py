"""`python -m benchmarks [NAME ...]`: one table of every CPU benchmark, or of those named."""

import subprocess
import sys

from benchmarks.timing_table import TABLE_HEADER

BENCHMARK_NAMES = (
    "search",
    "accuracy",
    "plate",
    "sampling",
    "tasks",
    "commands",
    "pages",
    "gallery",
    "what_if",
    "lab",
    "scaling",
)

print(TABLE_HEADER, flush=True)
for name in sys.argv[1:] or BENCHMARK_NAMES:
    # Separate processes, because some benchmarks configure Django or torch's thread count.
    with subprocess.Popen(
        [sys.executable, "-m", f"benchmarks.{name}"], stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout or ():
            if line.startswith("| ") and not line.startswith("| What |"):
                print(line, end="", flush=True)
    if process.returncode:
        sys.exit(f"benchmarks.{name} exited with status {process.returncode}.")
