"""Temperature fields beside the reference's, and deviations under the collocation points."""

from apps.engine.laser.report import PlateTrainingReport
from apps.figures.figure_context import FigureContext, RadioGroup
from apps.figures.heatmaps import build_diverging_scale, build_point_overlay
from apps.figures.plate.planes import (
    PlatePlane,
    build_beam_trace,
    build_liquidus_trace,
    build_temperature_scale,
    extract_reference_planes,
    format_liquidus_note,
)
from apps.figures.plate.selection import PlateSelection, create_plate_figure, format_training_label
from apps.figures.plotly_builders import PlotlyJson, build_figure, join_notes

OVERLAID_POINT_COUNT = 500
BASE_POINT_COLOUR, FLOW_POINT_COLOUR = "#39424e", "#ff9d1c"
POINTS_CONTROL = RadioGroup("points", "Collocation points", {"shown": "With points", "hidden": "Field alone"})
POINTS_NOTE = (
    f"Of {OVERLAID_POINT_COUNT} points drawn for this time and alloy, dark specks are the base's and orange "
    "circles the flow's: boundary points on the top face, and interior points projected onto the section."
)


def build_temperature_figure(context: FigureContext) -> PlotlyJson:
    selection = PlateSelection(context)
    instance, time = selection.instance, selection.time
    training = selection.select_training(selection.variants[0]) if selection.variants else None
    model = selection.load_model(training) if training else None
    fields = []
    for plane, reference in extract_reference_planes(
        instance.task, selection.load_reference(), selection.time_step
    ):
        fields.append(("Reference", plane, reference))
        if training and model:
            fields.append(
                (format_training_label(training), plane, plane.predict_temperature(model, instance, time))
            )
    scale = build_temperature_scale(instance.task, *(temperature for _, _, temperature in fields))
    panels = []
    for title, plane, temperature in fields:
        overlays = [
            build_beam_trace(plane, instance, time),
            build_liquidus_trace(plane, temperature, instance),
        ]
        panels.append(plane.build_field_panel(title, temperature, scale, "T", overlays))
    note = join_notes(
        f"At {time:.4g} s, on one colour scale. Dashes mark the beam.",
        format_liquidus_note(instance, scale["zmax"]),
        _format_divergence_note(training) if training else "",
    )
    return build_figure(*panels, note=note)


def build_deviation_figure(context: FigureContext) -> PlotlyJson:
    selection = PlateSelection(context)
    instance, time = selection.instance, selection.time
    trainings = list(map(selection.select_training, selection.variants))
    divergence_note = join_notes(*map(_format_divergence_note, trainings))
    fields = []
    for plane, reference in extract_reference_planes(
        instance.task, selection.load_reference(), selection.time_step
    ):
        for training in trainings:
            if model := selection.load_model(training):
                fields.append((training, plane, plane.predict_temperature(model, instance, time) - reference))
    if not fields:
        return build_figure(note=divergence_note)
    scale = build_diverging_scale(*(deviation for _, _, deviation in fields))
    has_points = context.query.get("points") != "hidden"
    panels = []
    for training, plane, deviation in fields:
        overlays = [build_beam_trace(plane, instance, time)]
        if has_points:
            overlays += _build_collocation_overlays(selection, training, plane)
        panels.append(
            plane.build_field_panel(format_training_label(training), deviation, scale, "ΔT", overlays)
        )
    note = f"Prediction − reference at {time:.4g} s, on one colour scale. Dashes mark the beam."
    return build_figure(*panels, note=join_notes(note, POINTS_NOTE if has_points else "", divergence_note))


def _format_divergence_note(training: PlateTrainingReport) -> str:
    return "" if training.model_file else f"{format_training_label(training)}, diverged and has no field."


def _build_collocation_overlays(
    selection: PlateSelection, training: PlateTrainingReport, plane: PlatePlane
) -> list[PlotlyJson]:
    points, is_from_flow = selection.results.sample_collocation_points(
        training, plane.term, selection.material_index, selection.time, OVERLAID_POINT_COUNT
    )
    is_visible = plane.compute_visibility_mask(points)
    base_points = plane.project_points(points[is_visible & ~is_from_flow])
    flow_points = plane.project_points(points[is_visible & is_from_flow])
    return [
        build_point_overlay(*base_points, "Base", BASE_POINT_COLOUR, "square", size=1.6),
        build_point_overlay(*flow_points, "Flow", FLOW_POINT_COLOUR, size=3.2),
    ]


TEMPERATURE_FIGURE = create_plate_figure(
    build_temperature_figure,
    "Temperature",
    predicate=lambda context: True,
    parameters="material step method seed",
    style="wide planes",
)
DEVIATION_FIGURE = create_plate_figure(
    build_deviation_figure,
    "Deviation from the reference",
    parameters="material step method against seed points",
    list_controls=lambda context: [POINTS_CONTROL],
    style="wide planes",
)
