"""The operators and functions of a formula that take each row by itself.

They follow arithmetic where NumPy follows storage: whole numbers do not overflow, true plus true
is 2, and no argument is a place to write the result.
"""

import ast
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from selectlik.data.transforms import Basis


def numbers(values: Any) -> Any:
    """A float, or floats whose last axis is the row."""
    values = values.columns if isinstance(values, Basis) else values
    if isinstance(values, int | float):
        return float(values)
    if isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "biuf":
        return values.astype(float, copy=False)
    raise TypeError("it needs numbers where it has text, a factor or a list.")


def _flags(values: Any) -> np.ndarray:
    values = np.asarray(numbers(values))
    if not ((values == 0) | (values == 1)).all():
        raise TypeError(
            "&, |, ^ and ~ take values that are true or false. Write a power as x**2, and put "
            "each comparison in brackets."
        )
    return values == 1


def _is_text(values: Any) -> bool:
    is_array = isinstance(values, np.ndarray)
    return values.dtype.kind in "OUT" if is_array else isinstance(values, str | pd.Categorical)


def _labels(values: Any) -> np.ndarray:
    return np.asarray(values if _is_text(values) else numbers(values), object)


def _equal(left: Any, right: Any) -> np.ndarray:
    if isinstance(left, pd.Categorical) and isinstance(right, str | int | float):
        return np.asarray(left == right)
    read = _labels if _is_text(left) or _is_text(right) else numbers
    return np.asarray(read(left) == read(right), bool)


def _unequal(left: Any, right: Any) -> np.ndarray:
    return ~_equal(left, right)


def _isin(element: Any, test_elements: Any, *, invert: bool = False) -> np.ndarray:
    items = test_elements if isinstance(test_elements, list) else [test_elements]
    if not (items and all(isinstance(item, str | int | float) for item in items)):
        raise TypeError("the values to look for must be written out, as in [1, 2].")
    return np.logical_or.reduce([_equal(element, item) for item in items]) != bool(invert)


def _where(condition: Any, x: Any, y: Any) -> np.ndarray:
    if _is_text(x) or _is_text(y):
        x, y = _labels(x), _labels(y)
    elif isinstance(x, list | Basis) or isinstance(y, list | Basis):
        x, y = numbers(x), numbers(y)
    return np.where(numbers(condition), x, y)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    lower = next(bound for bound in (a_min, min, -np.inf) if bound is not None)
    upper = next(bound for bound in (a_max, max, np.inf) if bound is not None)
    return np.clip(numbers(a), numbers(lower), numbers(upper))


def _round(a: Any, decimals: int = 0) -> Any:
    return np.round(numbers(a), decimals)


def _log(x: Any, base: Any = np.e) -> Any:
    return np.log(numbers(x)) / np.log(numbers(base))


def _exp10(x: Any) -> Any:
    return np.power(10.0, numbers(x))


def _identity(x: Any) -> Any:
    return x


def _negative(x: Any) -> Any:
    """A whole number stays one, since it may be a level or a number of decimals."""
    return -(x if isinstance(x, int) else numbers(x))


def _taking(read: Callable[[Any], Any], function: Callable[..., Any], count: int) -> Callable:
    """`function` of exactly so many arguments."""
    if count == 1:
        return lambda x, /: function(read(x))
    return lambda x1, x2, /: function(read(x1), read(x2))


_NOT = _taking(_flags, operator.invert, 1)
OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{
        node: _taking(read, function, 2)
        for node, function, read in [
            (ast.Add, operator.add, numbers),
            (ast.Sub, operator.sub, numbers),
            (ast.Mult, operator.mul, numbers),
            (ast.Div, operator.truediv, numbers),
            (ast.FloorDiv, operator.floordiv, numbers),
            (ast.Mod, operator.mod, numbers),
            (ast.Pow, operator.pow, numbers),
            (ast.Lt, operator.lt, numbers),
            (ast.LtE, operator.le, numbers),
            (ast.Gt, operator.gt, numbers),
            (ast.GtE, operator.ge, numbers),
            (ast.BitAnd, operator.and_, _flags),
            (ast.BitOr, operator.or_, _flags),
            (ast.BitXor, operator.xor, _flags),
        ]
    },
    ast.Eq: _equal,
    ast.NotEq: _unequal,
    ast.In: _isin,
    ast.NotIn: partial(_isin, invert=True),
    ast.UAdd: _identity,
    ast.USub: _negative,
    ast.Invert: _NOT,
    ast.Not: _NOT,
}

_UFUNCS = {
    f"np.{name}": _taking(numbers, ufunc, ufunc.nin)
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc.nout == 1
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_UFUNCS,
    **{name: _UFUNCS[f"np.{name}"] for name in ("log2", "log10", "exp", "exp2")},
    **dict.fromkeys(("np.invert", "np.bitwise_not", "np.bitwise_invert"), _NOT),
    "np.bitwise_and": OPERATORS[ast.BitAnd],
    "np.bitwise_or": OPERATORS[ast.BitOr],
    "np.bitwise_xor": OPERATORS[ast.BitXor],
    "np.equal": _equal,
    "np.not_equal": _unequal,
    "np.where": _where,
    "np.clip": _clip,
    "np.round": _round,
    "np.isin": _isin,
    "np.log": _log,
    "log": _log,
    "exp10": _exp10,
    "I": _identity,
}
CONSTANTS = {"np.pi": np.pi, "np.e": np.e, "np.inf": np.inf}
