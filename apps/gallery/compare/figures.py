"""The figures of a comparison. Only fields of one quantity and unit share a scale."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from django.utils.text import Truncator

from apps.figures.heatmaps import (
    FloatingArray,
    build_diverging_scale,
    build_heatmap_panel,
    build_sequential_scale,
)
from apps.figures.plotly_builders import (
    HEAT_COLOUR_SCALE,
    MUTED_COLOUR,
    SEQUENTIAL_COLOUR_SCALE,
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_line_trace,
    build_panel,
    get_series_colour,
)
from apps.gallery.compare.selection import ComparedExperiment, ComparisonSelection
from apps.gallery.contents.artifacts import GridField, format_column_heading

LINE_DASH_STYLES = ("solid", "dash", "dashdot", "longdash")
"""They keep coinciding curves visible."""


class ComparedSlice:
    def __init__(
        self,
        selection: ComparisonSelection,
        compared: ComparedExperiment,
        field: GridField,
        axis_names: list[str],
    ) -> None:
        self.compared = compared
        self.field = field.extract_slice(axis_names, selection.get_slice_positions(field))
        self.layers = {name: values.squeeze() for name, values in self.field.compute_layers().items()}

    def format_position(self) -> str:
        fixed_axes = (axis for axis in self.field.coordinates if len(axis.values) == 1)
        positions = (f"{axis.name} = {axis.values[0]:.4g} {axis.unit}".strip() for axis in fixed_axes)
        return ", ".join(filter(None, [self.compared.run.material, *positions]))

    def format_quantity(self, is_deviation: bool) -> str:
        return f"δ{self.field.quantity}" if is_deviation else self.field.quantity

    def get_layer_values(self, is_deviation: bool) -> FloatingArray | None:
        if is_deviation:
            return self.layers.get("deviation")
        return self.layers.get("prediction", self.layers.get("reference"))


def _build_experiment_trace(compared: ComparedExperiment, x: FloatingArray, y: FloatingArray) -> PlotlyJson:
    dash_style = LINE_DASH_STYLES[compared.index % len(LINE_DASH_STYLES)]
    name = Truncator(compared.name).chars(40)
    return build_line_trace(x, y, name, get_series_colour(compared.index), dash_style)


def _describe_missing_data(
    selection: ComparisonSelection, plotted: Iterable[ComparedExperiment], description: str
) -> str:
    plotted_indices = {compared.index for compared in plotted}
    letters = [
        compared.letter_label for compared in selection.experiments if compared.index not in plotted_indices
    ]
    verb = "has" if len(letters) == 1 else "have"
    return f"{', '.join(letters)} {verb} no {description}. " if letters else ""


def build_loss_figure(selection: ComparisonSelection) -> PlotlyJson:
    plotted, traces = [], []
    for compared in selection.experiments:
        if compared.run.loss_curve:
            plotted.append(compared)
            traces.append(_build_experiment_trace(compared, *compared.run.loss_curve))
    note = _describe_missing_data(selection, plotted, "loss curve")
    if not traces:
        return build_figure(note=note)
    x_axis, y_axis = build_axis_layout("Step", zeroline=False), build_axis_layout("Loss", log=True)
    note += "Each loss is on that run's own points and scale: the lower loss need not be the smaller error."
    return build_figure(build_panel(traces, xaxis=x_axis, yaxis=y_axis, showlegend=True), note=note)


def build_plane_figure(selection: ComparisonSelection, is_deviation: bool) -> PlotlyJson:
    groups: dict[tuple[str, str], list[tuple[ComparedSlice, FloatingArray]]] = defaultdict(list)
    for compared, field in selection.fields:
        if len(field.free_axes) > 1:
            plane = ComparedSlice(selection, compared, field, [axis.name for axis in field.free_axes[:2]])
            values = plane.get_layer_values(is_deviation)
            if values is not None:
                groups[field.quantity, field.unit].append((plane, values))
    panels, domains = [], set()
    for (quantity, unit), planes in groups.items():
        arrays = [values for _, values in planes]
        colours = HEAT_COLOUR_SCALE if quantity == "T" else SEQUENTIAL_COLOUR_SCALE
        scale = (
            build_diverging_scale(*arrays)
            if is_deviation
            else build_sequential_scale(*arrays, colours=colours)
        )
        for plane, values in planes:
            position, label = plane.format_position(), plane.format_quantity(is_deviation)
            title = f"{plane.compared.name} ({position})" if position else plane.compared.name
            x_axis, y_axis = plane.field.free_axes
            panels.append(build_heatmap_panel(title, x_axis, y_axis, values.T, scale, label, unit))
            domains.add(tuple((axis.name, axis.values[0], axis.values[-1]) for axis in (x_axis, y_axis)))
    plotted = (plane.compared for planes in groups.values() for plane, _ in planes)
    description = "prediction and reference on a plane" if is_deviation else "field on a plane"
    note = _describe_missing_data(selection, plotted, description)
    if len(panels) > 1:
        note += (
            "All share one colour scale." if len(groups) == 1 else "Fields of one unit share a colour scale."
        )
    return build_figure(*panels, note=note, linked=len(domains) == 1)


def build_profile_figure(selection: ComparisonSelection) -> PlotlyJson:
    groups: dict[tuple[str, str, str], list[ComparedSlice]] = defaultdict(list)
    letters_by_position, plotted = defaultdict(list), []
    for compared, field in selection.fields:
        for axis in field.free_axes:
            if axis.name == selection.profile_axis:
                profile = ComparedSlice(selection, compared, field, [axis.name])
                groups[field.quantity, field.unit, axis.unit].append(profile)
                letters_by_position[profile.format_position()].append(compared.letter_label)
                plotted.append(compared)
    letters_by_position.pop("", None)
    note = "".join(f"{', '.join(letters)}: {position}. " for position, letters in letters_by_position.items())
    note += _describe_missing_data(selection, plotted, f"field along {selection.profile_axis}")
    panels = (panel for profiles in groups.values() for panel in _iterate_profile_panels(profiles))
    return build_figure(*panels, note=note)


def _iterate_profile_panels(profiles: list[ComparedSlice]) -> Iterator[PlotlyJson]:
    (axis,) = profiles[0].field.free_axes
    for is_deviation, title in ((False, "Solution"), (True, "Prediction − reference")):
        traces, references = [], list[FloatingArray]()
        for profile in profiles:
            x, values = profile.field.free_axes[0].values, profile.get_layer_values(is_deviation)
            if values is not None:
                traces.append(_build_experiment_trace(profile.compared, x, values))
            if is_deviation or "deviation" not in profile.layers:
                continue
            reference = profile.layers["reference"]
            if not any(np.array_equal(reference, other) for other in references):
                references.append(reference)
                name = f"Reference of {profile.compared.letter_label}"
                traces.append(build_line_trace(x, reference, name, MUTED_COLOUR, "dot", legendrank=2000))
        if traces:
            yield build_panel(
                traces,
                title,
                xaxis=build_axis_layout(axis.name, axis.unit, axis.log),
                yaxis=build_axis_layout(profiles[0].format_quantity(is_deviation), profiles[0].field.unit),
                showlegend=True,
                uirevision=format_column_heading(axis.name, axis.unit),
            )


COMPARISON_FIGURE_BUILDERS: dict[str, Callable[[ComparisonSelection], PlotlyJson]] = {
    "losses": build_loss_figure,
    "fields": partial(build_plane_figure, is_deviation=False),
    "deviations": partial(build_plane_figure, is_deviation=True),
    "profiles": build_profile_figure,
}
