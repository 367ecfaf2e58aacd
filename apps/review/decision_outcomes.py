"""The final error and the replication of each frozen decision, read from its experiment's result."""

from dataclasses import dataclass

from apps.engine.studies.reports import RankingMetric, Verdict
from apps.experiments.models import Experiment
from apps.review.models import restore_frozen_keys


@dataclass(frozen=True)
class DecisionOutcome:
    seed: int
    label: str
    measure: RankingMetric
    error: float | None
    baseline_error: float | None
    verdict: Verdict | None
    """Of the replication against the safety anchor."""
    replication_sentences: list[str]


def load_decision_outcomes(experiment: Experiment) -> dict[str, DecisionOutcome]:
    """Return the outcomes by decision digest. An experiment that is not done has none."""
    if not hasattr(experiment, "outcome"):
        return {}
    try:
        restore_frozen_keys(experiment)
        result = experiment.outcome.brief_result
    except ValueError:  # The keys or the report are corrupt, which `find_integrity_errors` reports.
        return {}
    measures = {task.name: task.measure for task in result.tasks}
    # The search cells of a format 1 comparison have no baseline error or replications of their own.
    standard_errors = {
        (cell.task, cell.seed): cell.error for cell in result.cells if cell.method == "standard"
    }
    outcomes = {}
    for cell in result.cells:
        search = cell.search
        if search is None:
            continue
        sentences = [replication.sentence for replication in search.replications]
        sentences += [
            f"Over the whole comparison: {contrast.sentence}"
            for contrast in result.contrasts
            if (contrast.method, contrast.basis) == (cell.method, "fresh")
        ]
        outcomes[search.digest] = DecisionOutcome(
            seed=cell.seed,
            label=search.label,
            measure=measures[cell.task],
            error=cell.error,
            baseline_error=search.baseline_error or standard_errors.get((cell.task, cell.seed)),
            verdict=search.replications[0].verdict if search.replications else None,
            replication_sentences=sentences,
        )
    return outcomes
