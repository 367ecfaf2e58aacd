"""Phrases for gains, tests and decisions, which conclusions, tables and figures share."""

import json
from collections import Counter
from collections.abc import Iterator

from pydantic import JsonValue

from apps.engine.number_format import format_percentage
from apps.engine.spec.equation_experiment import DEFAULT_TASK_NAME
from apps.engine.spec.plan import format_plan_label
from apps.engine.studies.reports import AcceptanceTest, BaselineName, RankingMetric, SearchDecision, Verdict
from apps.engine.studies.statistics import RatioTest

BASELINE_LABELS: dict[BaselineName, str] = {
    "standard": "the standard PINN",
    "default": "the default plan",
    "static": "the static base",
}
MEASURE_LABELS: dict[RankingMetric, str] = {
    "error": "error",
    "rise_error": "error on the rise",
    "residual": "held-out residual",
}
VERDICT_TEMPLATES: dict[Verdict, str] = {
    "better": "{method} is better than {comparator}",
    "worse": "{method} is worse than {comparator}",
    "no clear difference": "there is no clear difference between {method} and {comparator}",
    "failed": "{method} failed in every run",
    "fails more often": "{method} fails more often than {comparator}",
    "fails less often": "{method} fails less often than {comparator}",
    "not tested": "{method} is not tested against {comparator}",
}


def format_gain(gain: float) -> str:
    """Return, for example, `12.8% lower`, or a factor if the change is large."""
    return " ".join(_split_gain(gain, _is_large_gain(gain)))


def _is_large_gain(gain: float) -> bool:
    return not -200 <= gain <= 80


def _split_gain(gain: float, as_factor: bool) -> tuple[str, str]:
    """Return the magnitude and the direction of the change in error."""
    ratio, direction = 1 - gain / 100, "lower" if gain >= 0 else "higher"
    if as_factor and ratio > 0:
        factor = float(f"{max(ratio, 1 / ratio):.3g}")
        return f"{factor:,g} times", direction
    return f"{abs(gain):,.1f}%", direction


def format_p_value(p_value: float) -> str:
    """Use a third digit where two would round to the significance level."""
    if p_value < 0.001:
        return "< 0.001"
    return f"{p_value:.3g}" if f"{p_value:.2g}" == "0.05" else f"{p_value:.2g}"


def format_error(error: float, measure: RankingMetric) -> str:
    return f"{error:.3g}" if measure == "residual" else format_percentage(error)


def format_count_with_noun(count: int, noun: str) -> str:
    """Format `count` with the singular `noun`, or with its plural in -s."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_task_name(name: str) -> str:
    return "this task" if name == DEFAULT_TASK_NAME else name


def flatten_settings(table: dict[str, JsonValue], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the JSON text of each value in the nested `table`."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten_settings(value, f"{prefix}{key}.")
        elif value and isinstance(value, list) and isinstance(value[0], dict):
            yield from flatten_settings({f"{key}[{index}]": row for index, row in enumerate(value)}, prefix)
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)


def describe_test(
    test: RatioTest, verdict: Verdict, method: str, comparator: str, measure: RankingMetric
) -> str:
    """Return the verdict with the figures that decide it, as the end of a sentence."""
    text = VERDICT_TEMPLATES[verdict].format(method=method, comparator=comparator)
    if test.gain == 0 and test.interval in (None, (0, 0)):
        text += ": their results are equal"
    elif test.gain is not None:
        subject = "the former's" if verdict == "no clear difference" else "its"
        change = f"{'typically ' if test.interval else ''}{format_gain(test.gain)}"
        evidence = _format_evidence(test, as_factor=_is_large_gain(test.gain))
        text += f": {subject} {MEASURE_LABELS[measure]} is {change} ({evidence})"
    if any(test.failure_counts):
        failures, comparator_failures = map("{} of {}".format, test.failure_counts, test.run_counts)
        text += f". Failed runs: {failures}, against {comparator_failures}"
    return f"{text}."


def _format_evidence(test: RatioTest, as_factor: bool) -> str:
    if test.interval is None:
        return "one run gives no interval"
    near, far = (_split_gain(gain, as_factor) for gain in sorted(test.interval, key=abs))
    text = f"95% interval {near[0] if near[1] == far[1] else ' '.join(near)} to {' '.join(far)}"
    if test.p_value is None:
        return text
    p_value = format_p_value(test.p_value)
    name = "corrected p" if test.is_corrected else "p"
    return f"{text}; {name} {p_value}" if "<" in p_value else f"{text}; {name} = {p_value}"


def describe_decision_steps(decision: SearchDecision, anchor: BaselineName) -> list[str]:
    records, measure = decision.plans, MEASURE_LABELS[decision.measure]
    kinds = Counter(record.kind for record in records)
    statuses = Counter(record.status for record in records)
    fixed_plans = format_count_with_noun(kinds["fixed"], "fixed plan")
    lines = [f"The search ranked {fixed_plans} by {measure} on the screening set."]
    if decision.shortlist:
        lines.append(f"The shortlist, best first: {', '.join(decision.shortlist)}.")
    if kinds["switch"] or kinds["blend"]:
        lines.append(f"Composed plans screened: {kinds['switch']:,} switched and {kinds['blend']:,} blended.")
    if statuses["dropped"]:
        lines.append(f"{format_count_with_noun(statuses['dropped'], 'plan')} fell behind and left the race.")
    if statuses["diverged"]:
        lines.append(f"{format_count_with_noun(statuses['diverged'], 'plan')} diverged and could not win.")
    if rerun_count := max((len(finalist.errors) for finalist in decision.finalists), default=0):
        finalists = format_count_with_noun(len(decision.finalists), "finalist")
        seeds = format_count_with_noun(rerun_count, "new seed")
        lines.append(f"{finalists} ran again on up to {seeds}, scored by mean plus deviation.")
    if decision.guard:
        incumbent = f"the best fixed plan, {format_plan_label(decision.guard.holder)}"
        lines.append(f"Guard: {_describe_acceptance_test(decision.guard, incumbent, measure)}")
    return [
        *lines,
        f"Safety anchor: {_describe_acceptance_test(decision.anchor, BASELINE_LABELS[anchor], measure)}",
        f"The choice, {format_plan_label(decision.plan)}, was sealed before the final test set was read.",
    ]


def _describe_acceptance_test(test: AcceptanceTest, incumbent: str, measure: str) -> str:
    challenger = format_plan_label(test.challenger)
    if test.shared:
        return f"{challenger} trains the same network as {incumbent}, so there was nothing to decide."
    if test.gain is None:
        return f"{incumbent} diverged and lost." if test.accepted else f"{challenger} diverged."
    return (
        f"the {measure} of {challenger} was {format_gain(test.gain)} than that of {incumbent}. "
        f"It was {'accepted' if test.accepted else 'turned down'}: it had to be {test.threshold:g}% lower."
    )
