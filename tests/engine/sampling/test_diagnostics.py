"""The diagnostics' features, tables and choices, against the paper's appendix A."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from apps.engine.sampling.diagnostic_rules import (
    ProbeStatistics,
    compute_state_score,
    select_lock_safe_rule,
    select_type_guided_rule,
)
from apps.engine.sampling.score_signatures import (
    ScoreSignature,
    classify_source_term,
    compute_score_signature,
    count_rule_votes,
    select_rule_by_g6,
    select_rule_by_g7,
)
from apps.engine.spec.rules import PAPER_STAGED_RULES

DEFAULT_SIGNATURE = ScoreSignature(
    x1=0.2,
    y1=0.2,
    x2=0.5,
    y2=0.5,
    left=0,
    right=0,
    top=0,
    near=0.1,
    ratio=0.6,
    separation=0.4,
    sharpness=4,
    entropy=0.9,
)


def build_signature(**features):
    return replace(DEFAULT_SIGNATURE, **features)


def test_score_signature_matches_analytic_values():
    points = np.array([[0.1, 0.1], [0.2, 0.1], [0.9, 0.9], [0.5, 0.5]])
    mass = np.array([0.4, 0.3, 0.2, 0.1])
    entropy = -(mass * np.log(mass)).sum() / np.log(4)
    expected = ScoreSignature(0.1, 0.1, 0.9, 0.9, 0.4, 0.2, 0.2, 0.7, 0.5, 0.8 * 2**0.5, 1.6, entropy)
    assert vars(compute_score_signature(points, 10 * mass)) == pytest.approx(vars(expected))


@pytest.mark.parametrize(
    ("features", "expected_g6", "expected_g7"),
    [
        ({}, "schedule-a", "schedule-a"),
        ({"left": 0.13, "right": 0.13, "ratio": 0.8, "separation": 0.7}, "uniform", "schedule-b-sobol"),
        ({"left": 0.07, "x2": 0.1}, "rad", "rad"),
        ({"left": 0.062, "x2": 0.1}, "schedule-a", "rad"),
        ({"ratio": 0.99, "x2": 0.3, "y2": 0.3, "near": 0.18}, "r3", "schedule-b"),
        ({"sharpness": 6, "ratio": 0.4, "near": 0.3, "entropy": 0.96, "x2": 0.72}, "uniform", "schedule-a"),
        ({"sharpness": 9}, "uniform", "schedule-a"),
        ({"sharpness": 9, "ratio": 0.9, "x2": 0.72}, "rad", "r3"),
        ({"x2": 0.9, "y2": 0.8}, "uniform", "schedule-a"),
        ({"x2": 0.3, "y2": 0.7}, "schedule-b", "schedule-a"),
        ({"x2": 0.3, "y2": 0.7, "separation": 0.28}, "schedule-b-sobol", "schedule-a"),
        ({"x2": 0.8, "y2": 0.3, "ratio": 0.95}, "uniform", "schedule-a"),
        ({"x2": 0.8, "y2": 0.3}, "schedule-b", "schedule-a"),
        ({"x2": 0.7, "y2": 0.36, "ratio": 0.9}, "schedule-b-sobol", "schedule-a"),
    ],
)
def test_g6_and_g7_tables_select_expected_rules(features, expected_g6, expected_g7):
    assert (
        select_rule_by_g6(build_signature(**features)),
        select_rule_by_g7(build_signature(**features)),
    ) == (expected_g6, expected_g7)


def test_contrast_signature_adds_votes():
    contrast = build_signature(ratio=0.96, near=0.2, sharpness=5, entropy=0.945)
    assert count_rule_votes(DEFAULT_SIGNATURE, DEFAULT_SIGNATURE, contrast) == {
        "schedule-a": 7,
        "r3": 1,
        "schedule-b": 1,
    }
    assert count_rule_votes(DEFAULT_SIGNATURE, DEFAULT_SIGNATURE, None) == {"schedule-a": 4}


@pytest.mark.parametrize(
    ("features", "prior", "other_rules"),
    [
        ({"sharpness": 9, "separation": 0.7}, "uniform", {"r3", "schedule-a"}),
        ({"left": 0.12, "separation": 0.7}, "schedule-b-sobol", {"uniform", "rad"}),
        ({"left": 0.07, "x2": 0.1}, "rad", {"r3", "schedule-b-sobol"}),
        ({"left": 0.13, "right": 0.13, "ratio": 0.95}, "rad", {"uniform", "schedule-b-sobol"}),
        ({"ratio": 0.99, "sharpness": 6}, "uniform", {"rad", "schedule-b"}),
        ({"x1": 0.6, "y1": 0.35, "sharpness": 7, "ratio": 0.4}, "r3", {"uniform", "rad"}),
        ({"x2": 0.8, "y2": 0.3}, "schedule-a", {"uniform", "rad", "r3"}),
    ],
)
def test_classify_source_term_returns_prior_and_shortlist(features, prior, other_rules):
    assert classify_source_term(build_signature(**features)) == (prior, {prior, *other_rules})


def test_state_score_matches_definition():
    residual, forcing = np.sqrt(np.arange(10.0)), -np.arange(10.0)
    assert compute_state_score(residual, forcing, 0.5) == pytest.approx(4.5 + 2 * 9 + 1.5 * 0.5 + 20 * 0.5)


def build_probe_statistics(**means):
    return {
        rule: ProbeStatistics(*means.get(rule.replace("-", "_"), (2.0, 0.0))) for rule in PAPER_STAGED_RULES
    }


@pytest.mark.parametrize(
    ("schedule", "expected_rule"),
    [((0.9, 0.0), "schedule-a"), ((0.98, 0.0), "rad"), ((0.8, 0.04), "rad"), ((np.inf, np.inf), "rad")],
)
def test_lock_safe_selects_schedule_only_for_significant_gain(schedule, expected_rule):
    choice = select_lock_safe_rule(
        build_probe_statistics(rad=(1.0, 0.0), schedule_a=schedule), Counter({"schedule-a": 3})
    )
    assert (choice.rule, choice.fallback) == (expected_rule, "rad")
    assert choice.score_limit == (1.08 if expected_rule != "rad" else np.inf)


@pytest.mark.parametrize(
    ("rad", "votes", "expected_rule"),
    [
        ((0.95, 0.0), {"rad": 1}, "rad"),
        ((0.965, 0.0), {"rad": 3}, "uniform"),
        ((0.8, 0.05), {"rad": 1}, "uniform"),
        ((0.95, 0.0), {"uniform": 2}, "uniform"),
        ((0.9, 0.0), {"uniform": 2}, "rad"),
    ],
)
def test_type_guided_overrides_prior_only_for_significant_gain(rad, votes, expected_rule):
    statistics = build_probe_statistics(uniform=(1.0, 0.0), rad=rad)
    choice = select_type_guided_rule(statistics, Counter(votes), "uniform")
    assert (choice.rule, choice.fallback, choice.score_limit) == (
        expected_rule,
        "uniform",
        1.12 * statistics[expected_rule].robust_score,
    )
