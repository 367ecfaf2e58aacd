"""One time step of the reference solver.

An exponential integrator for the modal amplitudes a, with c da/dt = -c r a + f, where c is the volumetric
capacity, r the decay rate and f the boundary flux. For f linear over a step h, and with s = r h:

    a(h) = exp(-s) a(0) + (h / c) ((m - w) f(0) + w f(h)),    m = (1 - exp(-s)) / s,    w = (1 - m) / s

The surface losses in f(h) are implicit, so that radiation is stable at any temperature.
"""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.laser.columns import Z_COLUMN
from apps.engine.laser.physics import PlateInstance, compute_surface_loss, compute_surface_loss_derivative
from apps.engine.laser.spectral_elements import SpectralElementAxis

NEWTON_RELATIVE_TOLERANCE = 1e-4
"""Relative to the absolute temperature of a face."""
MAX_NEWTON_ITERATIONS = 50


@dataclass(frozen=True)
class ModalState:
    time: float
    amplitudes: FloatArray
    """The modal coefficients of the temperature rise."""
    forcing: FloatArray
    """The modal coefficients of the boundary fluxes."""
    faces: tuple[FloatArray, ...]
    """Nodal temperatures of the two ends, the two sides and the top, each of shape (faces, n, m)."""


@dataclass(frozen=True)
class IntegratorWeights:
    decay: FloatArray
    start_flux: FloatArray
    end_flux: FloatArray
    responses: tuple[FloatArray, ...]
    """Per axis and tangential mode: the rise on the axis's faces per unit of end-of-step flux."""


def _compute_integrator_weights(
    rates: FloatArray, face_modes: tuple[FloatArray, ...], capacity: float, step_size: float
) -> IntegratorWeights:
    exponent = np.maximum(rates * step_size, 1e-7)
    decayed_fraction = -np.expm1(-exponent)
    mean = decayed_fraction / exponent
    end_weight, gain = (1 - mean) / exponent, step_size / capacity
    responses = tuple(
        gain * np.tensordot(ends**2, end_weight, (1, axis)) for axis, ends in enumerate(face_modes)
    )
    return IntegratorWeights(1 - decayed_fraction, gain * (mean - end_weight), gain * end_weight, responses)


class TimeStepper:
    def __init__(
        self,
        instance: PlateInstance,
        axes: tuple[SpectralElementAxis, SpectralElementAxis, SpectralElementAxis],
    ) -> None:
        self.instance, self.axes = instance, axes
        x, y, z = axes
        eigenvalues = x.eigenvalues[:, None, None] + y.eigenvalues[:, None] + z.eigenvalues
        self._decay_rates = instance.diffusivity * eigenvalues
        self._face_modes = x.modes[[0, -1]], y.modes[[0, -1]], z.modes[[-1]]
        self._tangent_axes = (y, z), (x, z), (x, y)
        arguments = self._decay_rates, self._face_modes, instance.volumetric_capacity
        self._get_weights = lru_cache(maxsize=3)(partial(_compute_integrator_weights, *arguments))

    def create_initial_state(self) -> ModalState:
        faces = tuple(
            np.full((len(ends), len(first.nodes), len(second.nodes)), self.instance.task.ambient)
            for ends, (first, second) in zip(self._face_modes, self._tangent_axes, strict=True)
        )
        return self._build_state(0.0, np.zeros(self._decay_rates.shape), faces)

    def remap_state(self, state: ModalState, source_axis: SpectralElementAxis) -> ModalState:
        """Interpolate `state` from the x axis `source_axis` to this stepper's x axis."""
        x, (ends, sides, top) = self.axes[0], state.faces
        modes = source_axis.evaluate_modes(x.nodes)
        to_nodes = modes @ source_axis.projection
        amplitudes = np.tensordot(x.projection @ modes, state.amplitudes, 1)
        return self._build_state(state.time, amplitudes, (ends, to_nodes @ sides, to_nodes @ top))

    def _build_state(self, time: float, amplitudes: FloatArray, faces: tuple[FloatArray, ...]) -> ModalState:
        fluxes = []
        for axis, temperature in enumerate(faces):
            loss = compute_surface_loss(self.instance.task, temperature)
            fluxes.append(self._project_onto_modes(axis, self._compute_face_laser_flux(axis, time) - loss))
        return ModalState(time, amplitudes, self._assemble_modal_forcing(fluxes), faces)

    def advance_state(self, state: ModalState, step_size: float) -> ModalState:
        weights, time = self._get_weights(step_size), state.time + step_size
        amplitudes = weights.decay * state.amplitudes
        amplitudes += weights.start_flux * state.forcing
        ends, sides, top = self._face_modes
        explicit_part = (
            np.tensordot(ends, amplitudes, 1),
            (sides @ amplitudes).swapaxes(0, 1),
            np.tensordot(amplitudes, top[0], 1)[None],
        )
        solutions = [
            self._solve_face_temperatures(
                axis, explicit_part[axis], weights.responses[axis], state.faces[axis], time
            )
            for axis in range(3)
        ]
        forcing = self._assemble_modal_forcing([flux for _, flux in solutions])
        amplitudes += weights.end_flux * forcing
        return ModalState(time, amplitudes, forcing, tuple(temperature for temperature, _ in solutions))

    def _compute_face_laser_flux(self, axis: int, time: float) -> FloatArray | float:
        x, y, _ = self.axes
        return self.instance.compute_laser_flux(x.nodes[:, None], y.nodes, time) if axis == Z_COLUMN else 0.0

    def _project_onto_modes(self, axis: int, values: FloatArray) -> FloatArray:
        first, second = self._tangent_axes[axis]
        return first.projection @ values @ second.projection.T

    def _solve_face_temperatures(
        self, axis: int, explicit_part: FloatArray, response: FloatArray, temperature: FloatArray, time: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the face temperatures and modal fluxes at `time`, by Newton with a diagonal Jacobian."""
        task, laser = self.instance.task, self._compute_face_laser_flux(axis, time)
        first, second = self._tangent_axes[axis]
        for _ in range(MAX_NEWTON_ITERATIONS):
            flux = self._project_onto_modes(axis, laser - compute_surface_loss(task, temperature))
            rise = first.modes @ (explicit_part + response * flux) @ second.modes.T
            jacobian = 1 + response.max() * compute_surface_loss_derivative(task, temperature)
            change = (task.ambient + rise - temperature) / jacobian
            temperature = np.clip(temperature + change, temperature / 2, temperature * 2)
            if np.abs(change / temperature).max() < NEWTON_RELATIVE_TOLERANCE:
                break
        return temperature, flux

    def _assemble_modal_forcing(self, fluxes: list[FloatArray]) -> FloatArray:
        (ends, sides, top), (x_mode_count, _, z_mode_count) = self._face_modes, self._decay_rates.shape
        # The sides and the top share one matrix product per x mode.
        left = np.concatenate([np.tile(sides.T, (x_mode_count, 1, 1)), fluxes[2][0, :, :, None]], axis=2)
        right = np.concatenate(
            [fluxes[1].swapaxes(0, 1), np.broadcast_to(top, (x_mode_count, 1, z_mode_count))], axis=1
        )
        forcing: FloatArray = left @ right
        forcing += np.tensordot(ends.T, fluxes[0], 1)
        return forcing
