"""The plan builder's preview of each stage's collocation points."""

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.spec.equation_experiment import EquationExperiment
from apps.engine.studies.equations.plan_preview import build_plan_preview
from apps.engine.studies.equations.trial import EquationTrial
from apps.figures.heatmaps import PlotCoordinate, build_heatmap_panel, build_sequential_scale
from apps.figures.plotly_builders import (
    MUTED_COLOUR,
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_line_trace,
    build_panel,
)
from apps.figures.solution import build_collocation_traces

PREVIEW_GRID_SIZE = 64


def build_unit_plane_grid(dimensions: int, size: int) -> FloatArray:
    """Return a row-major `size` x `size` grid on the unit box's first two axes, with the others at 0.5."""
    points = np.full((size, size, max(dimensions, 2)), 0.5)
    points[..., 0], points[..., 1] = np.meshgrid(*[np.linspace(0, 1, size)] * 2)
    return points.reshape(size * size, -1)[:, :dimensions]


def build_stage_preview_figure(spec: EquationExperiment) -> PlotlyJson:
    name, task = next(iter(spec.named_tasks.items()))
    plan = EquationTrial(name, task, spec.variants[0]).plan
    preview = build_plan_preview(task, spec.recipe, spec.training, plan, spec.seeds[0])
    plane = build_unit_plane_grid(len(preview.axes), PREVIEW_GRID_SIZE)
    residual = preview.surrogate_residual(plane).reshape(PREVIEW_GRID_SIZE, PREVIEW_GRID_SIZE)
    x, *other_axes = (PlotCoordinate.from_axis(axis, PREVIEW_GRID_SIZE) for axis in preview.axes)
    panels = []
    for stage in preview.stages:
        if other_axes:
            traces = build_collocation_traces(stage.points, stage.retained_mask)
            scale = build_sequential_scale(residual) | {"showscale": False, "opacity": 0.9}
            panel = build_heatmap_panel("", x, other_axes[0], residual, scale, "stand-in", overlays=traces)
        else:
            heights = np.interp(stage.points[:, 0], x.values, residual[0])
            traces = build_collocation_traces(np.column_stack([stage.points, heights]), stage.retained_mask)
            curve = build_line_trace(x.values, residual[0], "stand-in", MUTED_COLOUR)
            panel = build_panel([curve, *traces], xaxis=build_axis_layout(x.name, x.unit), uirevision=name)
        panels.append(panel)
    note = preview.note
    if any(stage.is_resampled for stage in preview.stages):
        note += " A rule that keeps drawing shows one batch."
    if len(other_axes) > 1:
        note += f" Points are projected onto {x.name} and {other_axes[0].name}."
    return build_figure(*panels, note=note.strip(), linked=True)
