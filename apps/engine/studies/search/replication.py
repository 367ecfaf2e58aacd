"""Testing a frozen selection on fresh seeds, which separates a better plan from a favourable seed."""

from apps.engine.studies.formatting import BASELINE_LABELS, describe_test, format_count_with_noun
from apps.engine.studies.reports import BaselineName, RankingMetric, ReplicationReport
from apps.engine.studies.statistics import run_paired_test


def generate_replication_seeds(seed: int, count: int) -> list[int]:
    return [seed + 6000003 + 1000000 * index for index in range(count)]


def summarize_replication(
    against: BaselineName,
    seeds: list[int],
    errors: list[float | None],
    baseline_errors: list[float | None],
    measure: RankingMetric = "error",
) -> ReplicationReport:
    test = run_paired_test([list(zip(errors, baseline_errors, strict=True))])
    if errors == baseline_errors and test.gain is not None:
        finding = f"the choice trains the same networks as {BASELINE_LABELS[against]}."
    else:
        finding = describe_test(test, test.verdict, "the choice", BASELINE_LABELS[against], measure)
    return ReplicationReport(
        against=against,
        seeds=seeds,
        errors=errors,
        other_errors=baseline_errors,
        gain=test.gain,
        interval=test.interval,
        p_value=test.p_value,
        verdict=test.verdict,
        sentence=f"On {format_count_with_noun(len(seeds), 'fresh seed')}, {finding}",
    )
