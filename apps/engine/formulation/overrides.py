"""Application of the `[training]` table to a recipe's configuration."""

import math

from apps.engine.spec.base import InputValidationError
from apps.engine.spec.optimizers import OPTIMIZERS
from apps.engine.spec.training import TrainingConfig, TrainingOverrides, TrainingPhase

CONFIG_KEYS = {"width", "depth", "points", "pool", "boundary_points", "boundary_weight", "constraints"}
PHASE_KEYS = {"optimizer", "learning_rate", "steps", "precision"}
MAX_ACTIVATION_COUNT = 200_000_000
"""Points times width times depth: about 10 GB of derivatives."""
MAX_JACOBIAN_ENTRIES = 300_000_000
"""Points times weights in the finish: 2.4 GB."""


def build_gauss_newton_phase(steps: int, scale_points: float) -> TrainingPhase:
    return TrainingPhase(
        optimizer="gauss-newton", steps=steps, precision="float64", scale_points=scale_points
    )


def apply_training_overrides(training: TrainingConfig, overrides: TrainingOverrides) -> TrainingConfig:
    """`training` must have one phase. Raise `InputValidationError` if the result exceeds a limit."""
    (phase,) = training.phases
    phase = phase.model_copy(update=overrides.model_dump(include=PHASE_KEYS, exclude_none=True))
    iterations = OPTIMIZERS[phase.optimizer].iterations_per_step
    if not overrides.steps:
        phase = phase.model_copy(update={"steps": max(4, phase.steps // iterations)})
    changes = overrides.model_dump(include=CONFIG_KEYS, exclude_none=True)
    if overrides.points and not overrides.pool:
        changes["pool"] = min(training.pool * overrides.points // training.points, 400_000)
    finish = training.finish
    if finish:
        # Reduce the finish's steps in proportion to the main phase's, so that short runs remain short.
        step_fraction = min(1.0, phase.steps * iterations / training.steps)
        finish_steps = overrides.finish_steps or math.ceil(finish.steps * step_fraction)
        finish = finish.model_copy(update={"steps": finish_steps})
    training = training.model_copy(update={**changes, "phases": (phase,), "finish": finish})
    _check_training_limits(training)
    return training


def _check_training_limits(training: TrainingConfig) -> None:
    if training.pool < training.points:
        message = f"pool ({training.pool:,}) must be at least points ({training.points:,})."
        raise InputValidationError({"training.pool": message})
    point_count = training.points + 4 * training.boundary_points
    activation_count = point_count * training.width * training.depth
    if activation_count > MAX_ACTIVATION_COUNT:
        message = f"Points x width x depth may be at most {MAX_ACTIVATION_COUNT:,}, not {activation_count:,}."
        raise InputValidationError({"training.points": message})
    weight_count = training.width**2 * training.depth
    entry_count = training.finish.scale_points * training.points * weight_count if training.finish else 0
    if entry_count > MAX_JACOBIAN_ENTRIES:
        message = (
            f"The finish's Jacobian has {entry_count:,.0f} entries; the limit is {MAX_JACOBIAN_ENTRIES:,}. "
            "Reduce width, depth or points, or set finish = false."
        )
        raise InputValidationError({"training.finish": message})
