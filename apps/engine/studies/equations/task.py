"""A differential equation as a `Task`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import ArrayRecord
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnitError
from apps.engine.formulation.recipes import build_equation_formulation
from apps.engine.geometry.axes import to_unit_coordinates
from apps.engine.problems.flux_balance import has_constant_nullspace
from apps.engine.problems.parsing import parse_problem
from apps.engine.reference import selection
from apps.engine.reference.base import ReferenceSolution
from apps.engine.reference.measurement_sets import MeasurementSetName, generate_measurement_points
from apps.engine.reference.task_validation import validate_task
from apps.engine.sampling.point_selection import compute_retained_masks
from apps.engine.spec.equation_experiment import EquationExperiment
from apps.engine.spec.equation_task import EquationTask
from apps.engine.studies.equations import result_files, trial_estimate, trial_planning
from apps.engine.studies.equations.report_upgrade import upgrade_equation_report
from apps.engine.studies.equations.trial import EquationTrial
from apps.engine.studies.formatting import format_count_with_noun, format_task_name
from apps.engine.studies.reports import (
    AxisReport,
    ModelReport,
    RankingMetric,
    StageReport,
    TaskReport,
    convert_nonfinite_to_none,
)
from apps.engine.studies.task import RunOutput, RunQuantities, Task, TaskSummary, TaskWorkload, TrainedRun
from apps.engine.studies.training.interfaces import EvaluationSets, ValidationSets
from apps.engine.studies.training.measurement_sets import MeasurementSet
from apps.engine.studies.training.networks import predict_solution
from apps.engine.studies.training.training_tree import PlanTrainingState

VALIDATION_SET_NAMES: tuple[MeasurementSetName, ...] = ("V", "C", "G", "H")


class DifferentialEquationTask(Task[EquationExperiment, ReferenceSolution, None]):
    spec_class = EquationExperiment
    task_spec_class = EquationTask
    job_classes = (selection.ReferenceJob,)
    build_formulation = staticmethod(build_equation_formulation)
    upgrade_report = staticmethod(upgrade_equation_report)

    def __init__(self, experiment: EquationExperiment, name: str) -> None:
        super().__init__(experiment, name)
        self.spec = experiment.named_tasks[name]
        self._candidate_trials = trial_planning.list_candidate_trials(experiment, name)
        self._measurement_sets: dict[MeasurementSetName, MeasurementSet] = {}

    @staticmethod
    def check_experiment(experiment: EquationExperiment, uploads: Mapping[str, bytes]) -> list[str]:
        tasks = experiment.task_paths.items()
        warnings = [warning for path, task in tasks for warning in validate_task(task, uploads, path)]
        return warnings + trial_planning.check_trials(experiment)

    @cached_property
    def trials(self) -> list[EquationTrial]:
        return list(filter(trial_planning.is_trial_applicable, self._candidate_trials))

    @property
    def stores_networks(self) -> bool:
        return self.experiment.kind != "compare"

    @cached_property
    def _probe_points(self) -> FloatArray:
        axes = parse_problem(self.spec).axes
        coordinates = [[probe[axis.name] for axis in axes] for probe in self.experiment.probes]
        return to_unit_coordinates(axes, np.reshape(coordinates, (-1, len(axes)))).clip(0, 1)

    def estimate_workload(self) -> TaskWorkload:
        experiment = self.experiment
        if experiment.kind == "reference":
            solver_seconds = selection.estimate_solver_seconds(self.spec)
            return TaskWorkload(solver_seconds, [], 0.0, solver_seconds)
        has_search = any(trial.variant.is_search for trial in self._candidate_trials)
        replicate_count = experiment.replicate if has_search else 0
        is_comparison = experiment.kind == "compare"
        trial_seconds, seed_seconds = trial_estimate.estimate_seconds(
            self.trials, replicate_count, is_comparison
        )
        reference_seconds = selection.estimate_reference_seconds(self.spec)
        paths = [trial_estimate.estimate_critical_path(trial, replicate_count) for trial in self.trials]
        if has_search:  # Only a search waits for the reference before it trains.
            paths = [reference_seconds + seconds for seconds in paths]
        path_seconds = max([reference_seconds, *paths])
        return TaskWorkload(reference_seconds, trial_seconds, seed_seconds, path_seconds)

    async def compute_reference(self, context: StudyContext) -> ReferenceSolution:
        if self.experiment.kind == "reference" and (self.spec.exact or self.spec.reference):
            return await selection.compute_numerical_reference(self.spec, context)
        return await selection.resolve_reference(self.spec, context)

    def build_validation_sets(self, reference: ReferenceSolution, seed: int) -> ValidationSets:
        sets = [self._get_measurement_set(reference, name) for name in VALIDATION_SET_NAMES]
        screening, confirmation, guard, safety = sets
        return ValidationSets(_get_measure(reference), screening, confirmation, guard, safety)

    def build_evaluation_sets(self, reference: ReferenceSolution) -> EvaluationSets:
        auxiliary = None if self.experiment.kind == "train" else self._get_measurement_set(reference, "T")
        return EvaluationSets(_get_measure(reference), self._get_measurement_set(reference, "U"), auxiliary)

    def _get_measurement_set(self, reference: ReferenceSolution, name: MeasurementSetName) -> MeasurementSet:
        if name not in self._measurement_sets:
            if not reference.converged:
                points = generate_measurement_points(len(reference.problem.axes), reference.seed, name)
                values = None
            elif name == "U":
                points, values = reference.get_test_set(self._list_decision_sets())
            else:
                points, values = reference.get_measurement_set(name)
            ignores_constant = has_constant_nullspace(reference.problem)
            self._measurement_sets[name] = MeasurementSet(points, values, ignores_constant)
        return self._measurement_sets[name]

    def _list_decision_sets(self) -> Sequence[MeasurementSetName]:
        """Return the sets that any trial decides on. The final test set of every trial excludes them."""
        if any(trial.search_space for trial in self.trials):
            return VALIDATION_SET_NAMES
        return ["V"] if any(trial.reads_validation_sets for trial in self.trials) else []

    async def compute_quantities(
        self, context: StudyContext, reference: ReferenceSolution, run: TrainedRun
    ) -> RunQuantities[None]:
        trained, final_set = run.selected, self._get_measurement_set(reference, "U")
        assert isinstance(trained, PlanTrainingState)
        accuracy = await final_set.measure_accuracy(context, trained.network)
        quantities = RunQuantities[None](accuracy, stages=_build_stage_reports(trained))
        if run.baseline:
            quantities.baseline_accuracy = await final_set.measure_accuracy(context, run.baseline.network)
        if len(self._probe_points):
            values = await predict_solution(context, trained.network, self._probe_points)
            quantities.probes = list(map(convert_nonfinite_to_none, values))
        if trained.sampler.nonfinite_count:
            points = format_count_with_noun(trained.sampler.nonfinite_count, "point")
            quantities.notes = [f"The rules skipped {points} where the residual was NaN or infinite."]
        if self.stores_networks:
            quantities.files = await result_files.build_run_files(context, reference, run, self._probe_points)
        model_file = f"model-{run.tag}"
        if model_file in quantities.files:
            quantities.models = [ModelReport.from_seed(model_file, run.trial.method, run.seed, accuracy)]
        return quantities

    async def summarize_runs(
        self,
        context: StudyContext,
        reference: ReferenceSolution,
        outputs: Sequence[RunOutput[None]],
        run_files: Mapping[str, ArrayRecord],
    ) -> TaskSummary[None]:
        report = self._build_task_report(reference)
        if self.experiment.kind == "reference":
            field = await result_files.build_field_record(context, reference, {})
            if "reference" not in field.arrays:
                raise WorkUnitError(reference.source)
            values = reference.evaluate_points(self._probe_points) if len(self._probe_points) else ()
            probes, thumbnail = (
                list(map(convert_nonfinite_to_none, values)),
                result_files.build_thumbnail(field),
            )
            return TaskSummary(report, None, files={"field-0": field}, thumbnail=thumbnail, probes=probes)

        notes, name = [], format_task_name(self.name)
        errors = [output.cell.error for output in outputs if output.cell.error is not None]
        if not reference.converged:
            notes.append(f"With no converged reference for {name}, networks are judged by held-out residual.")
        elif not all(map(reference.can_resolve_error, errors)):
            notes.append(f"An error on {name} is within the reference's accuracy, so its digits mean little.")
        for trial in self._candidate_trials:
            notes += trial_planning.iterate_trial_warnings(trial)
        tags = [output.report.tag for output in outputs if output.report and not output.report.diverged]
        thumbnail = result_files.build_thumbnail(run_files[f"field-{tags[0]}"]) if tags else None
        return TaskSummary(report, None, notes, thumbnail=thumbnail)

    def _build_task_report(self, reference: ReferenceSolution) -> TaskReport:
        estimated_error = reference.estimated_error
        return TaskReport(
            name=self.name,
            axes=[AxisReport.model_validate(axis, from_attributes=True) for axis in reference.problem.axes],
            unit=reference.problem.unit,
            measure=_get_measure(reference),
            reference=reference.source,
            reference_interpolated=reference.interpolated,
            reference_error=None if estimated_error is None else convert_nonfinite_to_none(estimated_error),
            test_set=reference.describe_test_set(self._list_decision_sets()),
        )


def _get_measure(reference: ReferenceSolution) -> RankingMetric:
    return "error" if reference.converged else "residual"


def _build_stage_reports(trained: PlanTrainingState) -> list[StageReport]:
    step_ranges = pairwise([0, *(stage.network.step for stage in trained.stages)])
    masks = compute_retained_masks([stage.points for stage in trained.stages])
    return [
        StageReport(
            label=stage.label,
            start=start,
            stop=stop,
            points=len(mask),
            kept=int(mask.sum()),
            drawing=stage.is_resampled,
        )
        for stage, (start, stop), mask in zip(trained.stages, step_ranges, masks, strict=True)
    ]
