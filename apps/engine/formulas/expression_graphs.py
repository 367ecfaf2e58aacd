"""JSON serialization of SymPy expressions as a topologically sorted list of nodes."""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypedDict

import sympy
from sympy.functions.elementary.piecewise import ExprCondPair

from apps.engine.formulas.symbols import create_symbol
from apps.engine.formulas.tape import NUMPY_BACKEND


class ExpressionGraph(TypedDict):
    results: list[int]
    nodes: list[Any]


def serialize_expressions(expressions: Sequence[sympy.Expr]) -> ExpressionGraph:
    """A node is a symbol name, a number, a boolean, or `[operation, *argument_indices]`."""
    nodes: list[Any] = []

    @cache
    def add_node(node: sympy.Basic) -> int:
        nodes.append([type(node).__name__, *map(add_node, node.args)] if node.args else _serialize_atom(node))
        return len(nodes) - 1

    return {"results": [add_node(expression) for expression in expressions], "nodes": nodes}


def _serialize_atom(atom: sympy.Basic) -> str | bool | int | float:
    if atom.is_Symbol:
        return str(atom)
    if atom in (sympy.true, sympy.false):
        return bool(atom)
    return int(atom) if atom.is_Integer else float(atom)


def deserialize_expressions(graph: ExpressionGraph) -> list[sympy.Expr]:
    nodes: list[sympy.Basic] = []
    for node in graph["nodes"]:
        if not isinstance(node, list):
            nodes.append(create_symbol(node) if isinstance(node, str) else sympy.sympify(node, strict=True))
            continue
        name, arguments = node[0], [nodes[index] for index in node[1:]]
        if name == "ExprCondPair":
            nodes.append(ExprCondPair(*arguments))
        elif name in NUMPY_BACKEND.operations:
            nodes.append(getattr(sympy, name)(*arguments, evaluate=False))
        else:
            raise ValueError(f'A stored formula uses the unknown operation "{name}".')
    return [nodes[index] for index in graph["results"]]
