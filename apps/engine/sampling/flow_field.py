"""Sampling from a trained conditional flow, in NumPy.

The flow is defined in probit coordinates, where the uniform source is a standard normal. Every path
therefore ends inside the unit box, and no point needs clamping.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from apps.engine.array_types import FloatArray, IndexArray
from apps.engine.execution.records import ArrayRecord, JsonObject, NamedArrays

Float32Array = NDArray[np.float32]
DenseLayers = list[tuple[Float32Array, Float32Array]]
TIME_EMBEDDING_SIZE = 32
EULER_STEPS = 10
FLOW_TIMES = 1 - np.linspace(1, 0, EULER_STEPS + 1, dtype=np.float32) ** 2
"""Steps shorten toward the end, where uniform steps would make a sharp density a third too narrow."""
ROWS_PER_BLOCK = 1024
"""Rows integrated at once, so that the activations stay in the cache."""


@dataclass(frozen=True)
class FlowRegion:
    """A region with a separate density: the interior or one face of a loss term."""

    term: str
    column: int | None = None
    side: int = 0
    """The fixed value of `column` on a face."""


@dataclass(frozen=True)
class FlowLayout:
    """The flow transports a row's first `state_size` columns, conditioned on the others and the region."""

    column_count: int
    state_size: int
    regions: tuple[FlowRegion, ...]

    def to_dict(self) -> JsonObject:
        """Stored flows use these keys."""
        regions = [[region.term, region.column, region.side] for region in self.regions]
        return {"columns": self.column_count, "moved": self.state_size, "groups": regions}

    @classmethod
    def from_dict(cls, data: JsonObject) -> "FlowLayout":
        return cls(data["columns"], data["moved"], tuple(FlowRegion(*region) for region in data["groups"]))

    def build_free_column_mask(self, region_indices: IndexArray) -> Float32Array:
        """Return 1 for each transported column that the row's region does not fix, else 0."""
        table = [[column != region.column for column in range(self.state_size)] for region in self.regions]
        return np.array(table, np.float32)[region_indices]

    def build_context_features(self, conditions: FloatArray, region_indices: IndexArray) -> Float32Array:
        one_hot_regions = np.eye(len(self.regions), dtype=np.float32)[region_indices]
        return np.hstack([standardize_conditions(conditions), one_hot_regions])

    def project_onto_faces(self, rows: FloatArray, region_indices: IndexArray) -> FloatArray:
        """Project `rows` onto the faces of their regions, in place."""
        for index, region in enumerate(self.regions):
            if region.column is not None:
                rows[..., region_indices == index, region.column] = region.side
        return rows


def standardize_conditions(conditions: FloatArray) -> Float32Array:
    """Scale `conditions` to unit variance. A column of ones keeps an unconditional input non-empty."""
    return np.hstack([np.ones((len(conditions), 1)), (conditions - 0.5) * 12**0.5]).astype(np.float32)


def apply_probit(unit_points: FloatArray) -> Float32Array:
    from scipy.special import ndtri

    return ndtri(np.clip(unit_points, 1e-6, 1 - 1e-6)).astype(np.float32)


def embed_flow_time(flow_time: Float32Array) -> Float32Array:
    angles = flow_time[:, None] * np.geomspace(1, 30, TIME_EMBEDDING_SIZE // 2, dtype=np.float32)
    return np.hstack([np.sin(angles), np.cos(angles)])


def _extract_layers(arrays: NamedArrays, name: str) -> DenseLayers:
    count = sum(key.startswith(f"{name}/weight") for key in arrays)
    return [(arrays[f"{name}/weight{index}"], arrays[f"{name}/bias{index}"]) for index in range(count)]


def _apply_remaining_layers(values: Float32Array, layers: DenseLayers) -> Float32Array:
    """Apply `layers` to the first layer's output `values`. SiLU(v) = h + h tanh(h), with h = v / 2."""
    for weight, bias in layers:
        values *= 0.5
        gated = np.tanh(values)
        gated *= values
        gated += values
        values = gated @ weight
        values += bias
    return values


class ConditionalFlow:
    def __init__(self, record: ArrayRecord) -> None:
        self.layout = FlowLayout.from_dict(record.attributes["layout"])
        self._velocity = _extract_layers(record.arrays, "velocity")
        self._region_classifier = _extract_layers(record.arrays, "chooser")

    def sample_points(self, term: str, conditions: FloatArray, rng: Generator) -> FloatArray:
        """Sample one unit-box point of `term` for each row of `conditions`."""
        blocks = np.array_split(conditions, len(conditions) // ROWS_PER_BLOCK + 1)
        parts = [self._build_rows(*self._integrate_paths(term, block, rng), block, -1) for block in blocks]
        return np.vstack(parts)

    def compute_trajectories(self, term: str, conditions: FloatArray, rng: Generator) -> FloatArray:
        """Return the points at the source and after each Euler step, shaped (steps + 1, rows, columns)."""
        paths, region_indices = self._integrate_paths(term, conditions, rng)
        steps = range(len(paths))
        return np.stack([self._build_rows(paths, region_indices, conditions, step) for step in steps])

    def _build_rows(
        self, paths: list[Float32Array], region_indices: IndexArray, conditions: FloatArray, step: int
    ) -> FloatArray:
        from scipy.special import ndtr

        rows = np.hstack([ndtr(paths[step].astype(np.float64)), conditions])
        return self.layout.project_onto_faces(rows, region_indices)

    def _sample_regions(self, term: str, conditions: FloatArray, rng: Generator) -> IndexArray:
        """Sample a region index for each condition, by the region's fraction of the squared residual."""
        term_regions = np.flatnonzero([region.term == term for region in self.layout.regions])
        (weight, bias), *rest = self._region_classifier
        hidden = standardize_conditions(conditions) @ weight + bias
        logits = _apply_remaining_layers(hidden, rest)[:, term_regions]
        return term_regions.take((logits + rng.gumbel(size=logits.shape)).argmax(axis=1))

    def _integrate_paths(
        self, term: str, conditions: FloatArray, rng: Generator
    ) -> tuple[list[Float32Array], IndexArray]:
        layout, region_indices = self.layout, self._sample_regions(term, conditions, rng)
        (weight, bias), *rest = self._velocity
        boundaries = [layout.state_size, layout.state_size + TIME_EMBEDDING_SIZE]
        position_weight, time_weight, context_weight = np.split(weight, boundaries)
        context_term = layout.build_context_features(conditions, region_indices) @ context_weight + bias
        free_mask = layout.build_free_column_mask(region_indices)
        paths = [rng.standard_normal(free_mask.shape, np.float32) * free_mask]
        time_terms = embed_flow_time(FLOW_TIMES[:-1]) @ time_weight
        for time_term, step_size in zip(time_terms, np.diff(FLOW_TIMES), strict=True):
            hidden = paths[-1] @ position_weight
            hidden += context_term
            hidden += time_term
            paths.append(paths[-1] + _apply_remaining_layers(hidden, rest) * free_mask * step_size)
        return paths, region_indices
