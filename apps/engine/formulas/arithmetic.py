"""SymPy operations with size and magnitude limits, which bound the cost of building any formula."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce

import sympy

from apps.engine.formulas.calculus import STEP_FUNCTIONS, compute_total_derivative
from apps.engine.formulas.grammar import FormulaError
from apps.engine.formulas.symbols import create_symbol, find_unknowns

MAX_EXACT_INTEGER = 1000
MAX_MAGNITUDE = 1e300
MAX_EXPONENT = 1000
MAX_EXPRESSION_SIZE = 20_000
"""Node count after constants and derivatives are expanded."""
MAX_EXPRESSION_DEPTH = 100
MAX_TOTAL_EXPANSION_SIZE = 6000
MAX_COMPARED_CASES = 3
ORDER_LIMIT_HINT = "The maximum is second order."


def _check_magnitude(description: str, value: float | sympy.Expr, limit: float) -> None:
    if abs(value) > limit:
        raise FormulaError(f"The {description} is too large. The limit is {limit:g}.")


def convert_to_sympy_number(value: float) -> sympy.Expr:
    _check_magnitude("number", value, MAX_MAGNITUDE)
    is_small_integer = value == int(value) and abs(value) <= MAX_EXACT_INTEGER
    return sympy.Integer(int(value)) if is_small_integer else sympy.Float(value)


@lru_cache(maxsize=65536)
def _measure_expression(node: sympy.Basic) -> tuple[int, int, int]:
    """Return the node count and depth of `node`, and an upper bound on the node count of its derivative."""
    if not node.args:
        return 1, 1, int(node.is_Symbol)
    sizes, depths, derivative_sizes = zip(*map(_measure_expression, node.args), strict=True)
    size = 1 + sum(sizes)
    overhead = 0 if node.is_Add else size
    return size, 1 + max(depths), sum(bound + overhead for bound in derivative_sizes if bound)


def get_expression_size(value: sympy.Basic) -> int:
    """Return the node count of `value` as a tree, in which shared subexpressions are repeated."""
    return _measure_expression(value)[0]


def _check_size_limits(size: int, depth: int = 0) -> None:
    if size > MAX_EXPRESSION_SIZE or depth > MAX_EXPRESSION_DEPTH:
        raise FormulaError(
            "The expression is too large after its constants and derivatives are expanded: "
            f"the limits are {MAX_EXPRESSION_SIZE:,} operations and a depth of {MAX_EXPRESSION_DEPTH}."
        )


@dataclass
class ExpansionCounter:
    """Limits the cumulative size of a task's expanded derivatives and function calls."""

    size: int = 0

    def count_operations(self, values: Iterable[sympy.Basic]) -> None:
        self.size += sum(map(get_expression_size, values))
        if self.size > MAX_TOTAL_EXPANSION_SIZE:
            limit = f"{MAX_TOTAL_EXPANSION_SIZE:,} operations"
            raise FormulaError(f"A task's derivatives and functions may expand to {limit}.")


def validate_expression(value: sympy.Expr) -> sympy.Expr:
    _check_size_limits(*_measure_expression(value)[:2])
    for node in {value, *value.args, *sympy.Mul.make_args(value)}:
        if node in (sympy.nan, sympy.zoo, sympy.oo, -sympy.oo):
            raise FormulaError("The expression divides by zero, or takes the logarithm of zero.")
        if node is sympy.I or (node.is_Mul and sympy.I in node.args):
            raise FormulaError("The value of the expression is not a real number.")
        if node.is_Number:
            _check_magnitude("number", node, MAX_MAGNITUDE)
        if node.is_Pow and node.exp.is_Number:
            _check_magnitude("exponent", node.exp, MAX_EXPONENT)
    return value


def _round_large_rationals(value: sympy.Basic) -> sympy.Basic:
    """Convert rationals above `MAX_EXACT_INTEGER` to floats, since SymPy exponentiates them exactly."""
    if value.is_Rational:
        return sympy.Float(value, 15) if max(abs(value.p), value.q) > MAX_EXACT_INTEGER else value
    if not (value.is_Add or value.is_Mul or value.is_Pow):
        return value
    arguments = tuple(map(_round_large_rationals, value.args))
    return value if arguments == value.args else value.func(*arguments)


def _build_exponential(argument: sympy.Expr) -> sympy.Expr:
    """Prevent SymPy from factoring out a float term: `exp(-1000.0) * exp(1000.0*x)` evaluates to NaN."""
    constant, remainder = argument.as_coeff_Add()
    if constant.is_Float and remainder != 0:
        argument = sympy.Rational(repr(float(constant))) + remainder
    return sympy.exp(argument)


def _fold_constant(value: sympy.Expr) -> sympy.Expr:
    """Evaluate a constant `value` to a float, unless it is a small rational or a power of pi."""
    if value.free_symbols or value.as_base_exp()[0] is sympy.pi:
        return value
    return _round_large_rationals(value) if value.is_Rational else value.evalf()


def build_power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    if base is sympy.E:
        return build_function_call(sympy.exp, exponent)
    if exponent.is_number:
        _check_magnitude("exponent", exponent, MAX_EXPONENT)
    if exponent.is_Float and float(2 * exponent).is_integer():
        exponent = sympy.Rational(int(2 * exponent), 2)
    power = _round_large_rationals(base) ** _round_large_rationals(exponent)
    return validate_expression(_fold_constant(power))


def build_function_call(function: Callable[..., sympy.Expr], *arguments: sympy.Basic) -> sympy.Expr:
    if function is sympy.Pow:
        return build_power(*arguments)
    function = _build_exponential if function is sympy.exp else function
    return validate_expression(_fold_constant(function(*map(_round_large_rationals, arguments))))


def build_comparison(relation: type[sympy.Rel], left: sympy.Expr, right: sympy.Expr) -> sympy.Basic:
    """Limit the `Piecewise` operands, since SymPy expands every combination of their branches."""
    if len(left.atoms(sympy.Piecewise) | right.atoms(sympy.Piecewise)) > MAX_COMPARED_CASES:
        message = f"A comparison may contain at most {MAX_COMPARED_CASES} others. Use step(...) for them."
        raise FormulaError(message)
    return relation(left, right)


def differentiate_expression(value: sympy.Expr, axis: str) -> sympy.Expr:
    _check_size_limits(_measure_expression(value)[2])
    if any(len(axis_names) == 2 for axis_names in find_unknowns(value).values()):
        raise FormulaError(f"Differentiation along {axis} gives a third derivative. {ORDER_LIMIT_HINT}")
    return validate_expression(compute_total_derivative(value, axis))


def substitute_solution(expression: sympy.Expr, solution: sympy.Expr) -> sympy.Expr:
    """Substitute `solution` and its derivatives for u and its derivatives in `expression`."""
    values = {
        unknown: reduce(differentiate_expression, axes, solution)
        for unknown, axes in find_unknowns(expression).items()
    }
    terms: dict[sympy.Expr, list[sympy.Expr]] = defaultdict(list)
    for summand in sympy.Add.make_args(expression):
        for term in sympy.Add.make_args(substitute_symbols(summand, values)):
            factor, monomial = term.as_coeff_Mul()
            terms[monomial].append(factor)
    nonzero_terms = []
    for monomial, factors in terms.items():
        if abs(sum(factors)) > 1e-14 * abs(factors[0]):  # Drop terms that cancel up to rounding error.
            nonzero_terms.append(sum(factors) * monomial)
    return validate_expression(sympy.Add(*nonzero_terms))


def differentiate_continuous_expression(value: sympy.Expr, axis: str) -> sympy.Expr:
    """Reject a jump along `axis`, whose Dirac derivative no collocation point or grid would sample."""
    for jump in value.atoms(*STEP_FUNCTIONS, sympy.core.relational.Relational):
        if jump.has(create_symbol(axis)) or find_unknowns(jump):
            raise FormulaError(
                f"The formula differentiates a jump along {axis}. Smooth the jump with tanh, "
                "or write a continuous kink with min, max or abs."
            )
    return differentiate_expression(value, axis)


def substitute_symbols(body: sympy.Basic, values: dict[sympy.Symbol, sympy.Expr]) -> sympy.Basic:
    """Like `body.xreplace(values)`, but enforce this module's limits at each node."""
    if not body.has(*values):
        return body
    if body in values:
        return values[body]
    arguments = [substitute_symbols(argument, values) for argument in body.args]
    if body.is_Relational:
        return build_comparison(body.func, *arguments)
    if isinstance(body, sympy.Expr):
        return build_function_call(body.func, *arguments)
    return body.func(*arguments)
