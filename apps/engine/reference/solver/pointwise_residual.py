"""An equation or a condition as a pointwise function of the derivatives of u."""

from functools import lru_cache

import sympy

from apps.engine.formulas.calculus import STEP_FUNCTIONS, compute_partial_derivative
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.formulas.symbols import create_symbol, find_unknowns
from apps.engine.formulas.tape import Tape
from apps.engine.geometry.axes import Axis


class PointwiseResidual:
    def __init__(self, residual: sympy.Expr, axes: tuple[Axis, ...]) -> None:
        unknowns = find_unknowns(residual)
        self.derivatives = list(unknowns.values())
        """For each unknown, the axes of differentiation: `()` for u itself."""
        self._data_symbols: dict[sympy.Expr, sympy.Symbol] = {}
        body = self._extract_data_terms(residual)
        self.data_terms = list(self._data_symbols)
        """The subexpressions that depend only on the point."""
        self.evaluate_data_terms = compile_expressions(self.data_terms, [axis.symbol for axis in axes])
        arguments = [*unknowns, *self._data_symbols.values()]
        partials = [compute_partial_derivative(body, unknown) for unknown in unknowns]
        self.is_linear = not any(map(find_unknowns, partials))
        source = sympy.Add(*(term for term in sympy.Add.make_args(residual) if not find_unknowns(term)))
        space_symbols = {axis.symbol for axis in axes if axis.role == "space"}
        jumps = source.atoms(*STEP_FUNCTIONS, sympy.core.relational.Relational)
        has_curved_jump = any(len(jump.free_symbols & space_symbols) > 1 for jump in jumps)
        self.curved_source = source if has_curved_jump else None
        """The terms without u, if they are discontinuous across a curve that is not aligned with the mesh."""
        powers = body.atoms(sympy.Pow)
        divisors = {node.base for node in powers if node.exp.is_negative and find_unknowns(node.base)}
        self.divisor_tape = Tape(sorted(divisors, key=sympy.default_sort_key), arguments)
        self.value_tape = Tape([_clamp_root_arguments(body)], arguments)
        self.partials_tape = Tape(list(map(_clamp_root_arguments, partials)), arguments)

    def _extract_data_terms(self, node: sympy.Basic) -> sympy.Basic:
        if not node.free_symbols:
            return node
        if isinstance(node, sympy.Expr) and not find_unknowns(node):
            return self._data_symbols.setdefault(node, create_symbol(f"_data{len(self._data_symbols)}"))
        operands = node.args
        if node.is_Add or node.is_Mul:
            data_term = node.func(*(operand for operand in operands if not find_unknowns(operand)))
            operands = (data_term, *filter(find_unknowns, operands))
        return node.func(*map(self._extract_data_terms, operands)) if operands else node


def _clamp_root_arguments(expression: sympy.Expr) -> sympy.Expr:
    """Define fractional powers of u as zero where an iterate makes their base negative."""
    return expression.replace(
        lambda node: node.is_Pow and not node.exp.is_integer and find_unknowns(node.base),
        lambda root: sympy.Piecewise(
            (root, sympy.Gt(root.base, 0, evaluate=False)), (0, True), evaluate=False
        ),
    )


compile_pointwise_residual = lru_cache(maxsize=64)(PointwiseResidual)
