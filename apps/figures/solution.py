"""A solution beside its reference, and its collocation points: the files `field-TAG` and `points-TAG`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from apps.figures.figure_context import FigureContext, RadioGroup, ResultFigure
from apps.figures.heatmaps import (
    FloatingArray,
    build_diverging_scale,
    build_heatmap_panel,
    build_point_overlay,
    build_sequential_scale,
)
from apps.figures.plotly_builders import (
    MUTED_COLOUR,
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_line_trace,
    build_panel,
    get_series_colour,
    join_notes,
)
from apps.figures.slices import FieldGrid, FieldSlice

INTERPOLATED_REFERENCE_NOTE = (
    "The reference is interpolated between the file's points, so a fine pattern in the deviation may be the "
    "file's grid. The errors are measured at those points alone."
)
FIELD_TITLES = {
    "prediction": "Prediction",
    "reference": "Reference",
    "deviation": "Prediction − reference",
    "baseline-deviation": "Standard PINN − reference",
}
DEVIATION_LAYERS = {"deviation": "prediction", "baseline-deviation": "baseline"}
"""The layer from which each deviation subtracts the reference."""
LINE_STYLES = {"reference": (MUTED_COLOUR, "dash"), "baseline-deviation": (get_series_colour(1), "solid")}
KEPT_POINT_COLOUR, NEW_POINT_COLOUR = "#ffffff", "#ff9d1c"
MAX_PLOTTED_POINTS = 3000


def load_field_grid(context: FigureContext) -> FieldGrid | None:
    return FieldGrid.from_record(context.result.task, context.load_run_record("field"))


def compute_display_fields(layers: dict[str, FloatingArray]) -> dict[str, FloatingArray]:
    """Return the fields of `FIELD_TITLES` that `layers` determine."""
    names: tuple[str, ...] = ("prediction", "reference")
    fields = {name: layers[name] for name in names if name in layers}
    for name, source in DEVIATION_LAYERS.items():
        if source in layers and "reference" in layers:
            fields[name] = layers[source] - layers["reference"]
    return fields


def build_solution_figure(context: FigureContext) -> PlotlyJson:
    grid, task = load_field_grid(context), context.result.task
    assert grid
    field_slice = grid.extract_slice(context.query)
    names = list(compute_display_fields(field_slice.layers))
    note = join_notes(
        f"At {field_slice.position}." if field_slice.position else "",
        INTERPOLATED_REFERENCE_NOTE if task.reference_interpolated and "deviation" in names else "",
    )
    if len(field_slice.axes) == 2:
        panels = [
            _build_plane_panel(FIELD_TITLES[name], grid, field_slice, name, task.unit) for name in names
        ]
        return build_figure(*panels, note=note, linked=True)
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault("Deviation" if name in DEVIATION_LAYERS else "Solution", []).append(name)
    panels = [_build_line_panel(title, field_slice, group, task.unit) for title, group in groups.items()]
    return build_figure(*panels, note=note)


def build_collocation_figure(context: FigureContext) -> PlotlyJson:
    """Plot each stage's points over the field that the query's `under` names."""
    grid, run, unit = load_field_grid(context), context.run, context.result.task.unit
    assert grid and run
    field_slice, columns = grid.extract_slice(context.query), list(grid.select_view_axes(context.query))
    fields = compute_display_fields(field_slice.layers)
    background = context.select_option("under", list(fields))
    arrays = context.load_run_record("points").arrays
    panels = []
    for index, stage in enumerate(run.stages):
        if f"stage-{index}/points" not in arrays:
            continue
        title = f"Stage {index + 1}: {stage.label}"
        points, kept_mask = arrays[f"stage-{index}/points"][:, columns], arrays[f"stage-{index}/kept"]
        if len(columns) == 1:
            values = np.interp(points[:, 0], field_slice.axes[0].values, fields[background])
            overlays = build_collocation_traces(np.column_stack([points, values]), kept_mask)
            panels.append(_build_line_panel(title, field_slice, [background], unit, overlays))
        else:
            overlays = build_collocation_traces(points, kept_mask)
            panels.append(_build_plane_panel(title, grid, field_slice, background, unit, overlays))
    position, is_resampled = field_slice.position, any(stage.drawing for stage in run.stages)
    is_subsampled = any(stage.points > MAX_PLOTTED_POINTS for stage in run.stages)
    note = join_notes(
        f"The field is at {position}; all points are projected onto it." if position else "",
        "A stage that keeps drawing shows its last batch." if is_resampled else "",
        f"At most {MAX_PLOTTED_POINTS:,} points of a stage are drawn." if is_subsampled else "",
    )
    return build_figure(*panels, note=note, linked=True)


def build_collocation_traces(points: FloatingArray, kept_mask: ArrayLike) -> list[PlotlyJson]:
    """Return a trace of the kept rows of `points`, which has two columns, and a trace of the new rows."""
    is_kept = np.asarray(kept_mask, bool)
    stride = -(-len(points) // MAX_PLOTTED_POINTS) or 1
    groups = (("kept", is_kept, KEPT_POINT_COLOUR, "square"), ("new", ~is_kept, NEW_POINT_COLOUR, "circle"))
    return [
        build_point_overlay(
            points[mask][::stride, 0], points[mask][::stride, 1], f"{mask.sum():,} {name}", colour, symbol
        )
        for name, mask, colour, symbol in groups
        if mask.any()
    ]


def _build_plane_panel(
    title: str,
    grid: FieldGrid,
    field_slice: FieldSlice,
    name: str,
    unit: str,
    overlays: Sequence[PlotlyJson] = (),
) -> PlotlyJson:
    # The scale spans the whole domain, so that it is the same for every slice.
    is_deviation = name in DEVIATION_LAYERS
    fields = compute_display_fields(grid.layers)
    scale_fields = [values for key, values in fields.items() if (key in DEVIATION_LAYERS) == is_deviation]
    scale = (build_diverging_scale if is_deviation else build_sequential_scale)(*scale_fields)
    horizontal, vertical = field_slice.axes
    values, quantity = compute_display_fields(field_slice.layers)[name], "δu" if is_deviation else "u"
    return build_heatmap_panel(title, horizontal, vertical, values, scale, quantity, unit, overlays)


def _build_line_panel(
    title: str, field_slice: FieldSlice, names: list[str], unit: str, overlays: Sequence[PlotlyJson] = ()
) -> PlotlyJson:
    axis, fields = field_slice.axes[0], compute_display_fields(field_slice.layers)
    traces = []
    for name in names:
        colour, dash = LINE_STYLES.get(name, (get_series_colour(0), "solid"))
        traces.append(build_line_trace(axis.values, fields[name], FIELD_TITLES[name], colour, dash))
    return build_panel(
        [*traces, *overlays],
        title,
        xaxis=build_axis_layout(axis.name, axis.unit, axis.log),
        yaxis=build_axis_layout("δu" if names[0] in DEVIATION_LAYERS else "u", unit),
        showlegend=True,
        uirevision=f"{axis.name} {names[0]}",
    )


def _list_background_controls(context: FigureContext) -> list[RadioGroup]:
    grid = load_field_grid(context)
    names = compute_display_fields(grid.layers) if grid else {}
    options = {name: name.capitalize() for name in names if name != "baseline-deviation"}
    return [RadioGroup("under", "Field under the points", options)]


SOLUTION_FIGURE = ResultFigure(
    build_solution_figure, "Solution", load_field_grid, parameters="seed view at-", style="wide heatmaps"
)
COLLOCATION_FIGURE = ResultFigure(
    build_collocation_figure,
    "Collocation points, stage by stage",
    lambda context: context.run and context.run.stages and load_field_grid(context),
    parameters="seed view at- under",
    list_controls=_list_background_controls,
    style="wide heatmaps",
)
