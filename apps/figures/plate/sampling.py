"""The distribution of the collocation points: their marginals, and the flow's transport."""

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.laser.base_sampling import BOUNDARY_TERM
from apps.figures.figure_context import FigureContext, RadioGroup
from apps.figures.heatmaps import build_point_overlay
from apps.figures.plate.planes import build_beam_trace, build_temperature_scale, extract_reference_planes
from apps.figures.plate.selection import PlateSelection, create_plate_figure, format_training_label
from apps.figures.plotly_builders import (
    TEXT_COLOUR,
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_line_trace,
    build_panel,
    get_series_colour,
)

MARGINAL_POINT_COUNT = 6000
HISTOGRAM_BIN_COUNT = 24
MAX_PLOTTED_MATERIALS = 6
TRANSPORTED_POINT_COUNT = 400
TERM_CONTROL = RadioGroup(
    "term", "Group of points", {INTERIOR_TERM_NAME: "Interior", BOUNDARY_TERM: "Boundary"}
)
PART_CONTROL = RadioGroup("part", "Part of the mixture", {"mixture": "Mixture", "flow": "Flow alone"})


def build_marginals_figure(context: FigureContext) -> PlotlyJson:
    selection = PlateSelection(context)
    training, materials = selection.select_training(selection.variants[0]), selection.report.materials
    term, selected_index = context.select_option("term", list(TERM_CONTROL.options)), selection.material_index

    def sample_points(material_index: int, alpha: float) -> FloatArray:
        mixture = training.model_copy(
            update={"variant": training.variant.model_copy(update={"alpha": alpha})}
        )
        return selection.results.sample_collocation_points(
            mixture, term, material_index, None, MARGINAL_POINT_COUNT
        )[0]

    samples = [
        (f"Base, {materials[selected_index].label}", TEXT_COLOUR, "dot", sample_points(selected_index, 1))
    ]
    note = f"{format_training_label(training)}: {MARGINAL_POINT_COUNT:,} {term} points over all times."
    if training.variant.alpha < 1:
        alpha = 0 if context.query.get("part") == "flow" else training.variant.alpha
        indices = sorted({*range(min(len(materials), MAX_PLOTTED_MATERIALS)), selected_index})
        for series, index in enumerate(indices):
            samples.append(
                (materials[index].label, get_series_colour(series), "solid", sample_points(index, alpha))
            )
        note += f" Solid lines are the {'mixture' if alpha else 'flow alone'}, for each alloy."
        if len(indices) < len(materials):
            note += f" The first {MAX_PLOTTED_MATERIALS} alloys and the chosen one are drawn."
    panels = []
    for column, (name, size) in enumerate(zip("xyz", selection.instance.task.size, strict=True)):
        traces = []
        for title, colour, dash, points in samples:
            values = points[:, column].clip(0, size)
            density, edges = np.histogram(values, HISTOGRAM_BIN_COUNT, (0, size), density=True)
            traces.append(build_line_trace((edges[1:] + edges[:-1]) / 2, density, title, colour, dash))
        yaxis = build_axis_layout("Density", "1/mm", rangemode="tozero")
        panels.append(build_panel(traces, xaxis=build_axis_layout(name, "mm"), yaxis=yaxis, showlegend=False))
    return build_figure(*panels, note=note)


def build_transport_figure(context: FigureContext) -> PlotlyJson:
    """The panels show the last frame. `frames[panel][frame]` holds the points' x and y for the animation."""
    selection = PlateSelection(context)
    training, instance, time = (
        selection.select_training(selection.variants[0]),
        selection.instance,
        selection.time,
    )
    generator = max(
        selection.report.generators,
        key=lambda generator: (generator.base == training.variant.base, generator.seed == training.seed),
    )
    fields = extract_reference_planes(instance.task, selection.load_reference(), selection.time_step)
    scale = build_temperature_scale(instance.task, *(temperature for _, temperature in fields))
    panels, frames = [], []
    for plane, temperature in fields:
        paths = selection.results.compute_flow_trajectories(
            generator.base,
            generator.seed,
            plane.term,
            selection.material_index,
            time,
            TRANSPORTED_POINT_COUNT,
        )
        x, y = plane.project_points(paths[:, plane.compute_visibility_mask(paths[-1])])
        points = build_point_overlay(x[-1], y[-1], "Flow", "#ffffff", size=3.2)
        overlays = [build_beam_trace(plane, instance, time), points]
        panels.append(
            plane.build_field_panel(f"{plane.term.title()} points", temperature, scale, "T", overlays)
        )
        frames.append(np.stack([x, y], axis=1).round(4).tolist())
    note = (
        f"The flow of the {generator.base} base, seed {generator.seed}, carries points from its source "
        f"(τ = 0) to where the warm start's residual is high (τ = 1), at {time:.4g} s, over the reference."
    )
    return build_figure(*panels, note=note) | {"frames": frames}


def _has_flow(context: FigureContext) -> bool:
    return bool(context.result.details.generators)


MARGINALS_FIGURE = create_plate_figure(
    build_marginals_figure,
    "Where the points lie",
    parameters="material method seed term part",
    list_controls=lambda context: [TERM_CONTROL, PART_CONTROL] if _has_flow(context) else [TERM_CONTROL],
    style="wide short thirds",
    has_shared_legend=True,
)
TRANSPORT_FIGURE = create_plate_figure(
    build_transport_figure,
    "The flow's transport",
    predicate=_has_flow,
    parameters="material step method seed",
    style="wide planes",
    is_animated=True,
)
