"""The tables that every result has, whatever its kind and task.

Scripts read these files, so a new column goes after the existing ones.
"""

from collections.abc import Callable, Iterator
from typing import Any

from apps.engine.studies.comparison.reports import ErrorStatistics, MethodContrast
from apps.engine.studies.reports import ReplicationReport, SearchRunReport
from apps.engine.studies.result import ExperimentResult
from apps.engine.studies.statistics import ConfidenceInterval
from apps.gallery.contents.artifacts import TableRecord, format_column_heading

type RecordIterator = Callable[[ExperimentResult[Any]], Iterator[TableRecord]]


def list_table_sources(result: ExperimentResult[Any]) -> dict[str, tuple[str, RecordIterator]]:
    """Return the title and the record iterator of each table that has rows, by filename stem."""
    sources: dict[str, tuple[str, RecordIterator]] = {}
    if result.methods:
        sources["methods"] = "Mean error by method", _iterate_method_records
    if result.runs:
        sources["runs"] = "Errors and costs", _iterate_run_records
    elif result.cells:
        sources["runs"] = "Every run", _iterate_cell_records
        sources["tasks"] = "Mean error by task and method", _iterate_task_records
    if result.contrasts:
        sources["contrasts"] = "Gains and tests", _iterate_contrast_records
    if result.searches:
        sources["plans"] = "Every plan screened", _iterate_plan_records
    if any(run.decision.finalists for run in result.searches):
        sources["finalists"] = "Finalists' confirmations", _iterate_finalist_records
    if any(cell.search and cell.search.replications for cell in result.cells):
        sources["replication"] = "Replication on fresh seeds", _iterate_replication_records
    return sources


def build_contrast_verdict_record(contrast: MethodContrast) -> TableRecord:
    """Return the verdict, followed by the figures that decide it."""
    record: TableRecord = {"verdict": contrast.verdict, "corrected p": contrast.corrected_p}
    return record | _build_gain_record(contrast.typical_gain, contrast.typical_interval)


def _build_replication_verdict_record(replication: ReplicationReport) -> TableRecord:
    record: TableRecord = {"verdict": replication.verdict, "p": replication.p_value}
    return record | _build_gain_record(replication.gain, replication.interval)


def _build_gain_record(gain: float | None, interval: ConfidenceInterval | None) -> TableRecord:
    low, high = interval or (None, None)
    return {"typical gain (%)": gain, "typical 95% low": low, "typical 95% high": high}


def build_statistics_record(prefix: str, statistics: ErrorStatistics | None) -> TableRecord:
    return {
        f"{prefix} error": statistics.mean if statistics else None,
        f"{prefix} deviation": statistics.deviation if statistics else None,
    }


def _iterate_method_records(result: ExperimentResult[Any]) -> Iterator[TableRecord]:
    bases = dict.fromkeys(basis for method in result.methods for basis in method.errors)
    for method in result.methods:
        record: TableRecord = {"method": method.method}
        for basis in bases:
            record |= build_statistics_record(basis, method.errors.get(basis))
        yield record | {
            "failures": method.failures,
            "steps": method.steps,
            "seconds": method.seconds,
            "title": method.title,
            "status": "finished" if any(method.by_task.values()) else "failed",
            "measure": result.measure,
            "rank": method.rank,
        }


def _iterate_task_records(result: ExperimentResult[Any]) -> Iterator[TableRecord]:
    for task in result.tasks:
        record: TableRecord = {"task": task.name, "measure": task.measure}
        deviations: TableRecord = {}
        fresh_errors: TableRecord = {}
        for method in result.methods:
            statistics = method.by_task.get(task.name, {})
            final = statistics.get("final")
            record[f"{method.method} error"] = final.mean if final else None
            deviations[f"{method.method} deviation"] = final.deviation if final else None
            if result.basis == "fresh":
                fresh_errors |= build_statistics_record(f"{method.method} fresh", statistics.get("fresh"))
        yield record | deviations | fresh_errors


def _iterate_contrast_records(result: ExperimentResult[Any]) -> Iterator[TableRecord]:
    search_methods = {cell.method for cell in result.cells if cell.search}
    for contrast in result.contrasts:
        low, high = contrast.interval or (None, None)
        note = None
        if contrast.basis != "fresh" and search_methods & {contrast.method, contrast.against}:
            note = "a search is tested only on fresh seeds"
        elif contrast.verdict == "not tested":
            note = f"verdicts are on the basis {result.basis}"
        yield {
            "method": contrast.method,
            "against": contrast.against,
            "basis": contrast.basis,
            "gain (%)": contrast.gain,
            "95% low": low,
            "95% high": high,
            **contrast.pairs.model_dump(),
            "Wilcoxon p": contrast.wilcoxon_p,
            **build_contrast_verdict_record(contrast),
            "note": note,
            "method title": result.get_method(contrast.method).title,
            "against title": result.get_method(contrast.against).title,
        }


def _iterate_cell_records(result: ExperimentResult[Any]) -> Iterator[TableRecord]:
    measures = {task.name: task.measure for task in result.tasks}
    titles = {method.method: method.title for method in result.methods}
    for cell in result.cells:
        yield {
            **cell.model_dump(include={"task", "seed", "method", "error"}),
            "auxiliary error": cell.auxiliary_error,
            "measure": measures[cell.task],
            "plan": cell.search.label if cell.search else None,
            "steps": cell.cost.steps,
            "seconds": cell.cost.seconds,
            "failure": cell.failure,
            "fresh error": cell.get_error("fresh"),
            "title": titles[cell.method],
        }


def _iterate_run_records(result: ExperimentResult[Any]) -> Iterator[TableRecord]:
    """A search's `gain (%)` is of one pair of networks. Its verdict is the replication's."""
    for run in result.runs:
        record: TableRecord = {
            "task": run.task,
            "seed": run.seed,
            "plan": run.label,
            "error": run.accuracy.error,
            "rise error": run.accuracy.rise_error,
            format_column_heading("worst", result.task.unit): run.accuracy.worst,
            "residual": run.accuracy.residual,
            "steps": run.steps,
            "seconds": run.cost.seconds,
            "stop reason": run.stop_reason,
        }
        if isinstance(run, SearchRunReport):
            record |= {"baseline error": run.baseline.error, "gain (%)": run.gain}
            record |= {"baseline rise error": run.baseline.rise_error, "replicated against": run.anchor}
            if run.replications:
                record |= _build_replication_verdict_record(run.replications[0])
            else:
                record["verdict"] = "not tested"
        yield record | {"status": "failed" if run.diverged else "finished"}


def _iterate_plan_records(result: ExperimentResult[Any]) -> Iterator[TableRecord]:
    for run in result.searches:
        for plan in run.decision.plans:
            yield {
                "seed": run.seed,
                "rank": plan.rank,
                "plan": plan.label,
                "kind": plan.kind,
                "status": plan.status,
                "dropped at step": plan.dropped_at,
                f"screening {run.decision.measure}": plan.error,
            }


def _iterate_finalist_records(result: ExperimentResult[Any]) -> Iterator[TableRecord]:
    for run in result.searches:
        labels = {plan.index: plan.label for plan in run.decision.plans}
        for finalist in run.decision.finalists:
            status = "diverged" if finalist.score is None else "confirmed"
            yield {
                "seed": run.seed,
                "plan": labels[finalist.index],
                "status": "dropped" if finalist.dropped else status,
                "score": finalist.score,
                **{f"confirmation {number}": error for number, error in enumerate(finalist.errors, 1)},
            }


def _iterate_replication_records(result: ExperimentResult[Any]) -> Iterator[TableRecord]:
    measures = {task.name: task.measure for task in result.tasks}
    for cell in result.cells:
        for replication in cell.search.replications if cell.search else ():
            pairs = zip(replication.seeds, replication.errors, replication.other_errors, strict=True)
            for fresh_seed, error, baseline_error in pairs:
                yield {
                    "seed": cell.seed,
                    "against": replication.against,
                    "fresh seed": fresh_seed,
                    "error": error,
                    "other's error": baseline_error,
                    **cell.model_dump(include={"task", "method"}),
                    "measure": measures[cell.task],
                    **_build_replication_verdict_record(replication),
                }
