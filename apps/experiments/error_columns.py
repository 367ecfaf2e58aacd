"""The errors that lists show and sort by, which are copied from a result to its experiment's row."""

from typing import TypedDict

from django.db.models import F, QuerySet

from apps.engine.studies.comparison.analysis import summarize_error_values
from apps.engine.studies.conclusions import select_reported_method
from apps.engine.studies.reports import RankingMetric
from apps.engine.studies.result import StudyOutput
from apps.engine.studies.study import parse_result
from apps.experiments.models import Experiment, LabelFacet


class ErrorColumns(TypedDict, total=False):
    error: float | None
    headline_error: float | None
    headline_measure: RankingMetric


def compute_error_columns(output: StudyOutput) -> ErrorColumns:
    """`error` is the relative L2 error of the method of rank 1; the headline is the conclusion's figure."""
    result = output.result
    headline_method = select_reported_method(result)
    if not result.methods:
        headline_error = result.task.reference_error
        errors = [entry["error"] for entry in output.runs]
    elif headline_method and result.measure != "residual":
        headline_error = headline_method.errors[result.basis].mean
        best = result.ranked_methods[0]
        # The means of `best` are by the task's measure, which need not be the relative L2 error.
        errors = [run.accuracy.error for run in result.runs if run.method == best.method]
        if not errors and "final" in best.errors:
            errors = [best.errors["final"].mean]
    else:
        return ErrorColumns()
    finite_errors = [error for error in errors if error is not None]
    return ErrorColumns(
        error=summarize_error_values(finite_errors).mean if finite_errors else None,
        headline_error=headline_error,
        headline_measure=result.measure,
    )


def backfill_headline_errors(experiments: QuerySet[Experiment]) -> None:
    """Fill the headline of rows stored without one. Their conclusions name the method of rank 1."""
    pending = experiments.filter(headline_error=None, error__isnull=False)
    # Of those, only experiments with materials were ranked by another measure than `error`.
    with_materials = pending.filter(labels__facet=LabelFacet.MATERIAL, outcome__isnull=False)
    for pk in set(with_materials.values_list("pk", flat=True)):
        row = experiments.filter(pk=pk)
        result = parse_result(*row.values_list("outcome__report", "keys").get())
        ranked = result.ranked_methods
        error = ranked[0].errors[result.basis].mean if ranked else result.task.reference_error
        row.update(headline_error=error, headline_measure=result.measure)
    pending.update(headline_error=F("error"))
