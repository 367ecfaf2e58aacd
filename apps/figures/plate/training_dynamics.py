"""The error and each term's loss during training, and the empirical against the population loss."""

from collections import defaultdict
from itertools import accumulate

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.laser.report import PlateVariant
from apps.engine.studies.comparison.analysis import summarize_error_values
from apps.figures.figure_context import FigureContext
from apps.figures.loss_curves import build_step_panel
from apps.figures.plate.error_bands import build_error_band_traces, format_seed_count_note
from apps.figures.plate.selection import PlateSelection, create_plate_figure
from apps.figures.plotly_builders import (
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_panel,
    escape_plotly_text,
    join_notes,
)

ERROR_TITLES = {"error": "Error", "rise_error": "Error on the rise"}
LOSS_TERM_TITLES = {"interior": "Equation", "boundary": "Boundary conditions", "initial": "Initial condition"}
LOSS_DASH_STYLES = {"empirical": "dot", "population": "solid"}


def build_dynamics_figure(context: FigureContext) -> PlotlyJson:
    selection = PlateSelection(context)
    switch_steps = _find_optimizer_switch_steps(selection)
    plots = [
        (_build_variant_bands(selection, name, factor=100), f"{title}, mean of the alloys", "Error (%)")
        for name, title in ERROR_TITLES.items()
    ]
    for name, title in LOSS_TERM_TITLES.items():
        if traces := _build_variant_bands(selection, name):
            plots.append((traces, title, "Mean squared residual"))
    has_hidden_variants = _select_plotted_variants(selection) != selection.overlaid_variants
    note = join_notes(
        "Errors are taken on a random part of the nodes, and steer nothing.",
        "Each loss is on the method's own points.",
        format_seed_count_note(len(context.result.seeds)),
        "Choose N-PINN above to see its curves." if has_hidden_variants else "",
        "The dotted line marks a change of optimizer." if switch_steps else "",
    )
    return build_figure(
        *(build_step_panel(*plot, switch_steps, showlegend=False) for plot in plots), note=note
    )


def build_population_loss_figure(context: FigureContext) -> PlotlyJson:
    selection = PlateSelection(context)
    curves = []
    for name, dash in LOSS_DASH_STYLES.items():
        curves += _build_variant_bands(selection, name, dash)
    markers = []
    for variant in _select_plotted_variants(selection):
        series = filter(None, (_load_seed_series(selection, variant, name) for name in LOSS_DASH_STYLES))
        final_losses = [summarize_error_values(rows[:, -1].tolist()) for _, rows in series]
        marker = {
            "type": "scatter",
            "mode": "markers",
            "x": [name.title() for name in LOSS_DASH_STYLES],
            "y": [loss.mean for loss in final_losses],
            "error_y": {"array": [loss.deviation for loss in final_losses], "thickness": 1},
            "name": escape_plotly_text(variant.label),
            "marker": {"color": selection.get_variant_colour(variant), "size": 10},
            "hovertemplate": "%{y:.4~g}",
        }
        markers.append(marker)
    note = join_notes(
        "Dotted: the empirical loss, on the method's own points. Solid: the population loss, on uniform "
        "points. A sampler that seeks out large residuals can raise the first and lower the second.",
        format_seed_count_note(len(context.result.seeds)),
    )
    switch_steps = _find_optimizer_switch_steps(selection)
    axes: PlotlyJson = {"xaxis": {"range": [-0.5, 1.5]}, "yaxis": build_axis_layout("Loss", log=True)}
    return build_figure(
        build_step_panel(curves, "During training", marked_steps=switch_steps, showlegend=False),
        build_panel(markers, "At the end", scattermode="group", showlegend=False, **axes),
        note=note,
    )


def _select_plotted_variants(selection: PlateSelection) -> list[PlateVariant]:
    """An N-PINN takes many more steps than the other variants, so it is plotted only when selected."""
    overlaid = selection.overlaid_variants
    return [variant for variant in overlaid if variant.method != "n-pinn" or variant in selection.variants]


def _load_seed_series(
    selection: PlateSelection, variant: PlateVariant, name: str
) -> tuple[FloatArray, FloatArray] | None:
    """Return the steps, and for each seed that did not diverge the mean of `name` over the materials."""
    curves_by_seed = defaultdict(list)
    for training in selection.report.trainings:
        if training.variant == variant and training.model_file:
            arrays = selection.context.read_record(training.dynamics_file).arrays
            if len(arrays.get(name, ())):
                steps = arrays["step" if name in LOSS_TERM_TITLES else "check_step"]
                curves_by_seed[training.seed].append(
                    (steps, arrays[name].reshape(len(steps), -1).mean(axis=1))
                )
    if not curves_by_seed:
        return None
    steps = max((steps for curves in curves_by_seed.values() for steps, _ in curves), key=len)
    rows = [
        np.mean([np.interp(steps, *curve) for curve in curves], axis=0) for curves in curves_by_seed.values()
    ]
    return steps, np.array(rows)


def _build_variant_bands(
    selection: PlateSelection, name: str, dash: str = "solid", factor: float = 1
) -> list[PlotlyJson]:
    traces = []
    for variant in _select_plotted_variants(selection):
        if series := _load_seed_series(selection, variant, name):
            steps, rows = series
            colour = selection.get_variant_colour(variant)
            traces += build_error_band_traces(steps, factor * rows, variant.label, colour, dash, log=True)
    return traces


def _find_optimizer_switch_steps(selection: PlateSelection) -> list[int]:
    model = selection.load_model(selection.select_training(selection.variants[0]))
    phases = model.stored.setup.training.phases if model else ()
    stop_steps = accumulate(phase.steps for phase in phases)
    return [
        step
        for step, phase, next_phase in zip(stop_steps, phases, phases[1:], strict=False)
        if phase.optimizer != next_phase.optimizer
    ]


DYNAMICS_FIGURE = create_plate_figure(
    build_dynamics_figure,
    "Training dynamics",
    parameters="method against seed",
    style="wide short",
    has_shared_legend=True,
)
POPULATION_LOSS_FIGURE = create_plate_figure(
    build_population_loss_figure,
    "Empirical and population loss",
    parameters="method against seed",
    style="wide short",
    has_shared_legend=True,
)
