"""Lowering of a loss term to the kernel's representation.

The kernel propagates *channels* through the network: the value, first derivatives along some
directions, and curvatures, each a weighted sum of second derivatives such as the Laplacian.
A term becomes a *head*, an expression in those channels and in coefficients. Subexpressions that
depend only on the points become coefficients, which are computed once per sample, in float64.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import sympy

from apps.engine.formulas.calculus import STEP_FUNCTIONS, compute_partial_derivative
from apps.engine.formulas.numeric_evaluation import ExpressionEvaluator, compile_expressions
from apps.engine.formulas.symbols import create_symbol, find_unknowns
from apps.engine.formulation.formulation import NETWORK_OUTPUT, Formulation
from apps.engine.geometry.axes import Axis

Curvature = tuple[tuple[int, int, float], ...]
"""The sum of `weight * d2/(di dj)` over its `(i, j, weight)`, where i and j are direction indices."""
MIN_POWER_BASE = 1e-12
DISCONTINUOUS_FUNCTIONS = (sympy.Piecewise, *STEP_FUNCTIONS)
"""Nonlinear although their derivative is constant almost everywhere."""


def create_channel_symbol(index: int) -> sympy.Symbol:
    return create_symbol(f"_channel{index}")


def create_coefficient_symbol(index: int) -> sympy.Symbol:
    return create_symbol(f"_coefficient{index}")


@dataclass(frozen=True)
class TermSignature:
    """The kernel's description of a term. Terms with equal signatures can share a batch."""

    direction_count: int
    curvatures: tuple[Curvature, ...]
    coefficient_count: int
    head: sympy.Expr

    @property
    def channel_count(self) -> int:
        return 1 + self.direction_count + len(self.curvatures)


@dataclass(frozen=True, eq=False)
class LoweredTerm:
    signature: TermSignature
    axes: tuple[Axis, ...]
    expressions: tuple[sympy.Expr, ...]
    """The input features of each channel in turn, followed by the coefficients."""

    @cached_property
    def evaluate_expressions(self) -> ExpressionEvaluator:
        return compile_expressions(self.expressions, [axis.symbol for axis in self.axes])


@lru_cache(maxsize=256)
def lower_term(
    formulation: Formulation, residual: sympy.Expr, normal: tuple[sympy.Expr, ...] | None = None
) -> LoweredTerm:
    axes, unknowns = formulation.axes, find_unknowns(residual)
    compute_derivative = _build_differentiator(axes, normal)
    lengths = {axis.name: axis.length for axis in axes} | {"n": 1.0}
    directions = sorted({name for names in unknowns.values() for name in names})
    groups = _group_proportional_second_derivatives(residual)

    # Directions are scaled by their axis's length, so that channels are of order one in any units.
    channels: dict[tuple[str, ...], sympy.Expr] = {(): create_channel_symbol(0)}
    inputs = list(formulation.features)
    for index, name in enumerate(directions, 1):
        channels[name,] = create_channel_symbol(index) / lengths[name]
        inputs += [lengths[name] * compute_derivative(feature, (name,)) for feature in formulation.features]
    curvatures = []
    for index, group in enumerate(groups, 1 + len(directions)):
        first_pair = next(iter(group))
        area = lengths[first_pair[0]] * lengths[first_pair[1]]
        channels |= dict.fromkeys(group, sympy.S.Zero) | {first_pair: create_channel_symbol(index) / area}
        inputs += [
            sum(area * ratio * compute_derivative(feature, pair) for pair, ratio in group.items())
            for feature in formulation.features
        ]
        curvature = [
            (directions.index(a), directions.index(b), ratio * area / (lengths[a] * lengths[b]))
            for (a, b), ratio in group.items()
        ]
        curvatures.append(tuple(curvature))

    expander = _ChainRuleExpander(formulation.solution, compute_derivative)
    residual = residual.xreplace({u: expander.expand_derivative(names) for u, names in unknowns.items()})
    residual = residual.xreplace({output: channels[names] for output, names in expander.outputs.items()})
    channel_symbols = [create_channel_symbol(index) for index in range(len(channels))]
    head, coefficients = _separate_coefficients(residual, channel_symbols)
    expressions = inputs + [coefficient.xreplace(expander.definitions) for coefficient in coefficients]
    head = _clamp_root_and_log_arguments(head)
    signature = TermSignature(len(directions), tuple(curvatures), len(coefficients), head)
    return LoweredTerm(signature, axes, tuple(expressions))


Differentiator = Callable[[sympy.Expr, tuple[str, ...]], sympy.Expr]


def _build_differentiator(axes: tuple[Axis, ...], normal: tuple[sympy.Expr, ...] | None) -> Differentiator:
    @cache
    def compute_derivative(expression: sympy.Expr, names: tuple[str, ...]) -> sympy.Expr:
        if not names:
            return expression
        if normal and names == ("n",):
            components = zip(normal, axes, strict=True)
            terms = [n * compute_derivative(expression, (axis.name,)) for n, axis in components if n != 0]
            return sympy.Add(*terms)
        return compute_partial_derivative(
            compute_derivative(expression, names[:-1]), create_symbol(names[-1])
        )

    return compute_derivative


def _group_proportional_second_derivatives(residual: sympy.Expr) -> list[dict[tuple[str, ...], float]]:
    """Group the second derivatives whose coefficients have a constant ratio. Each group needs one channel."""
    groups: list[tuple[sympy.Expr, dict[tuple[str, ...], float]]] = []
    for unknown, names in find_unknowns(residual).items():
        if len(names) != 2:
            continue
        factor = sympy.factor_terms(compute_partial_derivative(residual, unknown))
        for first_factor, group in groups:
            ratio = factor / first_factor
            if ratio.is_number and ratio.is_finite:
                group[names] = float(ratio)
                break
        else:
            groups.append((factor, {names: 1.0}))
    return [group for _, group in groups]


class _ChainRuleExpander:
    """Expresses derivatives of u by those of the network output. Output-free factors become symbols."""

    def __init__(self, solution: sympy.Expr, compute_derivative: Differentiator) -> None:
        self._differentiate = compute_derivative
        self.outputs: dict[sympy.Symbol, tuple[str, ...]] = {NETWORK_OUTPUT: ()}
        self.definitions: dict[sympy.Symbol, sympy.Expr] = {}
        self._origins: dict[sympy.Symbol, tuple[sympy.Expr, tuple[str, ...]]] = {}
        head, coefficients = _separate_coefficients(solution, [NETWORK_OUTPUT])
        symbols = [self._define_subexpression(coefficient, ()) for coefficient in coefficients]
        self._solution = head.xreplace({create_coefficient_symbol(k): s for k, s in enumerate(symbols)})

    def expand_derivative(self, names: tuple[str, ...]) -> sympy.Expr:
        expression = self._solution
        for name in names:
            terms = [
                compute_partial_derivative(expression, symbol) * self._differentiate_variable(symbol, name)
                for symbol in sorted(expression.free_symbols, key=str)
            ]
            expression = sympy.Add(*terms)
        return expression

    def _differentiate_variable(self, variable: sympy.Symbol, name: str) -> sympy.Expr:
        if variable in self.outputs:
            names = tuple(sorted((*self.outputs[variable], name), key="xyztn".index))
            output = create_symbol("_output_" + "".join(names))
            self.outputs[output] = names
            return output
        coefficient, names = self._origins[variable]
        return self._define_subexpression(coefficient, (*names, name))

    def _define_subexpression(self, coefficient: sympy.Expr, names: tuple[str, ...]) -> sympy.Expr:
        definition = self._differentiate(coefficient, names)
        if definition.is_number:
            return definition
        symbol = create_symbol(f"_part{len(self.definitions)}")
        self.definitions[symbol], self._origins[symbol] = definition, (coefficient, names)
        return symbol


def _separate_coefficients(
    expression: sympy.Expr, variables: list[sympy.Symbol]
) -> tuple[sympy.Expr, list[sympy.Expr]]:
    """Split `expression` into a head in `variables`, and coefficients that are independent of them."""
    coefficients: list[sympy.Expr] = []

    def add_coefficient(coefficient: sympy.Expr) -> sympy.Expr:
        if coefficient == 0:
            return coefficient
        coefficients.append(coefficient)
        return create_coefficient_symbol(len(coefficients) - 1)

    @cache
    def separate_node(node: sympy.Basic) -> sympy.Basic:
        used_variables = [v for v in variables if node.has_free(v)]
        if node.is_Atom and not node.is_Symbol:
            return node
        if not isinstance(node, sympy.Expr):
            return node.func(*map(separate_node, node.args))
        if not used_variables:
            return add_coefficient(node)
        factors = [compute_partial_derivative(node, v) for v in used_variables]
        is_continuous = not node.has(*DISCONTINUOUS_FUNCTIONS)
        if is_continuous and not any(factor.has_free(*used_variables) for factor in factors):
            offset = add_coefficient(node.xreplace(dict.fromkeys(used_variables, sympy.S.Zero)))
            return offset + sum(add_coefficient(c) * v for c, v in zip(factors, used_variables, strict=True))
        if node.is_Add or node.is_Mul:
            independent, dependent = node.as_independent(*used_variables, as_Add=node.is_Add)
            return node.func(separate_node(independent), *map(separate_node, node.func.make_args(dependent)))
        return node.func(*map(separate_node, node.args))

    return separate_node(expression), coefficients


def _clamp_root_and_log_arguments(head: sympy.Expr) -> sympy.Expr:
    """Clamp at `MIN_POWER_BASE`, so that a negative prediction during training does not yield NaN."""

    def requires_clamp(node: sympy.Basic) -> bool:
        is_root_or_log = isinstance(node, sympy.log) or (node.is_Pow and not node.exp.is_integer)
        return bool(is_root_or_log and not node.args[0].is_positive)

    return head.replace(
        requires_clamp, lambda node: node.func(sympy.Max(node.args[0], MIN_POWER_BASE), *node.args[1:])
    )
