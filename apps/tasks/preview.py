"""The editor's live preview. Each part is rendered if it is valid, regardless of the others."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import sympy
from django.urls import reverse

from apps.engine.formulas.arithmetic import get_expression_size
from apps.engine.formulas.latex import typeset_expression
from apps.engine.formulas.symbols import set_unknowns_to_zero
from apps.engine.geometry.axes import format_face, get_axis_faces
from apps.engine.problems.parsing import DERIVED_FORCING_NAME, TaskParser, parse_problem
from apps.engine.problems.typesetting import TaskTypesetter
from apps.engine.reference.cole_hopf import build_cole_hopf_reference
from apps.engine.reference.task_validation import check_formulas
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask
from apps.tasks.file_preview import FilePreview, build_file_preview
from apps.tasks.forms import TaskForm

MAX_TYPESET_OPERATIONS = 400
"""A forcing with more operations is plotted but not typeset."""


@dataclass(frozen=True)
class FacePreview:
    label: str
    conditions: list[str]
    is_periodic: bool


@dataclass
class TaskPreview:
    equation: str = ""
    constants: list[str] = field(default_factory=list)
    faces: list[FacePreview] = field(default_factory=list)
    forcing: str = ""
    forcing_note: str = ""
    suggested_equation: str = ""
    """The equation with a forcing f added, if that would make the exact solution satisfy it."""
    warnings: list[str] = field(default_factory=list)
    reference_source: str = ""
    figure_url: str = ""
    file: FilePreview | None = None


def build_task_preview(form: TaskForm) -> TaskPreview:
    """Build the preview, and add the task's errors to `form`."""
    preview = TaskPreview()
    # The name is cleared so that editing it does not invalidate the cached checks.
    task = form.task and form.task.model_copy(update={"name": ""})
    if task:
        typesetter = TaskTypesetter(task)
        preview.equation = typesetter.typeset_formula(task.equation)
        preview.constants = typesetter.typeset_constants()
        with suppress(InputValidationError):
            preview.faces = _build_face_previews(TaskParser(task), typesetter)
        with suppress(InputValidationError):
            preview.forcing, preview.forcing_note = _describe_forcing(TaskParser(task))
        try:
            preview.warnings = check_formulas(task)
        except InputValidationError as error:
            form.add_spec_errors(error)
            preview.suggested_equation = _suggest_forced_equation(task) if "equation" in error.faults else ""
    if file := form.get_value("file"):
        preview.file = build_file_preview(file, form, task)
        preview.warnings += preview.file.warnings
    if task and not form.errors_by_location:
        preview.reference_source = preview.file.source if preview.file else _describe_reference_source(task)
        query = {"task": task.model_dump_json(exclude_defaults=True), "file": file and file.pk}
        preview.figure_url = reverse("problems:figure", query=query)
    return preview


def _build_face_previews(parser: TaskParser, typesetter: TaskTypesetter) -> list[FacePreview]:
    previews = []
    for axis in (axis for axis in parser.axes if axis.role != "parameter"):
        for face in get_axis_faces(axis):
            conditions = [
                typesetter.typeset_condition(parser.task.conditions[index].equation)
                for index, condition_face in parser.condition_faces
                if condition_face == face
            ]
            if conditions or not (axis.role == "time" and face.side):
                previews.append(FacePreview(format_face(parser.axes, face), conditions, axis.periodic))
    return previews


def _describe_forcing(parser: TaskParser) -> tuple[str, str]:
    """Return the typeset forcing and a note on it."""
    derived = parser.derived_forcing
    forcing = -set_unknowns_to_zero(parser.equation) if derived is None else derived
    if forcing == 0 or forcing.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo):
        note = "None: every term holds u." if derived is None else "Derived from the exact solution: zero."
        return "", note
    if derived is None:
        prefix, note = "", "What is left on the right when u is zero."
    else:
        prefix, note = f"{DERIVED_FORCING_NAME} = ", "Derived from the exact solution."
    operation_count = get_expression_size(forcing)
    if operation_count > MAX_TYPESET_OPERATIONS:
        return "", f"{note} With {operation_count:,} operations, it is drawn below and not written out."
    return prefix + typeset_expression(forcing), note


def _suggest_forced_equation(task: EquationTask) -> str:
    if not task.exact or DERIVED_FORCING_NAME in task.constants:
        return ""
    with suppress(InputValidationError):
        if TaskParser(task).derived_forcing is None:
            zero_match = re.fullmatch(r"(.*=\s*)0\.?0*", task.equation, re.DOTALL)
            return (zero_match[1] if zero_match else f"{task.equation} + ") + DERIVED_FORCING_NAME
    return ""


def _describe_reference_source(task: EquationTask) -> str:
    if task.exact:
        return "The exact solution."
    if closed_form := build_cole_hopf_reference(parse_problem(task), task.paper.measurement_seed):
        return closed_form.source
    return "Computed for you by a classical solver, with an estimate of its error."
