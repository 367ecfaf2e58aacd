"""The plate's reference solution, at any point and time."""

from bisect import bisect_right
from functools import cached_property, lru_cache, partial

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.laser.columns import TIME_COLUMN
from apps.engine.laser.mesh import ELEMENT_DEGREE, PlateMesh, compute_time_steps
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.spectral_elements import SpectralElementAxis
from apps.engine.laser.time_stepping import ModalState, TimeStepper

SOLVER_VERSION = 3
"""Part of each cached solution's key. Increment it when the result of the reference job changes."""
MAX_CHECKPOINT_BYTES = 100e6
SNAPSHOT_CACHE_SIZE = 8
TIME_RELATIVE_TOLERANCE = 1e-10


def solve_plate(instance: PlateInstance, coarse: bool = False) -> "PlateSolution":
    """`coarse` lowers the elements' degree by one and doubles the time step."""
    return PlateSolution(instance, ELEMENT_DEGREE - coarse, compute_time_steps(instance, 2 if coarse else 1))


def _build_time_stepper(instance: PlateInstance, mesh: PlateMesh, degree: int, segment: int) -> TimeStepper:
    x, y, z = (
        SpectralElementAxis(mesh.compute_x_edges(segment), degree),
        SpectralElementAxis(mesh.y, degree),
        SpectralElementAxis(mesh.z, degree, dirichlet_low=True),
    )
    return TimeStepper(instance, (x, y, z))


class TemperatureSnapshot:
    """The field at one time."""

    def __init__(self, stepper: TimeStepper, state: ModalState) -> None:
        self.axes, self._amplitudes = stepper.axes, state.amplitudes
        self._ambient = stepper.instance.task.ambient

    def evaluate_on_grid(self, *coordinates: FloatArray) -> FloatArray:
        return self._expand_modes(
            [axis.evaluate_modes(positions) for axis, positions in zip(self.axes, coordinates, strict=True)]
        )

    def evaluate_at_points(self, points: FloatArray) -> FloatArray:
        (i, wx), (j, wy), (k, wz) = (
            axis.compute_stencil(points[:, column]) for column, axis in enumerate(self.axes)
        )
        stencil_values = self._nodal_values[i[:, :, None, None], j[:, None, :, None], k[:, None, None, :]]
        values: FloatArray = np.einsum(
            "pi,pi->p", np.einsum("pij,pj->pi", np.einsum("pijk,pk->pij", stencil_values, wz), wy), wx
        )
        return values

    @cached_property
    def _nodal_values(self) -> FloatArray:
        return self._expand_modes([axis.modes for axis in self.axes])

    def _expand_modes(self, modes: list[FloatArray]) -> FloatArray:
        values = self._amplitudes
        for axis in np.argsort([len(matrix) / matrix.shape[1] for matrix in modes]):
            values = np.moveaxis(np.tensordot(modes[axis], values, (1, axis)), 0, axis)
        return values + self._ambient


class PlateSolution:
    """Integrates lazily up to the requested time, and restarts from a checkpoint for an earlier time."""

    def __init__(self, instance: PlateInstance, degree: int, step_sizes: list[float]) -> None:
        mesh, self._step_sizes = PlateMesh(instance), step_sizes
        self._times = [0.0, *np.cumsum(step_sizes).tolist()]
        self._segments = [mesh.find_segment_index(time) for time in self._times]
        self._get_stepper = lru_cache(maxsize=1)(partial(_build_time_stepper, instance, mesh, degree))
        self._step = 0
        self._state = self._stepper.create_initial_state()
        checkpoint_count = max(2, MAX_CHECKPOINT_BYTES / (2 * self._state.amplitudes.nbytes))
        self._checkpoint_interval = max(10, int(len(step_sizes) / checkpoint_count))
        self._checkpoints = [self._state]
        self._snapshots: dict[float, TemperatureSnapshot] = {}

    @property
    def _stepper(self) -> TimeStepper:
        """The stepper for the mesh of the current state."""
        return self._get_stepper(self._segments[self._step])

    def evaluate_temperature(self, points: FloatArray) -> FloatArray:
        """Return K at `points` of x, y, z in mm and t in s."""
        rows = points.reshape(-1, 4)
        values = np.empty(len(rows))
        for time in np.unique(rows[:, TIME_COLUMN]).tolist():
            indices = np.flatnonzero(rows[:, TIME_COLUMN] == time)
            for block in np.array_split(indices, len(indices) // 4096 + 1):
                values[block] = self.get_snapshot(time).evaluate_at_points(rows[block])
        return values.reshape(points.shape[:-1])

    def evaluate_on_grid(self, x: FloatArray, y: FloatArray, z: FloatArray, time: float) -> FloatArray:
        return self.get_snapshot(float(time)).evaluate_on_grid(x, y, z)

    def get_snapshot(self, time: float) -> TemperatureSnapshot:
        snapshot = self._snapshots.pop(time) if time in self._snapshots else self._integrate_to_time(time)
        self._snapshots[time] = snapshot
        if len(self._snapshots) > SNAPSHOT_CACHE_SIZE:
            del self._snapshots[next(iter(self._snapshots))]
        return self._snapshots[time]

    def _integrate_to_time(self, time: float) -> TemperatureSnapshot:
        target_step = bisect_right(self._times, time * (1 + TIME_RELATIVE_TOLERANCE)) - 1
        checkpoint_index = min(target_step // self._checkpoint_interval, len(self._checkpoints) - 1)
        checkpoint_step = checkpoint_index * self._checkpoint_interval
        if not checkpoint_step <= self._step <= target_step:
            self._step, self._state = checkpoint_step, self._checkpoints[checkpoint_index]
        while self._step < target_step:
            self._advance_time_step()
        # Rounded, so that equal remainders hit the cache of integrator weights.
        remainder = float(f"{time - self._times[target_step]:.7g}")
        if remainder <= time * TIME_RELATIVE_TOLERANCE:
            return TemperatureSnapshot(self._stepper, self._state)
        return TemperatureSnapshot(self._stepper, self._stepper.advance_state(self._state, remainder))

    def _advance_time_step(self) -> None:
        stepper = self._stepper
        state = stepper.advance_state(self._state, self._step_sizes[self._step])
        self._step += 1
        self._state = state if self._stepper is stepper else self._stepper.remap_state(state, stepper.axes[0])
        if self._step == len(self._checkpoints) * self._checkpoint_interval:
            self._checkpoints.append(self._state)
