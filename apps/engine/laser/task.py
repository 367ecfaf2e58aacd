"""The laser plate as a `Task`. Its final test set is the experiment's materials."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from apps.engine.execution.records import ArrayRecord
from apps.engine.execution.study_context import StudyContext
from apps.engine.laser import report_summary, report_upgrade, scoring, study_planning
from apps.engine.laser.evaluation_nodes import build_evaluation_nodes
from apps.engine.laser.formulation import build_plate_formulation
from apps.engine.laser.jobs import PlateMeasurementJob, PlateReferenceJob
from apps.engine.laser.mixture_sampler import PlateMixtureSampler, PointBankJob
from apps.engine.laser.mixture_search import MaterialSet, sample_validation_sets
from apps.engine.laser.mixture_training import TrainedMixture, TrainingTrajectory
from apps.engine.laser.physics import find_extrapolated_parameters
from apps.engine.laser.report import (
    MaterialReport,
    MaterialRunReport,
    PlateReport,
    PlateTrainingReport,
    PlateVariant,
)
from apps.engine.laser.trial import PlateTrial, list_plate_trials
from apps.engine.spec.plate_experiment import PlateExperiment
from apps.engine.spec.plate_task import PlateTask
from apps.engine.studies.result import ExperimentResult
from apps.engine.studies.task import RunOutput, RunQuantities, Task, TaskSummary, TaskWorkload, TrainedRun
from apps.engine.studies.training.interfaces import EvaluationSets, ValidationSets
from apps.engine.studies.training.networks import build_network_record


class LaserPlateTask(Task[PlateExperiment, list[ArrayRecord], PlateReport]):
    """Its reference is one record for each material."""

    spec_class = PlateExperiment
    task_spec_class = PlateTask
    job_classes = (PlateReferenceJob, PlateMeasurementJob, PointBankJob)
    sampler_classes = (PlateMixtureSampler,)
    result_class = ExperimentResult[PlateReport]
    run_output_class = RunOutput[PlateReport]
    build_formulation = staticmethod(build_plate_formulation)
    check_experiment = staticmethod(study_planning.check_experiment)
    list_run_entries = staticmethod(report_summary.list_run_entries)
    upgrade_report = staticmethod(report_upgrade.upgrade_plate_report)
    parse_decision = staticmethod(report_upgrade.parse_plate_decision)

    def __init__(self, experiment: PlateExperiment, name: str) -> None:
        super().__init__(experiment, name)
        self.instances = study_planning.build_plate_instances(experiment)
        probes = np.array([[probe[axis] for axis in "xyzt"] for probe in experiment.probes]).reshape(-1, 4)
        by_time = experiment.kind == "reference"
        self.reference_units = [
            scoring.build_plate_reference_unit(instance, probes, by_time) for instance in self.instances
        ]

    @cached_property
    def trials(self) -> list[PlateTrial]:
        return list_plate_trials(self.experiment, self.instances)

    @cached_property
    def _material_labels(self) -> list[str]:
        names = [material.name for material in self.experiment.materials]
        labels = [
            name if names.count(name) == 1 else f"{name}, {instance.power:g} W, {instance.speed:g} mm/s"
            for name, instance in zip(names, self.instances, strict=True)
        ]
        counts = Counter(labels)
        return [
            label if counts[label] == 1 else f"{label} ({number})" for number, label in enumerate(labels, 1)
        ]

    def estimate_workload(self) -> TaskWorkload:
        return study_planning.estimate_workload(self.experiment, self.trials)

    async def compute_reference(self, context: StudyContext) -> list[ArrayRecord]:
        for unit in self.reference_units:
            context.retain_unit(unit.key)  # Every run is measured against them.
        if self.trials and not self.experiment.mixture.search:
            # Requesting them all at once would occupy every core before training has started.
            await context.run_unit(self.reference_units[0])
        return await asyncio.gather(*map(context.run_unit, self.reference_units))

    def build_validation_sets(self, reference: list[ArrayRecord], seed: int) -> ValidationSets:
        return sample_validation_sets(self.experiment.task, seed)

    def build_evaluation_sets(self, reference: list[ArrayRecord]) -> EvaluationSets:
        return EvaluationSets("rise_error", MaterialSet(self.instances, self.reference_units))

    async def compute_quantities(
        self, context: StudyContext, reference: list[ArrayRecord], run: TrainedRun
    ) -> RunQuantities[PlateReport]:
        assert isinstance(run.trial, PlateTrial)
        mixtures = [plan for plan in (run.selected, run.baseline) if isinstance(plan, TrainedMixture)]
        variants = [run.trial.get_variant(mixture.step) for mixture in mixtures]
        files: dict[str, ArrayRecord] = {}
        measurements = [
            self._measure_training(context, variant, run.seed, material_index, trajectory, files)
            for variant, mixture in dict(zip(variants, mixtures, strict=True)).items()
            for material_index, trajectory in mixture.trajectories.items()
        ]
        details = PlateReport.from_parts(self.experiment.recipe, await asyncio.gather(*measurements))
        generators = {}
        for trained in [*run.screened.values(), *mixtures]:
            if isinstance(trained, TrainedMixture) and trained.generator:
                # The generator of a reported network replaces the screening's, which has another seed.
                file, generator = f"flow-{trained.step.base}-{run.seed}", trained.generator
                generators[file] = generator.report.model_copy(update={"seed": run.seed, "file": file})
                files[file] = generator.flow
        details.generators.extend(generators.values())
        return RunQuantities(
            accuracy=report_summary.compute_mean_accuracy(details.select_variant_runs(variants[0])),
            baseline_accuracy=report_summary.compute_mean_accuracy(details.select_variant_runs(variants[-1])),
            models=report_summary.list_models(details, self._material_labels, run.trial.method),
            files=files,
            details=details,
        )

    async def _measure_training(
        self,
        context: StudyContext,
        variant: PlateVariant,
        seed: int,
        material_index: int | None,
        trajectory: TrainingTrajectory,
        files: dict[str, ArrayRecord],
    ) -> PlateReport:
        """Measure one network on its materials, and add its records to `files`."""
        network = trajectory.network
        indices = range(len(self.instances)) if material_index is None else [material_index]
        instances = [self.instances[index] for index in indices]
        units = [self.reference_units[index] for index in indices]
        tag = f"{variant.key}-{seed}" + ("" if material_index is None else f"-{material_index}")
        measure_material = partial(scoring.measure_material_errors, context, network)
        measurements, files[f"dynamics-{tag}"] = await asyncio.gather(
            asyncio.gather(*map(measure_material, instances, units)),
            scoring.build_dynamics_record(context, trajectory, instances, units),
        )
        if not network.diverged:
            files[f"model-{tag}"] = build_network_record(context, network)
        training = PlateTrainingReport(
            variant=variant,
            seed=seed,
            material=material_index,
            steps=network.step,
            residual_evaluations=trajectory.residual_evaluations,
            seconds=network.seconds,
            stop_reason=network.stop_reason,
            model_file=None if network.diverged else f"model-{tag}",
            dynamics_file=f"dynamics-{tag}",
        )
        failed = {"probes": [None] * len(self.experiment.probes)}
        runs = [
            MaterialRunReport(trained=0, material=index, **(measurement or failed))
            for index, measurement in zip(indices, measurements, strict=True)
        ]
        return PlateReport(recipe=self.experiment.recipe, trainings=[training], runs=runs)

    async def summarize_runs(
        self,
        context: StudyContext,
        reference: list[ArrayRecord],
        outputs: Sequence[RunOutput[PlateReport]],
        run_files: Mapping[str, ArrayRecord],
    ) -> TaskSummary[PlateReport]:
        methods = [trial.method for trial in self.trials]
        outputs = sorted(outputs, key=lambda output: methods.index(output.cell.method))
        parts = [output.details for output in outputs if output.details]
        details = PlateReport.from_parts(self.experiment.recipe, parts)
        files = {}
        for index, (instance, record) in enumerate(zip(self.instances, reference, strict=True)):
            file = f"reference-{index}"
            files[file] = ArrayRecord(arrays=dict(record.arrays))
            del files[file].arrays["sample"]
            extrapolated = find_extrapolated_parameters(instance.task, instance.parameters)
            material = MaterialReport(
                label=self._material_labels[index],
                parameters=instance.parameters,
                extrapolated=extrapolated if self.trials else [],
                file=file,
                **record.attributes,
            )
            details.materials.append(material)
        details.searches.extend(report_summary.list_mixture_searches(self.experiment, outputs))
        top_face = reference[0].arrays["top"]
        thumbnail = np.round(top_face[len(top_face) * 2 // 3, ::3, ::2].T.astype(float), 1).tolist()
        task_report = report_summary.build_task_report(self.experiment, details.materials)
        if any(build_evaluation_nodes(instance).weight_factors for instance in self.instances):
            task_report.test_set = "nodes graded toward the beam"
        notes = report_summary.describe_partial_failures(details)
        return TaskSummary(task_report, details, notes, files, thumbnail)
