"""A plan's collocation points for the builder, with a surrogate residual in place of a trained network."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from apps.engine.array_types import FloatArray
from apps.engine.execution.work_units import WorkUnitResult
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.formulation.recipes import build_training_setup
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.geometry.axes import Axis, to_physical_coordinates
from apps.engine.geometry.quasirandom import generate_sobol_points
from apps.engine.problems.parsing import parse_problem
from apps.engine.sampling.basic_samplers import FreshResidualSampler
from apps.engine.sampling.flow_sampler import FlowSampler
from apps.engine.sampling.forcing_contrast import compile_forcing_magnitude
from apps.engine.sampling.plan_sampler import PlanSampler
from apps.engine.sampling.point_selection import compute_retained_masks
from apps.engine.sampling.protocols import SamplingRequest
from apps.engine.sampling.rule_samplers import BlendedSampler
from apps.engine.sampling.rule_types import get_sampler_class
from apps.engine.sampling.sampling_context import ScalarFieldFunction
from apps.engine.sampling.score_signatures import select_rule_by_g6
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.plan import PlanSteps, format_step_label
from apps.engine.spec.rules import list_rules_of_kind
from apps.engine.spec.training import RecipeName, TrainingOverrides
from apps.engine.studies.training.rule_probing import compute_source_signature

MAX_PREVIEW_POINTS = 2000
FORCING_SURROGATE_NOTE = "The forcing's magnitude stands in for the residual, which needs a trained network."
GAUSSIAN_SURROGATE_NOTE = (
    "The forcing is constant, so a Gaussian stands in for the residual, which needs a trained network."
)


@dataclass(frozen=True)
class PreviewStage:
    label: str
    points: FloatArray
    """In physical coordinates, one column per axis."""
    retained_mask: NDArray[np.bool_]
    is_resampled: bool
    """If true, `points` is one of the stage's batches."""


@dataclass(frozen=True)
class PlanPreview:
    axes: tuple[Axis, ...]
    stages: list[PreviewStage]
    surrogate_residual: ScalarFieldFunction
    """A function of unit-box points."""
    note: str
    """The preview's assumptions, as text for the page."""


@dataclass(frozen=True)
class _SurrogateEvaluator:
    surrogate: ScalarFieldFunction

    def predict_solution(self, points: FloatArray) -> FloatArray:
        return self.surrogate(points)

    def compute_residual(self, points: FloatArray, term: str = INTERIOR_TERM_NAME) -> FloatArray:
        return self.surrogate(points)

    def compute_condition_loss(self) -> float:
        return 0.0


def _evaluate_central_gaussian(points: FloatArray) -> FloatArray:
    values: FloatArray = np.exp(-((points - 0.5) ** 2).mean(axis=1) / 0.02)
    return values


def build_plan_preview(
    task: EquationTask, recipe: RecipeName, overrides: TrainingOverrides, plan: PlanSteps, seed: int
) -> PlanPreview:
    problem, setup = parse_problem(task), build_training_setup(task, recipe, overrides)
    forcing, dimensions = compile_forcing_magnitude(problem), len(problem.axes)
    residual, notes = forcing, [FORCING_SURROGATE_NOTE]
    if not np.ptp(forcing(generate_sobol_points(256, dimensions, 0))):
        residual, notes = _evaluate_central_gaussian, [GAUSSIAN_SURROGATE_NOTE]
    count = min(setup.training.points, MAX_PREVIEW_POINTS)
    if count < setup.training.points:
        notes.append(f"It shows {count:,} of the {setup.training.points:,} points.")
    pool_size = min(setup.training.pool, 4 * MAX_PREVIEW_POINTS)
    sampler = PlanSampler.from_first_rule(str(plan[0]), seed, count, pool_size, dimensions)
    point_sets: list[FloatArray] = []
    resampled_flags = []
    for index, step in enumerate(plan):
        if index:
            if step in list_rules_of_kind("diagnostic"):
                signature = compute_source_signature(residual) if dimensions == 2 else None
                step = select_rule_by_g6(signature) if signature else "uniform"
                notes.append(f"The diagnostic chooses by probing a network; the preview assumes {step}.")
            inputs = sampler.current_points, sampler.initial_points, residual, forcing
            requests = sampler.build_proposal_requests(step)
            proposals = {request.rule: request.compute_proposal(*inputs) for request in requests}
            sampler = sampler.advance_stage(step, proposals)
        is_resampled = bool(sampler.drawing_counts)
        if is_resampled:
            sampler = sampler.set_points_from_batch(
                _sample_preview_batch(setup, sampler, residual, point_sets)
            )
        point_sets.append(sampler.current_points)
        resampled_flags.append(is_resampled)
    columns = plan, point_sets, compute_retained_masks(point_sets), resampled_flags
    stages = [
        PreviewStage(format_step_label(step), to_physical_coordinates(problem.axes, points), mask, flag)
        for step, points, mask, flag in zip(*columns, strict=True)
    ]
    return PlanPreview(problem.axes, stages, residual, " ".join(dict.fromkeys(notes)))


def _sample_preview_batch(
    setup: TrainingSetup, sampler: PlanSampler, residual: ScalarFieldFunction, point_sets: list[FloatArray]
) -> FloatArray:
    """Sample a batch of the next stage. A flow would need fitting, so `fresh-residual` replaces it."""
    components = []
    for rule, count in sampler.drawing_counts.items():
        sampler_class = get_sampler_class(rule)
        component = FreshResidualSampler() if sampler_class is FlowSampler else sampler_class()
        components.append((component, count))
    request = SamplingRequest(
        evaluator=_SurrogateEvaluator(residual),
        formulation=setup.formulation,
        training=setup.training.model_copy(update={"pool": sampler.pool_size}),
        seed=sampler.seed,
        step=sampler.stage_index,
        point_counts={},
        batch_count=1,
        previous_points={INTERIOR_TERM_NAME: point_sets[-1]} if point_sets else {},
        load_dependency=dict[str, WorkUnitResult]().__getitem__,
    )
    blend = BlendedSampler(fixed_points=sampler.current_points, components=components)
    return blend.sample_points(request).points[INTERIOR_TERM_NAME]
