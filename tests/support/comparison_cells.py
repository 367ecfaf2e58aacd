"""Comparisons built from given errors, without training."""

from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from apps.engine.studies.comparison.reports import ComparisonCell
from apps.engine.studies.reports import RunCost, TaskReport


def analyze_errors(errors_by_method):
    """Each value is indexed by task, then by seed. None is a failed run; an empty row, a skipped task."""
    cells = [
        ComparisonCell(
            task=f"task-{task_index}",
            seed=seed,
            method=method,
            error=error,
            failure="diverged" if error is None else "",
            cost=RunCost(seconds=1, steps=1, stages=1),
        )
        for method, errors in errors_by_method.items()
        for task_index, row in enumerate(errors)
        for seed, error in enumerate(row)
    ]
    task_names = dict.fromkeys(cell.task for cell in cells)
    tasks = [TaskReport(name=name, axes=[], unit="", measure="error", reference="") for name in task_names]
    return analyze_cells(
        cells, [ComparedMethod(method, method.upper()) for method in errors_by_method], tasks
    )
