"""The `accurate` recipe's change of variables to the length scales of diffusion from a moving beam.

Lengths are in beam radii, and the temperature rise is in units of `compute_rise_scale`. The envelope is
the order of magnitude of a regularized point source without losses; it does not solve the equation.
"""

import math

import sympy
from sympy import exp, log, sqrt

from apps.engine.formulas.symbols import create_symbol
from apps.engine.formulation.formulation import NETWORK_OUTPUT
from apps.engine.laser.physics import compute_diffusivity, compute_diffusivity_range
from apps.engine.spec.plate_task import PLATE_PARAMETERS, PlateTask

X, Y, Z, TIME = (create_symbol(name) for name in "xyzt")
SOURCE_CORE_RADIUS_SQUARED = 0.3
"""The squared distance over which the point source is regularized."""
DIFFUSION_TIME_SKEW = 0.4
"""At equal distance, the diffusion time is shorter ahead of the beam than behind it."""


def build_parameter_expressions(task: PlateTask) -> dict[str, sympy.Expr]:
    """Return a symbol for each parameter range of `task`, and a number for each fixed parameter."""
    return {
        name: create_symbol(name) if name in task.ranges else sympy.Float(getattr(task, name))
        for name in PLATE_PARAMETERS
    }


def normalize_parameter(value: sympy.Expr, low: float, high: float) -> sympy.Expr:
    return (2 * value - low - high) / (high - low)


def _apply_smooth_ramp(value: sympy.Expr) -> sympy.Expr:
    return (value + sqrt(value**2 + SOURCE_CORE_RADIUS_SQUARED)) / 2


class BeamFrame:
    """Dimensionless coordinates and scales in the frame that moves with the beam."""

    def __init__(self, task: PlateTask) -> None:
        parameters, radius = build_parameter_expressions(task), task.radius
        self.task, self.parameters = task, parameters
        self.diffusivity = compute_diffusivity(
            parameters["density"], parameters["heat_capacity"], parameters["conductivity"]
        )
        speed = parameters["speed"] / radius
        self.start_x_offset = (X - task.start_x) / radius
        self.beam_x_offset = self.start_x_offset - speed * TIME
        self.beam_y_offset = (Y - task.track_y) / radius
        self.depth = (task.thickness - Z) / radius
        self.distance = sqrt(
            self.beam_x_offset**2 + self.beam_y_offset**2 + self.depth**2 + SOURCE_CORE_RADIUS_SQUARED
        )

        # The local diffusion time is the lesser of the scan time and the time since the beam passed.
        skewed_distance = self.distance - DIFFUSION_TIME_SKEW * self.beam_x_offset
        self.travel_ratio = speed * TIME / skewed_distance * (1 + DIFFUSION_TIME_SKEW)
        self.scan_spread = 4 * self.diffusivity / radius**2 * TIME
        """The squared diffusion length over the whole scan time."""
        self.spread = self.scan_spread / sqrt(1 + self.travel_ratio**2)
        """The squared diffusion length over the local diffusion time."""
        front_spread = self.scan_spread / (1 + 4 * speed * TIME / self.distance)
        depth_decay = self.depth**2 / (self.spread + 1e-12)
        self.lateral_decay = self.beam_y_offset**2 / (self.spread + 0.5)
        self.forward_decay = _apply_smooth_ramp(self.beam_x_offset) ** 2 / (front_spread + 0.5)
        backward_decay = _apply_smooth_ramp(-self.start_x_offset) ** 2 / (self.scan_spread + 0.5)
        decay = depth_decay + self.lateral_decay + self.forward_decay + backward_decay
        self.heat_arrival_factor = 1 / (1 + decay)
        """Near 1 within the diffusion length, and decaying to 0 beyond it."""

        curvature = self.distance**-2 + (radius / task.thickness) ** 2
        self.length_scale = sqrt(self.spread / (1 + self.spread * curvature))
        """The distance over which the field varies."""
        self.confinement = sympy.S.One
        """The amplification of the rise by side walls that are closer together than the thickness."""
        for span in (task.length, task.width):
            if span < task.thickness:
                narrowness = (span**-2 - task.thickness**-2) * radius**2
                self.confinement *= sqrt(1 + math.pi * narrowness * self.length_scale**2)
        thinness = 1 + (radius / task.thickness) ** 2 / 2
        self.amplitude = self.confinement * sqrt(self.spread / (thinness * self.spread + 0.5)) / self.distance

    def build_rise(self) -> sympy.Expr:
        """Return the temperature rise, which is exactly zero at t = 0 and at z = 0."""
        envelope = self.amplitude * sqrt(self.heat_arrival_factor) * Z / self.task.thickness
        return envelope * (NETWORK_OUTPUT / 2 + self.heat_arrival_factor)

    def build_features(self) -> tuple[sympy.Expr, ...]:
        task, inverse_distance = self.task, 1 / self.distance
        scaled_depth = self.depth / sqrt(self.spread + 1e-12)
        centred_y = Y * 2 / task.width - 1
        features = [
            normalize_parameter(X, 0, task.length),
            2 * centred_y**2 - 1,
            normalize_parameter(Z, 0, task.thickness),
            normalize_parameter(sqrt(TIME / task.duration), 0, 1),
            self.beam_x_offset * inverse_distance,
            inverse_distance - 1,
            log(self.distance) / 2 - 0.5,
            2 * exp(-(self.beam_x_offset**2) - self.beam_y_offset**2) - 1,
            2 / (1 + scaled_depth) - 1,
            2 / (1 + self.lateral_decay) - 1,
            2 / (1 + self.forward_decay) - 1,
            2 * self.heat_arrival_factor - 1,
            self.start_x_offset / sqrt(self.start_x_offset**2 + self.scan_spread + 0.5),
            2 / (1 + self.travel_ratio) - 1,
            log(self.spread + 1e-3) / 3,
        ]
        # The image source of each end wall matters within about this distance of the wall.
        wall_layer = min(task.size) / 2
        features += [2 / (1 + gap / wall_layer) ** 2 - 1 for gap in (X, task.length - X)]
        for is_crossed, end in ((task.start_x < 0, 0.0), (task.beam_exit_time is not None, task.length)):
            if is_crossed:  # The heating switches on or off as the beam crosses this end.
                end_offset = (task.start_x + self.parameters["speed"] * TIME - end) / task.radius
                features += [end_offset / sqrt(end_offset**2 + spread) for spread in (0.5, 25)]
        if task.track_y != task.width / 2:
            features += [centred_y, self.beam_y_offset * inverse_distance]
        return (*features, *self._build_parameter_features())

    def _build_parameter_features(self) -> list[sympy.Expr]:
        """The material enters through its diffusivity and through P / k, which sets the radiative loss.

        Each feature is clamped to its trained range.
        """
        task, parameters = self.task, self.parameters
        min_power, max_power = task.get_parameter_bounds("power")
        min_conductivity, max_conductivity = task.get_parameter_bounds("conductivity")
        rise_bounds = min_power / max_conductivity, max_power / min_conductivity
        bounded_values = (
            (log(self.diffusivity), *map(math.log, compute_diffusivity_range(task))),
            (parameters["power"] / parameters["conductivity"], *rise_bounds),
            (parameters["power"], min_power, max_power),
            (parameters["speed"], *task.get_parameter_bounds("speed")),
        )
        return [
            sympy.Min(sympy.Max(normalize_parameter(value, low, high), -1, evaluate=False), 1, evaluate=False)
            for value, low, high in bounded_values
            if low < high
        ]
