"""Reading the reports that format 1 stored for equations."""

from apps.engine.execution.records import JsonObject
from apps.engine.spec.equation_experiment import EquationExperiment
from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from apps.engine.studies.comparison.reports import ComparisonCell
from apps.engine.studies.reports import ModelReport, TrialSettings
from apps.engine.studies.result import ExperimentResult


def upgrade_equation_report(experiment: EquationExperiment, report: JsonObject) -> ExperimentResult[None]:
    """A comparison keeps the verdicts that it was stored with."""
    report = {**report, "family": experiment.family, "details": None}
    if report["kind"] == "compare":
        return ExperimentResult[None](**report, baseline=report["methods"][0]["method"])
    kind, task_name = report["kind"], report["task"]["name"]
    anchor = "standard" if experiment.recipe == "paper" else "default"
    runs = [{**run, "task": task_name, "method": kind, "anchor": anchor} for run in report.get("runs", [])]
    result = ExperimentResult[None].model_validate({**report, "runs": runs, "tasks": [report["task"]]})
    if not runs:
        return result
    cells = [ComparisonCell.from_report(run, result.measure) for run in result.runs]
    analysis = analyze_cells(cells, [ComparedMethod(kind, kind)], result.tasks)
    models = [
        ModelReport.from_seed(f"model-{run.tag}", kind, run.seed, run.accuracy)
        for run in result.runs
        if not run.diverged
    ]
    settings = [TrialSettings(task=task_name, method=kind, training=report["training"])]
    analysis.notes = result.notes
    return result.model_copy(update={**dict(analysis), "models": models, "settings": settings})
