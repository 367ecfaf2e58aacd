"""The energy balance of a temperature field: absorbed, stored and lost energy."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.laser.beam_coverage import compute_axis_fraction
from apps.engine.laser.physics import PER_MM, GridTemperatureField, PlateInstance, compute_surface_loss
from apps.engine.laser.report import EnergyBalance


def _build_gauss_quadrature(edges: FloatArray) -> tuple[FloatArray, FloatArray]:
    nodes, weights = np.polynomial.legendre.leggauss(4)
    half_widths = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half_widths * (1 + nodes)).ravel(), (half_widths * weights).ravel()


def _build_graded_quadrature(centres: list[float], scale: float, end: float) -> tuple[FloatArray, FloatArray]:
    """Return nodes and weights on [0, `end`]. Panels start at `scale` and double away from `centres`."""
    offsets = scale * (2.0 ** np.arange(math.ceil(math.log2(end / scale + 1)) + 1) - 1)
    edges = np.concatenate([[0, end], *(centre + sign * offsets for centre in centres for sign in (-1, 1))])
    return _build_gauss_quadrature(np.unique(np.clip(edges, 0, end)))


def compute_absorbed_power(instance: PlateInstance, time: FloatArray) -> FloatArray:
    """Return the power that the plate absorbs at `time`, in W."""
    task = instance.task
    x_fraction = compute_axis_fraction(instance.compute_beam_x(time), task.length, task.radius)
    y_fraction = compute_axis_fraction(task.track_y, task.width, task.radius)
    return task.absorptivity * instance.power * x_fraction * y_fraction


def iterate_energy_balances(
    grid_field: GridTemperatureField, instance: PlateInstance, times: FloatArray
) -> Iterator[EnergyBalance]:
    """Yield the balance at each of the increasing `times`, which delimit the panels of Simpson's rule."""
    task, step = instance.task, instance.task.thickness / 200
    y, dy = _build_graded_quadrature([task.track_y], task.radius, task.width)
    z, dz = _build_graded_quadrature([task.thickness], instance.skin_depth, task.thickness)
    levels = np.array([task.thickness, 2 * step, step])

    def build_x_quadrature(time: float) -> tuple[FloatArray, FloatArray]:
        beam_x = min(instance.compute_beam_x(time), task.length)
        return _build_graded_quadrature([task.start_x, beam_x], task.radius, task.length)

    def compute_loss_rates(time: float) -> FloatArray:
        x, dx = build_x_quadrature(time)
        top, upper, lower = np.moveaxis(grid_field(x, y, levels, time), 2, 0)
        side_loss = compute_surface_loss(task, grid_field(x, np.array([0, task.width]), z, time)).sum(axis=1)
        end_loss = compute_surface_loss(task, grid_field(np.array([0, task.length]), y, z, time)).sum(axis=0)
        slope = (4 * lower - upper - 3 * task.ambient) / (2 * step)
        surface_loss = dx @ compute_surface_loss(task, top) @ dy + dx @ side_loss @ dz + dy @ end_loss @ dz
        return np.array([surface_loss, instance.conductivity * PER_MM * (dx @ slope @ dy)])

    losses, rates = np.zeros(2), np.zeros(2)
    for previous_time, time in pairwise([0.0, *times]):
        previous_rates, midpoint_rates = rates, compute_loss_rates((previous_time + time) / 2)
        rates = compute_loss_rates(time)
        losses += (time - previous_time) * (previous_rates + 4 * midpoint_rates + rates) / 6
        x, dx = build_x_quadrature(time)
        time_nodes, time_weights = _build_gauss_quadrature(np.linspace(0, time, 100))
        rise_integral = dx @ ((grid_field(x, y, z, time) - task.ambient) @ dz) @ dy
        yield EnergyBalance(
            absorbed=compute_absorbed_power(instance, time_nodes) @ time_weights,
            stored=instance.volumetric_capacity * rise_integral,
            surface_loss=losses[0],
            bottom_loss=losses[1],
        )
