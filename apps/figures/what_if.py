"""What-if figures for a parametric model of an equation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.inference.predictor import Predictor
from apps.figures.heatmaps import (
    PlotCoordinate,
    build_diverging_scale,
    build_heatmap_panel,
    build_point_overlay,
    build_sequential_scale,
)
from apps.figures.plotly_builders import (
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_line_trace,
    build_panel,
    build_vertical_line,
    get_series_colour,
)
from apps.figures.slices import FieldGrid

PLANE_NODE_COUNT, LINE_NODE_COUNT = 101, 301


@dataclass(frozen=True)
class EquationWhatIfContext:
    predictor: Predictor
    values: dict[str, float]
    """The value of every axis: the selected point and the parameters."""
    view: tuple[str, ...]
    """The axes of the plane, or the only coordinate."""

    def build_coordinate(self, name: str, count: int) -> PlotCoordinate:
        return PlotCoordinate.from_axis(self.predictor.axes[name], count)

    def evaluate_on_grid(
        self, coordinates: Sequence[PlotCoordinate], overrides: dict[str, float] | None = None
    ) -> FloatArray:
        """Return the solution on the grid of `coordinates`, with the dimensions in reverse order."""
        nodes = {coordinate.name: coordinate.values for coordinate in reversed(coordinates)}
        grid_values = dict(zip(nodes, np.meshgrid(*nodes.values(), indexing="ij", sparse=True), strict=True))
        return self.predictor.evaluate({**self.values, **(overrides or {}), **grid_values}).values

    def format_axis_values(self, values: dict[str, float]) -> str:
        axes = self.predictor.axes
        return ", ".join(f"{name} = {value:.5g} {axes[name].unit}".strip() for name, value in values.items())


def build_field_figure(context: EquationWhatIfContext) -> PlotlyJson:
    fixed_text = context.format_axis_values(
        {name: value for name, value in context.values.items() if name not in context.view}
    )
    if len(context.view) == 1:
        return build_figure(_build_profile_panel(context, context.view[0]), note=f"At {fixed_text}.")
    horizontal, vertical = (context.build_coordinate(name, PLANE_NODE_COUNT) for name in context.view)
    values = context.evaluate_on_grid([horizontal, vertical])
    point = build_point_overlay(
        [context.values[horizontal.name]], [context.values[vertical.name]], "The point", "#ffffff", size=8
    )
    panel = build_heatmap_panel(
        "", horizontal, vertical, values, build_sequential_scale(values), "u", context.predictor.unit, [point]
    )
    panel["layout"] |= {"showlegend": False, "meta": {"x": horizontal.name, "y": vertical.name}}
    return build_figure(panel, note=f"At {fixed_text}. Click to move the point.")


def build_profiles_figure(context: EquationWhatIfContext) -> PlotlyJson:
    """Plot the solution along each axis through the selected point, including time and parameters."""
    names = [name for name in context.predictor.axes if (name,) != context.view]
    return build_figure(
        *(_build_profile_panel(context, name) for name in sorted(names, key=lambda name: name != "t"))
    )


def _build_profile_panel(context: EquationWhatIfContext, name: str) -> PlotlyJson:
    coordinate, role = context.build_coordinate(name, LINE_NODE_COUNT), context.predictor.axes[name].role
    title = {"time": "History", "space": f"Along {name}", "parameter": f"Over the range of {name}"}[role]
    values = context.evaluate_on_grid([coordinate])
    return build_panel(
        [build_line_trace(coordinate.values, values, "Model", get_series_colour(0))],
        title,
        xaxis=build_axis_layout(name, coordinate.unit, coordinate.log),
        yaxis=build_axis_layout("u", context.predictor.unit),
        shapes=[build_vertical_line(context.values[name])],
        showlegend=False,
        meta={"x": name},
    )


def build_deviation_figure(context: EquationWhatIfContext, grid: FieldGrid) -> PlotlyJson:
    """Plot the slice of the reference `grid` through the node nearest to the selected point."""
    selection, node_values = {"view": " ".join(context.view)}, {}
    for coordinate in grid.coordinates:
        if coordinate.name not in context.view:
            index = np.abs(coordinate.values - context.values[coordinate.name]).argmin()
            selection[f"at-{coordinate.name}"] = str(index)
            node_values[coordinate.name] = coordinate.values[index]
    grid_slice, unit = grid.extract_slice(selection), context.predictor.unit
    axes, reference = grid_slice.axes, grid_slice.layers["reference"]
    deviation = context.evaluate_on_grid(axes, node_values) - reference
    layers = (
        ("Reference", reference, "u", build_sequential_scale(reference)),
        ("Model − reference", deviation, "δu", build_diverging_scale(deviation)),
    )
    panels = []
    for title, values, quantity, scale in layers:
        if len(axes) == 2:
            panels.append(build_heatmap_panel(title, axes[0], axes[1], values, scale, quantity, unit))
        else:
            trace = build_line_trace(axes[0].values, values, title, get_series_colour(0))
            x_axis = build_axis_layout(axes[0].name, axes[0].unit)
            panels.append(build_panel([trace], title, xaxis=x_axis, yaxis=build_axis_layout(quantity, unit)))
    note = f"At {grid_slice.position}." if grid_slice.position else ""
    return build_figure(*panels, note=note, linked=len(axes) == 2)
