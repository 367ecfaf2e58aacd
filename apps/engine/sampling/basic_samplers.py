"""The samplers that every recipe uses."""

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.serialization import ArrayField
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME, Formulation, LossTerm
from apps.engine.geometry.face_points import generate_even_face_points, sample_sobol_in_region
from apps.engine.sampling.protocols import PointSampler, SampledPoints, SamplingRequest

BOUNDARY_LAYER_FRACTION = 0.4


class FixedSampler(PointSampler):
    """The same interior points at every step."""

    tag = "fixed"

    points: ArrayField

    def sample_points(self, request: SamplingRequest) -> SampledPoints:
        return SampledPoints({INTERIOR_TERM_NAME: np.tile(self.points, (request.batch_count, 1))})


class FreshSobolSampler(PointSampler):
    tag = "fresh-sobol"

    def sample_points(self, request: SamplingRequest) -> SampledPoints:
        count = request.batch_count * request.point_counts[INTERIOR_TERM_NAME]
        points = _sample_sobol_points(request, request.formulation.terms[0], count, stream=0)
        return SampledPoints({INTERIOR_TERM_NAME: points})


class FreshResidualSampler(PointSampler):
    """Half of each batch is Sobol points; half is drawn from a new pool in proportion to the residual."""

    tag = "fresh-residual"

    def sample_points(self, request: SamplingRequest) -> SampledPoints:
        # A face that is a single point is not resampled.
        interior, *conditions = request.formulation.terms
        terms = [interior, *(term for term in conditions if request.point_counts.get(term.name, 0) > 1)]
        return SampledPoints({term.name: _sample_term_by_residual(request, term) for term in terms})


def sample_face_points(request: SamplingRequest, term: LossTerm) -> FloatArray:
    """The default points of a penalty: one evenly spaced set under `paper`, otherwise new Sobol points."""
    if term.face is None:
        raise ValueError(f'The sampler returned no points for the term "{term.name}".')
    if request.training.recipe == "paper":
        points = generate_even_face_points(request.formulation.axes, term.face, term.point_count)
        return np.tile(points, (request.batch_count, 1))
    return _sample_sobol_points(request, term, request.batch_count * term.point_count, stream=0)


def _derive_seed(request: SamplingRequest, term: LossTerm, stream: int) -> tuple[int, ...]:
    return request.seed, request.step, list(request.point_counts).index(term.name), stream


def _sample_sobol_points(request: SamplingRequest, term: LossTerm, count: int, stream: int) -> FloatArray:
    seed = _derive_seed(request, term, stream)
    return sample_sobol_in_region(request.formulation.axes, term.face, count, seed)


def _sample_term_by_residual(request: SamplingRequest, term: LossTerm) -> FloatArray:
    count, batch_count = request.point_counts[term.name], request.batch_count
    adaptive_count = count // 2
    pool_size = max(request.training.pool // (8 if term.face else 1), count)
    pool = _sample_sobol_points(request, term, pool_size, stream=1)
    residual = request.evaluator.compute_residual(pool, term.name)
    scores = np.nan_to_num(np.abs(residual), nan=0.0, posinf=0.0) + 1e-300
    rng = np.random.default_rng(_derive_seed(request, term, stream=2))
    # Systematic resampling: each batch follows the scores closely, where independent draws would cluster.
    thresholds = (np.arange(adaptive_count) + rng.random((batch_count, 1))) / adaptive_count * scores.sum()
    selected = pool[np.searchsorted(np.cumsum(scores), thresholds).clip(max=len(pool) - 1)]
    # Jitter keeps the points distinct, though the pool is reused. They are reflected back into the box.
    is_free = np.ptp(pool, axis=0) > 0
    jittered = selected + is_free * (rng.random(selected.shape) - 0.5) * len(pool) ** (-1 / is_free.sum())
    sobol = _sample_sobol_points(request, term, batch_count * (count - adaptive_count), stream=0)
    halves = [sobol.reshape(batch_count, count - adaptive_count, -1), 1 - np.abs(1 - np.abs(jittered))]
    points = np.concatenate(halves, axis=1).reshape(batch_count * count, -1)
    return _move_into_boundary_layers(request.formulation, term, points, rng)


def _move_into_boundary_layers(
    formulation: Formulation, term: LossTerm, points: FloatArray, rng: np.random.Generator
) -> FloatArray:
    layers = formulation.boundary_layers
    for face, thickness in layers:
        if term.face is None or term.face.axis != face.axis:
            moved = rng.random(len(points)) < BOUNDARY_LAYER_FRACTION / len(layers)
            depths = thickness * rng.random(moved.sum())
            points[moved, face.get_axis_index(formulation.axes)] = np.abs(face.side - depths)
    return points
