"""The sampling rules, mostly with analytic residual functions in place of a network."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.sampling.blending import blend_proposals
from apps.engine.sampling.forcing_contrast import compute_forcing_contrast
from apps.engine.sampling.plan_sampler import PlanSampler
from apps.engine.sampling.point_selection import (
    compute_membership_mask,
    sample_weighted_indices,
    select_farthest_indices,
)
from apps.engine.spec.plan import RuleBlend
from apps.engine.spec.rules import list_rules_of_kind
from apps.engine.studies.equations.plan_preview import build_plan_preview
from tests.support.experiment_specs import TINY_TRAIN_SPEC

BLEND = RuleBlend(blend=("r3", "schedule-b-sobol"), weight=0.75)


def evaluate_gaussian(points):
    return np.exp(-((points - 0.3) ** 2).sum(axis=1) / 0.02)


def evaluate_zero(points):
    return np.zeros(len(points))


def advance_plan(
    plan, residual=evaluate_gaussian, forcing=evaluate_zero, count=200, dimensions=2, seed=29, pool=None
):
    samplers = [PlanSampler.from_first_rule(plan[0], seed, count, pool or 4 * count, dimensions)]
    for step in plan[1:]:
        sampler = samplers[-1]
        proposals = {
            request.rule: request.compute_proposal(
                sampler.current_points, sampler.initial_points, residual, forcing
            )
            for request in sampler.build_proposal_requests(step)
        }
        samplers.append(sampler.advance_stage(step, proposals))
    return samplers


def compute_stage_points(plan, **options):
    return [sampler.current_points for sampler in advance_plan(plan, **options)]


def count_common_points(points, others):
    return int(compute_membership_mask(points, others).sum())


def build_sparse_residual(count, value):
    return lambda points: np.where(np.arange(len(points)) < count, value, 0.0)


DEGENERATE_RESIDUALS = {
    "zero": evaluate_zero,
    "equal": lambda points: np.full(len(points), 7.0),
    "three": build_sparse_residual(3, 1.0),
    "huge": build_sparse_residual(40, 1e308),
    "one NaN": lambda points: build_sparse_residual(1, np.nan)(points) + evaluate_gaussian(points),
    "all NaN": lambda points: np.full(len(points), np.nan),
}


@pytest.mark.parametrize(
    "step", [*list_rules_of_kind("staged"), "rar-g", "rad-published", "fi-pinn", BLEND], ids=str
)
def test_rule_returns_distinct_points_for_degenerate_residuals(step):
    for name, residual in DEGENERATE_RESIDUALS.items():
        for dimensions, pool in ((1, 200), (2, 200), (2, 8), (5, 200)):
            samplers = advance_plan(["rad", step, step], residual, count=50, dimensions=dimensions, pool=pool)
            for points in (sampler.current_points for sampler in samplers):
                assert np.unique(points, axis=0).shape == points.shape == (50, dimensions)
                assert ((points >= 0) & (points <= 1)).all()
            assert bool(samplers[-1].nonfinite_count) == ("NaN" in name and step != "uniform")


def test_rad_excludes_points_with_nan_residual():
    _, points = compute_stage_points(["rad", "rad"], residual=lambda p: np.where(p[:, 0] < 0.5, np.nan, 1.0))
    assert (points[:, 0] >= 0.5).all()


@pytest.mark.parametrize(
    ("rule", "new_count"),
    [
        *((rule, 200) for rule in ("rad", "rad-published")),
        *((rule, 100) for rule in ("r3", "schedule-a", "schedule-b", "schedule-b-sobol")),
        *((rule, 50) for rule in ("rar-g", "fi-pinn")),
    ],
)
@pytest.mark.parametrize("first_rule", ["uniform", "rad", "r3", "schedule-b-sobol"])
def test_rule_resamples_expected_count_and_keep_retains_all(first_rule, rule, new_count):
    initial, second_stage, third_stage, kept = compute_stage_points([first_rule, rule, rule, "keep"])
    assert 200 - count_common_points(second_stage, initial) == new_count
    assert 200 - count_common_points(third_stage, np.vstack([initial, second_stage])) == new_count
    assert np.array_equal(kept, third_stage)


def test_rules_with_equal_seeds_sample_disjoint_points():
    initial, second_stage, third_stage = compute_stage_points(["rad", "schedule-a", "rad"])
    assert count_common_points(third_stage, np.vstack([initial, second_stage])) == 0


@pytest.mark.parametrize(
    ("rule", "retained_counts"),
    [
        ("schedule-a", [(70, 30), (80, 20), (80, 20)]),
        ("schedule-b", [(80, 20), (50, 50), (50, 50)]),
        ("schedule-b-sobol", [(80, 20), (50, 50), (50, 50)]),
        ("r3", [(100, 0)] * 3),
    ],
)
def test_schedule_retains_top_residual_and_initial_points(rule, retained_counts):
    stages = compute_stage_points([rule] * 4)
    for before, after, (top_count, initial_count) in zip(stages, stages[1:], retained_counts, strict=False):
        expected = before[np.argsort(-evaluate_gaussian(before))[:top_count]]
        assert count_common_points(expected, after) == top_count
        assert (
            count_common_points(after[~compute_membership_mask(after, expected)], stages[0]) == initial_count
        )


def test_pseudorandom_rules_have_equal_initial_points():
    first = np.random.default_rng(29).random((200, 2))
    for rule in ("uniform", "rad", "r3", "schedule-a", "schedule-b"):
        assert np.array_equal(compute_stage_points([rule])[0], first)
    assert count_common_points(compute_stage_points(["schedule-b-sobol"])[0], first) == 0


@pytest.mark.parametrize(
    ("first", "rule", "seed", "skipped_count"),
    [("rad", "rad", 29, 200), ("uniform", "rad", 66, 0), ("rad", "r3", 82, 0), ("r3", "schedule-a", 29, 200)],
)
def test_candidate_pool_seed_matches_paper(first, rule, seed, skipped_count):
    initial, after = compute_stage_points([first, rule])
    pool = np.random.default_rng(seed).random((skipped_count + 800, 2))[skipped_count:]
    assert compute_membership_mask(after[~compute_membership_mask(after, initial)], pool).all()


def test_uniform_rule_always_proposes_same_points():
    initial, _, restored = compute_stage_points(["uniform", "rad", "uniform"])
    assert np.array_equal(restored, initial)
    _, second_stage, third_stage = compute_stage_points(["rad", "uniform", "uniform"])
    assert np.array_equal(second_stage, np.random.default_rng(29 + 23).random((200, 2)))
    assert np.array_equal(third_stage, second_stage)


@pytest.mark.parametrize(("rule", "uniform_fraction"), [("rad", 0.05), ("rad-published", 0.5)])
def test_rad_samples_in_proportion_to_residual(rule, uniform_fraction):
    _, points = compute_stage_points(
        [rule, rule], residual=lambda p: 1.0 * (p[:, 0] < 0.5), count=4000, pool=200_000
    )
    assert (points[:, 0] >= 0.5).mean() == pytest.approx(uniform_fraction / 2, rel=0.25)


def test_sample_weighted_indices_matches_weights():
    rng, weights = np.random.default_rng(0), np.array([1.0, 2.0, 7.0])
    indices = [sample_weighted_indices(weights, 1, rng)[0] for _ in range(3000)]
    assert np.bincount(indices) / 3000 == pytest.approx(weights / 10, abs=0.03)


def test_schedule_concentrates_points_at_high_forcing_contrast():
    initial, after = compute_stage_points(
        ["schedule-a"] * 2, residual=DEGENERATE_RESIDUALS["equal"], forcing=evaluate_gaussian, pool=8000
    )
    assert (
        evaluate_gaussian(after[~compute_membership_mask(after, initial)]) > 0.1
    ).mean() > 0.5  # that disc is 14% of the square


def test_forcing_contrast_matches_definition():
    points = np.random.default_rng(1).random((500, 2))
    magnitudes, cells = evaluate_gaussian(points), (points * 12).astype(int)
    local_means = np.array([magnitudes[(abs(cells - cell) <= 1).all(axis=1)].mean() for cell in cells])
    expected = np.maximum(magnitudes - local_means, 0) + 0.15 * np.maximum(magnitudes - magnitudes.mean(), 0)
    assert compute_forcing_contrast(points, magnitudes) == pytest.approx(expected)
    assert not compute_forcing_contrast(points, np.full(500, 0.1)).any()


def test_fi_pinn_replaces_points_only_with_failure_region():
    def evaluate_narrow_gaussian(points):
        return np.exp(-((points - 0.9) ** 2).sum(axis=1) / 0.001)

    initial, after = compute_stage_points(["fi-pinn"] * 2, residual=evaluate_narrow_gaussian)
    new = after[~compute_membership_mask(after, initial)]
    assert len(new) == 50 and (evaluate_narrow_gaussian(new) > 0.1).all()
    assert np.array_equal(
        *compute_stage_points(["fi-pinn"] * 2, residual=lambda points: 0.09 * evaluate_gaussian(points))
    )


def test_farthest_point_selection_is_greedy():
    points = np.random.default_rng(2).random((120, 3))
    prefix, order = select_farthest_indices(points, 10, seed=5), select_farthest_indices(points, 60, seed=5)
    assert np.array_equal(prefix, order[:10])
    assert order[0] in np.argsort(-cdist(points, [points.mean(axis=0)])[:, 0])[:16]
    for count in range(1, 60):
        assert order[count] == cdist(points, points[order[:count]]).min(axis=1).argmax()


def test_farthest_point_selection_separates_points_of_large_set():
    points = np.random.default_rng(3).random((6000, 2))
    indices = select_farthest_indices(points, 300, seed=0)
    assert len(set(indices)) == 300
    assert np.sort(pdist(points[indices]))[100] > 1.5 * np.sort(pdist(points[:300]))[100]


@pytest.mark.parametrize(("weight", "primary_count"), [(0.75, 288), (0.5, 192), (0.9999, 383), (0.0001, 1)])
def test_blend_splits_points_by_weight(weight, primary_count):
    first, second = np.random.default_rng(4).random((2, 384, 2))
    points = blend_proposals(first, second, weight, seed=29)
    assert (count_common_points(points, first), count_common_points(points, second)) == (
        primary_count,
        384 - primary_count,
    )


def test_blend_of_overlapping_proposals_has_no_duplicates():
    first = np.random.default_rng(5).random((384, 2)).round(4)
    points = blend_proposals(first, first + 1e-6, 0.5, seed=29)
    assert len(np.unique(points.round(4), axis=0)) == 384
    dense_proposals = np.random.default_rng(6).random((2, 12_000, 1))
    assert len(np.unique(blend_proposals(*dense_proposals, 0.5, seed=29))) == 12_000


@pytest.mark.parametrize(
    "blend", [("rad", "fresh-residual"), ("rad", "fresh-sobol"), ("fresh-residual", "flow")], ids="+".join
)
def test_blend_with_one_point_from_drawing_rule_trains_and_previews(run_cached_study, blend):
    plan = ["uniform", {"blend": blend, "weight": 0.999}, {"blend": blend, "weight": 0.001}]
    spec = validate_experiment(TINY_TRAIN_SPEC | {"plan": plan})
    arrays = run_cached_study(spec, {})[0].files["points-0"].arrays
    preview = build_plan_preview(spec.named_tasks["thin-ring"], spec.recipe, spec.training, spec.plan, 29)
    for index, stage in enumerate(preview.stages):
        assert stage.points.shape == arrays[f"stage-{index}/points"].shape == (32, 2)
