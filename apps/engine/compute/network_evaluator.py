"""Evaluating a network's solution and residuals with the kernel."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from apps.engine.array_types import FloatArray
from apps.engine.compute.batch_packing import get_batch_packer
from apps.engine.compute.loss import BatchLoss
from apps.engine.formulas.symbols import U
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME, Formulation, LossTerm
from apps.engine.geometry.face_points import generate_even_face_points

POINTS_PER_CHUNK = {"cpu": 512, "cuda": 32768}
_get_cached_loss = lru_cache(maxsize=12)(BatchLoss)


@dataclass(frozen=True)
class KernelNetworkEvaluator:
    formulation: Formulation
    weights: Tensor

    def predict_solution(self, points: FloatArray) -> FloatArray:
        return self._evaluate_term(LossTerm("solution", U, 0), points)

    def compute_residual(self, points: FloatArray, term: str = INTERIOR_TERM_NAME) -> FloatArray:
        terms_by_name = {loss_term.name: loss_term for loss_term in self.formulation.terms}
        return self._evaluate_term(terms_by_name[term], points)

    def compute_condition_loss(self) -> float:
        axes = self.formulation.axes
        residuals = [
            self._evaluate_term(term, generate_even_face_points(axes, term.face, term.point_count))
            for term in self.formulation.terms
            if term.face
        ]
        return float(np.mean(np.square(np.concatenate(residuals)))) if residuals else 0.0

    def _evaluate_term(self, term: LossTerm, points: FloatArray) -> FloatArray:
        if not len(points):
            return np.empty(0)
        # Power-of-two sizes let buffers be reused. The last batch is padded with repeated points.
        batch_size = min(POINTS_PER_CHUNK[self.weights.device.type], 1 << (len(points) - 1).bit_length())
        batch_count = -(-len(points) // batch_size)
        packer = get_batch_packer(self.formulation, (replace(term, point_count=batch_size),))
        loss = _get_cached_loss(packer.layout, 1, self.weights.dtype, str(self.weights.device))
        loss.weights.copy_(self.weights)
        data = self.weights.new_empty(batch_count, packer.layout.buffer_size)
        values = self.weights.new_empty(batch_count, batch_size)
        padded_points = np.resize(points, (batch_count * batch_size, points.shape[1]))
        packer.pack_points({term.name: padded_points}, {}, data)
        for batch, out in zip(data, values, strict=True):
            loss.data.copy_(batch)
            loss.forward()
            out.copy_(loss.residuals[0])
        return values.flatten()[: len(points)].to("cpu", torch.float64).numpy()
