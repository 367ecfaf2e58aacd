"""A stored model of any task, evaluated at named coordinates and parameters."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import ArrayRecord, CorruptRecordError
from apps.engine.execution.registry_table import RegistryTable
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulation.training_setup import TASK_SPECS
from apps.engine.geometry.axes import Axis, get_parameter_axes
from apps.engine.inference.stored_model import PREDICTION_CHUNK_SIZE, StoredModel
from apps.engine.problems.probes import RELATIVE_BOUNDARY_TOLERANCE
from apps.engine.spec.base import InputValidationError, suggest_closest_name

BLOCK_SIZE = 2 * PREDICTION_CHUNK_SIZE
"""Points evaluated at once. A multiple of the model's chunk size, so that rounding does not depend on it."""


class ExtrapolationWarning(UserWarning):
    """A parameter lies outside the range that the model was trained on."""


@dataclass(frozen=True)
class LazyPrediction:
    """Validated inputs. The model is evaluated on demand, so that output can be streamed."""

    model: StoredModel
    inputs: dict[str, FloatArray]
    """Each axis's value at every point, as broadcast views of one shape."""
    extrapolation_warnings: dict[str, str]
    """A message for each parameter outside its trained range."""

    def iterate_input(self, name: str) -> Iterator[FloatArray]:
        """Yield the values of the input `name` in blocks of `BLOCK_SIZE` points."""
        column = self.inputs[name]
        for start in range(0, column.size, BLOCK_SIZE):
            yield column.flat[start : start + BLOCK_SIZE]

    def iterate_rows(self) -> Iterator[FloatArray]:
        """Yield blocks of points, with a column per axis."""
        for columns in zip(*map(self.iterate_input, self.inputs), strict=True):
            yield np.column_stack(columns)

    @cached_property
    def values(self) -> FloatArray:
        values = np.empty(next(iter(self.inputs.values())).shape)
        for index, rows in enumerate(self.iterate_rows()):
            values.reshape(-1)[index * BLOCK_SIZE : (index + 1) * BLOCK_SIZE] = self.model.predict_values(
                rows
            )
        return values


class PredictionSummary(TypedDict):
    quantity: str
    unit: str
    values: list[float | None]
    extrapolated: dict[str, str]


class Predictor:
    """Validates named inputs and evaluates `model`. A task family with further inputs subclasses it."""

    def __init__(self, model: StoredModel, quantity: str, unit: str) -> None:
        self.model, self.quantity, self.unit = model, quantity, unit
        self.axes = {axis.name: axis for axis in model.axes}
        self.ranges = list(get_parameter_axes(model.axes))
        self.fixed_parameters: dict[str, float] = {}
        """Optional inputs, each with the only value that the model was trained at."""
        self.input_units = {axis.name: axis.unit for axis in model.axes}
        """Of the axes and the fixed parameters."""

    def predict(self, /, **values: Any) -> FloatArray:
        """Return the solution at numbers or arrays that broadcast together, in the units of `axes`."""
        prediction = self._evaluate_keywords(values)
        for message in prediction.extrapolation_warnings.values():
            warnings.warn(message, ExtrapolationWarning, stacklevel=2)
        return prediction.values

    def evaluate(self, values: Mapping[str, ArrayLike], material: Any = None) -> LazyPrediction:
        """As `predict`, but return the warnings. Raise `InputValidationError` for invalid `values`."""
        material_inputs = {} if material is None else self._resolve_material(material)
        columns = self._build_input_columns({**material_inputs, **_normalize_names(values)})
        try:
            shape = np.broadcast_shapes(*(column.shape for column in columns.values()))
        except ValueError:
            shapes = ", ".join(f"{name} {column.shape}" for name, column in columns.items() if column.ndim)
            message = f"Give each name one value, or one for every point, not: {shapes}."
            raise InputValidationError({"": message}) from None
        messages = {}
        for axis in self.ranges:
            if (value := find_first_out_of_range(columns[axis.name], axis.low, axis.high)) is not None:
                trained = f"the trained {_format_range(axis)}"
                messages[axis.name] = f"Extrapolated: {axis.name} = {value:.6g} is outside {trained}."
        inputs = {name: np.broadcast_to(columns[name], shape) for name in self.axes}
        return LazyPrediction(self.model, inputs, messages)

    def build_summary(self, prediction: LazyPrediction) -> PredictionSummary:
        return {
            "quantity": self.quantity,
            "unit": self.unit,
            "values": encode_json_numbers(prediction.values),
            "extrapolated": prediction.extrapolation_warnings,
        }

    def _evaluate_keywords(self, keywords: dict[str, Any]) -> LazyPrediction:
        return self.evaluate(keywords)

    def _resolve_material(self, material: Any) -> dict[str, float]:
        """Return the inputs that `material` defines."""
        raise InputValidationError({"material": "Only a model of the plate takes a material."})

    def _find_parameter_error(self, axis: Axis, column: FloatArray) -> str:
        """Return an error message if the model cannot extrapolate along `axis` to `column`, else ""."""
        if axis.logarithmic and (column <= 0).any():
            return f"It must be positive, not {column.min():.10g}."
        return ""

    def _build_input_columns(self, values: Mapping[str, ArrayLike]) -> dict[str, FloatArray]:
        columns, errors = {}, {}
        for name, value in values.items():
            try:
                columns[name] = np.asarray(value, np.float64)
            except (TypeError, ValueError, OverflowError):
                errors[name] = "Give a number, or a list of numbers."
                continue
            if message := self._find_input_error(name, columns[name]):
                errors[name] = message
        for name, axis in self.axes.items():
            if name not in values:
                errors[name] = f"It is missing. The model was trained on {_format_range(axis)}."
        if errors:
            raise InputValidationError(errors)
        return columns

    def _find_input_error(self, name: str, column: FloatArray) -> str:
        if name not in self.input_units:
            return f"The model has no such input. {suggest_closest_name(name, list(self.axes))}"
        if not np.isfinite(column).all():
            return f"Value {np.isfinite(column).argmin() + 1} is not a finite number."
        if name in self.fixed_parameters:
            expected = self.fixed_parameters[name]
            value = find_first_out_of_range(column, expected, expected)
            return "" if value is None else f"The model was trained only at {expected:g}, not {value:.10g}."
        axis = self.axes[name]
        if axis.role == "parameter":
            return self._find_parameter_error(axis, column)
        tolerance = np.inf if axis.periodic else RELATIVE_BOUNDARY_TOLERANCE * axis.length
        value = find_first_out_of_range(column, axis.low - tolerance, axis.high + tolerance)
        return "" if value is None else f"{value:.10g} is outside the domain, {_format_range(axis)}."


PREDICTOR_BUILDERS = RegistryTable[Callable[[ArrayRecord], Predictor]]("predictor_builders")
"""By task family."""


def build_equation_predictor(record: ArrayRecord) -> Predictor:
    return Predictor(StoredModel(record), "u", record.attributes["setting"]["task"]["units"].get("u", ""))


def build_predictor(record: ArrayRecord) -> Predictor:
    family = record.attributes["setting"]["family"]
    if family in PREDICTOR_BUILDERS:
        return PREDICTOR_BUILDERS[family](record)
    if family not in TASK_SPECS:
        raise InputValidationError({"": f'The model has the unknown family "{family}". Upgrade pinnweb.'})
    return Predictor(StoredModel(record), "u", "")


def read_predictor(path: Path) -> Predictor:
    """Read a model's safetensors file, as exported from an experiment or served by the API."""
    try:
        record = ArrayRecord.from_bytes(path.read_bytes())
    except OSError as error:
        raise InputValidationError({"": f"Cannot read {path}: {error.strerror}."}) from None
    except CorruptRecordError:
        raise InputValidationError({"": f"{path} is damaged, or is not a file that pinnweb wrote."}) from None
    if "weights" not in record.arrays or "setting" not in record.attributes:
        raise InputValidationError({"": f"{path} holds no model. Take a file whose name begins with model."})
    return build_predictor(record)


def encode_json_numbers(values: FloatArray) -> list[float | None]:
    """Flatten `values` for strict JSON, in which null stands for a value that is not finite."""
    return [value if math.isfinite(value) else None for value in values.ravel().tolist()]


def find_first_out_of_range(column: FloatArray, low: float, high: float) -> float | None:
    outliers = column[(column < low) | (column > high)]
    return float(outliers[0]) if outliers.size else None


def _normalize_names(values: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    """Replace each key of `values` by its canonical spelling, such as `lambda` for λ."""
    normalized = {}
    for name, value in values.items():
        if normalize_name(name) in normalized:
            raise InputValidationError({name: f"{normalize_name(name)} is given twice."})
        normalized[normalize_name(name)] = value
    return normalized


def _format_range(axis: Axis) -> str:
    return f"{axis.low:.6g} to {axis.high:.6g} {axis.unit}".strip()
