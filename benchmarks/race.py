"""Compare the plans that a race and a full search select, on fresh seeds.

python -m benchmarks.race --device cuda:0 --seeds 29 37 47
"""

from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from benchmarks.comparison_runner import (
    CONTRAST_HEADER,
    build_comparison_parser,
    format_contrast,
    format_error_statistics,
    print_table,
    run_comparison,
)

COMPARISON_SPEC = {
    "name": "A race against the full search",
    "kind": "compare",
    "tasks": "poisson-suite",
    "recipe": "paper",
    "methods": [
        {"label": "full search", "method": "search"},
        {"label": "race", "method": "search", "race": True},
        "standard",
    ],
}


def main() -> None:
    result = run_comparison("race", COMPARISON_SPEC, build_comparison_parser(__doc__).parse_args())
    full_search = result.get_method("full search")
    rows = []
    for method in result.methods:
        errors = map(format_error_statistics, (method.errors.get("fresh"), method.errors.get("final")))
        rows.append(
            [method.title, *errors, f"{method.steps:,.0f}", f"{method.steps / full_search.steps:.1%}"]
        )
    print_table("Mean errors", "Method | On fresh seeds | On U | Steps a run | Of the full search's", rows)

    methods = [
        ComparedMethod(
            method.method,
            method.title,
            is_baseline=method is full_search,
            is_search=bool(method.plans_screened),
        )
        for method in result.methods
    ]
    rows = [
        [contrast.method, contrast.basis, *format_contrast(contrast)]
        for contrast in analyze_cells(result.cells, methods, result.tasks).contrasts
        if contrast.basis != "auxiliary"
    ]
    print_table("Against the full search", f"Method | Set | {CONTRAST_HEADER}", rows)


if __name__ == "__main__":
    main()
