"""The page section of a task whose solution is a field on a grid: slice controls and probes."""

from typing import Any, cast

from apps.engine.problems.typesetting import TaskTypesetter
from apps.engine.spec.equation_experiment import EquationExperiment
from apps.engine.studies.equations.result_files import PROBE_REFERENCES_KEY
from apps.figures.figure_context import FigureContext
from apps.figures.slices import parse_slice_index
from apps.figures.solution import load_field_grid


def build_field_context(context: FigureContext) -> dict[str, Any]:
    section = _build_probe_table(context)
    if grid := load_field_grid(context):
        section["views"] = {
            name: f"Along {name}" if len(axes) == 1 else name.replace(" ", "–")
            for name, axes in grid.axis_indices_by_view.items()
        }
        section["sliders"] = [(axis, parse_slice_index(axis, context.query)) for axis in grid.coordinates]
    if model_file := context.find_run_file("model"):
        section |= {"point_axes": context.result.task.axes, "point_model": model_file}
    return section


def build_equation_context(context: FigureContext) -> dict[str, Any]:
    if context.result.is_comparison:
        return {}  # It stores no fields.
    (task,) = cast(EquationExperiment, context.experiment.spec).named_tasks.values()
    equation = TaskTypesetter(task).typeset_formula(task.equation)
    return build_field_context(context) | {"equation": equation, "has_plan_builder": True}


def _build_probe_table(context: FigureContext) -> dict[str, Any]:
    run, axes = context.run, context.result.task.axes
    values = run.probes if run else context.result.probes
    references = context.load_run_record("field").arrays.get(PROBE_REFERENCES_KEY) if run else None
    rows = []
    for index, (probe, value) in enumerate(zip(context.experiment.spec.probes, values, strict=False)):
        row = {"coordinates": [probe.get(axis.name) for axis in axes], "value": value}
        if references is not None:
            reference = float(references[index])
            row |= {"reference": reference, "deviation": None if value is None else value - reference}
        rows.append(row)
    return {"probes": rows, "has_probe_references": references is not None}
