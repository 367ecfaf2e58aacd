"""Points on the faces of the unit box."""

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.geometry.axes import Axis, Face
from apps.engine.geometry.quasirandom import generate_sobol_points


def generate_even_face_points(axes: tuple[Axis, ...], face: Face, count: int) -> FloatArray:
    """Return `count` equispaced points, ends included, on a 1-D `face`; otherwise a fixed Sobol set."""
    if len(axes) == 2:
        return _embed_in_face(np.linspace(0, 1, count)[:, None], axes, face)
    return sample_sobol_in_region(axes, face, count, 0)


def sample_sobol_in_region(
    axes: tuple[Axis, ...], face: Face | None, count: int, seed: int | tuple[int, ...]
) -> FloatArray:
    """Return `count` Sobol points on `face`, or in the interior if `face` is None."""
    if face is None:
        return generate_sobol_points(count, len(axes), seed)
    return _embed_in_face(generate_sobol_points(count, len(axes) - 1, seed), axes, face)


def _embed_in_face(points: FloatArray, axes: tuple[Axis, ...], face: Face) -> FloatArray:
    return np.insert(points, face.get_axis_index(axes), face.side, axis=1)
