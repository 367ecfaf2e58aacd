"""The predictor of a plate model: it takes a material, and checks parameters against physical limits."""

from typing import Any

from pydantic import ValidationError

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import ArrayRecord
from apps.engine.geometry.axes import Axis
from apps.engine.inference.predictor import LazyPrediction, Predictor, find_first_out_of_range
from apps.engine.laser.plate_model import PlateModel
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.plate_task import PARAMETER_LIMITS, PARAMETER_UNITS, PLATE_PARAMETERS, MaterialSpec


class PlatePredictor(Predictor):
    """The keyword `material`, a built-in name or a table, supplies the properties that are not passed."""

    def __init__(self, record: ArrayRecord) -> None:
        self.plate_model = PlateModel(record)
        super().__init__(self.plate_model.stored, "T", "K")
        for name in PLATE_PARAMETERS:
            if name not in self.axes:
                self.fixed_parameters[name] = self.plate_model.task.get_parameter_bounds(name)[0]
                self.input_units[name] = PARAMETER_UNITS[name]

    def _evaluate_keywords(self, keywords: dict[str, Any]) -> LazyPrediction:
        material = keywords.pop("material", None)
        return self.evaluate(keywords, material)

    def _resolve_material(self, material: Any) -> dict[str, float]:
        try:
            spec = MaterialSpec.model_validate(material)
        except ValidationError as error:
            raise InputValidationError.from_pydantic_error(error).prefix_paths("material") from None
        return spec.model_dump(include=set(PLATE_PARAMETERS), exclude_none=True)

    def _find_parameter_error(self, axis: Axis, column: FloatArray) -> str:
        if (value := find_first_out_of_range(column, *PARAMETER_LIMITS[axis.name])) is not None:
            return f"{value:.10g} is not a possible value in {axis.unit}. Check the unit."
        return super()._find_parameter_error(axis, column)
