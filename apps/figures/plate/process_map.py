"""Pool depth and width over power and speed, with the process window and the unsteady region."""

import contourpy
import numpy as np
from numpy.typing import NDArray

from apps.engine.laser.melt_pool import MIN_BOILING_POINT_KELVIN
from apps.engine.laser.process_map import MeasureLimits, ProcessMap
from apps.engine.studies.formatting import format_count_with_noun
from apps.figures.heatmaps import PlotCoordinate, build_heatmap_panel, build_sequential_scale
from apps.figures.plate.planes import concatenate_polylines
from apps.figures.plotly_builders import (
    NO_TOOLTIP,
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_line_trace,
    build_panel,
    get_series_colour,
)

MEASURE_TITLES = {"depth": "Pool depth", "width": "Pool width"}
OUTLINE_GRID_SIZE = 240
"""Regions are traced on an interpolated grid, because a narrow window can lie between the settings."""
REGION_COLOURS = {"Unsteady": "#4b5563", "Window": "#ff9d1c"}
REGION_PATTERNS = {
    "Unsteady": {"shape": "x", "bgcolor": "rgba(190,196,204,0.55)", "size": 9, "solidity": 0.15},
    "Window": {"shape": "/", "bgcolor": "rgba(255,255,255,0.3)", "size": 7, "solidity": 0.25},
}
RegionMasks = dict[str, NDArray[np.bool_]]


def build_process_map_figure(process_map: ProcessMap, limits: MeasureLimits) -> PlotlyJson:
    if not process_map.is_molten.any():
        peak, liquidus = process_map.measures["peak"].max(), process_map.instance.liquidus
        note = f"No setting melts by mid-scan: the peak is {peak:.0f} K, and the liquidus {liquidus:g} K."
        return build_figure(
            note=note if process_map.is_steady.all() else f"{note} A longer scan may melt it."
        )
    fine_map = process_map.interpolate_grid(OUTLINE_GRID_SIZE)
    masks = {"Unsteady": ~fine_map.is_steady}
    if limits:
        masks["Window"] = fine_map.compute_window_mask(limits)
    is_planar = min(process_map.is_molten.shape) > 1
    if is_planar:
        regions = [_build_region_trace(fine_map, name, mask) for name, mask in masks.items() if mask.any()]
        panels = [_build_contour_panel(process_map, name, regions) for name in MEASURE_TITLES]
    else:
        panels = [_build_curve_panel(process_map, name, fine_map, masks) for name in MEASURE_TITLES]
    return build_figure(*panels, note=_format_note(process_map, limits), linked=is_planar)


def _format_note(process_map: ProcessMap, limits: MeasureLimits) -> str:
    sentences = [f"At mid-scan, {process_map.time:.4g} s."]
    unsteady_count = int((~process_map.is_steady).sum())
    if unsteady_count:
        sentences.append(
            f"At {format_count_with_noun(unsteady_count, 'setting')}, shaded grey, the pool is still growing "
            "or changing, so they count in no window. A longer scan on a longer plate settles a pool, "
            "unless the change is the model's own error."
        )
    if limits:
        window = process_map.compute_window_mask(limits)
        verb = "meets" if window.sum() == 1 else "meet"
        suffix = "; the window is shaded orange" if window.any() else ""
        sentences.append(f"{window.sum()} of the {window.size} settings {verb} the limits{suffix}.")
    else:
        sentences.append("Give limits to shade the window that meets them.")
    if not process_map.is_molten.all():
        sentences.append("Where it is blank, there is no pool.")
    boiling_count = int((process_map.measures["peak"] > MIN_BOILING_POINT_KELVIN).sum())
    if boiling_count:
        sentences.append(
            f"At {format_count_with_noun(boiling_count, 'setting')} the peak is above "
            f"{MIN_BOILING_POINT_KELVIN:g} K, where metals begin to boil."
        )
    return " ".join([*sentences, "Click a setting to open it."])


def _build_click_metadata(process_map: ProcessMap, **axes: str) -> PlotlyJson:
    """With `bounds`, a click reports the pointer's position instead of the nearest node."""
    return {**axes, "bounds": {name: process_map.instance.task.ranges[name] for name in axes.values()}}


def _build_contour_panel(process_map: ProcessMap, name: str, regions: list[PlotlyJson]) -> PlotlyJson:
    values = process_map.measures[name]
    speed = PlotCoordinate("Scan speed", process_map.speeds, "mm/s")
    power = PlotCoordinate("Power", process_map.powers, "W")
    scale = build_sequential_scale(values)
    panel = build_heatmap_panel(MEASURE_TITLES[name], speed, power, values, scale, name.title(), "mm")
    heatmap = panel["data"][0] | {"zsmooth": False, "hoverongaps": False}
    contours = {
        "type": "contour",
        **{key: heatmap[key] for key in "xyz"},
        "contours": {"coloring": "none", "showlabels": True, "labelfont": {"color": "#ffffff", "size": 10}},
        "line": {"color": "#ffffff", "width": 0.6},
        "ncontours": 9,
        "hoverinfo": "skip",
    }
    panel["data"] = [heatmap, contours, *regions]
    panel["layout"] |= {"showlegend": False, "meta": _build_click_metadata(process_map, x="speed", y="power")}
    return panel


def _build_region_trace(fine_map: ProcessMap, name: str, mask: NDArray[np.bool_]) -> PlotlyJson:
    generator = contourpy.contour_generator(
        fine_map.speeds, fine_map.powers, mask.astype(float), fill_type="OuterOffset"
    )
    polygons = zip(*generator.filled(0.5, 2), strict=True)
    rings = (ring for points, offsets in polygons for ring in np.split(points, offsets[1:-1]))
    speeds, powers = concatenate_polylines(rings).T
    outline = build_line_trace(speeds, powers, name, REGION_COLOURS[name], **NO_TOOLTIP)
    return outline | {
        "fill": "toself",
        "fillpattern": REGION_PATTERNS[name] | {"fgcolor": REGION_COLOURS[name]},
    }


def _build_curve_panel(
    process_map: ProcessMap, name: str, fine_map: ProcessMap, masks: RegionMasks
) -> PlotlyJson:
    """Return the panel for a model with a range of only one of power and speed."""
    if len(process_map.speeds) > 1:
        parameter, settings, fine_settings = "speed", process_map.speeds, fine_map.speeds
    else:
        parameter, settings, fine_settings = "power", process_map.powers, fine_map.powers
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "opacity": 0.25, "line": {"width": 0}}
    shapes = [
        band | {"x0": interval[0], "x1": interval[-1], "fillcolor": REGION_COLOURS[region], "layer": "below"}
        for region, mask in masks.items()
        for interval in (
            fine_settings[run] for run in np.ma.clump_masked(np.ma.array(fine_settings, mask=mask))
        )
    ]
    values, title = process_map.measures[name].ravel(), MEASURE_TITLES[name]
    return build_panel(
        [build_line_trace(settings, values, title, get_series_colour(0), mode="lines+markers")],
        title,
        xaxis=build_axis_layout(*{"speed": ("Scan speed", "mm/s"), "power": ("Power", "W")}[parameter]),
        yaxis=build_axis_layout(name.title(), "mm", rangemode="tozero"),
        shapes=shapes,
        showlegend=False,
        hovermode="x",
        meta=_build_click_metadata(process_map, x=parameter),
    )
