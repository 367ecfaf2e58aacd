"""The methods that an experiment trains on the plate."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from pydantic import JsonValue

from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.laser.mixture_search import MixtureSearchSpace
from apps.engine.laser.mixture_training import MixtureTrainer
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.recipes import PlateTrainingConfig
from apps.engine.laser.report import PlateVariant
from apps.engine.spec.plan import MixtureStep, SamplingPlan
from apps.engine.spec.plate_experiment import PlateExperiment
from apps.engine.studies.progress_tracking import CostCounter
from apps.engine.studies.task import Trial
from apps.engine.studies.training.interfaces import ValidationSets


def list_plate_variants(experiment: PlateExperiment) -> list[PlateVariant]:
    """Return the variants that the experiment lists. In a search, they are the candidates."""
    mixture = experiment.mixture
    methods = {"reference": (), "cfm": ("cfm",)}.get(experiment.kind, experiment.methods)
    return [
        PlateVariant(method=method, base=base, alpha=alpha)
        for method in methods
        for base in ([mixture.baseline_distribution] if method == "n-pinn" else mixture.base)
        for alpha in (mixture.alpha if method == "cfm" else [1.0])
    ]


def select_distinct_variants(variants: Sequence[PlateVariant]) -> dict[MixtureStep, PlateVariant]:
    """Return the first variant of each mixture: `cfm` with alpha 1 is the static base."""
    distinct: dict[MixtureStep, PlateVariant] = {}
    for variant in variants:
        distinct.setdefault(variant.step, variant)
    return distinct


@dataclass
class PlateTrial(Trial):
    config: PlateTrainingConfig
    instances: Sequence[PlateInstance]
    variants: dict[MixtureStep, PlateVariant]
    """Of the whole experiment."""
    step: MixtureStep
    """In a search, the static base that the selection must beat."""
    task_name = "plate"

    @property
    def method(self) -> str:
        return "cfm" if self.search_space else self.variants[self.step].key

    @property
    def title(self) -> str:
        return "Mixture search" if self.search_space else self.step.label

    @property
    def is_baseline(self) -> bool:
        return self.step == MixtureStep(base=self.config.experiment.mixture.baseline_distribution)

    @cached_property
    def setup(self) -> TrainingSetup:
        if self.step.per_material:
            return self.config.build_single_material_setup(self.instances[0])
        return self.config.final_setup

    @property
    def plan(self) -> SamplingPlan:
        return (self.step,)

    @cached_property
    def search_space(self) -> MixtureSearchSpace | None:
        experiment = self.config.experiment
        if not experiment.mixture.search:
            return None
        return MixtureSearchSpace(experiment, list(self.variants), self.setup.training.steps)

    @property
    def control_methods(self) -> tuple[str, ...]:
        """A mixture is also compared with its own base."""
        static_variant = self.variants.get(MixtureStep(base=self.step.base))
        return (static_variant.key,) if static_variant and not self.search_space else ()

    def get_variant(self, step: MixtureStep) -> PlateVariant:
        if self.search_space:
            return PlateVariant.from_searched_step(step, self.step)
        return self.variants[step]

    def create_trainer(
        self, context: CostCounter, seed: int, sets: ValidationSets | None, is_screening: bool = False
    ) -> MixtureTrainer:
        return MixtureTrainer(context, self.config, self.instances, seed)

    def describe_sampling(self) -> dict[str, JsonValue]:
        if self.step.alpha == 1 and not self.search_space:
            return {}
        config = self.config
        return {
            "warm_start_steps": config.warm_start_setup.training.steps,
            "flow": asdict(config.flow_hyperparameters),
            "point_bank": {**config.point_bank_sizes},
        }


def list_plate_trials(experiment: PlateExperiment, instances: Sequence[PlateInstance]) -> list[PlateTrial]:
    config, mixture = PlateTrainingConfig(experiment), experiment.mixture
    variants = select_distinct_variants(list_plate_variants(experiment))
    steps = [MixtureStep(base=mixture.baseline_distribution)] if mixture.search else list(variants)
    return [PlateTrial(config, instances, variants, step) for step in steps]
