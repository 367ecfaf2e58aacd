"""The parameters and the result of a training unit. `apps.engine.compute.training_loop` executes it."""

import zlib

from apps.engine.execution.serialization import ArrayField, RecordModel
from apps.engine.execution.work_units import Job
from apps.engine.formulation.network_jobs import NetworkId
from apps.engine.sampling.protocols import SAMPLERS, SamplerField
from apps.engine.spec.optimizers import OPTIMIZERS

MIN_FIXED_BATCH_SIZE = 32
MIN_RESAMPLED_BATCH_SIZE = 8
"""With fixed and resampled points. Below these, kernel launches dominate, and more processes do not help."""


class TrainingResult(RecordModel):
    diverged: bool
    seconds: float
    evaluation_count: int
    """Evaluations of the loss."""
    stop_reason: str
    curves: dict[str, ArrayField]
    """`step`, the weighted `loss`, and each term's mean squared residual under the term's name."""
    points: dict[str, ArrayField]
    """The last batch, by term."""


class TrainingJob(Job):
    """Train `network` from step `start` to step `stop`, within one phase.

    The state holds the array `weights` and, unless the phase has ended, the optimizer's tensors.
    """

    tag = "train"
    batched = True

    network: NetworkId
    start: int
    stop: int
    sampler: SamplerField
    resample_interval: int | None
    batch_count: int

    @classmethod
    def list_versions(cls) -> list[tuple[str, int]]:
        return super().list_versions() + [(sampler.tag, sampler.version) for sampler in SAMPLERS.values()]

    @property
    def batch_key(self) -> str:
        setup_checksum = zlib.crc32(self.network.setup.model_dump_json().encode())
        return f"{self.tag} {self.start} {self.stop} {self.sampler.tag} {setup_checksum}"

    @property
    def gpu_fraction(self) -> float:
        phase, _ = self.network.setup.training.find_phase(self.start)
        if not OPTIMIZERS[phase.optimizer].supports_batching:
            return 1.0
        return 1 / (MIN_RESAMPLED_BATCH_SIZE if self.resample_interval else MIN_FIXED_BATCH_SIZE)
