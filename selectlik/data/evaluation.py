"""The value of a checked expression on a table of its variables."""

import ast
import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from selectlik.data.elementwise import CONSTANTS, FUNCTIONS, OPERATORS, numbers
from selectlik.data.expressions import Expression, parse
from selectlik.data.transforms import LEARNING, Transform
from selectlik.errors import SelectlikError


@contextlib.contextmanager
def evaluating(expression: Expression) -> Iterator[None]:
    """A value that is not finite is left for the caller, who knows whether it is needed."""
    try:
        with np.errstate(all="ignore"):
            yield
    except SelectlikError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise SelectlikError(f"Cannot evaluate {expression.text!r}: {error}") from None


def learns(expression: Expression) -> bool:
    """Whether the value in one row depends on the other rows."""
    return bool(_learning_calls(expression.code))


def is_discrete(expression: Expression) -> bool:
    """Whether it holds a factor or a comparison."""
    return any(
        isinstance(node, ast.Compare) or (isinstance(node, ast.Name) and node.id == "C")
        for node in ast.walk(_tree(expression.code))
    )


def taught(expression: Expression, table: pd.DataFrame) -> Expression:
    """With the centres, scales and knots that it still lacks, learnt from `table`."""
    if expression.format_1:
        raise SelectlikError(
            f"format_1({expression.text}) is computed as an earlier version did, which cannot be "
            "done for these data. Write the model anew, without format_1(), and refit it."
        )
    learnt = dict(expression.learnt)
    for call in _learning_calls(expression.code):
        if (key := ast.unparse(call)) not in learnt:
            with evaluating(expression):
                learnt[key] = _Evaluator(expression, table, learnt, {}).learn(call)
    return replace(expression, learnt=learnt)


def evaluate(expression: Expression, table: pd.DataFrame, others: Mapping[str, Callable]) -> Any:
    """Of an expression that has been `taught`. `others` are C() and its contrasts."""
    with evaluating(expression):
        return _Evaluator(expression, table, expression.learnt, others)(_tree(expression.code))


_tree = functools.lru_cache(maxsize=256)(parse)


@functools.lru_cache(maxsize=256)
def _learning_calls(code: str) -> list[ast.Call]:
    """The innermost first."""
    calls = [node for node in ast.walk(_tree(code)) if isinstance(node, ast.Call)]
    return [call for call in calls[::-1] if ast.unparse(call.func) in LEARNING]


@dataclass(frozen=True, eq=False)
class _Evaluator:
    expression: Expression
    table: pd.DataFrame
    learnt: Mapping[str, Transform]
    others: Mapping[str, Callable]

    def __call__(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self(item) for item in items]
            case ast.Name(id=name) if name in self.table:
                return self._column(name)
            case ast.Name(id=name):
                return CONSTANTS[name] if name in CONSTANTS else self.others[name]()
            case ast.UnaryOp(op=op, operand=operand):
                return OPERATORS[type(op)](self(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return OPERATORS[type(op)](self(left), self(right))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                pairs = zip(ops, itertools.pairwise(map(self, [left, *rest])), strict=True)
                return functools.reduce(np.logical_and, (OPERATORS[type(k)](*v) for k, v in pairs))
        assert isinstance(node, ast.Call)
        name, first = ast.unparse(node.func), [self(argument) for argument in node.args[:1]]
        if name in LEARNING:
            return self.learnt[ast.unparse(node)](numbers(*first))
        return self._call(FUNCTIONS.get(name) or self.others[name], first, node)

    def learn(self, call: ast.Call) -> Transform:
        values = numbers(self(call.args[0]))
        if not (finite := np.isfinite(np.atleast_2d(values)).all(0)).any():
            raise ValueError(f"{ast.unparse(call.func)}() has no finite value to learn from.")
        values = values if finite.all() else values[..., finite]
        return self._call(LEARNING[ast.unparse(call.func)], [values], call)

    def _column(self, name: str) -> Any:
        column = self.table[name]
        if not pd.api.types.is_numeric_dtype(column):
            return pd.Categorical(column)
        # The levels of a column itself are named as it holds them: 1, 1.0 or True.
        return column.to_numpy(None if self.expression.is_factor else float)

    def _call(self, function: Callable, first: list, call: ast.Call) -> Any:
        arguments = [*first, *map(self, call.args[1:])]
        named = {str(keyword.arg): self(keyword.value) for keyword in call.keywords}
        try:
            (signature := inspect.signature(function)).bind(*arguments, **named)
        except TypeError:
            accepted = ", ".join(signature.parameters) or "no argument"
            raise TypeError(f"{ast.unparse(call.func)}() takes {accepted}.") from None
        return function(*arguments, **named)
