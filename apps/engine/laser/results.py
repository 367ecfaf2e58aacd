"""Read access to a completed plate experiment for figures and exports, without torch."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import ArrayRecord
from apps.engine.laser.base_sampling import PlateBaseSampler
from apps.engine.laser.columns import CONDITION_TIME_COLUMN, SPACE_COLUMNS
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.plate_model import PlateModel
from apps.engine.laser.report import PlateReport, PlateTrainingReport
from apps.engine.sampling.flow_field import ConditionalFlow
from apps.engine.spec.plan import BaseDistributionName
from apps.engine.spec.plate_experiment import PlateExperiment


class PlateResults:
    def __init__(
        self, experiment: PlateExperiment, report: PlateReport, read_record: Callable[[str], ArrayRecord]
    ) -> None:
        """`read_record` loads a result file by name."""
        self.task = experiment.task
        self.report = report
        self.instances = [
            PlateInstance.from_material(self.task, material) for material in experiment.materials
        ]
        self.read_record = read_record

    def load_plate_model(self, training: PlateTrainingReport) -> PlateModel | None:
        return PlateModel(self.read_record(training.model_file)) if training.model_file else None

    def sample_collocation_points(
        self, training: PlateTrainingReport, term: str, material: int, time: float | None, count: int
    ) -> tuple[FloatArray, NDArray[np.bool_]]:
        """Return points of the mixture of `training`, as x, y, z in mm, and the mask of the flow's points.

        If `time` is None, the times are uniform over the scan.
        """
        variant, rng = training.variant, np.random.default_rng(training.seed)
        sampler = PlateBaseSampler(self.task, self.report.recipe, variant.base)
        conditions = sampler.repeat_condition(time or 0.0, self.instances[material].parameters, count)
        if time is None:
            conditions[:, CONDITION_TIME_COLUMN] = rng.random(count)
        points = sampler.sample_term_points(term, conditions, rng)
        is_from_flow = np.arange(count) >= round(variant.alpha * count)
        if is_from_flow.any():
            points[is_from_flow] = self._load_flow(variant.base, training.seed).sample_points(
                term, conditions[is_from_flow], rng
            )
        return points[:, SPACE_COLUMNS] * self.task.size, is_from_flow

    def compute_flow_trajectories(
        self, base: BaseDistributionName, seed: int, term: str, material: int, time: float, count: int
    ) -> FloatArray:
        """Return the paths of `count` points from the uniform source, with shape (11, count, 3), in mm."""
        sampler = PlateBaseSampler(self.task, self.report.recipe, base)
        conditions = sampler.repeat_condition(time, self.instances[material].parameters, count)
        frames = self._load_flow(base, seed).compute_trajectories(
            term, conditions, np.random.default_rng(seed)
        )
        return frames[..., SPACE_COLUMNS] * np.array(self.task.size)

    def _load_flow(self, base: BaseDistributionName, seed: int) -> ConditionalFlow:
        files = {(generator.base, generator.seed): generator.file for generator in self.report.generators}
        return ConditionalFlow(self.read_record(files[base, seed]))
