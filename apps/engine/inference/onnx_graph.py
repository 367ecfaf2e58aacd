"""SymPy expressions as ONNX nodes, in double precision."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import sympy
from onnx import NodeProto, TensorProto, helper, numpy_helper

from apps.engine.formulas.tape import ArrayBackend, ArrayOperation, Tape
from apps.engine.spec.base import InputValidationError

DIRECT_OPERATORS = {
    **{name: name.title() for name in ("sin", "tanh", "exp", "log", "sign", "floor")},
    **{name: name for name in ("Abs", "Pow", "Min", "Max", "Not")},
    "ITE": "Where",
    "Equality": "Equal",
    "StrictLessThan": "Less",
    "LessThan": "LessOrEqual",
    "StrictGreaterThan": "Greater",
    "GreaterThan": "GreaterOrEqual",
}
VARIADIC_OPERATORS = ("Add", "Mul", "And", "Or")
FLOAT32_ONLY_FUNCTIONS = ("asin", "acos", "atan", "asinh", "acosh", "atanh", "erf")
"""ONNX Runtime implements these only in single precision."""
REWRITE_IDENTITIES: dict[str, Callable[..., sympy.Basic]] = {
    # ONNX Runtime has Cos in double precision only since mid-2026. SymPy must not simplify this back to it.
    "cos": lambda x: sympy.sin(x + sympy.pi.evalf(17) / 2),
    "tan": lambda x: sympy.sin(x) / sympy.cos(x),
    "cot": lambda x: sympy.cos(x) / sympy.sin(x),
    "sinh": lambda x: (sympy.exp(x) - sympy.exp(-x)) / 2,
    "cosh": lambda x: (sympy.exp(x) + sympy.exp(-x)) / 2,
    "coth": lambda x: 1 / sympy.tanh(x),
    "erfc": lambda x: 1 - sympy.erf(x),
    "atan2": lambda y, x: sympy.Piecewise(
        (2 * sympy.atan(y / (sympy.sqrt(x**2 + y**2) + x)), x > 0),
        (2 * sympy.atan((sympy.sqrt(x**2 + y**2) - x) / y), sympy.Abs(y) > 0),
        (sympy.pi, x < 0),
        (0, True),
    ),
    "Heaviside": lambda x, value_at_zero: sympy.Piecewise((0, x < 0), (1, x > 0), (value_at_zero, True)),
    "DiracDelta": lambda *_: sympy.S.Zero,
    "Unequality": lambda first, second: (first < second) | (first > second),
}


class OnnxGraphBuilder:
    """Collects `nodes` in evaluation order. It is a `Tape` backend whose values are tensor names."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        operations: dict[str, ArrayOperation] = {
            **{name: partial(self.add_node, operator) for name, operator in DIRECT_OPERATORS.items()},
            **{name: partial(self._add_variadic_operator, name) for name in VARIADIC_OPERATORS},
            **{name: partial(self._add_float32_operator, name.title()) for name in FLOAT32_ONLY_FUNCTIONS},
            **{name: partial(self._add_rewritten_function, name) for name in REWRITE_IDENTITIES},
            "Piecewise": self._add_piecewise_function,
        }
        self._backend = ArrayBackend(operations, {}, self.add_constant)

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_constant(self, value: Any) -> str:
        return self.add_node("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def add_expressions(
        self, expressions: Sequence[sympy.Basic], tensors: Mapping[sympy.Symbol, str]
    ) -> list[str]:
        try:
            tape = Tape(expressions, list(tensors), self._backend)
        except KeyError as error:
            message = f"This model's formulas use {error.args[0]}, for which ONNX has no operator."
            raise InputValidationError({"": message}) from None
        return tape(*tensors.values())

    def _add_variadic_operator(self, operator: str, *operands: str) -> str:
        return reduce(partial(self.add_node, operator), operands)

    def _add_float32_operator(self, operator: str, operand: str) -> str:
        result = self.add_node(operator, self.add_node("Cast", operand, to=TensorProto.FLOAT))
        return self.add_node("Cast", result, to=TensorProto.DOUBLE)

    def _add_rewritten_function(self, name: str, *operands: str) -> str:
        tensors = {sympy.Dummy(real=True): operand for operand in operands}
        return self.add_expressions([REWRITE_IDENTITIES[name](*tensors)], tensors)[0]

    def _add_piecewise_function(self, value: str, condition: str, *branches: str) -> str:
        default = self._add_piecewise_function(*branches) if branches else self.add_constant(np.nan)
        return self.add_node("Where", condition, value, default)
