"""The loss of a batch of networks: its residuals, its gradient and the residuals' Jacobian.

The loss is L = sum_p w_p r_p^2 over the points p. A residual r_p is its term's head, a function of the
network's output channels o_k, so the backward pass starts from the adjoints o_k* = 2 w_p r_p dr_p/do_k.
"""

from functools import partial

import sympy
import torch
from torch import Tensor

from apps.engine.compute.batch_packing import KernelLayout
from apps.engine.compute.cuda_graphs import CudaGraphRunner
from apps.engine.compute.jets import JetNetwork
from apps.engine.compute.matrix_products import bind_matrix_product
from apps.engine.compute.tensor_arithmetic import get_torch_backend
from apps.engine.formulas.calculus import compute_partial_derivative
from apps.engine.formulas.tape import Tape
from apps.engine.formulation.lowering import create_channel_symbol, create_coefficient_symbol
from apps.engine.formulation.weights import build_connection_mask, count_weights, get_layer_matrices


class BatchLoss:
    """Owns its buffers: copy into `weights` and `data`, call a method, read `residuals` or `gradient`."""

    def __init__(self, layout: KernelLayout, network_count: int, dtype: torch.dtype, device: str) -> None:
        self.layout = layout
        self.weights = torch.zeros(network_count, count_weights(layout.layers), dtype=dtype, device=device)
        self.gradient = torch.zeros_like(self.weights)
        self.data = self.weights.new_zeros(network_count, layout.buffer_size)
        self.residuals = self.weights.new_zeros(network_count, layout.point_count)
        inputs, self.point_weights, coefficients = layout.split_buffer(self.data)
        self._jets = jets = JetNetwork(layout.layers, layout.segments, self.weights, inputs)
        self._point_counts = [segment.point_count for segment in layout.segments]
        signatures = [segment.signature for segment in layout.segments]
        self._heads, backend = [], get_torch_backend(dtype, self.weights.device)
        output_channels = jets.activations[-1].channels
        for signature, outputs, values in zip(signatures, output_channels, coefficients, strict=True):
            buffers = {create_channel_symbol(k): output[..., 0] for k, output in enumerate(outputs)}
            partials = [compute_partial_derivative(signature.head, channel) for channel in buffers]
            buffers |= {create_coefficient_symbol(k): value for k, value in enumerate(values.unbind(1))}
            head = Tape([signature.head, *partials], list(buffers), backend)
            self._heads.append(partial(head, *buffers.values()))
        # A Bessel function of u is computed on the host, which a CUDA graph cannot capture.
        has_bessel = any(signature.head.has(sympy.besselj) for signature in signatures)
        self.create_graph_runner = partial(CudaGraphRunner, self.weights.is_cuda and not has_bessel)
        self._head_derivatives: list[list[Tensor]] = []
        self._segment_residuals = self.residuals.split(self._point_counts, dim=1)
        self._output_adjoints = [[view[..., 0] for view in segment] for segment in jets.adjoints[-1].channels]
        gradients = get_layer_matrices(layout.layers, self.gradient)
        self._gradient_operations = []
        for jet, adjoint, matrix in zip(jets.activations[:-1], jets.adjoints, gradients, strict=True):
            product = bind_matrix_product(jet.tensor.mT, adjoint.tensor, matrix[:, :-1])
            self._gradient_operations.append((product, adjoint.values, matrix[:, -1]))
        self.connection_mask: Tensor | None = None
        if any(len(layer.blocks) > 1 for layer in layout.layers):
            self.connection_mask = self.weights.new_tensor(build_connection_mask(layout.layers))

    def forward(self) -> None:
        self._jets.forward()
        self._head_derivatives = []
        for head, residuals in zip(self._heads, self._segment_residuals, strict=True):
            residual, *derivatives = head()
            residuals.copy_(residual)
            self._head_derivatives.append(derivatives)

    def compute_loss_values(self) -> Tensor:
        """Each network's loss at the last `forward`."""
        return (self.point_weights * self.residuals.square()).sum(1)

    def backward(self) -> None:
        """Write `gradient` for the last `forward`."""
        self._seed_adjoints((self.point_weights * self.residuals).mul_(2))
        for k in self._jets.backward():
            compute_weight_gradient, value_adjoints, bias_gradient = self._gradient_operations[k]
            compute_weight_gradient()
            torch.sum(value_adjoints, 1, out=bias_gradient)
        if self.connection_mask is not None:
            self.gradient.mul_(self.connection_mask)

    def compute_jacobian(self, out: Tensor) -> None:
        """Write the Jacobian of sqrt(w_p) r_p at the last `forward` to `out` [network, point, weight].

        Points are independent, so one backward pass suffices: row p is X^T Z* over the channels of p alone.
        """
        self._seed_adjoints(self.point_weights.sqrt())
        layer_blocks = get_layer_matrices(self.layout.layers, out)
        for k in self._jets.backward():
            blocks = layer_blocks[k].split(self._point_counts, dim=1)
            jet, adjoint = self._jets.activations[k], self._jets.adjoints[k]
            for block, inputs, adjoints in zip(blocks, jet.channels, adjoint.channels, strict=True):
                bind_matrix_product(torch.stack(inputs, -1), torch.stack(adjoints, -2), block[:, :, :-1])()
                block[:, :, -1] = adjoints[0]
        if self.connection_mask is not None:
            out.mul_(self.connection_mask)

    def _seed_adjoints(self, residual_adjoints: Tensor) -> None:
        factors = residual_adjoints.split(self._point_counts, dim=1)
        segments = zip(factors, self._head_derivatives, self._output_adjoints, strict=True)
        for factor, derivatives, adjoints in segments:
            for derivative, adjoint in zip(derivatives, adjoints, strict=True):
                torch.mul(factor, derivative, out=adjoint)
