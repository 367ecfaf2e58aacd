"""Timing of calls, and the table of timings that the benchmarks print."""

import timeit
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

TABLE_HEADER = "| What | Time | At 10x | Note |\n|---|---|---|---|"
SCALE_FACTORS = (1, 10)


@dataclass(frozen=True)
class TimingRow:
    title: str
    seconds: float
    note: str = ""
    """The final error, the input size, or a baseline's result from the same run."""
    scaled_seconds: float | None = None
    """The time for an input ten times larger."""


def merge_size_pairs(small_rows: Iterable[TimingRow], large_rows: Iterable[TimingRow]) -> Iterator[TimingRow]:
    """Merge the rows pairwise. `small_rows` is exhausted before `large_rows` starts."""
    for small, large in zip(list(small_rows), large_rows, strict=True):
        yield TimingRow(small.title, small.seconds, f"{small.note} / {large.note}", large.seconds)


def measure_both_scales(measure_rows: Callable[[int], Iterable[TimingRow]]) -> Iterator[TimingRow]:
    return merge_size_pairs(*map(measure_rows, SCALE_FACTORS))


def measure_min_seconds(action: Callable[[], object], repeat_count: int = 3) -> float:
    """Garbage collection stays enabled, as in production."""
    return min(timeit.repeat(action, "import gc; gc.enable()", repeat=repeat_count, number=1))


def print_timing_table(rows: Iterable[TimingRow]) -> None:
    """Print a Markdown table, and flush each row as it is produced."""
    print(TABLE_HEADER)
    for row in rows:
        durations = " | ".join(map(_format_duration, (row.seconds, row.scaled_seconds)))
        print(f"| {row.title} | {durations} | {row.note} |", flush=True)


def _format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
