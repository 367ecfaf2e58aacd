"""An initial mesh that has a breakpoint at each jump of the data terms, and resolves their narrow peaks."""

from functools import partial
from itertools import combinations

import numpy as np
import sympy
from scipy.optimize import brentq

from apps.engine.array_types import FloatArray
from apps.engine.formulas.numeric_evaluation import ExpressionEvaluator, compile_expressions
from apps.engine.formulas.symbols import create_symbol
from apps.engine.geometry.axes import Axis
from apps.engine.geometry.quasirandom import generate_roberts_points
from apps.engine.problems.problem import ParsedCondition
from apps.engine.reference.solver.interval_mesh import IntervalMesh
from apps.engine.reference.solver.problem_instance import ProblemInstance

SCAN_POINTS = (np.arange(1024) + 0.5) / 1024
SCAN_LINE_COUNT = 64
"""Lines through the domain along which the data terms are sampled."""
MAX_OVERSHOOT_FRACTION = 0.1
"""The fraction of a data term's range by which it may exceed its values at the neighbouring nodes."""
MAX_JUMPS = 40


def build_initial_mesh(
    instance: ProblemInstance, axis: Axis, degree: int, element_count: int, max_elements: int
) -> IntervalMesh:
    conditions = [
        condition
        for condition in (None, *instance.problem.conditions)
        if not (condition and condition.face.axis == axis.name)
        and any(term.has(axis.symbol) for term in instance.compile_residual(condition).data_terms)
    ]
    jumps = _find_jumps(instance, axis)
    uniform = np.linspace(0, 1, element_count + 1)[1:-1]
    min_distance = 0.25 / element_count
    breakpoints = [point for point in uniform if all(abs(point - jump) > min_distance for jump in jumps)]
    mesh = IntervalMesh(np.unique([0, *breakpoints, *jumps, 1]), degree, axis.periodic, jumps)
    if not conditions:
        return mesh
    fine = _sample_data_terms(instance, axis, conditions, SCAN_POINTS)
    ranges = (np.ptp(fine, axis=(1, 2)) + 1e-9 * np.abs(fine).max(axis=(1, 2)))[:, None, None]
    while len(mesh.widths) < max_elements:
        # The samples are interior to each element, since the data terms may jump between elements.
        nodes = mesh.map_to_elements(np.linspace(1e-3, 1 - 1e-3, degree + 1))
        coarse = _sample_data_terms(instance, axis, conditions, nodes)
        right = np.clip(np.searchsorted(nodes, SCAN_POINTS), 1, nodes.size - 1)
        lower, upper = np.sort([coarse[..., right - 1], coarse[..., right]], axis=0)
        overshoots = np.maximum(lower - fine, fine - upper) > MAX_OVERSHOOT_FRACTION * ranges
        unresolved = mesh.find_element_indices(SCAN_POINTS[overshoots.any(axis=(0, 1))])
        unresolved = unresolved[mesh.widths[unresolved] > 1 / 200]
        if not len(unresolved):
            break
        midpoints = mesh.breakpoints[unresolved] + mesh.widths[unresolved] / 2
        mesh = IntervalMesh(np.union1d(mesh.breakpoints, midpoints), degree, axis.periodic, jumps)
    return mesh


def _sample_data_terms(
    instance: ProblemInstance, axis: Axis, conditions: list[ParsedCondition | None], points: FloatArray
) -> FloatArray:
    """Return the data terms as [term, line, point], at `points` on lines parallel to `axis`."""
    coordinates = instance.coordinates
    line_count = max(1, SCAN_LINE_COUNT // instance.memory_factor) if len(coordinates) > 1 else 1
    origins = generate_roberts_points(line_count, len(coordinates))
    samples = []
    for condition in conditions:
        unit_columns = {other.name: origins[:, [index]] for index, other in enumerate(coordinates)}
        unit_columns[axis.name] = np.broadcast_to(points, (line_count, len(points)))
        if condition:
            unit_columns[condition.face.axis] = np.array(float(condition.face.side))
        columns = instance.to_physical_columns(unit_columns)
        samples += instance.compile_residual(condition).evaluate_data_terms(*columns)
    instance.budget.add_cost(3e-7 * line_count * len(points))
    return np.nan_to_num(samples, posinf=0, neginf=0)


def _find_jumps(instance: ProblemInstance, axis: Axis) -> tuple[float, ...]:
    """Return the unit coordinates at which a piecewise function of only `axis` changes its branch."""
    switches: set[sympy.Expr] = set()
    for residual in instance.problem.residuals:
        switches |= {node.args[0] for node in residual.atoms(sympy.Heaviside, sympy.sign, sympy.Abs)}
        # The sine changes sign wherever the argument of floor is an integer.
        switches |= {sympy.sin(sympy.pi * node.args[0]) for node in residual.atoms(sympy.floor)}
        for node in residual.atoms(sympy.core.relational.Relational, sympy.Min, sympy.Max):
            switches |= {second - first for first, second in combinations(node.args, 2)}

    def evaluate_switch(function: ExpressionEvaluator, points: FloatArray) -> FloatArray:
        unit_columns = {other.name: points for other in instance.coordinates}
        return function(*instance.to_physical_columns(unit_columns))[0]

    allowed_symbols = {axis.symbol, *map(create_symbol, instance.parameters)}
    symbols = [other.symbol for other in instance.problem.axes]
    points = np.linspace(0, 1, 4097)
    roots: list[float] = []
    for switch in switches:
        if switch.has(axis.symbol) and switch.free_symbols <= allowed_symbols:
            evaluate = partial(evaluate_switch, compile_expressions([switch], symbols))
            signs = np.sign(evaluate(points))
            roots += list(points[1:-1][(signs[1:-1] == 0) & ((signs[:-2] != 0) | (signs[2:] != 0))])
            crossings = np.flatnonzero(signs[:-1] * signs[1:] < 0)[: MAX_JUMPS + 1]
            roots += [brentq(evaluate, points[index], points[index + 1], xtol=1e-15) for index in crossings]
    interior_roots = np.sort([root for root in roots if 1e-9 < root < 1 - 1e-9])
    jumps = interior_roots[np.diff(interior_roots, prepend=0) > 1e-9]
    return tuple(jumps) if len(jumps) <= MAX_JUMPS else ()
