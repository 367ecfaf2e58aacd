"""The value of a stored model at the coordinates `at-NAME` of a query."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from apps.engine.inference.predictor import Predictor
from apps.engine.spec.base import InputValidationError
from apps.figures.figure_context import FigureContext
from apps.figures.plate.selection import PlateSelection
from apps.predictions.sliders import parse_query_number


@dataclass(frozen=True)
class PointValue:
    label: str
    value: float
    unit: str
    warnings: list[str]


def evaluate_model(context: FigureContext) -> list[PointValue]:
    """Evaluate the query's `model`; by default, the experiment's first."""
    predictor = context.load_predictor(context.query.get("model", ""))
    return [_evaluate_predictor(predictor.quantity, predictor, _parse_point(context.query, predictor.axes))]


def evaluate_materials(context: FigureContext) -> list[PointValue]:
    """Return one value per material of the plate, from the networks that the probe table shows."""
    selection, point = PlateSelection(context), _parse_point(context.query, "xyzt")
    if not selection.variants:
        raise InputValidationError({"": f"Experiment {context.experiment.pk} stored no trained model."})
    values = []
    for material, run in zip(selection.report.materials, selection.select_material_runs(), strict=True):
        if model_file := selection.report.trainings[run.trained].model_file:
            predictor = context.load_predictor(model_file)
            values.append(_evaluate_predictor(material.label, predictor, point | material.parameters))
        else:
            values.append(PointValue(material.label, math.nan, "", ["Its training diverged."]))
    return values


def _evaluate_predictor(label: str, predictor: Predictor, point: dict[str, float]) -> PointValue:
    prediction = predictor.evaluate(point)
    warnings = list(prediction.extrapolation_warnings.values())
    return PointValue(label, prediction.values.item(), predictor.unit, warnings)


def _parse_point(query: Mapping[str, str], axis_names: Iterable[str]) -> dict[str, float]:
    """Raise `InputValidationError` with a message for each axis whose coordinate is invalid."""
    point = {}
    errors: dict[str, str] = {}
    for name in axis_names:
        try:
            point[name] = parse_query_number(query, f"at-{name}", math.nan)
        except InputValidationError as error:
            errors |= error.faults
    if errors:
        raise InputValidationError(errors)
    return point
