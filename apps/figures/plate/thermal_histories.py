"""Thermal histories at three depths under the track, and their deviations."""

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.laser.columns import SPACE_COLUMNS, TIME_COLUMN
from apps.figures.figure_context import FigureContext
from apps.figures.plate.error_bands import build_error_band_traces, format_seed_count_note
from apps.figures.plate.selection import PlateSelection, create_plate_figure
from apps.figures.plotly_builders import (
    TEXT_COLOUR,
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_line_trace,
    build_panel,
    join_notes,
)


def build_histories_figure(context: FigureContext) -> PlotlyJson:
    selection = PlateSelection(context)
    reference, instance = selection.load_reference(), selection.instance
    times, positions, histories = (reference[name] for name in ("history_t", "history_points", "history"))
    points = np.empty((*histories.shape, 4))
    points[..., SPACE_COLUMNS], points[..., TIME_COLUMN] = positions[:, None], times
    predictions = {}
    for variant in selection.overlaid_variants:
        models = filter(None, map(selection.load_model, selection.list_trainings(variant)))
        if rows := [model.predict_temperature(points, instance.parameters) for model in models]:
            predictions[variant] = np.array(rows)

    def build_history_panel(index: int, title: str, quantity: str, offset: FloatArray | float) -> PlotlyJson:
        traces = []
        for variant, rows in predictions.items():
            colour = selection.get_variant_colour(variant)
            traces += build_error_band_traces(times, rows[:, index] - offset, variant.label, colour)
        axes = {"xaxis": build_axis_layout("t", "s"), "yaxis": build_axis_layout(quantity, "K")}
        return build_panel(traces, title, showlegend=False, uirevision=selection.material_index, **axes)

    panels, deviation_panels = [], []
    for index, history in enumerate(histories):
        depth = instance.task.thickness - positions[index, 2]
        title = f"{depth:.3g} mm deep" if depth > 1e-6 else "On the top face"
        panels.append(build_history_panel(index, title, "T", 0))
        panels[-1]["data"].append(build_line_trace(times, history, "Reference", TEXT_COLOUR, "dot"))
        if predictions:
            deviation_panels.append(
                build_history_panel(index, f"{title}: prediction − reference", "ΔT", history)
            )
    seed_note = format_seed_count_note(max(map(len, predictions.values()), default=1))
    note = join_notes(f"Under the track at x = {positions[0, 0]:.4g} mm.", seed_note)
    return build_figure(*panels, *deviation_panels, note=note)


HISTORIES_FIGURE = create_plate_figure(
    build_histories_figure,
    "Thermal histories",
    predicate=lambda context: True,
    parameters="material method against seed",
    style="wide short thirds",
    has_shared_legend=True,
)
