"""Recipe `paper`: an unscaled tanh network, Adam, and conditions as penalty terms."""

from apps.engine.formulation.constraints import build_hard_constraints, build_loss_terms
from apps.engine.formulation.formulation import NETWORK_OUTPUT, Formulation, build_dense_layers
from apps.engine.formulation.input_features import build_input_features
from apps.engine.formulation.overrides import build_gauss_newton_phase
from apps.engine.problems.problem import Problem
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.training import TrainingConfig, TrainingOverrides, TrainingPhase


def build_training_config(task: EquationTask, overrides: TrainingOverrides) -> TrainingConfig:
    paper = task.paper
    phase = TrainingPhase(optimizer="adam", steps=paper.steps, learning_rate=1e-3, precision=paper.precision)
    return TrainingConfig(
        recipe="paper",
        width=192,
        depth=3,
        points=paper.points,
        pool=paper.pool,
        boundary_points=48,
        boundary_weight=10,
        constraints="penalty",
        phases=(phase,),
        finish=build_gauss_newton_phase(20, scale_points=2) if overrides.is_finish_enabled else None,
    )


def build_formulation(problem: Problem, training: TrainingConfig) -> Formulation:
    features = build_input_features(problem.axes, lambda axis: axis.symbol)
    constraints = build_hard_constraints(problem, training.constraints, offset=0.0)
    return Formulation(
        problem.axes,
        features,
        build_dense_layers(len(features), training.width, training.depth),
        constraints.lift + constraints.envelope * NETWORK_OUTPUT,
        build_loss_terms(problem, constraints.unmet_conditions, training),
    )
