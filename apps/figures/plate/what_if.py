"""What-if figures for a model of the plate: fields, a point's history, and the deviation."""

from dataclasses import dataclass

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import NamedArrays
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.plate_model import PlateModel
from apps.figures.heatmaps import build_diverging_scale
from apps.figures.plate.cutaway_view import build_cutaway_panel
from apps.figures.plate.planes import (
    PlatePlane,
    build_beam_trace,
    build_liquidus_trace,
    build_probe_marker,
    build_temperature_scale,
    extract_reference_planes,
    format_liquidus_note,
)
from apps.figures.plate.time_steps import compute_step_time
from apps.figures.plotly_builders import (
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_line_trace,
    build_panel,
    build_vertical_line,
    get_series_colour,
)

FULL_VIEW_NODE_COUNTS = (133, 33, 37)
POOL_VIEW_NODE_COUNTS = (55, 37, 37)
MIN_POOL_VIEW_BOUNDS_RADII = np.array([[-3.0, 1.5], [-1.4, 1.4], [-1.4, 0.0]])
"""The smallest window around the beam's centre, in beam radii."""
HISTORY_SAMPLE_COUNT = 601


@dataclass(frozen=True)
class PlateWhatIfContext:
    model: PlateModel
    instance: PlateInstance
    step: int
    probe: tuple[float, float, float]

    @property
    def time(self) -> float:
        return compute_step_time(self.instance.task, self.step)

    def evaluate_temperature(self, *coordinates: FloatArray | float) -> FloatArray:
        """Return K at the `coordinates` x, y, z and t, which broadcast together."""
        return self.model.predict_temperature(
            np.stack(np.broadcast_arrays(*coordinates), -1), self.instance.parameters
        )


def build_full_plate_figure(context: PlateWhatIfContext) -> PlotlyJson:
    task = context.instance.task
    x, y, z = (
        np.linspace(0, end, count) for end, count in zip(task.size, FULL_VIEW_NODE_COUNTS, strict=True)
    )
    return _build_planes_figure(
        context, [PlatePlane.create_top_face(task, x, y), PlatePlane.create_longitudinal_section(task, x, z)]
    )


def build_melt_pool_figure(context: PlateWhatIfContext) -> PlotlyJson:
    task = context.instance.task
    x, y, z = (
        np.linspace(low, high, count)
        for (low, high), count in zip(_compute_pool_view_bounds(context), POOL_VIEW_NODE_COUNTS, strict=True)
    )
    # The cross-section is cut where the pool is deepest, or with no pool where the top is hottest.
    section = PlatePlane.create_longitudinal_section(task, x, z)
    temperature = section.predict_temperature(context.model, context.instance, context.time)
    molten_rows = np.flatnonzero((temperature > (context.instance.liquidus or np.inf)).any(axis=1))
    cut_x = float(x[temperature[molten_rows[0] if len(molten_rows) else -1].argmax()])
    return _build_planes_figure(
        context,
        [PlatePlane.create_top_face(task, x, y), PlatePlane.create_cross_section(y, z, cut_x), section],
    )


def build_cutaway_figure(context: PlateWhatIfContext) -> PlotlyJson:
    note = "The near half is cut away along the track. Drag to turn it, and click a point for its history."
    return build_figure(
        build_cutaway_panel(context.model, context.instance, context.time, context.probe), note=note
    )


def _compute_pool_view_bounds(context: PlateWhatIfContext) -> FloatArray:
    """Return x, y and z bounds that contain the pool. They are quantized, so small changes keep the view."""
    instance, task = context.instance, context.instance.task
    centre = np.array(
        [min(max(instance.compute_beam_x(context.time), 0), task.length), task.centre_line, task.thickness]
    )
    size = np.array(task.size)[:, None]
    for growth in 1.5 ** np.arange(20):
        bounds = np.clip(centre[:, None] + growth * task.radius * MIN_POOL_VIEW_BOUNDS_RADII, 0, size)
        x = np.linspace(bounds[0, 0], bounds[0, 1], 16)
        edges = [
            (bounds[0, 0], centre[1], centre[2]),
            (x, bounds[1, 0], centre[2]),
            (x, centre[1], bounds[2, 0]),
        ]
        if not any(
            low > 0
            and (context.evaluate_temperature(*edge, context.time) > (instance.liquidus or np.inf)).any()
            for edge, low in zip(edges, bounds[:, 0], strict=True)
        ):
            break
    return bounds


def _build_planes_figure(context: PlateWhatIfContext, planes: list[PlatePlane]) -> PlotlyJson:
    instance, time = context.instance, context.time
    fields = [plane.predict_temperature(context.model, instance, time) for plane in planes]
    scale = build_temperature_scale(instance.task, *fields)
    panels: list[PlotlyJson] = []
    for plane, temperature in zip(planes, fields, strict=True):
        overlays = [
            build_beam_trace(plane, instance, time),
            build_liquidus_trace(plane, temperature, instance),
        ]
        overlays.append(build_probe_marker(*plane.project_points(np.array([context.probe]))))
        panel = plane.build_field_panel("", temperature, scale, "T", overlays)
        panel["layout"]["uirevision"] += f" {len(planes)}"
        # The scale is shared, and a colour bar is the slowest part of a panel to draw.
        panel["data"][0]["showscale"] = not panels
        panels.append(panel)
    return build_figure(
        *panels, note=f"{format_liquidus_note(instance, scale['zmax'])} Click a point for its history."
    )


def build_probe_history_figure(context: PlateWhatIfContext) -> PlotlyJson:
    instance, task = context.instance, context.instance.task
    times = np.linspace(0, task.duration, HISTORY_SAMPLE_COUNT)
    if instance.speed:
        # Uniform times do not resolve the transit of a fast, narrow beam.
        travel = context.probe[0] - task.start_x + task.radius * np.linspace(-3, 6, 91)
        transit_times = travel / instance.speed
        times = np.union1d(times, transit_times.clip(0, task.duration))
    temperature = context.evaluate_temperature(*context.probe, times)
    traces = [build_line_trace(times, temperature, "Model", get_series_colour(0))]
    (x, y, z), peak_time = context.probe, times[temperature.argmax()]
    note = f"At x = {x:.4g}, y = {y:.4g}, z = {z:.4g} mm "
    note += f"it peaks at {temperature.max():.0f} K, at {peak_time:.3g} s."
    if instance.liquidus is not None and temperature.max() > instance.liquidus:
        level = [instance.liquidus, instance.liquidus]
        traces.append(build_line_trace([0, task.duration], level, "Liquidus", get_series_colour(5), "dash"))
        note += (
            f" It is molten for {np.trapezoid((temperature > instance.liquidus).astype(float), times):.2g} s."
        )
    axes: PlotlyJson = {"xaxis": build_axis_layout("t", "s"), "yaxis": build_axis_layout("T", "K")}
    panel = build_panel(traces, shapes=[build_vertical_line(context.time)], showlegend=False, **axes)
    return build_figure(panel, note=note)


def build_plate_deviation_figure(context: PlateWhatIfContext, reference: NamedArrays) -> PlotlyJson:
    instance, time = context.instance, context.time
    planes, references = zip(*extract_reference_planes(instance.task, reference, context.step), strict=True)
    predictions = [plane.predict_temperature(context.model, instance, time) for plane in planes]
    deviations = list(map(np.subtract, predictions, references))
    scale, panels = build_diverging_scale(*deviations), []
    for plane, predicted, expected in zip(planes, predictions, references, strict=True):
        overlays = [
            build_beam_trace(plane, instance, time),
            build_liquidus_trace(plane, predicted, instance),
            build_liquidus_trace(plane, expected, instance, "#18202b", "dot"),
        ]
        panels.append(
            plane.build_field_panel("Model − reference", predicted - expected, scale, "ΔT", overlays)
        )
    max_deviation = max(np.abs(deviation).max() for deviation in deviations)
    note = f"At {time:.4g} s the largest difference on these planes is {max_deviation:.1f} K"
    squared_rise = sum(np.sum((expected - instance.task.ambient) ** 2) for expected in references)
    if time and squared_rise:
        squared_deviation = sum(np.sum(deviation**2) for deviation in deviations)
        note += f", and the error on the rise {100 * np.sqrt(squared_deviation / squared_rise):.3g}%"
    return build_figure(
        *panels, note=f"{note}. Where there is a pool, the model's is blue and the reference's dotted."
    )
