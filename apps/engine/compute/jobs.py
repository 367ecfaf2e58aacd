"""Executing work units, with compatible training units grouped into batches."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from apps.engine.compute.job_context import DeviceJobContext
from apps.engine.compute.network_trainer import NetworkTrainer, TrainingBatchKey
from apps.engine.compute.training_loop import get_cached_optimizer, train_batch
from apps.engine.execution.records import KeyValueStore
from apps.engine.execution.work_units import SerializedUnit, WorkUnitError, save_result
from apps.engine.sampling.training_job import TrainingJob
from apps.engine.spec.optimizers import OPTIMIZERS

MAX_BATCH_SIZE = 128
"""Larger batches do not raise a GPU's throughput."""

logger = logging.getLogger(__name__)


def execute_units(units: list[SerializedUnit], store: KeyValueStore, device: str) -> dict[str, str]:
    """Execute `units` and write their results to `store`. Return error messages by failed key."""
    context = DeviceJobContext(store, device)
    failures: dict[str, str] = {}
    groups: dict[TrainingBatchKey, list[NetworkTrainer]] = defaultdict(list)
    for unit in units:
        with _record_failures(failures, [unit]):
            job = unit.parse_job()
            if isinstance(job, TrainingJob):
                trainer = NetworkTrainer(unit, job, context)
                groups[trainer.batch_key].append(trainer)
            else:
                save_result(store, unit.key, job.compute_result(context))
    for batch_key, trainers in groups.items():
        with _record_failures(failures, [trainer.unit for trainer in trainers]):
            _train_batches(trainers, context, _compute_batch_size(batch_key, device))
    return failures


def _compute_batch_size(batch_key: TrainingBatchKey, device: str) -> int:
    # MKL's rounding depends on a matrix's alignment, and so on its index in a batch. On a CPU that would make
    # a network's result depend on which other units were claimed with it.
    if device == "cpu" or not OPTIMIZERS[batch_key.phase.optimizer].supports_batching:
        return 1
    free_bytes, _ = torch.cuda.mem_get_info(device)
    free_bytes += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    # Half is left for the other processes on the device.
    return max(1, min(MAX_BATCH_SIZE, free_bytes // (2 * batch_key.bytes_per_network)))


def _train_batches(trainers: list[NetworkTrainer], context: DeviceJobContext, batch_size: int) -> None:
    """Halve `batch_size` whenever the device runs out of memory."""
    while trainers:
        batch = trainers[:batch_size]
        try:
            results = train_batch(batch, context)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            results = None
        if results is None:  # Outside the handler, whose traceback holds the buffers.
            get_cached_optimizer.cache_clear()
            batch_size = len(batch) // 2
            trainers = [NetworkTrainer(trainer.unit, trainer.job, context) for trainer in trainers]
            continue
        for trainer, result in zip(batch, results, strict=True):
            save_result(context.store, trainer.unit.key, result)
        trainers = trainers[batch_size:]


@contextmanager
def _record_failures(failures: dict[str, str], units: list[SerializedUnit]) -> Iterator[None]:
    try:
        yield
        return
    except WorkUnitError as error:
        message = str(error)
    except (MemoryError, torch.OutOfMemoryError):
        message = "The device ran out of memory. Use fewer points or a smaller network."
    except OSError as error:
        message = f"A result could not be stored or read: {error.strerror or error}."
    except Exception as error:
        logger.exception("The %s unit %s failed.", units[0].tag, units[0].key)
        message = f"The {units[0].tag} step failed with {type(error).__name__}: {error}"
    failures |= {unit.key: message for unit in units}
