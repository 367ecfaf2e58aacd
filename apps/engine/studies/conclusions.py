"""The conclusion of every experiment and gallery comparison. It states only what the result's tables hold."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

from apps.engine.number_format import format_percentage
from apps.engine.spec.plan import format_plan_label
from apps.engine.studies.comparison.reports import ComparisonAnalysis, MethodSummary
from apps.engine.studies.formatting import (
    BASELINE_LABELS,
    MEASURE_LABELS,
    format_count_with_noun,
    format_error,
    format_gain,
    format_task_name,
)
from apps.engine.studies.reports import SearchRunReport, TaskReport
from apps.engine.studies.result import ExperimentResult

MAX_NAMED_METHODS = 3
"""A sentence about more methods gives only their count."""


def format_conclusion(result: ExperimentResult[Any]) -> str:
    subject = _format_subject(result.task)
    if not result.methods:
        state = "is ready" if result.task.has_reference else "has not converged"
        return f"The reference for {subject} {state}. {result.task.reference}"
    if result.is_comparison or not result.ranked_methods:
        return format_comparison_conclusion(result)
    accuracy = _format_accuracy(result)
    if len(result.searches) == 1:
        sentences = _describe_search(result.searches[0], subject, accuracy)
    elif result.searches:
        sentences = _describe_searches(result.searches, subject, accuracy)
    else:
        sentences = [f"On {subject}, training with {result.runs[0].label} reached {accuracy}."]
    for prediction in _find_trivial_predictions(result).values():
        sentences.append(
            f"{'The choice' if result.searches else 'That'} is worse than predicting {prediction}."
        )
    return " ".join(sentences)


def format_comparison_conclusion(analysis: ComparisonAnalysis) -> str:
    """Name a winner only if its verdict against the baseline is `better`."""
    scope, headline = _format_scope(analysis), select_reported_method(analysis)
    if headline is None:
        return " ".join([f"{scope}, no method can be ranked.", *_describe_failures(analysis)])
    predictions = _find_trivial_predictions(analysis)
    prediction = "zero" if set(predictions.values()) == {"zero"} else "a constant"
    finding = f"every method is worse than predicting {prediction}"
    if len(predictions) == len(analysis.compared_tasks):
        leader = f"{headline.title} ranks first, with {_format_mean_error(analysis, headline)}."
        return " ".join([f"{scope}, {finding}.", leader, *_describe_failures(analysis)])
    sentences = _describe_ranking(analysis, headline, scope)
    if predictions:
        sentences.append(f"On {', '.join(predictions)}, {finding}.")
    elif analysis.measure == "error" and headline.errors[analysis.basis].mean > 1:
        sentences.append(f"{headline.title} is worse than predicting zero.")
    return " ".join(sentences)


def select_reported_method(analysis: ComparisonAnalysis) -> MethodSummary | None:
    """Return the method whose mean error the conclusion states: the best clear winner, or the baseline."""
    if not analysis.ranked_methods:
        return None
    if len(_find_trivial_predictions(analysis)) == len(analysis.compared_tasks):
        return analysis.ranked_methods[0]
    return analysis.default_method


def _describe_ranking(analysis: ComparisonAnalysis, headline: MethodSummary, scope: str) -> list[str]:
    baseline, contrasts = analysis.get_method(analysis.baseline), analysis.baseline_contrasts
    challengers = [method for method in analysis.ranked_methods if method.method in contrasts]
    mean_error = _format_mean_error(analysis, headline)
    if not (challengers and baseline.rank):
        verb = "ranks first, with" if len(analysis.ranked_methods) > 1 else "has"
        return [f"{scope}, {headline.title} {verb} {mean_error}.", *_describe_failures(analysis)]
    if len(analysis.compared_tasks) == len(analysis.seeds) == 1 and analysis.basis == "final":
        return [*_describe_single_seed(analysis, baseline, challengers[0]), *_describe_failures(analysis)]
    if headline is baseline:
        contrast = contrasts[challengers[0].method]
        opening = f"no method is clearly better than {baseline.title}, which has {mean_error}"
        sentences = [f"{scope}, {opening}.", contrast.sentence]
    else:
        contrast = contrasts[headline.method]
        opening = f"{headline.title} beats {baseline.title}, with {mean_error}"
        sentences = [
            f"{scope}, {opening}.",
            contrast.sentence,
            *_describe_verdict_caveats(analysis, headline),
        ]
    if any(contrast.verdict == "not tested" for contrast in contrasts.values()):
        is_partly_replicated = any(cell.fresh_errors for cell in analysis.cells)
        cause = "not every method ran on them" if is_partly_replicated else "this one was not replicated"
        sentences.append(f"A search is tested only on fresh seeds, and {cause}.")
    return sentences + _describe_failures(analysis, excluded_methods=(contrast.method, contrast.against))


def _describe_verdict_caveats(analysis: ComparisonAnalysis, winner: MethodSummary) -> list[str]:
    """State the tasks that `winner` lost, the other winners, and a method that outranks it."""
    contrasts, leader = analysis.baseline_contrasts, analysis.ranked_methods[0]
    baseline, contrast = analysis.get_method(analysis.baseline), contrasts[winner.method]
    sentences = []
    if contrast.tasks.losses:
        sentences.append(f"It loses on {contrast.tasks.losses} of {len(contrast.task_gains)} tasks.")
    other_count = sum(other.verdict == "better" for other in contrasts.values()) - 1
    if other_count:
        others = format_count_with_noun(other_count, "other method")
        sentences.append(f"{others} also {'beats' if other_count == 1 else 'beat'} {baseline.title}.")
    if leader is not winner:
        caveat = "" if leader is baseline else f", but is not shown to beat {baseline.title}"
        sentences.append(f"{leader.title} ranks first, with {_format_mean_error(analysis, leader)}{caveat}.")
    return sentences


def _format_scope(analysis: ComparisonAnalysis) -> str:
    tasks, seeds = analysis.compared_tasks, _format_seed_count(analysis)
    if len(tasks) == 1:
        return f"On {_format_subject(tasks[0])}, over {seeds}"
    return f"Over {len(tasks)} tasks and {seeds}"


def _format_seed_count(analysis: ComparisonAnalysis) -> str:
    """Methods from separate experiments can have different seeds."""
    method_seeds = {(cell.method, cell.seed) for cell in analysis.cells}
    counts = Counter(method for method, _ in method_seeds).values()
    text = format_count_with_noun(max(counts), "seed")
    if min(counts) == len(analysis.seeds):
        return text
    return f"{text} each" if min(counts) == max(counts) else f"{min(counts)} to {text} each"


def _describe_single_seed(
    analysis: ComparisonAnalysis, baseline: MethodSummary, challenger: MethodSummary
) -> list[str]:
    leader, other = (baseline, challenger) if baseline.rank == 1 else (challenger, baseline)
    leader_error = format_error(leader.errors["final"].mean, analysis.measure)
    other_error = format_error(other.errors["final"].mean, analysis.measure)
    subject, measure = _format_subject(analysis.compared_tasks[0]), MEASURE_LABELS[analysis.measure]
    return [
        f"On {subject}, one seed cannot tell a better method from a luckier run.",
        f"On that seed, {leader.title} had the lowest {measure}, {leader_error}, "
        f"and {other.title} had {other_error}.",
    ]


def _format_mean_error(analysis: ComparisonAnalysis, method: MethodSummary) -> str:
    statistics = method.errors[analysis.basis]
    text = f"a mean {MEASURE_LABELS[analysis.measure]} of {format_error(statistics.mean, analysis.measure)}"
    if method.failures:
        text += " in its finished runs"
    if any(task.name not in other.by_task for task in analysis.compared_tasks for other in analysis.methods):
        text += " on the tasks that every method ran"
    return f"{text} (fresh seeds)" if analysis.basis == "fresh" else text


def _describe_failures(analysis: ComparisonAnalysis, excluded_methods: Collection[str] = ()) -> list[str]:
    """Each training on a fresh seed counts as a run."""
    errors_by_method: dict[str, list[float | None]] = defaultdict(list)
    for cell in analysis.cells:
        errors_by_method[cell.method] += [cell.error, *cell.fresh_errors]
    sentences = []
    for method in analysis.methods:
        errors = errors_by_method[method.method]
        if None in errors and method.method not in excluded_methods:
            runs = "every run" if set(errors) == {None} else f"{errors.count(None)} of {len(errors)} runs"
            sentences.append(f"{method.title} failed in {runs}.")
    if len(sentences) > MAX_NAMED_METHODS:
        return [f"{len(sentences)} {'other ' if excluded_methods else ''}methods had failed runs."]
    return sentences


def _describe_search(run: SearchRunReport, subject: str, accuracy: str) -> list[str]:
    anchor, test = BASELINE_LABELS[run.anchor], run.decision.anchor
    plans = format_count_with_noun(len(run.decision.plans), "plan")
    if test.accepted:
        opening = f"On {subject}, the search chose {run.label} among {plans}, with {accuracy}."
        if run.replications:
            return [opening, run.replications[0].sentence]
        return [opening, f"It was not replicated on fresh seeds, so its gain over {anchor} may be luck."]
    sentences = [
        f"On {subject}, the search found nothing better than {anchor} among {plans}.",
        f"That reached {accuracy}.",
    ]
    if test.gain is not None and not test.shared:
        outcome = "lost" if test.gain < 0 else f"gained under the required {test.threshold:g}%"
        challenger, measure = format_plan_label(test.challenger), MEASURE_LABELS[run.decision.measure]
        sentences.append(
            f"The best challenger, {challenger}, {outcome}: its {measure} was {format_gain(test.gain)}."
        )
    return sentences


def _describe_searches(runs: Sequence[SearchRunReport], subject: str, accuracy: str) -> list[str]:
    anchor = BASELINE_LABELS[runs[0].anchor]
    accepted = [run for run in runs if run.decision.anchor.accepted]
    if not accepted:
        return [
            f"On {subject}, the {len(runs)} searches found nothing better than {anchor}.",
            f"That reached {accuracy}.",
        ]
    sentences = [
        f"On {subject}, {len(accepted)} of {len(runs)} searches chose a plan other than {anchor}.",
        f"The {len(runs)} choices reached {accuracy}.",
    ]
    verdicts = Counter(run.replications[0].verdict for run in accepted if run.replications)
    if not verdicts:
        return [*sentences, "They were not replicated on fresh seeds, so their gains may be luck."]
    counts = ", ".join(f"{verdict} ({count})" for verdict, count in verdicts.most_common())
    return [*sentences, f"Verdicts against {anchor} on fresh seeds, each tested separately: {counts}."]


def _format_subject(task: TaskReport) -> str:
    return task.subject or format_task_name(task.name)


def _format_accuracy(result: ExperimentResult[Any]) -> str:
    """Describe the mean error of the one method's finished runs."""
    measure, statistics = result.measure, result.methods[0].errors["final"]
    label = "relative L2 error" if measure == "error" else MEASURE_LABELS[measure]
    label = f"a mean {label}" if statistics.count > 1 else f"{'an' if label.startswith('e') else 'a'} {label}"
    text = f"{label} of {format_error(statistics.mean, measure)}"
    rise_errors = [cell.rise_error for cell in result.cells if cell.rise_error is not None]
    if measure == "residual":
        text += " (there is no converged reference to give an error)"
    elif rise_errors and fmean(rise_errors) > 1.5 * statistics.mean:
        text += f" ({format_percentage(fmean(rise_errors))} of the rise)"
    if len(result.cells) > 1:
        text += f" over {format_count_with_noun(statistics.count, 'seed')}"
    if failure_count := result.methods[0].failures:
        text += f"; {format_count_with_noun(failure_count, 'other seed')} failed"
    return text


def _find_trivial_predictions(analysis: ComparisonAnalysis) -> dict[str, str]:
    """Map each task on which predicting `zero` or `a constant` beats every method to that prediction."""
    rise_errors: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for cell in analysis.cells:
        if cell.rise_error is not None:
            rise_errors[cell.task][cell.method].append(cell.rise_error)
    predictions = {}
    for task in analysis.compared_tasks:
        statistics = [method.by_task.get(task.name, {}).get(analysis.basis) for method in analysis.methods]
        lowest_error = min((entry.mean for entry in statistics if entry), default=0)
        if task.measure == "error" and lowest_error > 1:
            predictions[task.name] = "zero"
        elif min(map(fmean, rise_errors[task.name].values()), default=0) > 1:
            predictions[task.name] = "a constant"
    return predictions
