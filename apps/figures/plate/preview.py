"""Figures for the plate's form: base distribution samples, and alloys against the ranges."""

from collections.abc import Sequence

import numpy as np

from apps.engine.laser.base_sampling import sample_preview_points
from apps.engine.laser.physics import PlateInstance, find_extrapolated_parameters
from apps.engine.spec.plan import BaseDistributionName
from apps.engine.spec.plate_task import MATERIAL_PROPERTIES, PARAMETER_UNITS, MaterialSpec, PlateTask
from apps.engine.spec.training import RecipeName
from apps.figures.heatmaps import build_point_overlay
from apps.figures.plate.planes import PlatePlane, build_beam_trace
from apps.figures.plotly_builders import (
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_marker_trace,
    build_panel,
    escape_plotly_text,
    get_series_colour,
)

PREVIEW_POINT_COUNT = 900
BASE_COLOURS: dict[BaseDistributionName, str] = {
    "domain-informed": get_series_colour(0),
    "uniform": get_series_colour(2),
}


def build_base_points_figure(
    task: PlateTask, recipe: RecipeName, bases: Sequence[BaseDistributionName], time: float
) -> PlotlyJson:
    mid_range_instance = PlateInstance(
        task, **{name: sum(task.get_parameter_bounds(name)) / 2 for name in PARAMETER_UNITS}
    )
    x, y, z = (np.array([0, end]) for end in task.size)
    panels = []
    for base in bases:
        points_by_term = sample_preview_points(task, recipe, base, time, PREVIEW_POINT_COUNT)
        for plane in (
            PlatePlane.create_top_face(task, x, y),
            PlatePlane.create_longitudinal_section(task, x, z),
        ):
            points = points_by_term[plane.term]
            scatter = build_point_overlay(
                *plane.project_points(points[plane.compute_visibility_mask(points)]), base, BASE_COLOURS[base]
            )
            scatter["marker"] = {"color": BASE_COLOURS[base], "size": 3, "opacity": 0.75}
            description = (
                "boundary points on the top face" if plane.name == "top" else "interior points, from the side"
            )
            panels.append(
                plane.build_outline_panel(
                    f"{base.capitalize()} base: {description}",
                    [scatter, build_beam_trace(plane, mid_range_instance, time, "var(--text)")],
                )
            )
    note = (
        f"Of {PREVIEW_POINT_COUNT} points of each group at {time:.4g} s, across the ranges. "
        f"Dashes mark the beam{' at its middle speed' if 'speed' in task.ranges else ''}. "
        "The flow's points follow the residual, so they are known only after the warm start."
    )
    return build_figure(*panels, note=note)


def build_alloy_ranges_figure(task: PlateTask, materials: Sequence[MaterialSpec]) -> PlotlyJson:
    """Plot one row per material and one panel per property, with the trained range shaded."""
    rows, names = np.arange(len(materials)), [material.name for material in materials]
    ticks = [escape_plotly_text(name if len(name) <= 18 else name[:17] + "…") for name in names]
    y_axis = {
        "tickvals": rows.tolist(),
        "ticktext": ticks,
        "range": [len(rows) - 0.4, -0.6],
        "zeroline": False,
    }
    panels = []
    for name in MATERIAL_PROPERTIES:
        low, high = task.get_parameter_bounds(name)
        values = np.array([getattr(material, name) for material in materials])
        is_extrapolated = [bool(find_extrapolated_parameters(task, {name: value})) for value in values]
        points = build_marker_trace(values, rows, "", get_series_colour(0), names, size=9)
        points["hovertemplate"] = "%{text}: %{x:~g}<extra></extra>"
        points["marker"] |= {
            "color": [get_series_colour(int(flag)) for flag in is_extrapolated],
            "symbol": ["diamond" if flag else "circle" for flag in is_extrapolated],
        }
        band: PlotlyJson = {
            "type": "rect",
            "x0": low,
            "x1": high,
            "yref": "paper",
            "y0": 0,
            "y1": 1,
            "layer": "below",
        }
        band |= {"fillcolor": "var(--accent-soft)", "line": {"color": "var(--accent)", "width": 1}}
        log_range = np.log10([min([low, *values]) / 1.25, max([high, *values]) * 1.25]).tolist()
        x_axis = build_axis_layout(
            name.replace("_", " ").capitalize(),
            PARAMETER_UNITS[name],
            log=True,
            range=log_range,
            showgrid=False,
        )
        x_axis |= {"tickvals": [low, high], "exponentformat": "none", "tickformat": "~g"}
        size: PlotlyJson = {"height": 66 + 20 * len(rows), "margin": {"t": 8}}
        panels.append(build_panel([points], xaxis=x_axis, yaxis=y_axis, shapes=[band], **size))
    note = "Each band is the range that the model learns. An orange diamond is an extrapolation."
    return build_figure(*panels, note=note)
