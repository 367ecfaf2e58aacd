"""Running a comparison on the engine, and formatting its statistics as Markdown tables."""

import argparse
import tomllib
from collections.abc import Iterable
from pathlib import Path

from apps.engine.execution.records import JsonObject
from apps.engine.studies.comparison.reports import ErrorStatistics, MethodContrast
from apps.engine.studies.formatting import format_count_with_noun
from apps.engine.studies.result import ExperimentResult
from apps.engine.studies.statistics import WinLossCounts
from benchmarks.engine_runner import build_engine_parser, start_engine

PAPER_STATISTICS_HEADER = "Gain | 95% interval | Tasks W/T/L | Pairs W/T/L | Wilcoxon p, one-sided"
CONTRAST_HEADER = f"{PAPER_STATISTICS_HEADER} | Typical gain | Corrected p | Verdict"


def build_comparison_parser(description: str | None) -> argparse.ArgumentParser:
    parser = build_engine_parser(description)
    parser.add_argument("--seeds", type=int, nargs="+", help="override the experiment's seeds")
    parser.add_argument("--tasks", nargs="+", help="override the experiment's tasks")
    parser.add_argument("--replicate", type=int, help="the count of fresh seeds per search (default 5)")
    parser.add_argument("--set", action="append", default=[], help="a line of TOML, such as budget=40")
    parser.add_argument("--save", type=Path, help="write each result to this directory, as JSON")
    return parser


def run_comparison(name: str, spec_data: JsonObject, options: argparse.Namespace) -> ExperimentResult:
    """Run `spec_data` with the overrides in `options`, and print a heading with the effective settings."""
    overrides = {"seeds": options.seeds, "tasks": options.tasks, "replicate": options.replicate}
    overrides = {key: value for key, value in overrides.items() if value is not None}
    overrides |= tomllib.loads("\n".join(options.set))
    with start_engine(options.device, options.processes, options.store) as engine:
        output, seconds = engine.time_experiment(spec_data | overrides)
    result = output.result
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        (options.save / f"{name}.json").write_text(result.model_dump_json(), encoding="utf-8")
    fresh_seed_count = max(len(cell.fresh_errors) for cell in result.cells)
    failure_count = sum(method.failures for method in result.methods)
    print(f"\n## {spec_data['name']}\n")
    print(
        f"{format_count_with_noun(len(result.tasks), 'task')}, seeds {result.seeds}, "
        f"{fresh_seed_count} fresh seeds each; {seconds:.0f} s on {options.device}; "
        f"{format_count_with_noun(failure_count, 'run')} failed."
    )
    return result


def print_table(title: str, header: str, rows: Iterable[Iterable[object]]) -> None:
    """`header` has the column names, separated by `|`."""
    print(f"\n### {title}\n\n| {header} |\n{'|---' * (header.count('|') + 1)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def format_error_statistics(statistics: ErrorStatistics | None) -> str:
    if statistics is None:
        return ""
    deviation = "" if statistics.deviation is None else f" ± {statistics.deviation:.4f}"
    return f"{statistics.mean:.4f}{deviation}"


def format_gain(gain: float | None) -> str:
    return "" if gain is None else f"{gain:.1f}%"


def format_win_loss_counts(counts: WinLossCounts) -> str:
    return f"{counts.wins}/{counts.ties}/{counts.losses}"


def _format_p_value(p_value: float | None) -> str:
    return "" if p_value is None else f"{p_value:.2g}"


def format_paper_statistics(contrast: MethodContrast) -> list[str]:
    """Return the cells of `PAPER_STATISTICS_HEADER`. The gain is of the means, with a bootstrap interval."""
    return [
        format_gain(contrast.gain),
        " to ".join(map(format_gain, contrast.interval or ())),
        format_win_loss_counts(contrast.tasks),
        format_win_loss_counts(contrast.pairs),
        _format_p_value(contrast.wilcoxon_one_sided_p),
    ]


def format_contrast(contrast: MethodContrast) -> list[str]:
    """Return the cells of `CONTRAST_HEADER`."""
    test_cells = [format_gain(contrast.typical_gain), _format_p_value(contrast.corrected_p), contrast.verdict]
    return [*format_paper_statistics(contrast), *test_cells]
