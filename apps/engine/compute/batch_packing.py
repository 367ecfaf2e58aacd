"""Packing points into the one flat buffer from which the kernel reads a step's data."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby

from torch import Tensor

from apps.engine.array_types import FloatArray
from apps.engine.compute.jets import JetBuffer, PointSegment
from apps.engine.compute.tensor_arithmetic import evaluate_lowered_term
from apps.engine.formulation.formulation import Formulation, LossTerm, NetworkLayer
from apps.engine.formulation.lowering import LoweredTerm, lower_term

POINTS_PER_CHUNK = {"cpu": 8192, "cuda": 131072}
"""Sized to fit a CPU's cache, and to amortize a GPU's kernel launches."""


@dataclass(frozen=True)
class KernelLayout:
    """The kernel's dimensions. Networks with equal layouts can share a batch, even across tasks."""

    layers: tuple[NetworkLayer, ...]
    segments: tuple[PointSegment, ...]

    @cached_property
    def point_count(self) -> int:
        return sum(segment.point_count for segment in self.segments)

    @cached_property
    def row_count(self) -> int:
        return sum(segment.point_count * segment.signature.channel_count for segment in self.segments)

    @cached_property
    def _section_sizes(self) -> list[int]:
        coefficients = (s.point_count * s.signature.coefficient_count for s in self.segments)
        return [self.row_count * self.layers[0].input_count, self.point_count, *coefficients]

    @property
    def buffer_size(self) -> int:
        return sum(self._section_sizes)

    def split_buffer(self, data: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Views of `data` [network, buffer_size]: inputs, point weights, and each segment's coefficients."""
        inputs, point_weights, *blocks = data.split(self._section_sizes, dim=1)
        coefficients = [
            block.unflatten(1, (-1, segment.point_count))
            for block, segment in zip(blocks, self.segments, strict=True)
        ]
        return inputs.unflatten(1, (self.row_count, -1)), point_weights, coefficients


class BatchPacker:
    """Concatenates `terms` of a formulation. Adjacent terms with one signature share a segment."""

    def __init__(self, formulation: Formulation, terms: tuple[LossTerm, ...]) -> None:
        self.terms = terms
        lowered = [(term, lower_term(formulation, term.residual, term.normal)) for term in terms]
        self._groups = [list(group) for _, group in groupby(lowered, key=lambda pair: pair[1].signature)]
        segments = (
            PointSegment(group[0][1].signature, sum(term.point_count for term, _ in group))
            for group in self._groups
        )
        self.layout = KernelLayout(formulation.layers, tuple(segments))

    def pack_points(
        self, points: dict[str, FloatArray], weights: dict[str, FloatArray], data: Tensor
    ) -> None:
        """Fill `data` [batch, buffer_size] from each term's batches of `points` and optional `weights`."""
        inputs, point_weights, coefficients = self.layout.split_buffer(data)
        weight_views = iter(point_weights.split([term.point_count for term in self.terms], dim=1))
        channels = JetBuffer(inputs, self.layout.segments).channels
        for group, segment_channels, segment_data in zip(self._groups, channels, coefficients, strict=True):
            start = 0
            for term, lowered in group:
                span = slice(start, start + term.point_count)
                batches = points[term.name].reshape(len(data), term.point_count, -1)
                views = [view[:, span].mT for view in segment_channels]
                _fill_views(lowered, batches, [*views, segment_data[:, :, span]])
                term_weights = next(weight_views).fill_(term.weight / term.point_count)
                if term.name in weights:
                    term_weights.mul_(term_weights.new_tensor(weights[term.name]).view_as(term_weights))
                start = span.stop


get_batch_packer = lru_cache(maxsize=256)(BatchPacker)
"""Networks of one task get the same packer, so their points are packed together."""


def _fill_views(lowered: LoweredTerm, batches: FloatArray, views: list[Tensor]) -> None:
    """Evaluate `lowered.expressions` into consecutive `views`, each [batch, expression, point]."""
    batch_count, point_count, axis_count = batches.shape
    device, expression_counts = views[0].device, [view.shape[1] for view in views]
    chunk_size = POINTS_PER_CHUNK[device.type]
    batches_per_chunk = max(1, chunk_size // point_count)
    for first_batch in range(0, batch_count, batches_per_chunk):
        batch_span = slice(first_batch, first_batch + batches_per_chunk)
        for first_point in range(0, point_count, chunk_size):
            point_span = slice(first_point, first_point + chunk_size)
            chunk = batches[batch_span, point_span]
            values = evaluate_lowered_term(lowered, chunk.reshape(-1, axis_count), device)
            parts = values.unflatten(1, chunk.shape[:2]).swapaxes(0, 1).split(expression_counts, dim=1)
            for view, part in zip(views, parts, strict=True):
                view[batch_span, :, point_span] = part
