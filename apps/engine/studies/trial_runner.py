"""One run: a trial on one seed. It trains a plan, or searches for one, seals it and tests it."""

import asyncio
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from apps.engine.execution.records import ArrayRecord
from apps.engine.spec.experiment_file import dump_experiment
from apps.engine.spec.plan import SamplingPlan, format_plan_label
from apps.engine.studies.comparison.reports import ComparisonCell
from apps.engine.studies.formatting import describe_decision_steps
from apps.engine.studies.progress_tracking import CostCounter, RunTracker
from apps.engine.studies.reports import (
    AuxiliaryErrors,
    ReplicationReport,
    SearchDecision,
    SearchRunReport,
    TrainingRunReport,
    convert_nonfinite_to_none,
)
from apps.engine.studies.search.plan_search import FixedPlanSearch, PlanSearch
from apps.engine.studies.search.plan_selection import select_best_plans
from apps.engine.studies.search.replication import generate_replication_seeds, summarize_replication
from apps.engine.studies.search.sealing import compute_decision_digest, seal_decision
from apps.engine.studies.search_space import FINAL_SEED_OFFSET, SearchSpace
from apps.engine.studies.statistics import compute_gain_percent
from apps.engine.studies.task import AnyTask, RunOutput, RunQuantities, TrainedRun, Trial
from apps.engine.studies.training.interfaces import EvaluationSet, EvaluationSets, TrainedPlan, ValidationSets
from apps.engine.studies.training.networks import run_finish_phase


@dataclass
class TrialRunner:
    task: AnyTask
    trial: Trial
    seed: int
    tag: str
    tracker: RunTracker
    reference: Awaitable[Any]
    is_paired_with_search: bool = False
    """If a comparison holds a search, every method starts from the search's final seed and is replicated."""
    files: Mapping[str, ArrayRecord] = field(default_factory=dict)
    _validation_sets: ValidationSets | None = None

    async def run_trial(self) -> RunOutput[Any]:
        space = self.trial.search_space
        return await (self._run_search(space) if space else self._run_training())

    def build_failed_output(self, error_message: str) -> RunOutput[Any]:
        cell = ComparisonCell(
            task=self.task.name,
            seed=self.seed,
            method=self.trial.method,
            failure=error_message,
            cost=self.tracker.cost,
            probes=[None] * len(self.task.experiment.probes),
        )
        return RunOutput(cell=cell)

    async def _load_validation_sets(self) -> ValidationSets:
        self._validation_sets = self.task.build_validation_sets(await self.reference, self.seed)
        return self._validation_sets

    async def _train_plan(self, context: CostCounter, plan: SamplingPlan, seed: int) -> TrainedPlan:
        return await self.trial.create_trainer(context, seed, self._validation_sets).train_plan(plan)

    async def _score_plan(self, trained: TrainedPlan, evaluation_set: EvaluationSet) -> float | None:
        return convert_nonfinite_to_none(await evaluation_set.score_network(self.tracker, trained.network))

    async def _run_training(self) -> RunOutput[Any]:
        trial, context = self.trial, CostCounter(self.tracker)
        self.tracker.follows_loss = self.task.stores_networks
        if trial.reads_validation_sets:
            await self._load_validation_sets()
        training_seed = self.seed + FINAL_SEED_OFFSET if self.is_paired_with_search else self.seed
        trained = await self._train_plan(context, trial.plan, training_seed)
        selected = await _apply_finish_phase(context, trained)
        self.tracker.set_phase("Measuring against the reference")
        quantities = await self._compute_quantities(TrainedRun(trial, self.seed, self.tag, selected))
        report = self._build_report(context, trial.plan, selected, quantities)
        sets = self.task.build_evaluation_sets(await self.reference)
        cell = ComparisonCell.from_report(report, sets.measure)
        if sets.auxiliary:
            cell.auxiliary_error = await self._score_plan(trained, sets.auxiliary)
        if self.is_paired_with_search:
            cell.fresh_errors = await self._measure_fresh_errors(trial.plan, sets)
        return self._build_output(cell, report, quantities)

    async def _run_search(self, space: SearchSpace) -> RunOutput[Any]:
        tracker = self.tracker
        tracker.set_phase("Finding the reference")
        validation_sets = await self._load_validation_sets()
        search_class = FixedPlanSearch if space.repeats_fixed_plans else PlanSearch
        search = search_class(self.trial, space, self.seed, validation_sets, tracker)

        async def train_final_network(context: CostCounter, plan: SamplingPlan, seed: int) -> TrainedPlan:
            return await _apply_finish_phase(context, await search.get_trainer(seed).train_plan(plan))

        # The baseline trains during the search, on otherwise idle cores.
        decision, _ = await asyncio.gather(
            search.select_plan(), train_final_network(tracker, space.baseline_plan, search.final_seed)
        )
        decision, digest = self._seal_decision(decision, validation_sets)
        sets = self.task.build_evaluation_sets(await self.reference)
        replicate_count = self.task.experiment.replicate
        tracker.set_phase("Replicating on fresh seeds" if replicate_count else "Testing the choice")
        selected, baseline, replications, auxiliary = await asyncio.gather(
            train_final_network(search.context, decision.plan, decision.final_seed),
            train_final_network(tracker, space.baseline_plan, decision.final_seed),
            self._replicate_plan(decision.plan, space, sets),
            self._measure_auxiliary_errors(search, decision, sets),
        )
        # A decision that another version froze can list other plans than those that were screened now.
        screened = {
            record.index: search.screener.trained_plans[record.index]
            for record, frozen_record in zip(search.screener.records, decision.plans, strict=False)
            if record.plan == frozen_record.plan
        }
        run = TrainedRun(self.trial, self.seed, self.tag, selected, baseline, screened)
        quantities = await self._compute_quantities(run)
        measure, anchor = decision.measure, next(iter(space.baselines))
        baseline_error = quantities.baseline_accuracy.get_metric(measure)
        rerun_count = sum(len(finalist.errors) for finalist in decision.finalists)
        full_steps = (rerun_count + (4 if decision.guard else 2)) * self.trial.setup.training.steps
        report = SearchRunReport(
            **dict(self._build_report(search.context, decision.plan, selected, quantities)),
            decision=decision,
            digest=digest,
            anchor=anchor,
            trail=describe_decision_steps(decision, anchor),
            baseline=quantities.baseline_accuracy,
            gain=compute_gain_percent(baseline_error, quantities.accuracy.get_metric(measure)),
            auxiliary=auxiliary,
            replications=replications,
            plain_steps=len(decision.plans) * space.screening_steps + full_steps,
        )
        return self._build_output(ComparisonCell.from_report(report, measure), report, quantities)

    def _seal_decision(self, decision: SearchDecision, sets: ValidationSets) -> tuple[SearchDecision, str]:
        """Return the frozen decision and its digest."""
        task, method = self.task, self.trial.method
        proposed = {
            **decision.model_dump(mode="json"),
            **sets.description,
            "task": task.name,
            "method": method,
            "seed": self.seed,
            "experiment": dump_experiment(task.experiment),
            "settings": self.trial.resolve_settings().model_dump(mode="json"),
        }
        frozen = seal_decision(self.tracker, f"{task.name}/{method}/seed-{self.seed}", proposed)
        if frozen is not proposed:
            decision = task.parse_decision(frozen)
        return decision, compute_decision_digest(frozen)

    async def _measure_fresh_errors(self, plan: SamplingPlan, sets: EvaluationSets) -> list[float | None]:
        async def measure_error(seed: int) -> float | None:
            trained = await self._train_plan(self.tracker, plan, seed)
            if self.task.experiment.kind == "compare":  # Its methods can differ in their finish.
                trained = await _apply_finish_phase(self.tracker, trained)
            return await self._score_plan(trained, sets.final)

        seeds = generate_replication_seeds(self.seed, self.task.experiment.replicate)
        return await asyncio.gather(*map(measure_error, seeds))

    async def _replicate_plan(
        self, plan: SamplingPlan, space: SearchSpace, sets: EvaluationSets
    ) -> list[ReplicationReport]:
        seeds = generate_replication_seeds(self.seed, self.task.experiment.replicate)
        if not seeds:
            return []
        plans = plan, *space.baselines.values()
        errors, *errors_by_baseline = await asyncio.gather(
            *(self._measure_fresh_errors(replicated, sets) for replicated in plans)
        )
        return [
            summarize_replication(name, seeds, errors, baseline_errors, sets.measure)
            for name, baseline_errors in zip(space.baselines, errors_by_baseline, strict=True)
        ]

    async def _measure_auxiliary_errors(
        self, search: PlanSearch, decision: SearchDecision, sets: EvaluationSets
    ) -> AuxiliaryErrors:
        async def measure_error(plan: SamplingPlan | None) -> float | None:
            if plan is None or sets.auxiliary is None:
                return None
            trained = await search.get_trainer(decision.final_seed).train_plan(plan)
            return await self._score_plan(trained, sets.auxiliary)

        space = search.space
        best_plans = select_best_plans(decision.finalists, decision.plans, space.config.required_anchor)
        plans = (*best_plans, decision.anchor.challenger, space.baseline_plan)
        fixed, composed, candidate, standard = await asyncio.gather(*map(measure_error, plans))
        return AuxiliaryErrors(fixed=fixed, composed=composed, candidate=candidate, standard=standard)

    async def _compute_quantities(self, run: TrainedRun) -> RunQuantities[Any]:
        quantities = await self.task.compute_quantities(self.tracker, await self.reference, run)
        self.files = quantities.files
        return quantities

    def _build_report(
        self, context: CostCounter, plan: SamplingPlan, trained: TrainedPlan, quantities: RunQuantities[Any]
    ) -> TrainingRunReport:
        network = trained.network
        return TrainingRunReport(
            task=self.task.name,
            method=self.trial.method,
            tag=self.tag,
            seed=self.seed,
            plan=plan,
            label=format_plan_label(plan),
            stages=quantities.stages,
            accuracy=quantities.accuracy,
            probes=quantities.probes,
            diverged=network.diverged,
            steps=network.step,
            stop_reason=network.stop_reason,
            cost=context.cost,
            notes=quantities.notes,
        )

    def _build_output(
        self, cell: ComparisonCell, report: TrainingRunReport, quantities: RunQuantities[Any]
    ) -> RunOutput[Any]:
        stored_report = report if self.task.stores_networks else None
        return self.task.run_output_class(
            cell=cell, report=stored_report, models=quantities.models, details=quantities.details
        )


async def _apply_finish_phase(context: CostCounter, trained: TrainedPlan) -> TrainedPlan:
    return replace(trained, network=await run_finish_phase(context, trained.network))
