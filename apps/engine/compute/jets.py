"""The derivative kernel: values and derivatives pass through the network as rows of one matrix.

Every buffer is [network, row, width]. The rows are the values at all points, then, for each segment of
the points, its first derivatives and its curvatures. A layer is then one product for any equation:

    Z = X W, plus the bias b in the value rows.

The backward pass is written by hand, in place. With A* the adjoint dL/dA of A:

    X* = Z* W^T,    W* = X^T Z*,    b* = the sum of Z* over the value rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from apps.engine.compute.matrix_products import bind_matrix_product
from apps.engine.formulation.formulation import NetworkLayer
from apps.engine.formulation.lowering import TermSignature
from apps.engine.formulation.weights import get_layer_matrices


@dataclass(frozen=True)
class PointSegment:
    """Consecutive points that carry the same channels."""

    signature: TermSignature
    point_count: int


PointSegments = tuple[PointSegment, ...]


class JetBuffer:
    """A tensor [network, row, width] and precomputed views of it."""

    def __init__(self, tensor: Tensor, segments: PointSegments) -> None:
        self.tensor = tensor
        counts = [segment.point_count for segment in segments]
        block_sizes = [(segment.signature.channel_count - 1) * segment.point_count for segment in segments]
        self.values, *blocks = tensor.split([sum(counts), *block_sizes], dim=1)
        self.derivatives = [block.unflatten(1, (-1, n)) for block, n in zip(blocks, counts, strict=True)]
        """For each segment, [network, channel, point, width] without the value."""
        self.channels = [
            (values, *derivatives.unbind(1))
            for values, derivatives in zip(self.values.split(counts, dim=1), self.derivatives, strict=True)
        ]
        """For each segment, [network, point, width] for each channel."""


class _TanhActivation:
    """tanh on jets, in place. The channels are the value, the directions i and j, and the curvatures c.

    With s = 1 - y^2, and Q_c the sum of w z_i z_j over the entries (i, j, w) of curvature c:

        y = tanh z,    y_i = s z_i,    y_c = s (z_c - 2 y Q_c).

    Since ds/dz = -2 y s, the adjoints are as follows, where k ranges over directions and curvatures:

        z*   = s y* - 2 y sum_k y_k y_k* - 2 s^2 sum_c Q_c y_c*
        z_i* = s y_i* - 2 y sum_c (s dQ_c/dz_i) y_c*
        z_c* = s y_c*

    An entry (i, j, w) adds w y_j to s dQ_c/dz_i and w y_i to s dQ_c/dz_j, so the inputs z need not be kept.
    """

    def __init__(self, jet: JetBuffer, adjoint: JetBuffer, segments: PointSegments, scratch: Tensor) -> None:
        self.jet, self.adjoint = jet, adjoint
        self.one, self.minus_one = jet.tensor.new_ones(()), -jet.tensor.new_ones(())
        self.slope = torch.empty_like(jet.values)
        ends = accumulate(segment.point_count for segment in segments)
        self.segment_buffers = []
        for index, (segment, end) in enumerate(zip(segments, ends, strict=True)):
            if segment.signature.direction_count:
                s = self.slope[:, end - segment.point_count : end]
                q = [torch.empty_like(s) for _ in segment.signature.curvatures]
                temporary = scratch[:, : s[0].numel()].view_as(s)
                self.segment_buffers.append((index, segment.signature, s, s.unsqueeze(1), q, temporary))

    def forward(self) -> None:
        # tanh z = 2 sigmoid(2 z) - 1, which takes half the time on a CPU.
        y = self.jet.values
        torch.add(self.minus_one, y.add_(y).sigmoid_(), alpha=2, out=y)
        torch.addcmul(self.one, y, y, value=-1, out=self.slope)
        for index, signature, _, s_broadcast, q, _ in self.segment_buffers:
            y, *z = self.jet.channels[index]
            curvature_channels = z[signature.direction_count :]
            for curvature, q_c, z_c in zip(signature.curvatures, q, curvature_channels, strict=True):
                (i, j, _), *other_entries = curvature  # The first weight is 1.
                torch.mul(z[i], z[j], out=q_c)
                for i, j, weight in other_entries:
                    q_c.addcmul_(z[i], z[j], value=weight)
                z_c.addcmul_(y, q_c, value=-2)
            self.jet.derivatives[index].mul_(s_broadcast)

    def backward(self) -> None:
        """Overwrite the adjoint of the outputs with the adjoint of the inputs."""
        self.adjoint.values.mul_(self.slope)
        for index, signature, s, s_broadcast, q, temporary in self.segment_buffers:
            y, *outputs = self.jet.channels[index]
            value_adjoint, *adjoints = self.adjoint.channels[index]
            # The second term of z*.
            torch.mul(adjoints[0], outputs[0], out=temporary)
            for adjoint, output in zip(adjoints[1:], outputs[1:], strict=True):
                temporary.addcmul_(adjoint, output)
            value_adjoint.addcmul_(y, temporary, value=-2)
            # z_i*, and then z_c* with the third term of z*.
            self.adjoint.derivatives[index][:, : signature.direction_count].mul_(s_broadcast)
            curvature_adjoints = adjoints[signature.direction_count :]
            for curvature, q_c, adjoint in zip(signature.curvatures, q, curvature_adjoints, strict=True):
                torch.mul(y, adjoint, out=temporary)
                for i, j, weight in curvature:
                    adjoints[i].addcmul_(temporary, outputs[j], value=-(4 if i == j else 2) * weight)
                    if i != j:
                        adjoints[j].addcmul_(temporary, outputs[i], value=-2 * weight)
                value_adjoint.addcmul_(q_c.mul_(s), adjoint.mul_(s), value=-2)


class JetNetwork:
    """A batch of networks. Fill `activations[0]`, call `forward`, seed `adjoints[-1]`, iterate `backward`."""

    def __init__(
        self, layers: tuple[NetworkLayer, ...], segments: PointSegments, weights: Tensor, inputs: Tensor
    ) -> None:
        network_count, row_count, _ = inputs.shape
        shapes = [torch.Size([network_count, row_count, layer.output_count]) for layer in layers]
        max_width = max(layer.output_count for layer in layers)
        self.layers = layers
        self.activations = [JetBuffer(inputs, segments)]
        self.activations += [JetBuffer(weights.new_empty(shape), segments) for shape in shapes]
        # A layer's adjoint is dead once the next is computed, so two buffers alternate and stay cached.
        double_buffer = weights.new_empty(2, network_count * row_count * max_width)
        self.adjoints = [
            JetBuffer(double_buffer[k % 2, : shape.numel()].view(shape), segments)
            for k, shape in enumerate(shapes)
        ]
        max_point_count = max(segment.point_count for segment in segments)
        scratch = weights.new_empty(network_count, max_point_count * max_width)
        self._nonlinearities = [
            None if layer.linear else _TanhActivation(jet, adjoint, segments, scratch)
            for layer, jet, adjoint in zip(layers, self.activations[1:], self.adjoints, strict=True)
        ]
        self._biases, self._forward_products, self._backward_products = [], [], []
        jets, adjoints = [jet.tensor for jet in self.activations], [jet.tensor for jet in self.adjoints]
        for k, matrix in enumerate(get_layer_matrices(layers, weights)):
            self._biases.append(matrix[:, -1:])
            self._forward_products.append(bind_matrix_product(jets[k], matrix[:, :-1], jets[k + 1]))
            if k:
                product = bind_matrix_product(adjoints[k], matrix[:, :-1].mT, adjoints[k - 1])
                self._backward_products.append(product)

    def forward(self) -> None:
        for k, nonlinearity in enumerate(self._nonlinearities):
            self._forward_products[k]()
            self.activations[k + 1].values.add_(self._biases[k])
            if nonlinearity:
                nonlinearity.forward()

    def backward(self) -> Iterator[int]:
        """Yield each layer's index k, last first, while `adjoints[k]` holds that layer's Z*."""
        for k in reversed(range(len(self.layers))):
            if nonlinearity := self._nonlinearities[k]:
                nonlinearity.backward()
            yield k
            if k:
                self._backward_products[k - 1]()
