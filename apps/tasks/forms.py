"""Converting between the editor's fields and a task. The engine validates; this assigns errors to fields."""

import json
import math
from functools import cached_property
from typing import Any

from django import forms
from pydantic import ValidationError

from apps.engine.formulas.grammar import FormulaError
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.geometry.axes import Face
from apps.engine.problems.conditions import DEFAULT_BOUNDARY_KEYWORD, MissingConditionError
from apps.engine.problems.parsing import TaskParser
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import ALLOWED_COORDINATES, MAX_CONSTANTS, EquationTask
from apps.tasks.models import ReferenceFile
from apps.tasks.range_parsing import format_unit, parse_range

INTERVAL_ENDS = ("low", "high")
FORM_FIELD_BY_SPEC_KEY = {
    **dict.fromkeys(("periodic", "units"), "domain"),
    **dict.fromkeys(("reference", "reference_columns", "reference_units"), "file"),
    **dict.fromkeys(("reference_decimal", "reference_table"), "file"),
}
FACE_FIELD_NAMES = tuple(f"on-{axis}-{end}" for axis in ALLOWED_COORDINATES for end in INTERVAL_ENDS)
CONDITION_LOCATIONS = ("conditions", *FACE_FIELD_NAMES, DEFAULT_BOUNDARY_KEYWORD)
ERROR_LOCATIONS = ("name", "equation", "constants", "domain", *CONDITION_LOCATIONS, "exact", "file")
"""The page's error lists."""
CODE_INPUT_ATTRIBUTES = {"spellcheck": "false", "autocomplete": "off", "autocapitalize": "off"}


def _create_text_field(label: str) -> forms.CharField:
    widget = forms.TextInput({**CODE_INPUT_ATTRIBUTES, "aria-label": label})
    return forms.CharField(label=label, required=False, widget=widget)


def _create_formula_field(label: str, placeholder: str = "", help_text: str = "") -> forms.CharField:
    attrs = {**CODE_INPUT_ATTRIBUTES, "rows": 1, "class": "formula", "placeholder": placeholder}
    return forms.CharField(label=label, required=False, widget=forms.Textarea(attrs), help_text=help_text)


def _parse_number_or_formula(text: str) -> float | str:
    try:
        return float(text) if math.isfinite(float(text)) and "_" not in text else text.strip()
    except ValueError:
        return text.strip()


def _format_number_or_formula(value: float | str) -> str:
    return value if isinstance(value, str) else repr(value).removesuffix(".0")


def _get_face_field(face: Face) -> str:
    return f"on-{face.axis}-{INTERVAL_ENDS[face.side]}"


def _find_condition_field(task: EquationTask, index: int) -> str:
    """Return the field of condition `index`. Matching by text first lets a task that fails to parse open."""
    face_text = task.conditions[index].on
    if face_text.strip().lower() == DEFAULT_BOUNDARY_KEYWORD:
        return DEFAULT_BOUNDARY_KEYWORD
    axis, _, position = (part.strip() for part in face_text.partition("="))
    for end, value in zip(INTERVAL_ENDS, task.domain.get(axis, ()), strict=False):
        if value == _parse_number_or_formula(position):
            return f"on-{axis}-{end}"
    return _get_face_field(dict(TaskParser(task).condition_faces)[index])


def _format_constants(task: EquationTask) -> str:
    names = set(map(normalize_name, task.constants))
    lines = []
    for key, value in task.constants.items():
        if isinstance(value, tuple):
            unit = format_unit(task.units.get(key, ""), names - {normalize_name(key)})
            low, high = map(_format_number_or_formula, value)
            lines.append(f"{key} = [{low}, {high}] {unit}".strip())
        else:
            lines.append(f"{key} = {_format_number_or_formula(value)}")
    return "\n".join(lines)


class TaskForm(forms.Form):
    name = forms.CharField(required=False)
    equation = _create_formula_field(
        "Equation", "such as u_t = k u_xx", help_text="For one unknown u, up to second order."
    )
    unit = _create_text_field("Unit of u")
    constants = _create_formula_field(
        "Constants",
        "such as k = 20",
        help_text="One a line: k = 20, a formula k(u) = 1 + u^2, or a range to learn, k = [5, 50].",
    )
    boundary = _create_formula_field("Every other face")
    exact = _create_formula_field(
        "Exact solution",
        "optional",
        help_text="An f in the equation is then derived from it, and u = exact on a face uses its values.",
    )
    file = forms.ModelChoiceField(
        ReferenceFile.objects.all(),
        required=False,
        widget=forms.HiddenInput,
        error_messages={"invalid_choice": "That file is no longer stored. Upload it again."},
    )
    file_decimal = forms.CharField(required=False)
    file_table = forms.CharField(required=False, strip=False)
    paper = forms.JSONField(required=False, widget=forms.HiddenInput)

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        for axis in ALLOWED_COORDINATES:
            self.fields[axis] = forms.BooleanField(label=axis, required=False)
            self.fields[f"{axis}-periodic"] = forms.BooleanField(required=False)
            self.fields[f"{axis}-unit"] = _create_text_field(f"Unit of {axis}")
            for end, preposition in zip(INTERVAL_ENDS, ("from", "to"), strict=True):
                self.fields[f"{axis}-{end}"] = _create_text_field(f"{axis} {preposition}")
                position = data.get(f"{axis}-{end}", "")
                self.fields[f"on-{axis}-{end}"] = _create_formula_field(f"{axis} = {position}")
        self.errors_by_location: dict[str, list[str]] = {}
        self.is_valid()
        self._condition_field_names: list[str] = []
        self._task_data = self._build_task_data()
        for name, errors in self.errors.items():
            for message in errors:
                self.add_location_error(name, str(message))

    @classmethod
    def from_task(cls, task: EquationTask, file: ReferenceFile | None = None) -> "TaskForm":
        data: dict[str, Any] = {"name": task.name, "equation": task.equation, "exact": task.exact or ""}
        data |= {"unit": task.units.get("u", ""), "file": file and file.pk}
        data["paper"] = json.dumps(task.paper.model_dump(exclude_defaults=True))
        for axis in ALLOWED_COORDINATES:
            data |= {axis: axis in task.domain, f"{axis}-periodic": axis in task.periodic}
            for end, value in zip(INTERVAL_ENDS, task.domain.get(axis, ("", "")), strict=True):
                data[f"{axis}-{end}"] = _format_number_or_formula(value)
            data[f"{axis}-unit"] = task.units.get(axis, "")
        data["constants"] = _format_constants(task)
        for index, condition in enumerate(task.conditions):
            name = _find_condition_field(task, index)
            data[name] = f"{data.get(name, '')}\n{condition.equation}".strip()
        data |= {f"column-{normalize_name(name)}": label for name, label in task.reference_columns.items()}
        data |= {"file_decimal": task.reference_decimal or "", "file_table": task.reference_table or ""}
        data |= {f"file-unit-{normalize_name(name)}": unit for name, unit in task.reference_units.items()}
        return cls(data)

    def get_value(self, name: str) -> Any:
        return self.cleaned_data.get(name) or ""

    @property
    def mapped_units(self) -> dict[str, str]:
        """The unit of each variable that needs a column in the reference file."""
        units = {normalize_name(name): unit for name, unit in self._task_data["units"].items()}
        return {name: units.get(name, "") for name in (*self._task_data["domain"], *self._range_names, "u")}

    def _build_task_data(self) -> dict[str, Any]:
        axes = [axis for axis in ALLOWED_COORDINATES if self.get_value(axis)]
        periodic = [axis for axis in axes if axis != "t" and self.get_value(f"{axis}-periodic")]
        units = {"u": self.get_value("unit")} | {axis: self.get_value(f"{axis}-unit") for axis in axes}
        constants = self._parse_constants(units)
        self._range_names = [normalize_name(key) for key in constants if isinstance(constants[key], list)]
        faces = {
            f"on-{axis}-{end}": f"{axis} = {self.get_value(f'{axis}-{end}')}"
            for axis in axes
            for end in INTERVAL_ENDS
            if axis not in periodic and (axis != "t" or end == "low" or len(axes) == 1)
        }
        if set(axes) - {"t", *periodic}:
            faces[DEFAULT_BOUNDARY_KEYWORD] = DEFAULT_BOUNDARY_KEYWORD
        conditions = []
        for name, face_text in faces.items():
            for line in filter(str.strip, self.get_value(name).splitlines()):
                self._condition_field_names.append(name)
                conditions.append({"on": face_text, "equation": line.strip()})
        task_data = {
            "name": self.get_value("name"),
            "domain": {
                axis: [_parse_number_or_formula(self.get_value(f"{axis}-{end}")) for end in INTERVAL_ENDS]
                for axis in axes
            },
            "constants": constants,
            "equation": self.get_value("equation").replace("\r", ""),
            "conditions": conditions,
            "periodic": periodic,
            "units": {name: unit for name, unit in units.items() if unit},
            "exact": self.get_value("exact").replace("\r", "") or None,
            "paper": self.get_value("paper") or {},
        }
        if file := self.get_value("file"):
            task_data["reference"] = file.name
            task_data["reference_decimal"] = self.get_value("file_decimal") or None
            task_data["reference_table"] = self.get_value("file_table") or None
            names = (*axes, *self._range_names, "u")
            for key, prefix in (("reference_columns", "column"), ("reference_units", "file-unit")):
                selections = {name: self.data.get(f"{prefix}-{name}", "").strip() for name in names}
                task_data[key] = {name: choice for name, choice in selections.items() if choice}
        return task_data

    def _parse_constants(self, units: dict[str, str]) -> dict[str, Any]:
        texts: dict[str, str] = {}
        for line_number, line in enumerate(self.get_value("constants").splitlines(), 1):
            key, equals, value = (part.strip() for part in line.partition("="))
            if key in texts:
                self.add_location_error("constants", f"Line {line_number}: {key} is defined twice.")
            elif key and equals:
                texts[key] = value
            elif line.strip():
                self.add_location_error("constants", f"Write line {line_number} as name = value.")
        if len(texts) > MAX_CONSTANTS:
            return dict(texts)  # Validation rejects them by their count.
        constants: dict[str, Any] = {}
        names = set(map(normalize_name, texts))
        for key, value in texts.items():
            try:
                parsed_range = parse_range(value, names - {normalize_name(key)})
            except FormulaError as error:
                self.add_location_error("constants", f"{key}: {error}")
                # Define it without the suffix, so that the formulas that use it are still checked.
                parsed_range = parse_range(value.partition("]")[0] + "]", names)
            if parsed_range:
                constants[key] = list(map(_parse_number_or_formula, (parsed_range.low, parsed_range.high)))
                units[key] = parsed_range.unit
            else:
                constants[key] = _parse_number_or_formula(value)
        return constants

    @cached_property
    def task(self) -> EquationTask | None:
        """None if the data fails schema validation."""
        try:
            return EquationTask.model_validate(self._task_data)
        except ValidationError as error:
            self.add_spec_errors(InputValidationError.from_pydantic_error(error))
            return None

    def add_location_error(self, location: str, message: str) -> None:
        location = location if location in ERROR_LOCATIONS else "equation"
        self.errors_by_location.setdefault(location, []).append(message)

    def add_spec_errors(self, error: InputValidationError) -> None:
        """Add each message of `error` to the location of its key."""
        if isinstance(error, MissingConditionError):
            for face, message in error.messages.items():
                self.add_location_error(_get_face_field(face), message)
            return
        for path, message in error.all_errors.items():
            key, _, subpath = path.partition(".")
            location = FORM_FIELD_BY_SPEC_KEY.get(key, key)
            if key == "conditions" and subpath:
                location = self._condition_field_names[int(subpath.partition(".")[0])]
            elif subpath and key != "reference_columns":
                message = f"{subpath}: {message}"
            self.add_location_error(location, message)
