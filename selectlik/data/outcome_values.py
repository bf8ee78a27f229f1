"""The outcome column on the grid."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from selectlik.data.covariates import read_column
from selectlik.data.expressions import Expression
from selectlik.data.formulas import learn
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, listing

_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "v0": lambda values: values,
    "log(v0)": np.exp,
    "log2(v0)": np.exp2,
    "log10(v0)": lambda values: 10**values,
    "log1p(v0)": np.expm1,
}


@dataclass(frozen=True, eq=False)
class OutcomeValues:
    """On the modelled scale, with 0 wherever nothing was seen."""

    values: np.ndarray
    seen: np.ndarray


def read_outcome(panel: Panel, outcome: Expression) -> OutcomeValues:
    (name,) = outcome.variables
    column = read_column(panel, name)
    seen = ~np.isnan(column.values)
    if column.levels is not None:
        words = np.flatnonzero(pd.isna(pd.to_numeric(column.levels, errors="coerce")))
        example = (
            f": {listing(map(repr, column.levels[words]))} for "
            f"{panel.locate(np.isin(column.values, words))}"
        )
        raise SelectlikError(
            f"The outcome {name!r} is stored as text or categories{example if len(words) else ''}. "
            "Store it as numbers, with missing values left empty."
        )
    if not seen.any():
        raise SelectlikError(f"The outcome {name!r} is missing in every row.")
    if (late := seen & ~panel.due).any():
        raise SelectlikError(
            f"The outcome {name!r} was seen after the last due visit given by until=, for "
            f"{panel.locate(late)}. Correct the last due visit, or blank the outcome."
        )
    values = np.where(seen, column.values, 0)
    if not outcome.is_variable:
        encoded = learn(outcome, pd.DataFrame({"v0": values[seen]}), reduced=False)[1]
        if len(encoded) != 1:
            raise SelectlikError(f"The outcome {outcome.text} must be a single numeric column.")
        values[seen] = encoded[0]
    if not np.isfinite(values).all():
        raise SelectlikError(
            f"The outcome {outcome.text} is not a finite number for "
            f"{panel.locate(~np.isfinite(values))}. Correct it, or leave it empty if it is missing."
        )
    return OutcomeValues(values, seen)


def to_recorded_scale(outcome: Expression, values: np.ndarray) -> np.ndarray:
    """Undo the transformation on the left of the formula."""
    inverse = _INVERSES.get(outcome.code.removeprefix("np."))
    if inverse is None:
        raise SelectlikError(
            f"Simulated values of {outcome.text} cannot be turned back into values of "
            f"{outcome.variables[0]!r}. Make the transformed outcome a column of its own."
        )
    return inverse(values)
