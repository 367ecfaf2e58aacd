"""Reproduce the plan-search paper's studies, and print the results beside its tables as Markdown.

    python -m benchmarks.paper_tables --device cuda:0
    python -m benchmarks.paper_tables poisson-suite --seeds 29

Each part runs the file of that name in examples/.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from apps.engine.spec.rules import get_method_title
from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from apps.engine.studies.comparison.contrasts import BASIS_PHRASES
from apps.engine.studies.comparison.reports import MethodContrast
from apps.engine.studies.result import ExperimentResult
from apps.engine.studies.statistics import compute_gain_percent
from apps.engine.studies.study import parse_result
from benchmarks import paper_values
from benchmarks.comparison_runner import (
    CONTRAST_HEADER,
    PAPER_STATISTICS_HEADER,
    build_comparison_parser,
    format_contrast,
    format_error_statistics,
    format_gain,
    format_paper_statistics,
    format_win_loss_counts,
    print_table,
    run_comparison,
)
from benchmarks.experiment_specs import load_example_spec

MAIN_PARTS = ["poisson-suite", "transfer-convection-diffusion", "transfer-burgers"]
OTHER_PARTS = ["cost-matched-control", "candidate-budget", "sensitivity", "guard-gain"]
SUMMARY_CONTRASTS = (("standard", "final"), ("standard", "fresh"), ("fixed", "auxiliary"))
"""The search's comparator and the error basis of each row."""


def add_fixed_plan_method(result: ExperimentResult) -> ExperimentResult:
    """Return `result` with the search's confirmed fixed plan as the method `fixed`, valid only on set T."""
    search_cells = [cell for cell in result.cells if cell.method == "search"]
    fixed_cells = [
        cell.model_copy(update={"method": "fixed", "auxiliary_error": cell.search.auxiliary.fixed})
        for cell in search_cells
        if cell.search
    ]
    methods = [ComparedMethod("fixed", "fixed"), ComparedMethod("search", "Plan search", is_search=True)]
    analysis = analyze_cells([*fixed_cells, *search_cells], methods, result.tasks)
    contrasts = [contrast for contrast in analysis.contrasts if contrast.basis == "auxiliary"]
    update = {
        "methods": [*result.methods, analysis.get_method("fixed")],
        "contrasts": [*result.contrasts, *contrasts],
    }
    return result.model_copy(update=update)


def find_search_contrast(result: ExperimentResult, comparator: str, basis: str) -> MethodContrast | None:
    for contrast in result.contrasts:
        if (contrast.method, contrast.against, contrast.basis) == ("search", comparator, basis):
            return contrast
    return None


def build_cost_rows(result: ExperimentResult) -> Iterator[list[str]]:
    for method in result.methods:
        errors = (format_error_statistics(method.errors.get(basis)) for basis in BASIS_PHRASES)
        yield [method.title, *errors, f"{method.seconds:.1f}", f"{method.steps:,.0f}"]


def build_summary_rows(result: ExperimentResult, includes_paper: bool) -> Iterator[list[str]]:
    for comparator, basis in SUMMARY_CONTRASTS:
        if contrast := find_search_contrast(result, comparator, basis):
            title = "the confirmed fixed plan" if comparator == "fixed" else "the standard PINN"
            yield [f"Against {title}, {BASIS_PHRASES[contrast.basis].lower()}", *format_contrast(contrast)]
            if includes_paper and basis in paper_values.STATISTICS_BY_BASIS:
                yield ["the paper", *paper_values.STATISTICS_BY_BASIS[basis], "", "", ""]


def build_task_rows(result: ExperimentResult) -> Iterator[list[str]]:
    contrast = find_search_contrast(result, "fixed", "auxiliary")
    methods = result.get_method("fixed"), result.get_method("search")
    for task in result.tasks:
        if paper_errors := paper_values.TABLE_6_ERRORS.get(task.name):
            yield [
                task.name,
                *(format_error_statistics(method.by_task[task.name].get("auxiliary")) for method in methods),
                format_gain(contrast.task_gains.get(task.name) if contrast else None),
                *(f"{error:.4f}" for error in paper_errors),
                format_gain(compute_gain_percent(*paper_errors)),
            ]


def build_method_rows(result: ExperimentResult, paper_errors: dict[str, float]) -> Iterator[list[str]]:
    for name, paper_error in paper_errors.items():
        contrast = find_search_contrast(result, name, "auxiliary")
        yield [
            "Confirmed fixed plan" if name == "fixed" else get_method_title(name),
            format_error_statistics(result.get_method(name).errors.get("auxiliary")),
            *(format_paper_statistics(contrast) if contrast else ["", "", "", "", ""]),
            f"{paper_error:.4f}",
            ""
            if name == "search"
            else format_gain(compute_gain_percent(paper_error, paper_errors["search"])),
        ]


def build_guard_rows(result: ExperimentResult) -> Iterator[list[str]]:
    (guard,) = result.guards
    correlation = "" if guard.correlation is None else f"{guard.correlation:.3f}"
    yield [
        "ours",
        correlation,
        format_win_loss_counts(guard.unguarded),
        format_win_loss_counts(guard.guarded),
    ]
    yield ["the paper", *paper_values.GUARD_STATISTICS.values()]


def print_result_tables(part: str, result: ExperimentResult) -> None:
    header = "Method | On U | On T | On fresh seeds | Seconds a run | Steps a run"
    print_table("Mean errors and costs", header, build_cost_rows(result))
    if part in MAIN_PARTS:
        result = add_fixed_plan_method(result)
        rows = list(build_summary_rows(result, includes_paper=part == "poisson-suite"))
        print_table("The search's gain", f"Comparison | {CONTRAST_HEADER}", rows)
    else:
        rows = [
            [f"{contrast.method} against {contrast.against}", contrast.basis, *format_contrast(contrast)]
            for contrast in result.contrasts
        ]
        print_table("Gains", f"Comparison | Set | {CONTRAST_HEADER}", rows)
    if part == "poisson-suite":
        print(f"\nThe paper's means on U: {paper_values.FINAL_SET_MEAN_ERRORS}.")
        header = "Task | Fixed | Search | Gain | Paper: fixed | Paper: search | Paper: gain"
        print_table("Table 6, on T", header, build_task_rows(result))
    if part in paper_values.METHOD_TABLES:
        title, paper_errors = paper_values.METHOD_TABLES[part]
        statistics_header = PAPER_STATISTICS_HEADER.replace("Gain", "Search's gain")
        header = f"Method | Error | {statistics_header} | Paper: error | Paper: gain"
        print_table(f"{title}, on T", header, build_method_rows(result, paper_errors))
    if part in ("poisson-suite", "guard-gain"):
        header = "Source | Correlation of the gains on G and T | Unguarded W/T/L | Guarded W/T/L"
        print_table("The guard", header, build_guard_rows(result))


def main() -> None:
    parser = build_comparison_parser(__doc__)
    part_names = ", ".join(MAIN_PARTS + OTHER_PARTS)
    parser.add_argument("parts", nargs="*", default=MAIN_PARTS, help=f"any of {part_names}")
    parser.add_argument("--load", type=Path, help="print the results that --save wrote here, without running")
    options = parser.parse_args()
    for part in options.parts:
        spec_data = load_example_spec(part)
        if options.load:
            result = parse_result(json.loads((options.load / f"{part}.json").read_bytes()), spec_data)
        else:
            result = run_comparison(part, spec_data, options)
        print_result_tables(part, result)


if __name__ == "__main__":
    main()
