import numpy as np
import pytest

from apps.engine.compute.flow_fitting import fit_flow
from apps.engine.geometry.axes import Axis
from apps.engine.laser.base_sampling import (
    BOUNDARY_TERM,
    INITIAL_TERM,
    TERM_FACES_BY_RECIPE,
    PlateBaseSampler,
    sample_preview_points,
)
from apps.engine.laser.columns import build_plate_axes
from apps.engine.sampling.flow_field import ConditionalFlow
from apps.engine.sampling.flow_targets import (
    INTERIOR_ONLY,
    FlowHyperparameters,
    build_flow_layout,
    resample_flow_targets,
)
from apps.engine.spec.plate_task import PlateTask

SIZES = FlowHyperparameters(
    condition_count=128, pool_size=4096, target_count=256, batch_size=256, steps=1200, width=48
)


def fit_test_flow(compute_residual, axes, term_faces, sizes=SIZES):
    layout, rng = build_flow_layout(axes, term_faces), np.random.default_rng(0)
    return ConditionalFlow(
        fit_flow(layout, resample_flow_targets(compute_residual, axes, layout, sizes, rng), sizes, rng)
    )


def test_flow_recovers_a_density_conditioned_on_time_and_material():
    def compute_centre(time, material):
        return np.stack([0.25 + 0.5 * time, 0.7 - 0.4 * material], axis=-1)

    def compute_deviation(material):
        return 0.03 + 0.04 * material

    def compute_residual(points, term):
        time, material = points[:, 2], points[:, 3]
        squared = ((points[:, :2] - compute_centre(time, material)) ** 2).sum(axis=1)
        return np.exp(-squared / (4 * compute_deviation(material) ** 2))

    flow = fit_test_flow(compute_residual, tuple(Axis(name, 0, 1) for name in "xytk"), INTERIOR_ONLY)
    for time, material in [(0.1, 0.2), (0.5, 0.9), (0.9, 0.5)]:
        points = flow.sample_points(
            "interior", np.tile([time, material], (4000, 1)), np.random.default_rng(1)
        )
        assert (points[:, 2:] == [time, material]).all()
        assert points[:, :2].mean(axis=0) == pytest.approx(compute_centre(time, material), abs=0.015)
        # Ten Euler steps leave a density somewhat narrower than its target.
        assert points[:, :2].std(axis=0) == pytest.approx(0.85 * compute_deviation(material), rel=0.15)


def test_flow_samples_lie_exactly_on_their_faces_without_clamping():
    def compute_residual(points, term):
        """Steep toward the wall x = 0; on the boundary, the top early and the bottom late."""
        on_face = points[:, 2] == (points[:, 3] < 0.5)
        return np.exp(-10 * points[:, 0]) * (on_face if term == BOUNDARY_TERM else 1)

    sizes = FlowHyperparameters(
        condition_count=16, pool_size=4096, target_count=512, batch_size=256, steps=400, width=32
    )
    flow, rng = (
        fit_test_flow(compute_residual, build_plate_axes(PlateTask()), TERM_FACES_BY_RECIPE["paper"], sizes),
        np.random.default_rng(1),
    )
    conditions = rng.random((4000, 4))
    interior, boundary, initial = (
        flow.sample_points(term, conditions, rng) for term in TERM_FACES_BY_RECIPE["paper"]
    )
    assert ((interior[:, :3] > 0) & (interior[:, :3] < 1)).all()
    assert interior[:, 0].mean() == pytest.approx(0.05, rel=0.25)
    assert (np.isin(boundary[:, :3], [0, 1]).sum(axis=1) == 1).all()
    assert (boundary[:, 2] == (conditions[:, 0] < 0.5)).mean() > 0.9
    assert (initial[:, 3] == 0).all()


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_flow_targets_are_uniform_for_a_zero_or_nan_residual(value):
    axes = (Axis("t", 0, 5),)
    layout, sizes = (
        build_flow_layout(axes, INTERIOR_ONLY),
        FlowHyperparameters(condition_count=4, pool_size=1000),
    )
    targets = resample_flow_targets(
        lambda points, _: np.full(len(points), value), axes, layout, sizes, np.random.default_rng(0)
    )
    assert np.quantile(targets.rows, [0.25, 0.75]) == pytest.approx([0.25, 0.75], abs=0.04)


def test_paper_base_has_the_published_density_ratios():
    points = sample_preview_points(PlateTask(), "paper", "domain-informed", 1.5, 200_000)
    counts, _ = np.histogram(points["interior"][:, 2], [0, 3, 5, 6])
    assert counts / [3, 2, 1] / counts[2] == pytest.approx([1 / 64, 1 / 8, 1], rel=0.05)
    x, y, z = points[BOUNDARY_TERM].T
    is_near_beam = (z == 6) & (np.hypot(x - 20, y - 5) < 3)
    assert (is_near_beam.sum() / (9 * np.pi)) / ((z == 0).sum() / 400) == pytest.approx(16, rel=0.03)


@pytest.mark.parametrize("recipe", ["paper", "accurate"])
@pytest.mark.parametrize("base", ["domain-informed", "uniform"])
def test_base_samples_are_within_domain_after_beam_exit(recipe, base):
    sampler = PlateBaseSampler(PlateTask(start_x=-5, start_y=0, speed=(5, 30)), recipe, base)
    rng = np.random.default_rng(0)
    for term in TERM_FACES_BY_RECIPE[recipe]:
        points = sampler.sample_term_points(term, sampler.sample_conditions(5000, rng), rng)
        assert ((points >= 0) & (points <= 1)).all()
        assert (np.isin(points[:, :3], [0, 1]).sum(axis=1) == (term == BOUNDARY_TERM)).all()
        assert (points[:, 3] == 0).all() == (term == INITIAL_TERM)
