"""The plate's mixture of a static base distribution and a flow's points."""

import time

import numpy as np

from apps.engine.execution.records import ArrayRecord
from apps.engine.execution.work_units import Job, JobContext, WorkUnitResult
from apps.engine.laser.base_sampling import PlateBaseSampler
from apps.engine.sampling.flow_field import ConditionalFlow
from apps.engine.sampling.flow_sampler import TimedResult
from apps.engine.sampling.protocols import PointSampler, SampledPoints, SamplingRequest
from apps.engine.spec.plate_experiment import BaseDistributionName
from apps.engine.spec.plate_task import PlateTask
from apps.engine.spec.training import RecipeName

MIXTURE_RNG_STREAM = 0xF12
POINT_BANK_RNG_STREAM = 0xF13


class PointBankJob(Job):
    """Generate a flow's points at times and materials drawn from `base`. The state holds them by term."""

    tag = "plate-bank"

    task: PlateTask
    recipe: RecipeName
    base: BaseDistributionName
    seed: int
    point_counts: dict[str, int]
    flow_key: str
    """The unit of a `FlowTrainingJob`."""

    def compute_result(self, context: JobContext) -> WorkUnitResult:
        start_time = time.perf_counter()
        flow = ConditionalFlow(context.load_dependency(self.flow_key).state)
        sampler = PlateBaseSampler(self.task, self.recipe, self.base)
        rng = np.random.default_rng([self.seed, POINT_BANK_RNG_STREAM])
        bank = {
            term: flow.sample_points(term, sampler.sample_conditions(count, rng), rng).astype(np.float32)
            for term, count in sorted(self.point_counts.items())
        }
        timing = TimedResult(seconds=time.perf_counter() - start_time)
        return WorkUnitResult(timing.to_record(), ArrayRecord(arrays=bank))


class PlateMixtureSampler(PointSampler):
    tag = "plate"

    task: PlateTask
    base: BaseDistributionName
    alpha: float = 1.0
    """The fraction of points from `base`."""
    bank_key: str | None = None
    """The unit of the `PointBankJob` that supplies the other points; required if `alpha` is below 1."""

    def sample_points(self, request: SamplingRequest) -> SampledPoints:
        batch_count = request.batch_count
        sampler = PlateBaseSampler(self.task, request.training.recipe, self.base)
        rng = np.random.default_rng([request.seed, request.step, MIXTURE_RNG_STREAM])
        points = {}
        for term, count in request.point_counts.items():
            conditions = sampler.sample_conditions(batch_count * count, rng)
            batches = sampler.sample_term_points(term, conditions, rng).reshape(batch_count, count, -1)
            flow_count = count - round(self.alpha * count)
            if flow_count:
                assert self.bank_key, f"alpha = {self.alpha} requires a bank_key."
                bank = request.load_dependency(self.bank_key).state.arrays[term]
                batches[:, :flow_count] = bank[rng.integers(len(bank), size=(batch_count, flow_count))]
            points[term] = batches.reshape(batch_count * count, -1)
        return SampledPoints(points)
