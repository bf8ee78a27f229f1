"""Bounds on the outcome, from the units of its column to the scale that is modelled."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from selectlik.data.covariates import read_column
from selectlik.data.expressions import Expression
from selectlik.data.formulas import Encoder, learn
from selectlik.data.outcome_values import Coarse, OutcomeValues, offending, require_counts
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, is_number

#: A number, a column's name, or no bound.
Bound = float | str | None


def read_bound(panel: Panel, bound: Bound, blank: float) -> np.ndarray:
    if not isinstance(bound, str):
        return np.broadcast_to(blank if bound is None else float(bound), panel.rows.shape)
    column = read_column(panel, bound)
    if column.levels is not None and len(column.levels):
        raise SelectlikError(
            f"Column {bound!r} is stored as text or categories. Store it as numbers, and leave it "
            "empty where it does not apply."
        )
    return np.where(np.isnan(column.values), blank, column.values)


@dataclass(frozen=True)
class Limits:
    lower: Bound = None
    upper: Bound = None

    def __post_init__(self) -> None:
        for name, bound in (("lower", self.lower), ("upper", self.upper)):
            if not (isinstance(bound, str | None) or (is_number(bound) and not np.isnan(bound))):
                raise SelectlikError(f"{name}= is a number or the name of a column, not {bound!r}.")
        if self.lower is None and self.upper is None:
            raise SelectlikError("Give a bound: lower=, upper= or both.")

    def in_words(self, lower: str, upper: str, joint: str) -> str:
        pairs = (lower, self.lower), (upper, self.upper)
        return f" {joint} ".join(f"{word} {bound}" for word, bound in pairs if bound is not None)

    def read(self, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = read_bound(panel, self.lower, -np.inf), read_bound(panel, self.upper, np.inf)
        if (crossed := panel.due & (lower >= upper)).any():
            raise SelectlikError(
                f"The lower bound ({self.lower}) is not below the upper one ({self.upper}) for "
                f"{panel.locate(crossed)}."
            )
        return lower, upper


@dataclass(frozen=True, eq=False)
class Cut:
    """As `Coarse`, in the column's units. `values` are NaN where nothing was seen.

    Whether an end is open matters only for counts.
    """

    values: np.ndarray
    cells: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    possible: np.ndarray | None = None
    lower_open: bool = False
    upper_open: bool = False

    @classmethod
    def exact(cls, values: np.ndarray) -> Cut:
        return cls(values, np.zeros(values.shape, bool), values[None], values[None])


@dataclass(frozen=True, eq=False)
class Scale:
    """From the outcome's column to what is modelled, which is a count if `discrete`."""

    outcome: Expression
    discrete: bool
    encoder: Encoder | None
    #: Some of the recorded values, on which the transformation is checked.
    sample: np.ndarray

    @classmethod
    def of(cls, outcome: Expression, discrete: bool, values: np.ndarray) -> Scale:
        sample, encoder = values[np.isfinite(values)], None
        if not outcome.is_variable:
            encoder = learn(outcome, pd.DataFrame({"v0": sample}), reduced=False)[0]
        return cls(outcome, discrete, encoder, _thinned(sample))

    def __call__(self, grid: np.ndarray) -> np.ndarray:
        """Infinities stay, and a bound below the transformation's domain is no bound."""
        if self.encoder is None or not (finite := np.isfinite(grid)).any():
            return grid
        checked, result = np.union1d(_thinned(grid[finite]), self.sample), grid.copy()
        images = self.encoder.encode(pd.DataFrame({"v0": np.append(checked, grid[finite])}))
        image = np.where(np.isnan(images[0]), -np.inf, images[0])
        if len(images) > 1 or (image[1 : len(checked)] < image[: len(checked) - 1]).any():
            raise SelectlikError(
                f"With bounds, {self.outcome.text} must increase with {self.outcome.variables[0]}. "
                "Make columns of the transformed outcome and bounds."
            )
        result[finite] = image[len(checked) :]
        return result

    def outcomes(self, panel: Panel, cut: Cut) -> OutcomeValues:
        cells = cut.cells & panel.due
        if (late := ~np.isnan(cut.values) & ~panel.due).any():
            raise SelectlikError(
                f"The outcome {self.outcome.text} was seen after the last due visit given by "
                f"until=, for {panel.locate(late)}. Correct the last due visit, or blank it."
            )
        lower, upper = self._ends(cut, cells)
        possible = (lower < upper) & (True if cut.possible is None else cut.possible)
        refuse_empty(panel, self.outcome, cells & ~possible.any(0))
        # An interval that holds every possible value says no more than a missing one.
        lowest = -0.5 if self.discrete else -np.inf
        vacuous = cells & ((lower <= lowest) & (upper == np.inf)).all(0)
        seen, cells = ~np.isnan(cut.values) & ~vacuous, cells & ~vacuous
        values = np.where(seen, self(cut.values), 0)
        if self.discrete:
            values = np.where(cells, values.round().clip(0), values)
            require_counts(panel, self.outcome, values)
        # A recorded 0 under log(y) has an interval, though it has no value.
        values = np.where(
            cells & np.isinf(values), np.where(possible, upper, np.inf).min(0), values
        )
        if not np.isfinite(values).all():
            raise SelectlikError(
                f"The outcome {self.outcome.text} is not a finite number for "
                f"{offending(panel, self.outcome, ~np.isfinite(values))}"
            )
        possible = np.where(cells, possible, np.arange(len(lower))[:, None, None] == 0)
        lower = np.where(cells & possible, lower, -np.inf)
        upper = np.where(cells & possible, upper, np.inf)
        ceiling = 0.0
        if self.discrete:
            ceiling = max(own[np.isfinite(own)].max(initial=0) for own in (values, lower, upper))
        coarse = Coarse(cells, lower, upper, possible) if cells.any() else None
        return OutcomeValues(values, seen, self.discrete, ceiling=ceiling, coarse=coarse)

    def _ends(self, cut: Cut, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = np.where(cells, cut.lower, -np.inf), np.where(cells, cut.upper, np.inf)
        if not self.discrete:
            return self(lower), self(upper)
        first = np.floor(lower) + 1 if cut.lower_open else np.ceil(lower)
        last = np.ceil(upper) - 1 if cut.upper_open else np.floor(upper)
        return np.maximum(first, 0) - 0.5, last + 0.5


def _thinned(values: np.ndarray) -> np.ndarray:
    return np.append(values[:: 1 + len(values) // 2000], [values.min(), values.max()])


def refuse_empty(panel: Panel, outcome: Expression, cells: np.ndarray) -> None:
    if cells.any():
        raise SelectlikError(
            f"No value of {outcome.text} could have been recorded as it was for "
            f"{panel.locate(cells)}. Correct the value or the bounds."
        )


def within(outcomes: OutcomeValues, window: Coarse) -> OutcomeValues:
    """With each interval cut down to the window, which also bounds a value that is missing."""
    missing = window.cells & ~outcomes.seen
    whole = np.full(window.lower.shape, np.inf)
    coarse = outcomes.coarse or Coarse(np.zeros_like(missing), -whole, whole, whole > 0)
    if not (cells := coarse.cells | missing).any():
        return outcomes
    lower = np.where(cells, np.maximum(coarse.lower, window.lower), -np.inf)
    upper = np.where(cells, np.minimum(coarse.upper, window.upper), np.inf)
    possible = (coarse.possible | missing) & (lower < upper)
    ends = np.where(possible, lower, -np.inf), np.where(possible, upper, np.inf)
    return replace(outcomes, coarse=Coarse(cells, *ends, possible))
