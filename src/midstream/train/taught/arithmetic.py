"""The tools that a taught model can bring with it. They work in exact fractions."""

import ast
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Annotated, Any

from pydantic import Field

from midstream.tools.tool import Tool, tool

Numbers = Annotated[list[int | float], Field(min_length=2, max_length=100)]

_OPERATIONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


@tool(read_only=True)
def add(numbers: Numbers) -> int | float:
    """The sum of the numbers."""
    return _fold(operator.add, numbers)


@tool(read_only=True)
def subtract(numbers: Numbers) -> int | float:
    """The first number, less the others."""
    return _fold(operator.sub, numbers)


@tool(read_only=True)
def multiply(numbers: Numbers) -> int | float:
    """The product of the numbers."""
    return _fold(operator.mul, numbers)


@tool(read_only=True)
def divide(numbers: Numbers) -> int | float:
    """The first number, divided by the others."""
    return _fold(operator.truediv, numbers)


@tool(read_only=True)
def calculator(expression: Annotated[str, Field(max_length=500)]) -> int | float:
    """Work out an expression of numbers, brackets and + - * /."""
    tree = ast.parse(re.sub(r"(?<=\d),(?=\d{3})", "", expression).strip(), mode="eval").body
    if not isinstance(tree, ast.BinOp):
        raise ValueError("There is nothing to work out.")
    return _rounded(_evaluate(tree))


BUILT_IN: dict[str, Tool] = {t.name: t for t in (add, subtract, multiply, divide, calculator)}


def _fold(operation: Callable[[Any, Any], Any], numbers: list[int | float]) -> int | float:
    return _rounded(reduce(operation, (Fraction(str(number)) for number in numbers)))


def _evaluate(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(int() | float() as number):
            return Fraction(str(number))
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand)
        case ast.BinOp(left, op, right) if type(op) in _OPERATIONS:
            return Fraction(_OPERATIONS[type(op)](_evaluate(left), _evaluate(right)))
    raise ValueError("Use only numbers, brackets and + - * /.")


def _rounded(value: Fraction) -> int | float:
    """Whole numbers stay exact. Others keep four decimals, or four digits if they are below 1."""
    if value.denominator == 1:
        return value.numerator
    return round(float(value), 4) if abs(value) > 1 else float(f"{float(value):.4g}")
