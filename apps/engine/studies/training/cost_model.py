"""Estimated single-core seconds. They depend only on the setup, so all machines split work identically."""

from apps.engine.formulation.formulation import Formulation
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.spec.optimizers import OPTIMIZERS, StepWorkload
from apps.engine.spec.training import TrainingPhase

OPERATIONS_PER_SECOND = 60e9


def _estimate_row_seconds(formulation: Formulation) -> float:
    """Estimate one row's forward pass: its matrix products, and 25 operations per activation."""
    layers = formulation.layers
    return sum((2 * layer.input_count + 25) * layer.output_count for layer in layers) / OPERATIONS_PER_SECOND


def _count_derivative_channels(formulation: Formulation) -> int:
    return 2 + sum(axis.role != "parameter" for axis in formulation.axes)


def estimate_step_seconds(setup: TrainingSetup, phase: TrainingPhase) -> float:
    formulation = setup.formulation
    point_counts = [phase.scale_point_count(term.name, term.point_count) for term in formulation.terms]
    row_count = point_counts[0] * _count_derivative_channels(formulation) + sum(point_counts[1:])
    precision_factor = 2 if phase.precision == "float64" else 1
    workload = StepWorkload(
        gradient_seconds=2.7 * row_count * _estimate_row_seconds(formulation) * precision_factor,
        point_count=sum(point_counts),
        layer_shapes=[(layer.input_count, layer.output_count) for layer in formulation.layers],
        operations_per_second=OPERATIONS_PER_SECOND,
    )
    return OPTIMIZERS[phase.optimizer].estimate_step_seconds(workload)


def estimate_training_seconds(setup: TrainingSetup, with_finish: bool = False) -> float:
    training = setup.training
    phases = (*training.phases, training.finish) if with_finish and training.finish else training.phases
    return sum(phase.steps * estimate_step_seconds(setup, phase) for phase in phases)


def estimate_evaluation_seconds(setup: TrainingSetup, point_count: int, derivatives: bool) -> float:
    formulation = setup.formulation
    channel_count = _count_derivative_channels(formulation) if derivatives else 1
    return 2e-3 + point_count * channel_count * _estimate_row_seconds(formulation)
