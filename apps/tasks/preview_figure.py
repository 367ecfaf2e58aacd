"""The editor's figure of a task's solution and forcing, on a line or a plane through its domain."""

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.geometry.axes import get_coordinate_axes, to_physical_coordinates
from apps.engine.problems.problem import Problem
from apps.engine.reference.base import ExactReference, ReferenceSolution
from apps.engine.reference.solver import problem_instance
from apps.engine.reference.solver.mesh_refinement import solve_instance
from apps.figures import heatmaps
from apps.figures.plotly_builders import (
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_line_trace,
    build_panel,
    get_series_colour,
)

GRID_SIZE_BY_DIMENSION = {1: 401, 2: 121}
PREVIEW_TOLERANCE = 1e-3
# The coarse solution is computed in the web process, on each edit of each user.
SOLVER_BUDGET_SECONDS = 0.5
MAX_MESH_NODES = 40_000


def build_preview_figure(problem: Problem, uploaded: ReferenceSolution | None) -> PlotlyJson:
    coordinate_count = len(get_coordinate_axes(problem.axes))
    # The grid spans the first two coordinates, at the midpoint of the other axes.
    dimension = min(2, coordinate_count)
    grid_lines = [
        np.linspace(0, 1, GRID_SIZE_BY_DIMENSION[dimension]) if index < dimension else np.array([0.5])
        for index in range(len(problem.axes))
    ]
    coordinates = [
        heatmaps.PlotCoordinate(axis.name, to_physical_coordinates((axis,), line[:, None])[:, 0], axis.unit)
        for axis, line in zip(problem.axes, grid_lines, strict=True)
    ]
    fixed_values = {coordinate.name: float(coordinate.values[0]) for coordinate in coordinates[dimension:]}
    notes, panels = [], []
    if fixed_values:
        position = ", ".join(f"{name} = {value:.4g}" for name, value in fixed_values.items())
        notes.append(f"Drawn at {position}.")

    def add_panel(title: str, values: FloatArray, name: str = "u", unit: str = problem.unit) -> None:
        panels.append(_build_preview_panel(title, coordinates[:dimension], values, name, unit))

    if uploaded:
        add_panel("The file's values", uploaded.evaluate_grid(grid_lines))
    elif problem.exact is not None:
        add_panel("Exact solution", ExactReference(problem, 0).evaluate_grid(grid_lines))
    else:
        parameters = {axis.name: fixed_values[axis.name] for axis in problem.axes[coordinate_count:]}
        budget = problem_instance.SolverBudget(SOLVER_BUDGET_SECONDS, max_nodes=MAX_MESH_NODES)
        try:
            instance = problem_instance.ProblemInstance(problem, parameters, budget)
            solution = solve_instance(instance, PREVIEW_TOLERANCE, SOLVER_BUDGET_SECONDS)
        except problem_instance.BudgetExceededError:
            notes.append("The solution needs too much time or memory for a preview.")
        except problem_instance.SolverError as error:
            notes.append(f"A quick classical solve failed: {error}.")
        else:
            add_panel("Rough classical solution", solution.field.evaluate_grid(grid_lines[:coordinate_count]))
            if solution.error > 10 * PREVIEW_TOLERANCE * solution.field.variation:
                notes.append("This quick solve did not converge.")
    grid = np.meshgrid(*(coordinate.values for coordinate in coordinates), indexing="ij")
    (forcing,) = compile_expressions([problem.forcing], [axis.symbol for axis in problem.axes])(*grid)
    if np.any(np.isfinite(forcing) & (forcing != 0)):
        add_panel("Forcing", forcing, "f", "")
    return build_figure(*panels, note=" ".join(notes))


def _build_preview_panel(
    title: str, coordinates: list[heatmaps.PlotCoordinate], values: FloatArray, name: str, unit: str
) -> PlotlyJson:
    x = coordinates[0]
    if len(coordinates) == 1:
        trace = build_line_trace(x.values, values.ravel(), name, get_series_colour(0))
        x_axis, y_axis = build_axis_layout(x.name, x.unit), build_axis_layout(name, unit)
        panel = build_panel([trace], title, xaxis=x_axis, yaxis=y_axis)
    else:
        plane = values.reshape(values.shape[:2]).T
        build_scale = heatmaps.build_sequential_scale if name == "u" else heatmaps.build_diverging_scale
        panel = heatmaps.build_heatmap_panel(title, x, coordinates[1], plane, build_scale(plane), name, unit)
    panel["layout"]["uirevision"] = False  # An edit may change the domain, which invalidates the zoom.
    return panel
