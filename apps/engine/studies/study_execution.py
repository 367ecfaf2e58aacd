"""The study: every trial of every task on every seed, whatever the kind of experiment or task."""

import asyncio
from collections.abc import Coroutine
from contextlib import nullcontext
from typing import Any

from apps.engine.execution.concurrency import run_concurrently
from apps.engine.execution.records import ArrayRecord
from apps.engine.execution.run_scope import RunResult, RunScope
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnitError
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.studies.conclusions import format_conclusion
from apps.engine.studies.progress_tracking import ProgressAggregator, RunTracker
from apps.engine.studies.result import StudyOutput
from apps.engine.studies.result_assembly import assemble_result
from apps.engine.studies.task import AnyTask, RunOutput
from apps.engine.studies.trial_runner import TrialRunner


class StudyExecution:
    def __init__(self, experiment: ExperimentSpec, task_class: type[AnyTask], context: StudyContext) -> None:
        self.experiment = experiment
        self.context = context
        self.task_class = task_class
        self.tasks = [task_class(experiment, name) for name in experiment.task_names]
        self.workloads = {task: task.estimate_workload() for task in self.tasks}
        self.has_search = any(trial.search_space for task in self.tasks for trial in task.trials)
        self.progress = ProgressAggregator(context)
        self.references = {task: asyncio.ensure_future(self._compute_reference(task)) for task in self.tasks}
        self.search_slots = asyncio.Semaphore(context.max_concurrent_searches)
        self.files: dict[str, ArrayRecord] = {}

    async def compute_output(self) -> StudyOutput:
        workloads = self.workloads.values()
        if unshared_seconds := sum(sum(workload.trial_seconds) for workload in workloads):
            distinct_seconds = sum(workload.seed_seconds for workload in workloads)
            self.progress.distinct_fraction = distinct_seconds / unshared_seconds
        seed_runs = [
            self._schedule_runs(task, seed_index)
            for task in self.tasks
            for seed_index in range(len(self.experiment.seeds))
            if task.trials
        ]
        self.progress.publish_progress()
        outputs = [output for seed_outputs in await run_concurrently(seed_runs) for output in seed_outputs]
        # A failed run can have usable networks, such as those of an N-PINN's other materials.
        if outputs and all(output.cell.failure and not output.models for output in outputs):
            prefix = "Every run failed. The first: " if len(outputs) > 1 else ""
            raise WorkUnitError(prefix + outputs[0].cell.failure)

        summaries = []
        for task in self.tasks:
            task_outputs = [output for output in outputs if output.cell.task == task.name]
            reference = await self.references[task]
            summaries.append(await task.summarize_runs(self.context, reference, task_outputs, self.files))
            self.files |= summaries[-1].files
        result = assemble_result(self.experiment, self.tasks, summaries, outputs)
        entries = self.task_class.list_run_entries(self.experiment, result)
        files = dict(sorted(self.files.items()))
        return StudyOutput(format_conclusion(result), entries, result, files, summaries[0].thumbnail)

    async def _compute_reference(self, task: AnyTask) -> Any:
        seconds = self.workloads[task].reference_seconds
        self.progress.add_remaining_seconds(seconds)
        try:
            return await task.compute_reference(self.context)
        finally:
            self.progress.add_remaining_seconds(-seconds)

    def _schedule_runs(self, task: AnyTask, seed_index: int) -> Coroutine[Any, Any, list[RunOutput[Any]]]:
        """The trials on one task and seed share work units, so they share a scope."""
        seed, reference = self.experiment.seeds[seed_index], self.references[task]
        scope = RunScope(self.context, task.name, seed)
        runners = []
        for trial, seconds in zip(task.trials, self.workloads[task].trial_seconds, strict=True):
            tracker = RunTracker(self.progress, task.name, seed, seconds, scope)
            runners.append(
                TrialRunner(task, trial, seed, str(seed_index), tracker, reference, self.has_search)
            )
        return self._restore_or_run_trials(scope, runners)

    async def _restore_or_run_trials(
        self, scope: RunScope, runners: list[TrialRunner]
    ) -> list[RunOutput[Any]]:
        failed_runners = []

        async def run_trial(runner: TrialRunner) -> RunOutput[Any]:
            async with self.search_slots if runner.trial.search_space else nullcontext():
                try:
                    return await runner.run_trial()
                except WorkUnitError as error:
                    if self.experiment.kind != "compare":
                        raise
                    failed_runners.append(runner)
                    return runner.build_failed_output(str(error))
                finally:
                    runner.tracker.mark_finished()

        async def run_trials() -> RunResult:
            outputs = await run_concurrently(map(run_trial, runners))
            files = {name: record for runner in runners for name, record in runner.files.items()}
            data = [output.model_dump(mode="json") for output in outputs]
            return RunResult(data, files, is_final=not failed_runners)

        result = await scope.restore_or_compute_result(run_trials)
        for runner in runners:
            runner.tracker.mark_finished()
        self.files |= result.files
        return [self.task_class.run_output_class.model_validate(output) for output in result.data]
