"""The job that runs a point update rule on a trained network."""

import time

from apps.engine.execution.serialization import ArrayField, RecordModel
from apps.engine.execution.work_units import Job, WorkUnitResult
from apps.engine.formulation.network_jobs import NetworkId, NetworkJobContext
from apps.engine.problems.parsing import parse_problem
from apps.engine.sampling.forcing_contrast import compile_forcing_magnitude
from apps.engine.sampling.plan_sampler import PointProposal, ProposalRequest, RngState
from apps.engine.spec.equation_task import EquationTask


class ProposalResult(RecordModel):
    points: ArrayField
    rng_state: RngState
    nonfinite_count: int
    seconds: float

    @property
    def proposal(self) -> PointProposal:
        return PointProposal(self.points, self.rng_state, self.nonfinite_count)


class ProposalJob(Job):
    """Compute one rule's points for the next stage."""

    tag = "propose"

    network: NetworkId
    request: ProposalRequest
    current_points: ArrayField
    initial_points: ArrayField

    def compute_result(self, context: NetworkJobContext) -> WorkUnitResult:
        start_time = time.perf_counter()
        forcing = compile_forcing_magnitude(parse_problem(self.network.setup.get_task(EquationTask)))
        residual = context.build_evaluator(self.network).compute_residual
        proposal = self.request.compute_proposal(self.current_points, self.initial_points, residual, forcing)
        result = ProposalResult(**vars(proposal), seconds=time.perf_counter() - start_time)
        return WorkUnitResult(result.to_record())
