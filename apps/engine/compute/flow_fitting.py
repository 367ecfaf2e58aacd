"""Regressing the velocity field on straight paths from the source to the targets."""

from itertools import pairwise

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import cross_entropy, silu

from apps.engine.execution.records import ArrayRecord, NamedArrays
from apps.engine.sampling import flow_field
from apps.engine.sampling.flow_field import FlowLayout
from apps.engine.sampling.flow_targets import FlowHyperparameters, FlowTargets
from apps.engine.spec.training import TrainingPhase

LEARNING_RATE = 5e-3
REGION_CLASSIFIER_WIDTH = 32
LOSS_CURVE_POINT_COUNT = 100


class _MultilayerPerceptron:
    def __init__(self, sizes: list[int], rng: Generator, device: str) -> None:
        def sample_parameter(fan_in: int, *shape: int) -> Tensor:
            values = rng.uniform(-1, 1, shape) * np.sqrt(3 / fan_in)
            return torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)

        self.weights = [sample_parameter(fan_in, fan_in, fan_out) for fan_in, fan_out in pairwise(sizes)]
        self.biases = [sample_parameter(fan_in, fan_out) for fan_in, fan_out in pairwise(sizes)]

    def __call__(self, values: Tensor) -> Tensor:
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.addmm(bias, silu(values) if index else values, weight)
        return values

    def to_arrays(self, name: str) -> NamedArrays:
        return {
            f"{name}/{kind}{index}": tensor.detach().cpu().numpy()
            for kind, tensors in (("weight", self.weights), ("bias", self.biases))
            for index, tensor in enumerate(tensors)
        }


def fit_flow(
    layout: FlowLayout, targets: FlowTargets, config: FlowHyperparameters, rng: Generator, device: str = "cpu"
) -> ArrayRecord:
    """Return the record of a `ConditionalFlow`: the velocity network and the region classifier."""
    conditions, regions = targets.rows[:, layout.state_size :], targets.region_indices
    free_mask = layout.build_free_column_mask(regions)
    context = layout.build_context_features(conditions, regions)
    classifier_inputs = flow_field.standardize_conditions(conditions)
    target_probits = flow_field.apply_probit(targets.rows[:, : layout.state_size]) * free_mask
    terms = np.array([region.term for region in layout.regions])
    is_other_term = torch.tensor(terms[:, None] != terms, device=device)

    input_count = layout.state_size + flow_field.TIME_EMBEDDING_SIZE + context.shape[1]
    velocity = _MultilayerPerceptron([input_count, *[config.width] * 3, layout.state_size], rng, device)
    classifier_sizes = [classifier_inputs.shape[1], REGION_CLASSIFIER_WIDTH, len(terms)]
    classifier = _MultilayerPerceptron(classifier_sizes, rng, device)
    parameters = [*velocity.weights, *velocity.biases, *classifier.weights, *classifier.biases]
    optimizer = torch.optim.Adam(parameters, fused=True)
    schedule = TrainingPhase(optimizer="adam", steps=config.steps, learning_rate=LEARNING_RATE, decay=True)

    def to_tensor(array: np.ndarray) -> Tensor:
        # A copy: MKL's rounding depends on alignment, which is fixed in torch's buffers and not in NumPy's.
        return torch.tensor(array, device=device)

    losses = torch.empty(config.steps, device=device)
    for step in range(config.steps):
        batch = rng.integers(len(target_probits), size=config.batch_size)
        source = rng.standard_normal((config.batch_size, layout.state_size), np.float32) * free_mask[batch]
        flow_time, displacement = rng.random(config.batch_size, np.float32), target_probits[batch] - source
        positions = source + flow_time[:, None] * displacement
        features = np.hstack([positions, flow_field.embed_flow_time(flow_time), context[batch]])
        error = (velocity(to_tensor(features)) - to_tensor(displacement)) * to_tensor(free_mask[batch])
        loss, labels = error.square().sum() / config.batch_size, to_tensor(regions[batch])
        logits = classifier(to_tensor(classifier_inputs[batch]))
        logits = logits.masked_fill(is_other_term[labels], -torch.inf)
        optimizer.param_groups[0]["lr"] = schedule.compute_learning_rate(step)
        optimizer.zero_grad()
        torch.autograd.backward(loss + cross_entropy(logits, labels))
        optimizer.step()
        losses[step] = loss.detach()

    step_groups = np.array_split(np.arange(config.steps), min(config.steps, LOSS_CURVE_POINT_COUNT))
    curve = {
        "curve/step": np.array([steps[-1] for steps in step_groups]),
        "curve/loss": np.array([losses[steps.tolist()].mean().item() for steps in step_groups]),
    }
    weights = velocity.to_arrays("velocity") | classifier.to_arrays("chooser")
    return ArrayRecord({"layout": layout.to_dict()}, weights | curve)
