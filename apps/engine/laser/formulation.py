"""The plate's networks and losses: the paper's AP-PINN and N-PINN, and the `accurate` recipe's."""

import math

import sympy

from apps.engine.formulas.symbols import NORMAL_DERIVATIVE, U, create_derivative_symbol
from apps.engine.formulation.formulation import (
    INTERIOR_TERM_NAME,
    NETWORK_OUTPUT,
    Formulation,
    LossTerm,
    NetworkLayer,
    build_dense_layers,
)
from apps.engine.laser.ansatz import (
    TIME,
    BeamFrame,
    X,
    Y,
    Z,
    build_parameter_expressions,
    normalize_parameter,
)
from apps.engine.laser.base_sampling import BOUNDARY_TERM, INITIAL_FACE, INITIAL_TERM
from apps.engine.laser.columns import build_plate_axes
from apps.engine.laser.physics import (
    PER_MM,
    PER_MM3,
    compute_peak_flux,
    compute_rise_scale,
    compute_surface_loss,
)
from apps.engine.spec.plate_task import PlateTask
from apps.engine.spec.training import TrainingConfig

TIME_DERIVATIVE = create_derivative_symbol("t")
LAPLACIAN = sum(create_derivative_symbol(axis, axis) for axis in "xyz")
INITIAL_TERM_WEIGHT = 1e-4
INITIAL_POINTS_PER_BOUNDARY_POINT = 909 / 41394


def build_plate_formulation(plate: PlateTask, training: TrainingConfig) -> Formulation:
    return (_build_accurate_formulation if training.recipe == "accurate" else _build_paper_formulation)(
        plate, training
    )


def _build_outward_normal(task: PlateTask) -> tuple[sympy.Expr, ...]:
    """Return one component per axis, for a point on any face."""
    components = (
        sympy.Piecewise((1, coordinate >= end), (-1, coordinate <= 0), (0, True))
        for coordinate, end in zip((X, Y, Z), task.size, strict=True)
    )
    return (*components, *(sympy.S.Zero for _ in ("t", *task.ranges)))


def _build_heat_residual(task: PlateTask) -> sympy.Expr:
    """Return rho cp dT/dt - k laplacian(T), in W/mm³."""
    parameters = build_parameter_expressions(task)
    capacity = parameters["density"] * parameters["heat_capacity"] * PER_MM3
    conductivity = parameters["conductivity"] * PER_MM
    return capacity * TIME_DERIVATIVE - conductivity * LAPLACIAN


def _build_flux_residual(task: PlateTask) -> sympy.Expr:
    """Return k dT/dn - (laser - convection - radiation), in W/mm²."""
    parameters = build_parameter_expressions(task)
    conductivity = parameters["conductivity"] * PER_MM
    squared_distance = (X - task.start_x - parameters["speed"] * TIME) ** 2 + (Y - task.track_y) ** 2
    beam = compute_peak_flux(task, parameters["power"]) * sympy.exp(-2 * squared_distance / task.radius**2)
    laser = sympy.Piecewise((beam, task.thickness <= Z), (0, True))
    return conductivity * NORMAL_DERIVATIVE - laser + compute_surface_loss(task, U)


def _build_loss_terms(
    task: PlateTask, training: TrainingConfig, interior: sympy.Expr, boundary: sympy.Expr
) -> tuple[LossTerm, LossTerm]:
    normal = _build_outward_normal(task)
    return (
        LossTerm(INTERIOR_TERM_NAME, interior, training.points),
        LossTerm(BOUNDARY_TERM, boundary, training.boundary_points, training.boundary_weight, normal=normal),
    )


def _build_accurate_formulation(task: PlateTask, training: TrainingConfig) -> Formulation:
    """Each residual is divided by the local magnitude of its terms, so that all scales have equal weight."""
    frame = BeamFrame(task)
    parameters, features = frame.parameters, frame.build_features()
    rise_scale = compute_rise_scale(task, parameters["power"], parameters["conductivity"])
    local_rise = rise_scale * frame.amplitude * sympy.sqrt(sympy.sqrt(frame.distance))
    local_length = task.radius * frame.length_scale
    local_flux = parameters["conductivity"] * PER_MM * local_rise / local_length
    heat = _build_heat_residual(task) * (local_length / local_flux)
    flux = _build_flux_residual(task) / local_flux
    # In a thin wall the flux error on the large side faces dominates, so they keep the full weight.
    heat /= frame.confinement
    flux /= sympy.Piecewise((frame.confinement, task.thickness <= Z), (1, True))
    return Formulation(
        axes=build_plate_axes(task, geometric=True),
        features=features,
        layers=build_dense_layers(len(features), training.width, training.depth),
        solution=task.ambient + rise_scale * frame.build_rise(),
        terms=_build_loss_terms(task, training, heat, flux),
    )


def _build_paper_formulation(task: PlateTask, training: TrainingConfig) -> Formulation:
    """Return AP-PINN, or N-PINN if `task` has no range. The loss weights assume mm, g and s."""
    axes, parameters = build_plate_axes(task), build_parameter_expressions(task)
    softplus = sympy.log(1 + sympy.exp(NETWORK_OUTPUT))
    if task.ranges:
        layers = _build_branched_layers(len(task.ranges), training.width, training.depth)
        rise_scale = compute_rise_scale(task, parameters["power"], parameters["conductivity"])
        rise = 1.5 * rise_scale * (softplus + 1e-3)
    else:
        layers, rise = build_dense_layers(len(axes), training.width, training.depth), 3000 * softplus
    boundary = sympy.Piecewise((U - task.ambient, Z <= 0), (_build_flux_residual(task), True))
    initial_points = math.ceil(training.boundary_points * INITIAL_POINTS_PER_BOUNDARY_POINT - 1e-9)
    return Formulation(
        axes=axes,
        features=tuple(normalize_parameter(axis.symbol, axis.low, axis.high) for axis in axes),
        layers=layers,
        solution=task.ambient + rise,
        terms=(
            *_build_loss_terms(task, training, _build_heat_residual(task), boundary),
            LossTerm(INITIAL_TERM, U - task.ambient, initial_points, INITIAL_TERM_WEIGHT, face=INITIAL_FACE),
        ),
    )


def _build_branched_layers(range_count: int, width: int, depth: int) -> tuple[NetworkLayer, ...]:
    """Return parallel space-time and parameter branches, then a joint head: 60-50-50-1 at `width` 30."""
    sizes = [((4, width), (range_count, width)), *[((width, width),) * 2] * (depth - 1)]
    branches = (NetworkLayer(blocks, linear=index == depth - 1) for index, blocks in enumerate(sizes))
    return (*branches, *build_dense_layers(2 * width, round(width * 5 / 3), 2))
