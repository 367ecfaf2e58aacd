"""The plate's recipes at a fraction of their budget, with the user's overrides."""

import math
from dataclasses import dataclass, replace

from apps.engine.compute.optimizers.lbfgs import LbfgsOptimizer
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.formulation.overrides import CONFIG_KEYS
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.laser.base_sampling import BOUNDARY_TERM, INITIAL_TERM, TERM_FACES_BY_RECIPE
from apps.engine.laser.physics import PlateInstance
from apps.engine.sampling.flow_targets import FlowHyperparameters
from apps.engine.spec.optimizers import OPTIMIZERS
from apps.engine.spec.plate_experiment import PlateExperiment
from apps.engine.spec.plate_task import PlateTask
from apps.engine.spec.training import TrainingConfig, TrainingPhase
from apps.engine.studies.training.cost_model import estimate_training_seconds
from apps.engine.studies.training.flow_training import scale_flow_to_budget

FLOW_SIZES_BY_RECIPE = {
    "paper": FlowHyperparameters(),
    "accurate": FlowHyperparameters(512, 1024, 128, 512, 2000, 64),
}
WARM_START_FRACTIONS = {"paper": 1 / 4, "accurate": 1 / 6}
MAX_FLOW_COST_FRACTION = 1 / 4
"""The flow is scaled down to cost at most this fraction of the final training."""
MAX_ADAM_BUDGET_FRACTION = 1 / 5
LBFGS_RESAMPLE_COUNT = 40
MAX_POINTS_PER_DRAW = 80_000
MAX_POINT_BANK_SIZE = 250_000
POINT_BANK_REUSE_FACTOR = 16


def _build_accurate_training(task: PlateTask, scale: float) -> TrainingConfig:
    process_range_count = len(task.ranges.keys() & {"power", "speed"})
    crosses_plate_end = task.start_x < 0 or task.beam_exit_time is not None
    is_thin_wall = task.thickness > min(task.length, task.width)
    steps = max(
        4, round((15_000 * (1 + crosses_plate_end + is_thin_wall) + 5_000 * process_range_count) * scale)
    )
    return TrainingConfig(
        recipe="accurate",
        width=48,
        depth=4,
        points=384,
        pool=FLOW_SIZES_BY_RECIPE["accurate"].pool_size,
        boundary_points=256,
        boundary_weight=2,
        constraints="exact",
        phases=(TrainingPhase(optimizer="soap", steps=steps, learning_rate=8e-3, decay=True),),
    )


def _build_paper_training(task: PlateTask, scale: float) -> TrainingConfig:
    """Points scale with the cube root of `scale`, because L-BFGS overfits a small batch. Adam is cut last."""
    point_scale = math.cbrt(scale)

    def scale_count(count: int, factor: float = point_scale, minimum: int = 1) -> int:
        return max(minimum, round(count * factor))

    adam_cost = 2000 * (20000 + 57394 + 909)
    lbfgs_cost = 8000 * LbfgsOptimizer.evaluations_per_step * (12000 + 41394 + 909)
    budget = scale / point_scale * (adam_cost + lbfgs_cost)
    adam_scale = min(max(1, scale / point_scale), MAX_ADAM_BUDGET_FRACTION * budget / adam_cost)
    epochs = scale_count(8000, (budget - adam_scale * adam_cost) / lbfgs_cost, minimum=2)
    term_scales = ((INTERIOR_TERM_NAME, 20000 / 12000), (BOUNDARY_TERM, 57394 / 41394))
    adam = TrainingPhase(
        optimizer="adam", steps=scale_count(1800, adam_scale), learning_rate=2e-4, term_scales=term_scales
    )
    boundary_only = adam.model_copy(
        update={"steps": scale_count(200, adam_scale), "silent_terms": (INTERIOR_TERM_NAME, INITIAL_TERM)}
    )
    return TrainingConfig(
        recipe="paper",
        width=30 if task.ranges else 64,
        depth=3,
        points=scale_count(12000, minimum=8),
        pool=FLOW_SIZES_BY_RECIPE["paper"].pool_size,
        boundary_points=scale_count(41394),
        boundary_weight=1,
        constraints="penalty",
        phases=(boundary_only, adam, TrainingPhase(optimizer="lbfgs", steps=epochs)),
    )


def _rescale_phase_steps(training: TrainingConfig, steps: int) -> TrainingConfig:
    """Return `training` with `steps` steps in total, and its phases in the same proportions."""
    *early_phases, last_phase = training.phases
    counts = [max(1, round(phase.steps * steps / training.steps)) for phase in early_phases]
    counts.append(max(1, steps - sum(counts)))
    phases = (
        phase.model_copy(update={"steps": count})
        for phase, count in zip((*early_phases, last_phase), counts, strict=True)
    )
    return training.model_copy(update={"phases": tuple(phases)})


def count_batch_points(setup: TrainingSetup, phase: TrainingPhase) -> int:
    return sum(phase.scale_point_count(term.name, term.point_count) for term in setup.formulation.terms)


def count_planned_evaluations(setup: TrainingSetup) -> int:
    return sum(
        phase.steps * count_batch_points(setup, phase) * OPTIMIZERS[phase.optimizer].evaluations_per_step
        for phase in setup.training.phases
    )


def compute_resampling_schedule(setup: TrainingSetup, phase: TrainingPhase) -> tuple[int, int]:
    """Return the resampling interval and the batches per draw. Only L-BFGS reuses a batch."""
    if OPTIMIZERS[phase.optimizer].uses_line_search:
        return max(1, round(phase.steps / LBFGS_RESAMPLE_COUNT)), 1
    batch_count = max(1, min(MAX_POINTS_PER_DRAW // count_batch_points(setup, phase), phase.steps // 12))
    return batch_count, batch_count


@dataclass(frozen=True)
class PlateTrainingConfig:
    """The training setups and flow hyperparameters of an experiment."""

    experiment: PlateExperiment

    def _build_training(self, task: PlateTask) -> TrainingConfig:
        experiment, overrides = self.experiment, self.experiment.training
        build_recipe = _build_paper_training if experiment.recipe == "paper" else _build_accurate_training
        training = build_recipe(task, experiment.budget_scale)
        *early_phases, main_phase = training.phases
        learning_rate = overrides.learning_rate or training.phases[0].learning_rate
        optimizer = overrides.optimizer or main_phase.optimizer
        optimizer_settings = (
            {"learning_rate": 1.0, "decay": False} if OPTIMIZERS[optimizer].uses_line_search else {}
        )
        changes = {"learning_rate": learning_rate, "precision": overrides.precision or main_phase.precision}
        phases = [phase.model_copy(update=changes) for phase in early_phases]
        phases.append(main_phase.model_copy(update={**changes, "optimizer": optimizer, **optimizer_settings}))
        shared_overrides = overrides.model_dump(include=CONFIG_KEYS, exclude_none=True)
        training = training.model_copy(update={**shared_overrides, "phases": tuple(phases)})
        return _rescale_phase_steps(training, overrides.steps) if overrides.steps else training

    @staticmethod
    def _build_training_setup(task: PlateTask, training: TrainingConfig) -> TrainingSetup:
        return TrainingSetup(family="plate", task=task, training=training)

    @property
    def final_setup(self) -> TrainingSetup:
        return self._build_training_setup(self.experiment.task, self._build_training(self.experiment.task))

    @property
    def warm_start_setup(self) -> TrainingSetup:
        training = self.final_setup.training
        steps = round(training.steps * WARM_START_FRACTIONS[training.recipe])
        return self._build_training_setup(self.experiment.task, _rescale_phase_steps(training, steps))

    def build_single_material_setup(self, instance: PlateInstance) -> TrainingSetup:
        """Return the N-PINN setup for `instance`, with as many residual evaluations as the parametric one."""
        task, final = instance.fixed_task, self.final_setup
        if final.training.recipe == "accurate":
            return self._build_training_setup(task, final.training)
        training = self._build_training(task)
        adam = training.phases[1]
        steps = round(count_planned_evaluations(final) / count_batch_points(final, adam))
        return self._build_training_setup(
            task, training.model_copy(update={"phases": (adam.model_copy(update={"steps": steps}),)})
        )

    @property
    def flow_hyperparameters(self) -> FlowHyperparameters:
        final, recipe = self.final_setup, self.experiment.recipe
        sizes = replace(FLOW_SIZES_BY_RECIPE[recipe], pool_size=final.training.pool)
        max_seconds = MAX_FLOW_COST_FRACTION * estimate_training_seconds(final)
        return scale_flow_to_budget(final, sizes, max_seconds, TERM_FACES_BY_RECIPE[recipe])

    @property
    def point_bank_sizes(self) -> dict[str, int]:
        """The number of flow points per loss term, generated once for all trainings that use the flow."""
        final = self.final_setup
        counts = {}
        for term in final.formulation.terms:
            total_points, max_batch_points = 0, 0
            for phase in final.training.phases:
                interval, batch_count = compute_resampling_schedule(final, phase)
                points = phase.scale_point_count(term.name, term.point_count)
                total_points += points * batch_count * phase.steps // interval
                max_batch_points = max(max_batch_points, points)
            bank_size = min(MAX_POINT_BANK_SIZE, total_points // POINT_BANK_REUSE_FACTOR)
            counts[term.name] = max(4 * max_batch_points, bank_size)
        return counts
