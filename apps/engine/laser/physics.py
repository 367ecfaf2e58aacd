"""The plate's parameters, beam flux and surface losses, shared by all solvers. Units: mm, s, W, K."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.spec.plate_task import (
    MATERIAL_PROPERTIES,
    PLATE_PARAMETERS,
    MaterialSpec,
    PlateTask,
)

STEFAN_BOLTZMANN = 5.670374419e-8
PER_MM, PER_MM2, PER_MM3 = 1e-3, 1e-6, 1e-9

TemperatureField = Callable[[FloatArray], FloatArray]
"""Maps points x, y, z, t of shape (instances, n, 4) to temperatures of shape (instances, n)."""
GridTemperatureField = Callable[[FloatArray, FloatArray, FloatArray, float], FloatArray]
"""Maps the axes x, y and z and one time to temperatures on their tensor-product grid."""


@dataclass(frozen=True)
class PlateInstance:
    """A value for every parameter, in `PARAMETER_UNITS`. The parameter ranges of `task` are ignored."""

    task: PlateTask
    density: float
    heat_capacity: float
    conductivity: float
    power: float
    speed: float
    liquidus: float | None = None

    @classmethod
    def from_material(cls, task: PlateTask, material: MaterialSpec) -> "PlateInstance":
        material_values = {name: getattr(material, name) for name in PLATE_PARAMETERS}
        values = {
            name: sum(task.get_parameter_bounds(name)) / 2 if value is None else value
            for name, value in material_values.items()
        }
        return cls(task, liquidus=material.liquidus, **values)

    @property
    def fixed_task(self) -> PlateTask:
        """A copy of `task` with every parameter fixed to this instance's value."""
        return self.task.model_copy(update={name: float(value) for name, value in self.parameters.items()})

    @property
    def parameters(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in PLATE_PARAMETERS}

    @property
    def diffusivity(self) -> float:
        return float(compute_diffusivity(self.density, self.heat_capacity, self.conductivity))

    @property
    def volumetric_capacity(self) -> float:
        """J/(mm³ K)."""
        return self.density * self.heat_capacity * PER_MM3

    @property
    def skin_depth(self) -> float:
        """The diffusion length over the lesser of the dwell time and 1/30 of the scan; at most a radius."""
        dwell = self.task.radius / max(self.speed, 30 * self.task.radius / self.task.duration)
        return min(self.task.radius, float(np.sqrt(self.diffusivity * dwell)))

    def compute_beam_x(self, time: Any) -> Any:
        return self.task.start_x + self.speed * time

    def compute_laser_flux(self, x: FloatArray, y: FloatArray, time: FloatArray | float) -> FloatArray:
        squared_distance = (x - self.compute_beam_x(time)) ** 2 + (y - self.task.track_y) ** 2
        flux: FloatArray = compute_peak_flux(self.task, self.power) * np.exp(
            -2 * squared_distance / self.task.radius**2
        )
        return flux


def compute_diffusivity(density: Any, heat_capacity: Any, conductivity: Any) -> Any:
    """Return mm²/s. The arguments are numbers, arrays or symbols."""
    return conductivity / (density * heat_capacity) / PER_MM2


def compute_diffusivity_range(task: PlateTask) -> tuple[float, float]:
    density, heat_capacity, conductivity = (task.get_parameter_bounds(name) for name in MATERIAL_PROPERTIES)
    return (
        compute_diffusivity(density[1], heat_capacity[1], conductivity[0]),
        compute_diffusivity(density[0], heat_capacity[0], conductivity[1]),
    )


def compute_peak_flux(task: PlateTask, power: Any) -> Any:
    """Return the absorbed flux at the beam's centre, in W/mm²."""
    return 2 * task.absorptivity * power / (np.pi * task.radius**2)


def compute_rise_scale(task: PlateTask, power: Any, conductivity: Any) -> Any:
    """Return the steady temperature rise one beam radius from a point source of the absorbed power."""
    return task.absorptivity * power / (2 * np.pi * conductivity * PER_MM * task.radius)


def compute_surface_loss(task: PlateTask, temperature: Any) -> Any:
    """Return the convective and radiative flux at `temperature`, in W/mm²."""
    radiation = STEFAN_BOLTZMANN * task.emissivity * ((temperature**2) ** 2 - task.ambient**4)
    return (task.convection * (temperature - task.ambient) + radiation) * PER_MM2


def compute_surface_loss_derivative(task: PlateTask, temperature: FloatArray) -> FloatArray:
    return (task.convection + 4 * STEFAN_BOLTZMANN * task.emissivity * temperature * temperature**2) * PER_MM2


def find_extrapolated_parameters(task: PlateTask, parameters: dict[str, float]) -> list[str]:
    """Return the names of the `parameters` that are outside the bounds of `task`."""
    return [
        name
        for name, value in parameters.items()
        if not task.get_parameter_bounds(name)[0] <= value <= task.get_parameter_bounds(name)[1]
    ]


def stack_instance_attribute(instances: Sequence[PlateInstance], name: str) -> FloatArray:
    """Return the attribute `name` with shape (instances, 1). None becomes NaN."""
    return np.array([[getattr(instance, name)] for instance in instances], dtype=float)
