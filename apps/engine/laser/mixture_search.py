"""The search space of mixtures, and the materials on which a search evaluates them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
from pydantic import JsonValue

from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnit
from apps.engine.geometry.axes import get_parameter_axes, to_physical_coordinates
from apps.engine.laser.columns import build_plate_axes
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.scoring import build_plate_reference_unit, compute_sampled_errors
from apps.engine.spec.plan import MixtureStep, SamplingPlan
from apps.engine.spec.plate_experiment import PlateExperiment
from apps.engine.spec.plate_task import PLATE_PARAMETERS, PlateTask
from apps.engine.studies.reports import ScreeningRecord
from apps.engine.studies.search_space import SearchSpace, SelectionConfig
from apps.engine.studies.training.interfaces import ValidationSets
from apps.engine.studies.training.networks import NetworkCheckpoint

SCREENING_MATERIAL_COUNT = 6
"""The acceptance test has as many other materials."""
MATERIAL_RNG_STREAM = 0xF14


class MixtureSearchSpace(SearchSpace):
    """Plans of one stage. The best candidate on the screening materials challenges the static base."""

    def __init__(self, experiment: PlateExperiment, candidates: Sequence[MixtureStep], steps: int) -> None:
        mixture = experiment.mixture
        baseline = MixtureStep(base=mixture.baseline_distribution)
        self.config = SelectionConfig(anchor_threshold=100 * mixture.required_gain, confirmations=0)
        self.baselines = {"static": (baseline,)}
        self.screening_steps = steps
        self.halving_rungs = {}
        self._plans = [(step,) for step in candidates if step != baseline] + [(baseline,)]
        if experiment.recipe == "paper":
            self.final_seed_offset = 0  # The recipe reports the networks that it screened.

    def list_fixed_plans(self) -> Sequence[SamplingPlan]:
        return self._plans

    def select_fixed_finalists(self, ranked: Sequence[ScreeningRecord]) -> list[ScreeningRecord]:
        return [record for record in ranked if record.plan != self.anchor_plan][:1]

    def describe_settings(self) -> dict[str, JsonValue]:
        return {
            "mixtures": [step.label for (step,) in self._plans],
            "screening_materials": SCREENING_MATERIAL_COUNT,
            "anchor_threshold": self.config.anchor_threshold,
            "final_seed_offset": self.final_seed_offset,
        }


@dataclass(frozen=True)
class MaterialSet:
    """An evaluation set whose score is the mean error on the rise over `instances`."""

    instances: Sequence[PlateInstance]
    reference_units: Sequence[WorkUnit] = ()
    """By default they are built when a network is scored."""

    async def score_network(self, context: StudyContext, network: NetworkCheckpoint) -> float:
        units = self.reference_units or list(map(build_plate_reference_unit, self.instances))
        _, rise_errors = (await compute_sampled_errors(context, network, self.instances, units)).T
        return float(rise_errors.mean()) if np.isfinite(rise_errors).all() else inf


def sample_plate_instances(task: PlateTask, count: int, rng: np.random.Generator) -> list[PlateInstance]:
    """Return a Latin hypercube over the task's ranges, geometric in the material properties."""
    axes = get_parameter_axes(build_plate_axes(task, geometric=True))
    strata = np.array([rng.permutation(count) for _ in axes]).reshape(-1, count).T
    rows = to_physical_coordinates(axes, (strata + rng.random(strata.shape)) / count).tolist()
    fixed_parameters = {name: task.get_parameter_bounds(name)[0] for name in PLATE_PARAMETERS}
    return [
        PlateInstance(task, **fixed_parameters | dict(zip(task.ranges, row, strict=True))) for row in rows
    ]


def sample_validation_sets(task: PlateTask, seed: int) -> ValidationSets:
    """Sample materials from the task's ranges, so that a search reads none of the experiment's materials."""
    rng = np.random.default_rng([seed, MATERIAL_RNG_STREAM])
    screening = MaterialSet(sample_plate_instances(task, SCREENING_MATERIAL_COUNT, rng))
    confirming = MaterialSet(sample_plate_instances(task, SCREENING_MATERIAL_COUNT, rng))
    description: dict[str, JsonValue] = {
        "screening_materials": [{**instance.parameters} for instance in screening.instances],
        "confirming_materials": [{**instance.parameters} for instance in confirming.instances],
    }
    return ValidationSets("rise_error", screening, confirming, confirming, confirming, description)
