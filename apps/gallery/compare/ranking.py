"""The ranking of compared experiments over all their seeds, by `analyze_cells`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from apps.engine.studies.comparison.reports import (
    ComparisonAnalysis,
    ComparisonCell,
    ErrorStatistics,
    MethodContrast,
    MethodSummary,
)
from apps.engine.studies.conclusions import format_comparison_conclusion
from apps.engine.studies.reports import TaskReport
from apps.experiments.task_identity import TaskIdentity, identify_tasks
from apps.gallery.compare.selection import ComparedExperiment

type TaskKey = tuple[TaskIdentity, str]
"""Errors are comparable if the tasks' identities and `TaskReport.test_set` are equal."""


class RankedMethod:
    """The method of an experiment's selected run, with its cells on the tasks that have a reference."""

    def __init__(self, compared: ComparedExperiment) -> None:
        assert compared.contents
        self.compared, result = compared, compared.contents.result
        self.letter = compared.letter_label
        self.method_title = result.get_method(compared.method).title if len(result.methods) > 1 else ""
        self.title = f"{self.letter} ({self.method_title})" if self.method_title else self.letter
        self.cells = [cell for cell in result.cells if cell.method == compared.method]
        identities, task_names = identify_tasks(compared.experiment), {cell.task for cell in self.cells}
        self.tasks: dict[TaskKey, TaskReport] = {
            (identities[task.name], task.test_set): task
            for task in result.tasks
            if task.has_reference and task.name in task_names
        }
        self.is_search = any(cell.search for cell in self.cells)
        self.is_replicated = any(cell.fresh_errors for cell in self.cells)
        has_finish = any(entry.training.finish for entry in result.settings)
        self.replication_omits_finish = self.is_replicated and has_finish and result.kind != "compare"


@dataclass(frozen=True)
class RankingRow:
    method: RankedMethod
    summary: MethodSummary
    statistics: ErrorStatistics | None
    """On the analysis's basis. None if every run failed."""
    contrast: MethodContrast | None
    """None for the baseline."""


@dataclass(frozen=True)
class ExperimentRanking:
    conclusion: str = ""
    notes: Sequence[str] = ()
    rows: Sequence[RankingRow] = ()
    analysis: ComparisonAnalysis = field(default_factory=lambda: ComparisonAnalysis(tasks=[]))


def rank_experiments(experiments: Sequence[ComparedExperiment]) -> ExperimentRanking:
    """Rank the largest group of `experiments` that shares a task. Its first member is the baseline."""
    candidates = [RankedMethod(compared) for compared in experiments if compared.method]
    groups = defaultdict(list)
    for candidate in candidates:
        for key in candidate.tasks:
            groups[key].append(candidate)
    measured = [candidate for candidate in candidates if candidate.tasks]
    if len(measured) < 2:
        return ExperimentRanking()
    members = max(groups.values(), key=len)
    baseline = members[0]
    notes = [_describe_exclusion(candidate, baseline) for candidate in measured if candidate not in members]
    if len(members) == 1:
        return ExperimentRanking(
            "No two of these share a task and a test set, so their errors are not ranked.", notes
        )

    tasks = {key: task for key, task in baseline.tasks.items() if set(members) <= set(groups[key])}
    methods = [ComparedMethod(member.letter, member.title, is_search=member.is_search) for member in members]
    analysis = analyze_cells(_merge_cells(members, tasks), methods, list(tasks.values()))
    if any(len(member.tasks) > len(tasks) for member in members):
        task_names = ", ".join(task.name for task in tasks.values())
        notes.append(f"Ranks are over the tasks that all ran: {task_names}.")
    if len({frozenset(cell.seed for cell in member.cells) for member in members}) > 1:
        notes.append("Where two experiments' seeds differ, the test is unpaired.")
    if analysis.basis == "fresh" and baseline.replication_omits_finish:
        notes.append("The fresh seeds were trained without the finish.")
    contrasts = analysis.baseline_contrasts
    rows = [
        RankingRow(member, summary, summary.errors.get(analysis.basis), contrasts.get(member.letter))
        for member, summary in zip(members, analysis.methods, strict=True)
    ]
    rows.sort(key=lambda row: row.summary.rank or len(members))
    return ExperimentRanking(format_comparison_conclusion(analysis), notes, rows, analysis)


def _merge_cells(members: Sequence[RankedMethod], tasks: dict[TaskKey, TaskReport]) -> list[ComparisonCell]:
    """Return the cells on `tasks`, with the names in `tasks`, and each experiment's letter as the method."""
    # Fresh seeds without the finish cannot be compared with those of a complete training.
    has_complete_replication = any(
        member.is_replicated and not member.replication_omits_finish for member in members
    )
    cells = []
    for member in members:
        names = {member.tasks[key].name: task.name for key, task in tasks.items()}
        for cell in member.cells:
            if cell.task in names:
                cells.append(cell.model_copy(update={"task": names[cell.task], "method": member.letter}))
                if member.replication_omits_finish and has_complete_replication:
                    cells[-1].fresh_errors = []
    return cells


def _describe_exclusion(excluded: RankedMethod, baseline: RankedMethod) -> str:
    prefix = f"{excluded.letter} is not ranked with {baseline.letter}:"
    for identity, test_set in excluded.tasks:
        for baseline_identity, baseline_test_set in baseline.tasks:
            if identity == baseline_identity:
                return f"{prefix} it is tested on {test_set}, and {baseline.letter} on {baseline_test_set}."
            if identity.digest == baseline_identity.digest:
                return f"{prefix} it is tested on other materials or points."
    return f"{prefix} its task or its reference data differ."
