"""A flow's training targets: points resampled from uniform pools in proportion to the squared residual."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from apps.engine.array_types import FloatArray, IndexArray
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.geometry.axes import Axis, Face
from apps.engine.sampling.flow_field import FlowLayout, FlowRegion
from apps.engine.sampling.forcing_contrast import compute_finite_magnitudes

FacesByTerm = Mapping[str, tuple[Face | None, ...]]
"""The faces on which each term's points lie; None denotes the interior."""
INTERIOR_ONLY: FacesByTerm = {INTERIOR_TERM_NAME: (None,)}
ROWS_PER_BLOCK = 65536


@dataclass(frozen=True)
class FlowHyperparameters:
    """Algorithm 1's J, G, M_res, B and K_flow, and the velocity network's width."""

    condition_count: int = 256
    pool_size: int = 8192
    target_count: int = 512
    batch_size: int = 1024
    steps: int = 4000
    width: int = 128


@dataclass(frozen=True)
class FlowTargets:
    rows: FloatArray
    region_indices: IndexArray


def build_flow_layout(axes: tuple[Axis, ...], faces_by_term: FacesByTerm) -> FlowLayout:
    """The flow transports the spatial `axes`, or the time axis if there are none."""
    regions = (
        FlowRegion(term, face.get_axis_index(axes), face.side) if face else FlowRegion(term)
        for term, faces in faces_by_term.items()
        for face in faces
    )
    return FlowLayout(len(axes), max(1, sum(axis.role == "space" for axis in axes)), tuple(regions))


def resample_flow_targets(
    residual: Callable[[FloatArray, str], FloatArray],
    axes: tuple[Axis, ...],
    layout: FlowLayout,
    config: FlowHyperparameters,
    rng: Generator,
) -> FlowTargets:
    """Sample `config.target_count` targets per condition and term, so that the parameters stay uniform."""
    parameter_columns = [column for column, axis in enumerate(axes) if axis.role == "parameter"]
    conditions = rng.random((config.condition_count, 1, len(parameter_columns)))
    block_count = min(len(conditions), 1 + len(conditions) * config.pool_size // ROWS_PER_BLOCK)
    rows, region_indices = [], []
    for term in dict.fromkeys(region.term for region in layout.regions):
        term_regions = np.flatnonzero([region.term == term for region in layout.regions])
        fixed_columns = [layout.regions[index].column for index in term_regions]
        areas = np.array([1 if column is None else 1 / axes[column].length for column in fixed_columns])
        for block in np.array_split(conditions, block_count):
            pools = rng.random((len(block), config.pool_size, len(axes)))
            pools[..., parameter_columns] = block
            faces = rng.choice(term_regions, pools.shape[:2], p=areas / areas.sum())
            points = layout.project_onto_faces(pools.reshape(-1, len(axes)), faces.ravel())
            scores = compute_finite_magnitudes(residual(points, term) ** 2)
            for pool, pool_faces, pool_scores in zip(pools, faces, scores.reshape(faces.shape), strict=True):
                probabilities = pool_scores / pool_scores.sum() if pool_scores.any() else None
                indices = rng.choice(config.pool_size, config.target_count, p=probabilities)
                rows.append(pool[indices])
                region_indices.append(pool_faces[indices])
    return FlowTargets(np.vstack(rows), np.concatenate(region_indices))
