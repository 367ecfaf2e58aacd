"""The tables of a comparison of methods."""

from collections import Counter
from typing import Any

from apps.figures.comparison_selection import ContrastSelection
from apps.figures.figure_context import FigureContext
from apps.figures.plotly_builders import get_series_colour
from apps.figures.score_axes import TRIVIAL_PREDICTIONS


def build_comparison_context(context: FigureContext) -> dict[str, Any]:
    result, selection = context.result, ContrastSelection(context)
    titles = {method.method: method.title for method in result.methods}
    measures = {task.name: task.measure for task in result.tasks}
    contrasts = {contrast.method: contrast for contrast in selection.contrasts}
    run_counts = Counter(cell.method for cell in result.cells)
    method_rows = []
    for index, method in enumerate(result.methods):
        contrast = contrasts.get(method.method)
        row = {
            "method": method,
            "colour": get_series_colour(index),
            "errors": method.errors.get(selection.basis),
            "run_count": run_counts[method.method],
            "contrast": contrast,
            "estimate": selection.get_estimate(contrast) if contrast else None,
        }
        method_rows.append(row)
    return {
        "selection": selection,
        "methods": method_rows,
        "trivial_prediction": TRIVIAL_PREDICTIONS.get(result.measure),
        "has_unshared_tasks": any(len(method.by_task) < len(result.tasks) for method in result.methods),
        "tasks": [
            (task, [method.by_task.get(task.name, {}).get(selection.basis) for method in result.methods])
            for task in result.tasks
        ],
        "cells": [(cell, titles[cell.method], measures[cell.task]) for cell in result.cells],
        "guards": [(guard, titles[guard.method]) for guard in result.guards],
    }
