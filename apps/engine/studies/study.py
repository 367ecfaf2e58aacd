"""The entry points of studies. Importing them loads neither SymPy nor SciPy, so commands start quickly."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Any

from apps.engine.execution.records import JsonObject
from apps.engine.execution.registry_table import RegistryTable
from apps.engine.execution.study_context import StudyContext
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.experiment_file import parse_experiment
from apps.engine.studies.result import ExperimentResult, StudyOutput

if TYPE_CHECKING:
    from apps.engine.studies.task import AnyTask

TASK_CLASSES = RegistryTable[type["AnyTask"]]("task_classes")


@dataclass(frozen=True)
class RuntimeEstimate:
    work: float
    """Total seconds on one core."""
    critical_path: float
    """Seconds of the longest chain of dependent work units."""

    def compute_wall_seconds(self, core_count: int) -> float:
        return max(self.work / core_count, self.critical_path)

    @property
    def recommended_core_count(self) -> int:
        """Twice the mean parallelism, since some rounds are wider than others."""
        return ceil(2 * self.work / self.critical_path) if self.critical_path else 1


def get_task_class(experiment: ExperimentSpec) -> type["AnyTask"]:
    return TASK_CLASSES[experiment.family]


def check_experiment(experiment: ExperimentSpec, uploads: Mapping[str, bytes]) -> list[str]:
    """Raise `InputValidationError`, or return warnings that do not stop the run."""
    return get_task_class(experiment).check_experiment(experiment, uploads)


def estimate_runtime(experiment: ExperimentSpec) -> RuntimeEstimate:
    work = critical_path = 0.0
    for name in experiment.task_names:
        workload = get_task_class(experiment)(experiment, name).estimate_workload()
        factor = workload.overhead_factor
        work += factor * (workload.reference_seconds + len(experiment.seeds) * workload.seed_seconds)
        critical_path = max(critical_path, factor * workload.critical_path_seconds)
    return RuntimeEstimate(work, critical_path)


def parse_result(report: JsonObject, experiment_data: JsonObject) -> ExperimentResult[Any]:
    """Parse a stored report. Only one of format 1 needs `experiment_data`, the experiment's stored keys."""
    if "format" in report:
        return TASK_CLASSES[report["family"]].result_class.model_validate(report)
    experiment = parse_experiment(experiment_data)
    return get_task_class(experiment).upgrade_report(experiment, report)


async def run_study(experiment: ExperimentSpec, context: StudyContext) -> StudyOutput:
    """Raise `WorkUnitError`, with a message for the user, if no run has a result."""
    from apps.engine.studies.study_execution import StudyExecution

    study = StudyExecution(experiment, get_task_class(experiment), context)
    try:
        return await study.compute_output()
    finally:
        for reference in study.references.values():
            reference.cancel()
