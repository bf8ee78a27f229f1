"""A column, or a comparison of one, that sorts participants in two."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from selectlik.data.covariates import Column, read_column
from selectlik.data.expressions import Expression
from selectlik.data.formulas import learn
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, listing, unknown

_YES, _NO = ("1", "true", "yes", "y"), ("0", "false", "no", "n")


def read_indicator(panel: Panel, indicator: Expression, option: str, yes: Hashable) -> Column:
    """Codes 0 and 1, with the labels that they stand for. `option` is how users give `yes`."""
    column = read_column(panel, indicator.variables[0])
    if np.isnan(column.values).any():
        raise SelectlikError(
            f"Column {indicator.variables[0]!r} says who was {option}, but is missing for "
            f"{panel.locate(np.isnan(column.values))}. Fill it in, or remove the rows."
        )
    if not indicator.is_variable:
        table = pd.DataFrame({"v0": column.decode(column.values[0])})
        encoded = learn(indicator, table, reduced=False)[1]
        if len(encoded) > 2:
            raise _too_many(indicator, option, column.distinct().tolist())
        column = Column(encoded[-1:])
    labels = pd.Index(list(column.distinct()))
    if labels.dtype == float and (labels % 1 == 0).all():
        labels = labels.astype(int)
    if len(labels) > 2:
        raise _too_many(indicator, option, labels.tolist())
    if len(labels) < 2:
        raise SelectlikError(
            f"{indicator.text} must take two values, for those who were {option} and those who "
            f"were not, but it takes only {listing(map(repr, labels.tolist()))}. The model "
            "needs rows of both kinds. If the others left no row, use Truncated."
        )
    second = _is_second(labels.tolist(), indicator.text, option, yes)
    codes = (column.values == column.values.max()) == second
    return Column(codes * 1.0, labels if second else labels[::-1])


def _too_many(indicator: Expression, option: str, labels: list) -> SelectlikError:
    model = {"treated": "Assignment", "selected": "Heckman"}[option]
    return SelectlikError(
        f"{indicator.text} has {len(labels):,} levels, but for {model} it must take two values: "
        f"{option} or not. Merge its levels, which are {listing(map(repr, labels))}, into two. If "
        "one is a code for missing, fill it in or remove its rows."
    )


def _is_second(labels: list, name: str, option: str, yes: Hashable) -> bool:
    if yes is not None:
        if yes not in labels:
            raise unknown(f"value of {name} in {option}=:", yes, map(repr, labels))
        return labels.index(yes) == 1
    first, second = (str(label).lower() for label in labels)
    if not ((first in _NO and second in _YES) or (first in _YES and second in _NO)):
        raise SelectlikError(
            f"Say which value of {name} marks the {option}, with {option}={labels[0]!r} or "
            f"{option}={labels[1]!r}."
        )
    return second in _YES
