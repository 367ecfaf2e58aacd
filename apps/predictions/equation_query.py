"""What-if settings for a model of an equation."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from apps.engine.execution.records import JsonObject
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.problems.flux_balance import has_constant_nullspace
from apps.engine.problems.parsing import parse_problem
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask
from apps.engine.studies.result import ExperimentResult
from apps.experiments.models import Experiment
from apps.figures import what_if
from apps.figures.plotly_builders import PlotlyJson
from apps.figures.slices import FieldGrid
from apps.predictions import model_cache
from apps.predictions.query import PredictionQuery
from apps.predictions.sliders import Slider, compute_axis_midpoint, parse_query_number


class EquationPredictionQuery(PredictionQuery):
    template_name = "predictions/equation.html"

    def __init__(self, experiment: Experiment, model_name: str, settings: Mapping[str, str]) -> None:
        super().__init__(experiment, model_name, settings)
        self.coordinate_axes = [axis for axis in self.predictor.axes.values() if axis.role != "parameter"]
        self.parameters = {
            axis.name: parse_query_number(settings, f"set-{axis.name}", compute_axis_midpoint(axis))
            for axis in self.predictor.ranges
        }
        self.point = {
            axis.name: parse_query_number(settings, f"at-{axis.name}", compute_axis_midpoint(axis))
            for axis in self.coordinate_axes
        }
        self.views = {"–".join(names): names for names in combinations(self.point, min(len(self.point), 2))}
        view = self.views.get(settings.get("view", ""), next(iter(self.views.values())))
        self.figure_context = what_if.EquationWhatIfContext(self.predictor, self.inputs, view)
        self.value = self.predictor.evaluate(self.inputs).values.item()

    @property
    def inputs(self) -> dict[str, float]:
        return self.point | self.parameters

    def build_reference_spec(self) -> JsonObject:
        """Fix each range, and omit the uploaded reference, which covers the ranges."""
        task = self.predictor.model.setup.task.model_dump(mode="json")
        task_data = {
            key: value for key, value in task.items() if value is not None and not key.startswith("reference")
        }
        constants = {
            key: self.parameters.get(normalize_name(key), value) for key, value in task["constants"].items()
        }
        return {"kind": "reference", "task": task_data | {"constants": constants}}

    def build_controls_context(self) -> dict[str, Any]:
        return {
            "parameter_sliders": [
                Slider.from_parameter(f"set-{axis.name}", axis.name, axis, self.parameters[axis.name])
                for axis in self.predictor.ranges
            ],
            "point_sliders": [
                Slider.from_coordinate(axis, self.point[axis.name]) for axis in self.coordinate_axes
            ],
            "views": {name: name for name in self.views},
        }

    @cached_property
    def reference(self) -> tuple[ExperimentResult, FieldGrid] | None:
        if self.completed_reference_check is None:
            return None
        result = model_cache.load_result(self.completed_reference_check)
        grid = FieldGrid.from_record(
            result.task, model_cache.load_result_record(self.completed_reference_check, "field-0")
        )
        if grid and self._has_free_constant():
            # With only flux conditions the solution is unique up to a constant, so the means are matched.
            values = grid.layers["reference"]
            shift = np.mean(self.figure_context.evaluate_on_grid(grid.coordinates).T - values)
            grid = replace(grid, layers={"reference": values + shift})
        return (result, grid) if grid else None

    def _has_free_constant(self) -> bool:
        try:
            problem = parse_problem(EquationTask.model_validate(self.build_reference_spec()["task"]))
            return has_constant_nullspace(problem)
        except InputValidationError:  # The formulas of a stored task may fail the current validation.
            return False

    def build_field_figure(self) -> PlotlyJson:
        return what_if.build_field_figure(self.figure_context)

    def build_history_figure(self) -> PlotlyJson:
        return what_if.build_profiles_figure(self.figure_context)

    def build_deviation_figure(self) -> PlotlyJson | None:
        return (
            what_if.build_deviation_figure(self.figure_context, self.reference[1]) if self.reference else None
        )

    def build_metrics_context(self) -> dict[str, Any]:
        if self.reference is None:
            return {"has_reference_field": False, "has_reference_metrics": False}
        result, grid = self.reference
        reference = grid.layers["reference"].astype(np.float64)
        deviation = self.figure_context.evaluate_on_grid(grid.coordinates).T - reference
        deviation_norm, reference_norm = np.linalg.norm(deviation), np.linalg.norm(reference)
        variation_norm = np.linalg.norm(reference - reference.mean())
        return {
            "has_reference_field": True,
            "has_reference_metrics": True,
            "error": float(deviation_norm / reference_norm) if reference_norm else None,
            "variation_error": float(deviation_norm / variation_norm) if variation_norm else None,
            "max_deviation": float(np.abs(deviation).max()),
            "reference_description": result.task.reference,
        }
