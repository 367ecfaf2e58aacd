"""Parsing of a task's conditions, their assignment to faces, and the check of their count."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import sympy

from apps.engine.formulas.calculus import get_derivative_order
from apps.engine.formulas.grammar import FormulaError, parse_formula
from apps.engine.formulas.quantities import parse_quantity, strip_unit
from apps.engine.formulas.scope import FormulaScope
from apps.engine.formulas.symbols import NORMAL_DERIVATIVE, U, create_derivative_symbol, find_unknowns
from apps.engine.formulas.tree_reader import read_equation, read_expression
from apps.engine.geometry.axes import Axis, Face, format_face, get_axis_faces, get_coordinate_axes
from apps.engine.problems.definitions import ConstantTable, attribute_errors_to_field
from apps.engine.problems.problem import ParsedCondition
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask

DEFAULT_BOUNDARY_KEYWORD = "boundary"


class MissingConditionError(InputValidationError):
    """`messages` is keyed by face, so that a form can attach each error to the field of its face."""

    def __init__(self, descriptions: dict[Face, str]) -> None:
        locations = " and on ".join(descriptions.values())
        super().__init__({"conditions": f"A condition is missing on {locations}."})
        self.messages = {face: f"A condition is missing on {text}." for face, text in descriptions.items()}


def _get_boundary_faces(axes: Iterable[Axis]) -> list[Face]:
    return [face for axis in axes if not axis.periodic for face in get_axis_faces(axis)]


def assign_conditions_to_faces(
    task: EquationTask, axes: tuple[Axis, ...], definitions: ConstantTable
) -> list[tuple[int, Face]]:
    """Return pairs of an index into `task.conditions` and a face, sorted by axis and side."""
    condition_faces: list[tuple[int, Face]] = []
    default_indices: list[int] = []
    for index, condition in enumerate(task.conditions):
        with attribute_errors_to_field(f"conditions.{index}.on"):
            if condition.on.strip().lower() != DEFAULT_BOUNDARY_KEYWORD:
                condition_faces.append((index, _parse_face(condition.on, axes, definitions)))
            elif default_indices:
                raise FormulaError('Only one condition may be on "boundary".')
            else:
                default_indices.append(index)
    explicit_faces = {face for _, face in condition_faces}
    spatial_faces = _get_boundary_faces(axis for axis in axes if axis.role == "space")
    if default_indices and not spatial_faces:
        message = "The domain has no spatial face: it is periodic, or in time alone. Remove this condition."
        raise InputValidationError({f"conditions.{default_indices[0]}.on": message})
    for index in default_indices:
        condition_faces += [(index, face) for face in spatial_faces if face not in explicit_faces]
    return sorted(condition_faces, key=lambda pair: (pair[1].get_axis_index(axes), pair[1].side, pair[0]))


def _parse_face(text: str, axes: tuple[Axis, ...], definitions: ConstantTable) -> Face:
    name, equals, value = text.replace("==", "= ").partition("=")
    axis = next((axis for axis in get_coordinate_axes(axes) if axis.name == name.strip()), None)
    if axis is None or not equals:
        faces = [face for face in _get_boundary_faces(get_coordinate_axes(axes)) if face != Face("t", 1)]
        labels = ", ".join(f'"{format_face(axes, face)}"' for face in faces)
        choices = f'{labels or "none"} and "{DEFAULT_BOUNDARY_KEYWORD}"'
        raise FormulaError(f'"{text}" is not a face of the domain. The choices are {choices}.')
    position = definitions.evaluate_position(" " * (len(name) + 1) + value, axis.name)
    if axis.periodic:
        raise FormulaError(f"{axis.name} is periodic. Remove this condition, or the periodicity.")
    for face in get_axis_faces(axis):
        if abs(position - face.get_position(axes)) <= 1e-6 * axis.length:
            return face
    face_labels = " and ".join(format_face(axes, face) for face in get_axis_faces(axis))
    raise FormulaError(f'"{text.strip()}" is not a face of the domain. The faces are {face_labels}.')


def read_condition(
    task: EquationTask, index: int, face: Face, axes: tuple[Axis, ...], definitions: ConstantTable
) -> ParsedCondition:
    scope = replace(definitions.scope, face_position={face.axis: face.get_position(axes)})
    with attribute_errors_to_field(f"conditions.{index}.equation"):
        residual = _read_residual(task.conditions[index].equation, scope, definitions.units)
        if not find_unknowns(residual):
            raise FormulaError("A condition must involve u, as in u = 0 or u_n = 0.")
        if face.axis == "t" and residual.has(NORMAL_DERIVATIVE):
            raise FormulaError("u_n is for spatial faces. Write u_t for the time derivative.")
        normal_derivative = face.normal_sign * create_derivative_symbol(face.axis)
        residual = residual.xreplace({NORMAL_DERIVATIVE: normal_derivative})
        if any(len(axis_names) > 1 for axis_names in find_unknowns(residual).values()):
            raise FormulaError("A condition may contain u and first derivatives, but no second derivative.")
    return ParsedCondition(face, residual)


def _read_residual(text: str, scope: FormulaScope, units: Mapping[str, str]) -> sympy.Expr:
    """Parse `text` as an equation or as a Dirichlet value. A numeric value may have a unit."""
    left_side, equals, value = text.rpartition("=")
    is_dirichlet = re.fullmatch(r"\s*u?\s*", left_side)
    quantity = parse_quantity(value)
    if quantity and (is_dirichlet or not quantity.unit.is_formula(scope.constants)):
        text = left_side + equals + strip_unit(value, scope.constants, units, "u" if is_dirichlet else None)
    tree = parse_formula(text)
    if tree.data == "equation":
        return read_equation(tree, scope)
    bare_value = read_expression(tree, scope)
    if find_unknowns(bare_value):
        raise FormulaError('A condition in u needs an equals sign. Add "= 0" if the right-hand side is zero.')
    return U - bare_value


def check_condition_count(
    axes: tuple[Axis, ...], equation: sympy.Expr, condition_faces: list[tuple[int, Face]]
) -> None:
    """Raise `InputValidationError` if the number of conditions does not match the order of `equation`."""
    coordinates = get_coordinate_axes(axes)
    missing: dict[Face, str] = {}
    for axis in (axis for axis in coordinates if not axis.periodic):
        order, faces = get_derivative_order(equation, axis.name), get_axis_faces(axis)
        low, high = ([index for index, face in condition_faces if face == axis_face] for axis_face in faces)
        labels = [format_face(axes, face) for face in faces]
        unconstrained = [(face, labels[face.side]) for face in faces if not (low, high)[face.side]]
        if len(coordinates) == 1 or axis.role == "time":
            if len(coordinates) > 1 and high:
                message = f"Conditions in time must be at the start, {labels[0]}."
                raise InputValidationError({f"conditions.{high[0]}.on": message})
            surplus_indices = sorted(low + high)[order:]
            if len(low + high) < order and axis.role == "time":
                missing[faces[0]] = f"{labels[0]} ({'both u and u_t' if order == 2 else 'the initial value'})"
            elif len(low + high) < order:
                missing.update(unconstrained[:order])
        else:
            surplus_indices = low[1:] + high[1:]
            if order == 2:
                missing.update(unconstrained)
            elif order == 1 and len(unconstrained) == 2:
                missing[faces[0]] = f"{' or '.join(labels)} (where the flow enters)"
        if surplus_indices:
            message = f"One condition too many along {axis.name}, in which the equation is of order {order}."
            raise InputValidationError({f"conditions.{surplus_indices[0]}.on": message})
    if missing:
        raise MissingConditionError(missing)
