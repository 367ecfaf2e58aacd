"""SymPy expressions as a flat list of array operations. No source text is generated or executed."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from types import ModuleType
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol

ArrayOperation = Callable[..., Any]
ConstantFactory = Callable[[float | bool], Any]
TRIGONOMETRIC_NAMES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")


@dataclass(frozen=True, eq=False)
class ArrayBackend:
    """The operations of an array library that a `Tape` calls."""

    operations: Mapping[str, ArrayOperation]
    """Keyed by SymPy class name."""
    powers: Mapping[float, ArrayOperation]
    """Faster replacements of `Pow`, keyed by exponent."""
    create_constant: ConstantFactory


def build_array_backend(
    library: ModuleType, extra_operations: Mapping[str, ArrayOperation], create_constant: ConstantFactory
) -> ArrayBackend:
    """Use the functions that NumPy and torch name alike from `library`, plus `extra_operations`."""
    undefined = create_constant(np.nan)

    def make_variadic(operation: ArrayOperation) -> ArrayOperation:
        return lambda *operands: reduce(operation, operands)

    def evaluate_piecewise(value: Any, condition: Any, *branches: Any) -> Any:
        return library.where(condition, value, evaluate_piecewise(*branches) if branches else undefined)

    inverse_names = [f"a{name}" for name in TRIGONOMETRIC_NAMES]
    shared_names = (*TRIGONOMETRIC_NAMES, *inverse_names, "atan2", "exp", "log", "sign", "floor")
    operations = {
        **{name: getattr(library, name) for name in shared_names},
        "cot": lambda x: 1 / library.tan(x),
        "coth": lambda x: 1 / library.tanh(x),
        "Add": make_variadic(operator.add),
        "Mul": make_variadic(operator.mul),
        "Pow": library.pow,
        "Min": make_variadic(library.minimum),
        "Max": make_variadic(library.maximum),
        "Abs": library.abs,
        "re": library.real,
        "im": library.zeros_like,
        "arg": library.angle,
        "Heaviside": library.heaviside,
        "DiracDelta": lambda x, *order: 0 * x,
        "Piecewise": evaluate_piecewise,
        "ITE": library.where,
        "And": make_variadic(library.logical_and),
        "Or": make_variadic(library.logical_or),
        "Not": library.logical_not,
        "Equality": operator.eq,
        "Unequality": operator.ne,
        "StrictLessThan": operator.lt,
        "LessThan": operator.le,
        "StrictGreaterThan": operator.gt,
        "GreaterThan": operator.ge,
    }
    powers = {
        2: library.square,
        3: lambda x: x * x * x,
        4: lambda x: library.square(x * x),
        0.5: library.sqrt,
        -0.5: lambda x: 1 / library.sqrt(x),
        -1: library.reciprocal,
        -2: lambda x: 1 / (x * x),
    }
    return ArrayBackend({**operations, **extra_operations}, powers, create_constant)


def _call_special_function(name: str, *arguments: Any) -> Any:
    import scipy.special

    return getattr(scipy.special, name)(*arguments)


_SCIPY_NAMES = {"erf": "erf", "erfc": "erfc", "besselj": "jv"}
_SCIPY_OPERATIONS = {key: partial(_call_special_function, name) for key, name in _SCIPY_NAMES.items()}
NUMPY_BACKEND = build_array_backend(np, _SCIPY_OPERATIONS, lambda value: np.array(value)[()])


class Tape:
    """Computes each distinct subexpression once and frees it after its last use, to limit peak memory."""

    def __init__(
        self, expressions: Sequence[Expr], symbols: Sequence[Symbol], backend: ArrayBackend = NUMPY_BACKEND
    ) -> None:
        self._backend = backend
        self._slots: dict[sympy.Basic, int] = {name: slot for slot, name in enumerate(symbols)}
        self._initial_values: list[Any] = [None] * len(symbols)
        self._steps: list[tuple[int, ArrayOperation, list[int], list[int]]] = []
        self._outputs = [self._assign_slot(sympy.sympify(root, strict=True)) for root in expressions]
        live_slots = set(self._outputs)
        for _, _, inputs, freed_slots in reversed(self._steps):
            freed_slots += set(inputs) - live_slots
            live_slots.update(inputs)

    def __call__(self, *columns: Any) -> list[Any]:
        """Evaluate on one column per symbol. Results are not broadcast, and 0/0 is NaN."""
        values = [*columns, *self._initial_values[len(columns) :]]
        for slot, operation, inputs, freed_slots in self._steps:
            values[slot] = operation(*[values[index] for index in inputs])
            for index in freed_slots:
                values[index] = None
        return [values[slot] for slot in self._outputs]

    def _assign_slot(self, node: sympy.Basic) -> int:
        if node not in self._slots:
            if node.is_Symbol:
                raise KeyError(f"the symbol {node} is not among the tape's inputs")
            if node.args:
                operation, operands = self._select_operation(node)
                inputs = [self._assign_slot(operand) for operand in operands]
                self._steps.append((len(self._initial_values), operation, inputs, []))
            self._slots[node] = len(self._initial_values)
            value = None if node.args else self._backend.create_constant(_evaluate_atom(node))
            self._initial_values.append(value)
        return self._slots[node]

    def _select_operation(self, node: sympy.Basic) -> tuple[ArrayOperation, Sequence[sympy.Basic]]:
        if node.is_Pow and node.exp.is_Number and float(node.exp) in self._backend.powers:
            return self._backend.powers[float(node.exp)], [node.base]
        is_piecewise = isinstance(node, sympy.Piecewise)
        operands = [operand for pair in node.args for operand in pair] if is_piecewise else node.args
        return self._backend.operations[type(node).__name__], operands


def _evaluate_atom(atom: sympy.Basic) -> float | bool:
    if atom in (sympy.true, sympy.false):
        return bool(atom)
    return float(atom) if atom.is_extended_real else np.nan
