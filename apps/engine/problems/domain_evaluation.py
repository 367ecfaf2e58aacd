"""Evaluation and integration of a problem's expressions in its domain and on its faces."""

from collections.abc import Callable
from functools import cache

import numpy as np
import sympy

from apps.engine.array_types import BoolArray, FloatArray
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.formulas.symbols import find_unknowns
from apps.engine.geometry.axes import Face, get_coordinate_axes, get_parameter_axes, to_physical_coordinates
from apps.engine.geometry.quasirandom import generate_roberts_points
from apps.engine.problems.problem import Problem

SAMPLE_POINT_COUNT = 2048
QUADRATURE_PANEL_COUNTS = {0: 1, 1: 512, 2: 48, 3: 10}
"""Gauss-Legendre panels per axis, keyed by the dimension of the integral."""


@cache
def _build_gauss_quadrature(panel_count: int, dimension: int) -> tuple[FloatArray, FloatArray]:
    nodes, weights = np.polynomial.legendre.leggauss(4)
    nodes = ((np.arange(panel_count)[:, None] + (nodes + 1) / 2) / panel_count).ravel()
    indices = np.indices([len(nodes)] * dimension).reshape(dimension, len(nodes) ** dimension).T
    return nodes[indices], np.tile(weights / (2 * panel_count), panel_count)[indices].prod(axis=1)


class DomainEvaluator:
    """All points are in unit-box coordinates. A `face` of None denotes the interior."""

    def __init__(self, problem: Problem) -> None:
        self.axes = problem.axes

    def get_free_axis_mask(self, face: Face | None) -> BoolArray:
        return np.array([face is None or axis.name != face.axis for axis in self.axes])

    def sample_points(self, *faces: Face | None) -> FloatArray:
        """Return quasirandom points on the intersection of `faces`."""
        points = generate_roberts_points(SAMPLE_POINT_COUNT, len(self.axes))
        for face in filter(None, faces):
            points[:, face.get_axis_index(self.axes)] = face.side
        return points

    def compile_function(
        self, expressions: list[sympy.Expr], unknown_scale: float = 1.0
    ) -> Callable[[FloatArray], list[FloatArray]]:
        """Return a function of points. u and its derivatives get random values in (0, `unknown_scale`)."""
        unknowns = find_unknowns(sympy.Tuple(*expressions))
        evaluate = compile_expressions(expressions, [*(axis.symbol for axis in self.axes), *unknowns])

        def evaluate_points(points: FloatArray) -> list[FloatArray]:
            values = unknown_scale * np.random.default_rng(0).uniform(0.2, 0.9, (len(unknowns), len(points)))
            return evaluate(*to_physical_coordinates(self.axes, points).T, *values)

        return evaluate_points

    def evaluate_expressions(self, expressions: list[sympy.Expr], points: FloatArray) -> list[FloatArray]:
        return self.compile_function(expressions)(points)

    def evaluate_expression(self, expression: sympy.Expr, points: FloatArray) -> FloatArray:
        return self.evaluate_expressions([expression], points)[0]

    def sample_expression(self, expression: sympy.Expr, *faces: Face | None) -> FloatArray:
        return self.evaluate_expression(expression, self.sample_points(*faces))

    def is_independent_of_unknowns(self, expression: sympy.Expr, face: Face | None) -> bool:
        """Whether u cancels numerically in `expression` on `face`, even if it does not symbolically."""
        if not find_unknowns(expression):
            return True
        terms, points = list(sympy.Add.make_args(expression)), self.sample_points(face)
        low, high = (np.array(self.compile_function(terms, scale)(points)) for scale in (1.0, 300.0))
        return bool(np.all(np.abs(high.sum(axis=0) - low.sum(axis=0)) <= 1e-11 * np.abs(high).sum(axis=0)))

    def integrate_expression(self, expression: sympy.Expr, face: Face | None) -> FloatArray:
        """Return rows of the integral, the L1 norm and an error estimate; a column per parameter sample."""
        indices = np.flatnonzero(self.get_free_axis_mask(face)[: len(get_coordinate_axes(self.axes))])
        measure = np.prod([self.axes[index].length for index in indices])
        fine_count = QUADRATURE_PANEL_COUNTS[len(indices)]
        columns = []
        for base_point in self.sample_points(face)[: 4 if get_parameter_axes(self.axes) else 1]:
            sums = []
            for panel_count in (fine_count, fine_count * 2 // 3 + 1):
                nodes, weights = _build_gauss_quadrature(panel_count, len(indices))
                points = np.tile(base_point, (len(weights), 1))
                points[:, indices] = nodes
                values = self.evaluate_expression(expression, points)
                sums.append((values @ weights, np.abs(values) @ weights))
            (integral, norm), (coarse_integral, _) = sums
            columns.append([integral, norm, abs(integral - coarse_integral)])
        return measure * np.array(columns).T

    def format_point(self, point: FloatArray, symbols: set[sympy.Symbol] | None = None) -> str:
        """Format the physical coordinates of `point`, restricted to `symbols` if they are given."""
        pairs = zip(self.axes, to_physical_coordinates(self.axes, point), strict=True)
        selected = [(axis, value) for axis, value in pairs if symbols is None or axis.symbol in symbols]
        return ", ".join(f"{axis.name} = {value:.6g}" for axis, value in selected)
