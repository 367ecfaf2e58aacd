"""The training loop, which advances a batch of networks from their checkpoints."""

import time
from functools import lru_cache
from itertools import groupby

import numpy as np
import torch

from apps.engine.array_types import FloatArray
from apps.engine.compute.batch_packing import KernelLayout
from apps.engine.compute.job_context import DeviceJobContext
from apps.engine.compute.loss import BatchLoss
from apps.engine.compute.network_trainer import NetworkTrainer, TrainingBatchKey
from apps.engine.compute.optimizers.base import BaseOptimizer
from apps.engine.execution.records import ArrayRecord, NamedArrays
from apps.engine.execution.work_units import WorkUnitResult
from apps.engine.sampling.protocols import SampledPoints
from apps.engine.sampling.training_job import TrainingResult
from apps.engine.spec.optimizers import OPTIMIZERS

MAX_CACHED_BATCH_SIZE = 8
"""The buffers of a larger batch are freed, since its size seldom recurs."""
DIVERGENCE_FACTOR = 1e8
"""A unit has diverged if its final loss exceeds both 1 and this multiple of its initial loss."""


@lru_cache(maxsize=4)
def get_cached_optimizer(
    layout: KernelLayout, network_count: int, name: str, precision: str, device: str
) -> BaseOptimizer:
    """Buffers and CUDA graphs outlive a unit; `_restore_checkpoints` overwrites all their state."""
    optimizer_class = OPTIMIZERS[name]
    assert issubclass(optimizer_class, BaseOptimizer)
    return optimizer_class(BatchLoss(layout, network_count, getattr(torch, precision), device))


def train_batch(trainers: list[NetworkTrainer], context: DeviceJobContext) -> list[WorkUnitResult]:
    """All `trainers` have the same `batch_key`."""
    start_time = time.perf_counter()
    batch_key, device = trainers[0].batch_key, context.device
    phase = batch_key.phase
    is_cached = len(trainers) <= MAX_CACHED_BATCH_SIZE
    get_optimizer = get_cached_optimizer if is_cached else get_cached_optimizer.__wrapped__
    optimizer = get_optimizer(batch_key.layout, len(trainers), phase.optimizer, phase.precision, device)
    _restore_checkpoints(optimizer, [context.load_checkpoint(trainer.job.network) for trainer in trainers])
    squared_residuals, losses = _run_training_steps(optimizer, trainers, batch_key)
    diverged = (
        ~optimizer.loss.weights.isfinite().all(1).cpu().numpy()
        | ~np.isfinite(losses[:, -1])
        | (losses[:, -1] > np.maximum(DIVERGENCE_FACTOR * losses[:, 0], 1))
    )
    # Each phase resets its optimizer, so the last unit of a phase stores only the weights.
    tensors = {"weights": optimizer.loss.weights}
    if batch_key.stop < phase.steps:
        tensors |= optimizer.state
    states = {name: tensor.to("cpu", copy=True).numpy() for name, tensor in tensors.items()}
    seconds = (time.perf_counter() - start_time) / len(trainers)
    results = []
    for index, trainer in enumerate(trainers):
        result = TrainingResult(
            diverged=bool(diverged[index]),
            seconds=seconds,
            evaluation_count=optimizer.evaluations,
            stop_reason=optimizer.stop_reason or "the step budget was reached",
            curves=trainer.build_loss_curves(squared_residuals[index], losses[index]),
            points=trainer.last_batch,
        )
        state = ArrayRecord(arrays={name: array[index] for name, array in states.items()})
        results.append(WorkUnitResult(result.to_record(), state))
    return results


def _restore_checkpoints(optimizer: BaseOptimizer, checkpoints: list[NamedArrays]) -> None:
    optimizer.evaluations = 0
    for name, tensor in {"weights": optimizer.loss.weights, **optimizer.state}.items():
        if name in checkpoints[0]:
            tensor.copy_(torch.from_numpy(np.stack([checkpoint[name] for checkpoint in checkpoints])))
        else:
            tensor.zero_()


def _pack_samples(trainers: list[NetworkTrainer], samples: list[SampledPoints], data: torch.Tensor) -> None:
    """Fill `data` [network, batch, buffer_size]. Adjacent networks of one task share kernel launches."""
    start = 0
    for (packer, _), group in groupby(trainers, lambda trainer: (trainer.packer, trainer.job.sampler.tag)):
        stop = start + len(list(group))
        points = _concatenate_term_arrays([sample.points for sample in samples[start:stop]])
        point_weights = _concatenate_term_arrays([sample.weights for sample in samples[start:stop]])
        packer.pack_points(points, point_weights, data[start:stop].flatten(0, 1))
        start = stop


def _concatenate_term_arrays(parts: list[dict[str, FloatArray]]) -> dict[str, FloatArray]:
    return {term: np.concatenate([part[term] for part in parts]) for term in parts[0]}


@np.errstate(over="ignore", invalid="ignore")  # `train_batch` reports divergence.
def _run_training_steps(
    optimizer: BaseOptimizer, trainers: list[NetworkTrainer], batch_key: TrainingBatchKey
) -> tuple[FloatArray, FloatArray]:
    """Return the squared residuals [network, logged step, point] and the losses [network, logged step]."""
    loss = optimizer.loss
    log_indices = {step: index for index, step in enumerate(batch_key.logged_steps)}
    squared_residuals = loss.weights.new_empty(len(trainers), len(log_indices), batch_key.layout.point_count)
    losses = loss.weights.new_empty(len(trainers), len(log_indices))
    data = loss.weights.new_empty(len(trainers), batch_key.batch_count, batch_key.layout.buffer_size)
    batches = data.unbind(1)
    for first_step in range(batch_key.start, batch_key.stop, batch_key.resample_interval):
        steps = range(first_step, min(first_step + batch_key.resample_interval, batch_key.stop))
        samples = [
            trainer.sample_points(first_step, len(steps), weights)
            for trainer, weights in zip(trainers, loss.weights, strict=True)
        ]
        _pack_samples(trainers, samples, data)
        optimizer.reset_point_state()
        for index, step in enumerate(steps):
            if index == 0 or len(batches) > 1:
                loss.data.copy_(batches[index % len(batches)])
            optimizer.update_weights(step, batch_key.phase.compute_learning_rate(step))
            if step in log_indices:
                torch.square(loss.residuals, out=squared_residuals[:, log_indices[step]])
                losses[:, log_indices[step]] = loss.compute_loss_values()
    return squared_residuals.cpu().double().numpy(), losses.cpu().double().numpy()
