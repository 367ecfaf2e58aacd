"""The temperature of a half-space under a moving Gaussian beam, as a sum of instantaneous sources."""

import numpy as np

NODES, WEIGHTS = np.polynomial.legendre.leggauss(96)


def evaluate_gaussian(distance, variance):
    return np.exp(-(distance**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)


def compute_sources(instance, time):
    """Return each source's amplitude, x, horizontal variance and vertical variance, along a new last axis.

    The sources are the Gauss nodes in the square root of the age. The beam is off beyond the plate's end.
    """
    task, time = instance.task, np.asarray(time)[..., None]
    exit_time = (task.length - task.start_x) / instance.speed
    low, high = np.sqrt(np.maximum(time - exit_time, 0)), np.sqrt(time)
    root = np.maximum(low + (high - low) * (NODES + 1) / 2, 1e-12)
    energy = task.absorptivity * instance.power * root * (high - low) * WEIGHTS
    variance = 2 * instance.diffusivity * root**2
    source_x = instance.compute_beam_x(time - root**2)
    return 2 * energy / instance.volumetric_capacity, source_x, variance + task.radius**2 / 4, variance


def compute_temperature(instance, points):
    task, (x, y, z, time) = instance.task, np.moveaxis(points, -1, 0)
    amplitude, source_x, horizontal, vertical = compute_sources(instance, time)
    rise = amplitude * evaluate_gaussian(z[..., None] - task.thickness, vertical)
    rise *= evaluate_gaussian(np.hypot(x[..., None] - source_x, y[..., None] - task.track_y), horizontal)
    return task.ambient + (rise / np.sqrt(2 * np.pi * horizontal)).sum(axis=-1)


def compute_grid_temperature(instance, x, y, z, time):
    task = instance.task
    amplitude, source_x, horizontal, vertical = compute_sources(instance, time)
    along_x = amplitude * evaluate_gaussian(x[:, None] - source_x, horizontal)
    along_y = evaluate_gaussian(y[:, None] - task.track_y, horizontal)
    along_z = evaluate_gaussian(z[:, None] - task.thickness, vertical)
    return task.ambient + np.einsum("xs,ys,zs->xyz", along_x, along_y, along_z, optimize=True)
