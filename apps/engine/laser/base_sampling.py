"""The static base distributions b(x | t). Points are in unit coordinates, with the layout of `columns`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from apps.engine.array_types import FloatArray
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.geometry.axes import Axis, Face, to_physical_coordinates, to_unit_coordinates
from apps.engine.laser.columns import (
    CONDITION_COLUMNS,
    CONDITION_TIME_COLUMN,
    SPACE_COLUMNS,
    Z_COLUMN,
    build_plate_axes,
)
from apps.engine.laser.physics import compute_diffusivity
from apps.engine.spec.plan import BaseDistributionName
from apps.engine.spec.plate_task import MATERIAL_PROPERTIES, PLATE_PARAMETERS, PlateTask
from apps.engine.spec.training import RecipeName

BOUNDARY_TERM, INITIAL_TERM = "boundary", "initial"
TOP_FACE, BOTTOM_FACE, INITIAL_FACE = Face("z", 1), Face("z", 0), Face("t", 0)
SIDE_FACES = (Face("x", 0), Face("x", 1), Face("y", 0), Face("y", 1))
TERM_FACES_BY_RECIPE: dict[RecipeName, dict[str, tuple[Face | None, ...]]] = {
    "paper": {
        INTERIOR_TERM_NAME: (None,),
        BOUNDARY_TERM: (TOP_FACE, *SIDE_FACES, BOTTOM_FACE),
        INITIAL_TERM: (INITIAL_FACE,),
    },
    "accurate": {INTERIOR_TERM_NAME: (None,), BOUNDARY_TERM: (TOP_FACE, *SIDE_FACES)},
}
"""The faces of each loss term. Under `accurate` the bottom and initial conditions are hard constraints."""

# The `accurate` recipe's base distribution, as fractions of its points.
UNIFORM_POINT_FRACTION = 0.2
SIDE_FACE_FRACTION = 0.35
UNIFORM_DIFFUSION_TIME_FRACTION = 0.3
EARLY_TIME_FRACTION = 0.4
DIAGONAL_PROPERTY_FRACTION = 0.25
DIFFUSION_WIDTH_FACTOR = 1.5
"""Widens the heat kernel, so that its tails are sampled too."""


@dataclass(frozen=True)
class PlateBaseSampler:
    task: PlateTask
    recipe: RecipeName
    base: BaseDistributionName

    @property
    def condition_axes(self) -> tuple[Axis, ...]:
        return build_plate_axes(self.task, geometric=self.recipe == "accurate")[CONDITION_COLUMNS]

    def sample_conditions(self, count: int, rng: Generator) -> FloatArray:
        """Return `count` rows of the `CONDITION_COLUMNS`."""
        task, conditions = self.task, rng.random((count, len(self.condition_axes)))
        if self.recipe == "paper":
            return conditions
        # An energy error at early times persists for the whole scan, so these are sampled log-uniformly.
        time_ratio = 20 * max(task.get_parameter_bounds("speed")[1] * task.duration / task.radius, 5)
        is_early = rng.random(count) < EARLY_TIME_FRACTION
        times = conditions[:, CONDITION_TIME_COLUMN]
        times[is_early] = ((1 + time_ratio) ** times[is_early] - 1) / time_ratio
        # Independent samples would rarely reach the extremes of volumetric capacity and diffusivity.
        capacity, conductivity = rng.uniform(-0.05, 1.05, (2, count))
        conductivity = np.where(rng.random(count) < DIAGONAL_PROPERTY_FRACTION, 1 - capacity, conductivity)
        for column, axis in enumerate(self.condition_axes):
            if axis.name in MATERIAL_PROPERTIES:
                centre = conductivity if axis.name == "conductivity" else capacity
                conditions[:, column] = np.clip(rng.normal(centre, 0.05), 0, 1)
        return conditions

    def repeat_condition(self, time: float, parameters: dict[str, float], count: int) -> FloatArray:
        """Return `count` equal condition rows for `time` and `parameters`, clamped to the ranges."""
        values = np.array([time, *(parameters[name] for name in self.task.ranges)])
        return np.tile(np.clip(to_unit_coordinates(self.condition_axes, values), 0, 1), (count, 1))

    def sample_term_points(self, term: str, conditions: FloatArray, rng: Generator) -> FloatArray:
        """Return one point of the loss term `term` for each row of `conditions`."""
        conditions = conditions.copy()
        if term == INITIAL_TERM:
            conditions[:, CONDITION_TIME_COLUMN] = 0
        if self.base == "uniform":
            space = self._sample_uniform_points(term, len(conditions), rng)
        elif self.recipe == "accurate":
            space = self._sample_heat_kernel(term, conditions, rng)
        else:
            space = _sample_within_unit_box(
                lambda rows: self._sample_by_zone_spacing(term, rows, rng), conditions
            )
        return np.hstack([space, conditions])

    def _to_physical_values(self, conditions: FloatArray) -> dict[str, FloatArray]:
        values = {
            name: np.full(len(conditions), self.task.get_parameter_bounds(name)[0])
            for name in PLATE_PARAMETERS
        }
        columns = to_physical_coordinates(self.condition_axes, conditions).T
        return values | dict(zip((axis.name for axis in self.condition_axes), columns, strict=True))

    def _compute_face_area(self, face: Face) -> float:
        return float(np.prod(self.task.size) / self.task.size["xyz".index(face.axis)])

    def _sample_uniform_points(self, term: str, count: int, rng: Generator) -> FloatArray:
        space = rng.random((count, 3))
        if term == BOUNDARY_TERM:
            faces = tuple(filter(None, TERM_FACES_BY_RECIPE[self.recipe][term]))
            areas = np.array([self._compute_face_area(face) for face in faces])
            _project_onto_faces(faces, areas, space, np.arange(count), rng)
        return space

    def _sample_by_zone_spacing(self, term: str, conditions: FloatArray, rng: Generator) -> FloatArray:
        """Sample the paper's base, in which a zone of dimension d has the density spacing ** -d."""
        task, count = self.task, len(conditions)
        space = self._sample_uniform_points(term, count, rng)
        if term == INTERIOR_TERM_NAME:
            levels = np.array([0, 3, 5, 6]) / 6
            mass = np.cumsum([0, *np.diff(levels) / np.array([2, 1, 0.5]) ** 3])
            space[:, Z_COLUMN] = np.interp(space[:, Z_COLUMN], mass / mass[-1], levels)
            return space
        if term == BOUNDARY_TERM:
            zone_radius, depth = 2 * task.radius, 0.0
            total_size = sum(self._compute_face_area(face) for face in (TOP_FACE, *SIDE_FACES, BOTTOM_FACE))
            zone_excess = ((1 / 0.25) ** 2 - 1) * np.pi * zone_radius**2
        else:
            zone_radius, depth = task.radius * 4 / 3, 1 / 3
            total_size = task.length * task.width
            zone_excess = ((2 / 0.5) ** 3 - 1) * np.pi * zone_radius**2 * depth
        values = self._to_physical_values(conditions)
        distance, angle = zone_radius * np.sqrt(rng.random(count)), rng.uniform(0, 2 * np.pi, count)
        x = task.start_x + values["speed"] * values["t"] + distance * np.cos(angle)
        y = task.track_y + distance * np.sin(angle)
        zone_points = np.column_stack([x / task.length, y / task.width, 1 - depth * rng.random(count)])
        return np.where(rng.random((count, 1)) < zone_excess / (zone_excess + total_size), zone_points, space)

    def _sample_heat_kernel(self, term: str, conditions: FloatArray, rng: Generator) -> FloatArray:
        """Sample heat kernels centred on earlier beam positions, with more weight on recent ones."""
        task, count, values = self.task, len(conditions), self._to_physical_values(conditions)
        diffusivity = compute_diffusivity(*(values[name] for name in MATERIAL_PROPERTIES))
        dwell = task.radius / (values["speed"] + 4 * diffusivity / task.radius) / 2
        diffusion_time = dwell * ((1 + values["t"] / dwell) ** rng.random(count) - 1)
        is_uniform_time = rng.random(count) < UNIFORM_DIFFUSION_TIME_FRACTION
        diffusion_time = np.where(is_uniform_time, values["t"] * rng.random(count), diffusion_time)
        vertical_variance = 2 * diffusivity * diffusion_time
        horizontal_variance = vertical_variance + task.radius**2 / 4
        centre: list[FloatArray | float] = [
            task.start_x + values["speed"] * (values["t"] - diffusion_time),
            task.track_y,
            task.thickness,
        ]
        deviations = np.sqrt([horizontal_variance, horizontal_variance, vertical_variance])
        deviations *= DIFFUSION_WIDTH_FACTOR
        columns = [rng.normal(mean, deviation) for mean, deviation in zip(centre, deviations, strict=True)]
        space = np.column_stack(columns) / task.size
        space = np.abs((space + 1) % 2 - 1)  # Reflect at the walls.
        is_uniform = rng.random(count) < UNIFORM_POINT_FRACTION
        space[is_uniform] = rng.random((is_uniform.sum(), 3))
        if term == BOUNDARY_TERM:
            is_on_side = rng.random(count) < SIDE_FACE_FRACTION
            space[~is_on_side, Z_COLUMN] = 1
            gaps = np.abs(space[is_on_side][:, [0, 0, 1, 1]] - [0, 1, 0, 1]) * np.repeat(task.size[:2], 2)
            _project_onto_faces(SIDE_FACES, 1 / (gaps + task.radius), space, np.flatnonzero(is_on_side), rng)
        return space


def _project_onto_faces(
    faces: tuple[Face, ...], weights: FloatArray, space: FloatArray, rows: np.ndarray, rng: Generator
) -> None:
    """Project each of the `rows` of `space` onto one of `faces`, drawn in proportion to `weights`."""
    face_indices = (rng.exponential(size=(len(rows), len(faces))) / weights).argmin(axis=1)
    columns, sides = np.array([("xyz".index(face.axis), face.side) for face in faces]).T
    space[rows, columns[face_indices]] = sides[face_indices]


def _sample_within_unit_box(
    sample_points: Callable[[FloatArray], FloatArray], conditions: FloatArray
) -> FloatArray:
    space = sample_points(conditions)
    while True:
        is_outside = ((space < 0) | (space > 1)).any(axis=1)
        if not is_outside.any():
            return space
        space[is_outside] = sample_points(conditions[is_outside])


def sample_preview_points(
    task: PlateTask, recipe: RecipeName, base: BaseDistributionName, time: float, count: int, seed: int = 0
) -> dict[str, FloatArray]:
    """Return `count` interior and boundary points at `time`, as x, y, z in mm, over all parameter ranges."""
    sampler, rng = PlateBaseSampler(task, recipe, base), np.random.default_rng(seed)
    conditions = sampler.sample_conditions(count, rng)
    conditions[:, CONDITION_TIME_COLUMN] = time / task.duration
    return {
        term: sampler.sample_term_points(term, conditions, rng)[:, SPACE_COLUMNS] * task.size
        for term in (INTERIOR_TERM_NAME, BOUNDARY_TERM)
    }
