"""Recipe `accurate`: scaled variables, hard constraints, SOAP and periodic resampling."""

from dataclasses import replace
from functools import lru_cache

import sympy

from apps.engine.formulas.calculus import compute_partial_derivative
from apps.engine.formulas.symbols import U, find_unknowns
from apps.engine.formulation.constraints import HardConstraints, build_hard_constraints, build_loss_terms
from apps.engine.formulation.corner_singularities import find_singular_corners
from apps.engine.formulation.formulation import NETWORK_OUTPUT, Formulation, LossTerm, build_dense_layers
from apps.engine.formulation.input_features import build_centered_coordinate, build_input_features
from apps.engine.formulation.overrides import build_gauss_newton_phase
from apps.engine.formulation.scaling import estimate_scales
from apps.engine.problems.parsing import parse_problem
from apps.engine.problems.problem import TASK_CACHE_SIZE, Problem
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.training import ConstraintMode, TrainingConfig, TrainingOverrides, TrainingPhase

RESAMPLE_INTERVAL_STEPS = 32
"""Steps between resamplings, for the rules that resample continuously."""
BATCHES_PER_RESAMPLE = 32
INTERIOR_POINT_COUNT = 512
BOUNDARY_POINT_COUNT = 32
FINISH_BUDGET_POINT_STEPS = 80 * INTERIOR_POINT_COUNT
"""Gauss-Newton steps times points per batch, so that penalty terms do not increase the run time."""


def select_default_plan(problem: Problem) -> tuple[str, ...]:
    """Residual sampling resolves fronts and corners, but biases the loss of a smooth linear problem."""
    is_smooth = _is_linear(problem) and not find_singular_corners(problem)
    return ("fresh-sobol" if is_smooth else "fresh-residual",) * 3


@lru_cache(maxsize=TASK_CACHE_SIZE)
def _is_linear(problem: Problem) -> bool:
    return not any(
        find_unknowns(compute_partial_derivative(residual, unknown))
        for residual in problem.residuals
        for unknown in find_unknowns(residual)
    )


def build_training_config(task: EquationTask, overrides: TrainingOverrides) -> TrainingConfig:
    """SOAP alone uses a wide network. The Gauss-Newton finish requires fewer weights than points."""
    problem = parse_problem(task)
    penalty_count = len(_get_hard_constraints(problem, "exact").unmet_conditions)
    is_planar = [axis.role for axis in problem.axes] == ["space", "space"]
    is_simple, is_1d = is_planar and _is_linear(problem) and not penalty_count, len(problem.axes) == 1
    use_finish = overrides.is_finish_enabled
    if use_finish is None:
        weight_count = (overrides.width or 24) ** 2 * (overrides.depth or 4)
        use_finish = not is_simple and weight_count <= 8 * INTERIOR_POINT_COUNT
    if use_finish:
        width, depth, steps = (24, 3, 3000) if is_1d else (24, 4, 2400 if is_simple else 7500)
    else:
        width, depth, steps = (48, 3, 2400) if is_simple or is_1d else (40, 4, 21_000)
    batch_size = INTERIOR_POINT_COUNT + penalty_count * BOUNDARY_POINT_COUNT
    finish_steps = 40 if is_1d else round(FINISH_BUDGET_POINT_STEPS / batch_size)
    return TrainingConfig(
        recipe="accurate",
        width=width,
        depth=depth,
        points=INTERIOR_POINT_COUNT,
        pool=8 * INTERIOR_POINT_COUNT,
        boundary_points=BOUNDARY_POINT_COUNT,
        boundary_weight=100,
        constraints="exact",
        phases=(TrainingPhase(optimizer="soap", steps=steps, learning_rate=1e-2, decay=True),),
        finish=build_gauss_newton_phase(finish_steps, scale_points=8) if use_finish else None,
    )


@lru_cache(maxsize=2 * TASK_CACHE_SIZE)
def _get_hard_constraints(problem: Problem, mode: ConstraintMode) -> HardConstraints:
    singular_faces = {face for corner in find_singular_corners(problem) for face in corner.faces}
    return build_hard_constraints(problem, mode, estimate_scales(problem).offset, singular_faces)


def build_formulation(problem: Problem, training: TrainingConfig) -> Formulation:
    scales, corners = estimate_scales(problem), find_singular_corners(problem)
    constraints = _get_hard_constraints(problem, training.constraints)
    features = build_input_features(problem.axes, build_centered_coordinate)
    features += tuple(feature for corner in corners for feature in corner.features)
    taper = sympy.Mul(*(corner.taper for corner in corners))
    boundary_layers = tuple(layer for corner in corners for layer in corner.boundary_layers)

    def scale_term(term: LossTerm) -> LossTerm:
        factor = sympy.S.One if term.face else taper
        if term.face and set(find_unknowns(term.residual)) != {U}:
            # The change in u that a flux causes is proportional to the boundary layer's thickness.
            factor *= 3 * dict(boundary_layers).get(term.face, 1 / 3)
        scale = scales.amplitude * scales.residual_scales[term.residual]
        return replace(term, residual=term.residual * (factor / scale))

    terms = build_loss_terms(problem, constraints.unmet_conditions, training)
    return Formulation(
        problem.axes,
        features,
        build_dense_layers(len(features), training.width, training.depth),
        constraints.lift + scales.amplitude * constraints.envelope * NETWORK_OUTPUT,
        tuple(map(scale_term, terms)),
        boundary_layers,
    )
