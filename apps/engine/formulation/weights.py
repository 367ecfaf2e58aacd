"""The layout of the flat weight vector: one matrix per layer, with the bias as its last row."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.formulation.formulation import NetworkLayer


def count_weights(layers: tuple[NetworkLayer, ...]) -> int:
    return sum((layer.input_count + 1) * layer.output_count for layer in layers)


def get_layer_matrices[Array: Any](layers: tuple[NetworkLayer, ...], weights: Array) -> list[Array]:
    """Return a view [..., input_count + 1, output_count] per layer of the last axis of `weights`."""
    views, start = [], 0
    for layer in layers:
        stop = start + (layer.input_count + 1) * layer.output_count
        shape = (*weights.shape[:-1], layer.input_count + 1, layer.output_count)
        views.append(weights[..., start:stop].reshape(shape))
        start = stop
    return views


def initialize_weights(layers: tuple[NetworkLayer, ...], seed: int) -> FloatArray:
    """Reproduce the initialization of `torch.nn.Linear` layers after `torch.manual_seed(seed)`."""
    rng = np.random.RandomState(seed % 2**32)

    def sample_uniform(fan_in: int, *shape: int) -> FloatArray:
        fractions = (rng.randint(2**32, size=shape, dtype=np.uint32) & 0xFFFFFF) / 2**24
        return (2 * fractions - 1) / np.sqrt(fan_in)

    weights = np.empty(count_weights(layers))
    for layer, matrix in zip(layers, get_layer_matrices(layers, weights), strict=True):
        blocks = [
            (sample_uniform(fan_in, fan_out, fan_in).T, sample_uniform(fan_in, fan_out))
            for fan_in, fan_out in layer.blocks
        ]
        matrix[:-1] = _build_block_diagonal(block_weights for block_weights, _ in blocks)
        matrix[-1] = np.concatenate([biases for _, biases in blocks])
    return weights


def _build_block_diagonal(blocks: Iterable[FloatArray]) -> FloatArray:
    from scipy.linalg import block_diag  # Slow to import, and validating a spec does not need it.

    return np.asarray(block_diag(*blocks))


def build_connection_mask(layers: tuple[NetworkLayer, ...]) -> FloatArray:
    """Return 1 for each trainable weight, and 0 for each entry outside the diagonal blocks."""
    mask = np.ones(count_weights(layers))
    for layer, matrix in zip(layers, get_layer_matrices(layers, mask), strict=True):
        matrix[:-1] = _build_block_diagonal(map(np.ones, layer.blocks))
    return mask
