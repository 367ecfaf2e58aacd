"""The fraction of the beam's power that falls on the plate, and the checks on it before queuing.

These checks are not part of the spec's validation, because a stored experiment must always load.
"""

import math

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.number_format import format_percentage
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.plate_experiment import PlateExperiment
from apps.engine.spec.plate_task import BEAM_CUTOFF_RADII, PlateTask

MIN_COVERAGE_FRACTION = 0.1
"""A smaller fraction of the power on the plate indicates a mistyped position or unit."""
COVERAGE_WARNING_FRACTION = 0.95


def compute_axis_fraction(centre: FloatArray | float, length: float, radius: float) -> FloatArray:
    """The fraction of a Gaussian beam at `centre` that lies in [0, length] along one axis."""
    erf, scale = np.vectorize(math.erf), math.sqrt(2) / radius
    fraction: FloatArray = (erf((length - centre) * scale) + erf(centre * scale)) / 2
    return fraction


def compute_mean_fraction(task: PlateTask, speed: float) -> float:
    """The fraction of the beam's power that falls on the plate, averaged over the scan."""
    y_fraction = compute_axis_fraction(task.track_y, task.width, task.radius)
    distance, cutoff = speed * task.duration, BEAM_CUTOFF_RADII * task.radius
    end_x = task.start_x + distance
    if end_x == task.start_x:
        return float(y_fraction * compute_axis_fraction(task.start_x, task.length, task.radius))
    # Sample only where the beam overlaps the plate, which may be a small part of the scan.
    first, last = np.clip([task.start_x, end_x], -cutoff, task.length + cutoff)
    centres = first + (last - first) * (np.arange(1000) + 0.5) / 1000
    x_fraction = compute_axis_fraction(centres, task.length, task.radius).mean()
    return float(y_fraction * x_fraction * (last - first) / (end_x - task.start_x))


def check_coverage(experiment: PlateExperiment) -> list[str]:
    """Raise `InputValidationError` if the beam misses the plate. Return a warning for partial coverage."""
    task = experiment.task
    if errors := _find_cross_section_errors(task):
        raise InputValidationError(errors)
    speeds = [("task.start_x", speed) for speed in task.get_parameter_bounds("speed")]
    for index, material in enumerate(experiment.materials):
        if material.speed is not None:
            speeds.append((f"materials.{index}.speed", material.speed))
    for path, speed in speeds:
        if message := _find_track_error(task, speed):
            raise InputValidationError({path: message})
    fraction, speed = min((compute_mean_fraction(task, speed), speed) for _, speed in speeds)
    if fraction >= COVERAGE_WARNING_FRACTION:
        return []
    return [f"At {speed:g} mm/s, {format_percentage(fraction, 2)} of the scan's energy falls on the plate."]


def _find_cross_section_errors(task: PlateTask) -> dict[str, str]:
    if not 0 <= task.track_y <= task.width:
        fraction = float(compute_axis_fraction(task.track_y, task.width, task.radius))
        return {
            "task.start_y": f"The track at y = {task.track_y:g} mm is off the plate, which gets at most "
            f"{format_percentage(fraction, 2)} of the power. Give y from 0 to {task.width:g} mm."
        }
    y_fraction = compute_axis_fraction(task.track_y, task.width, task.radius)
    fraction = float(y_fraction * compute_axis_fraction(task.length / 2, task.length, task.radius))
    if fraction < MIN_COVERAGE_FRACTION:
        return {
            "task.radius": f"A beam of radius {task.radius:g} mm puts at most "
            f"{format_percentage(fraction, 2)} of its power on a plate of {task.length:g} x {task.width:g} "
            "mm. Check that radius, length and width are in mm."
        }
    return {}


def _find_track_error(task: PlateTask, speed: float) -> str | None:
    end_x = task.start_x + speed * task.duration
    first, last = task.compute_track_extent(speed)
    is_off_plate = first == last if speed else not 0 <= task.start_x <= task.length
    fraction = compute_mean_fraction(task, speed)
    # A beam that crosses half of the plate and then leaves it is a valid study of cooling.
    is_grazing = fraction < MIN_COVERAGE_FRACTION and last - first < task.length / 2
    if not (is_off_plate or is_grazing):
        return None
    return (
        f"At {speed:g} mm/s the beam's centre runs from x = {task.start_x:g} to {end_x:g} mm, and the plate "
        f"from 0 to {task.length:g} mm. It gets only {format_percentage(fraction, 2)} of the scan's energy. "
        "Change the start, the speed or the duration."
    )
