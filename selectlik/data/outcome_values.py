"""The outcome column on the grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from selectlik.data.covariates import Column, read_column
from selectlik.data.expressions import Expression
from selectlik.data.formulas import learn
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, listing

MOST_LEVELS = 50

_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "v0": lambda values: values,
    "log(v0)": np.exp,
    "log2(v0)": np.exp2,
    "log10(v0)": lambda values: 10**values,
    "log1p(v0)": np.expm1,
}


@dataclass(frozen=True, eq=False)
class Levels:
    """A finite outcome's labels, and the increasing numbers that stand for them."""

    labels: pd.Index
    numbers: np.ndarray
    #: Whether formulas treat the outcome as a factor, in which case the numbers are 0, 1, ...
    is_factor: bool


@dataclass(frozen=True, eq=False)
class Coarse:
    """The marked `cells` are known only to lie strictly between bounds.

    The other arrays are (option, visit, participant): a value may have come from several intervals.
    Other cells have infinite bounds, and only their first option is `possible`.
    """

    cells: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    possible: np.ndarray

    def select(self, members: np.ndarray) -> Coarse:
        arrays = self.cells, self.lower, self.upper, self.possible
        return Coarse(*(each.take(members, -1) for each in arrays))

    @cached_property
    def has_lower(self) -> bool:
        return bool(np.isfinite(self.lower).any())


@dataclass(frozen=True, eq=False)
class OutcomeValues:
    """On the modelled scale, with 0 wherever nothing was seen.

    A coarse cell counts as seen, and its value is the recorded one or the middle of its interval.
    """

    values: np.ndarray
    seen: np.ndarray
    discrete: bool = False
    levels: Levels | None = None
    #: The largest count in the data, which sizes the sum over an unseen one.
    ceiling: float = 0.0
    coarse: Coarse | None = None

    @cached_property
    def exact(self) -> np.ndarray:
        return self.seen & ~self.coarse.cells if self.coarse else self.seen

    def hidden(self) -> OutcomeValues:
        return replace(self, values=0 * self.values, seen=np.zeros_like(self.seen), coarse=None)

    def select(self, members: np.ndarray) -> OutcomeValues:
        coarse = self.coarse and self.coarse.select(members)
        values, seen = self.values.take(members, 1), self.seen.take(members, 1)
        return replace(self, values=values, seen=seen, coarse=coarse)

    @cached_property
    def filled(self) -> np.ndarray:
        """With one possible value in every unseen cell: the mean or, if discrete, the lowest."""
        if not self.discrete:
            return np.where(self.seen, self.values, self.values.sum() / max(self.seen.sum(), 1))
        return np.where(self.seen, self.values, self.levels.numbers[0] if self.levels else 0)

    def dealt(self, order: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """With discrete values that vary in the unseen cells, handed out in that order."""
        pool = self.levels.numbers if self.levels else np.append(self.values[self.seen], [0, 1, 2])
        pool, values = np.sort(pool), self.values.copy()
        for row, seen in zip(values, self.seen, strict=True):
            members = order[~seen[order]]
            row[members] = rng.choice(pool, len(members))
        return values

    @property
    def grids(self) -> list[np.ndarray]:
        """All that is recorded of the participants."""
        bounds = [self.coarse.lower, self.coarse.upper] if self.coarse else []
        return [self.seen, self.filled, *bounds]

    @property
    def is_whole(self) -> bool:
        """Whether every possible value is a whole number, and so can be used as an index."""
        return self.discrete and (self.levels is None or bool(_whole(self.levels.numbers).all()))

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Discrete values as positions in the support."""
        return np.searchsorted(self.levels.numbers, values) if self.levels else values.astype(int)

    def codes(self, members: np.ndarray) -> np.ndarray:
        """The members' positions in the support, with -1 where unseen."""
        return np.where(self.exact[:, members], self.encode(self.values[:, members]), -1).astype(
            np.int32
        )

    def as_column(self, values: np.ndarray) -> Column:
        if self.levels and self.levels.is_factor:
            return Column(values, self.levels.labels)
        return Column(values, dtype=np.int64 if self.is_whole else float)

    def numbers_for(self, column: Column, name: str) -> np.ndarray:
        """Another column of outcomes, such as a baseline, in this one's numbers."""
        known, values = ~np.isnan(column.values), column.values.copy()
        if self.levels:
            places = self.levels.labels.get_indexer(_comparable(column.decode(values[known])))
            values[known] = np.where(places < 0, np.nan, self.levels.numbers[places])
        valid = (
            _whole(values) & (values >= 0)
            if self.discrete and not self.levels
            else values == values
        )
        if (column.levels is not None and not self.levels) or (known & ~valid).any():
            raise SelectlikError(f"{name} must hold values that the outcome itself can take.")
        return values


def _whole(values: np.ndarray) -> np.ndarray:
    return ~(np.abs(values - values.round()) > 0)


def _comparable(labels: Sequence | np.ndarray | pd.Categorical) -> pd.Index:
    index = pd.Index(np.asarray(labels))
    return index.astype(int) if index.dtype == bool else index


def _read(panel: Panel, name: str, required: bool) -> tuple[Column, np.ndarray]:
    """Data to simulate on need not have outcomes."""
    if not required and name not in panel.frame.columns:
        return Column(np.full(panel.rows.shape, np.nan)), np.zeros(panel.rows.shape, bool)
    column = read_column(panel, name)
    seen = ~np.isnan(column.values)
    if required and not seen.any():
        raise SelectlikError(f"The outcome {name!r} is missing in every row.")
    if required and (late := seen & ~panel.due).any():
        raise SelectlikError(
            f"The outcome {name!r} was seen after the last due visit given by until=, for "
            f"{panel.locate(late)}. Correct the last due visit, or blank the outcome."
        )
    return column, seen & panel.due


def offending(panel: Panel, outcome: Expression, cells: np.ndarray) -> str:
    """The end of an error: where the cells are, what they hold, and the remedy."""
    name, held = outcome.variables[0], ""
    if name in panel.frame and len(values := panel.series(name)[panel.by_row(cells)].dropna()):
        held = f", where it is {listing(str(v).removesuffix('.0') for v in values.unique())}"
    return (
        f"{panel.locate(cells)}{held}. Correct it or, if it is missing, leave it empty or declare "
        "the code with missing=."
    )


def read_recorded(panel: Panel, name: str, required: bool) -> np.ndarray:
    """A numeric outcome before any transformation, with NaN where it was not seen."""
    column, seen = _read(panel, name, required)
    if column.levels is not None and seen.any():
        words = np.flatnonzero(pd.isna(pd.to_numeric(column.levels, errors="coerce")))
        example = (
            f": {listing(map(repr, column.levels[words]))} for "
            f"{panel.locate(np.isin(column.values, words))}"
        )
        raise SelectlikError(
            f"The outcome {name!r} is stored as text or categories{example if len(words) else ''}. "
            "Store it as numbers, with missing values left empty or declared with missing=."
        )
    return np.where(seen, column.values, np.nan)


def read_numbers(panel: Panel, outcome: Expression, required: bool) -> OutcomeValues:
    values = read_recorded(panel, outcome.variables[0], required)
    seen = ~np.isnan(values)
    values[~seen] = 0
    if required and not outcome.is_variable:
        encoded = learn(outcome, pd.DataFrame({"v0": values[seen]}), reduced=False)[1]
        if len(encoded) != 1:
            raise SelectlikError(f"The outcome {outcome.text} must be a single numeric column.")
        values[seen] = encoded[0]
    if not np.isfinite(values).all():
        raise SelectlikError(
            f"The outcome {outcome.text} is not a finite number for "
            f"{offending(panel, outcome, ~np.isfinite(values))}"
        )
    return OutcomeValues(values, seen)


def require_counts(panel: Panel, outcome: Expression, values: np.ndarray) -> None:
    if (bad := ~_whole(values) | (values < 0)).any():
        raise SelectlikError(
            f"The outcome {outcome.text} is not a count for {offending(panel, outcome, bad)}"
        )


def read_counts(panel: Panel, outcome: Expression, required: bool) -> OutcomeValues:
    numbers = read_numbers(panel, outcome, required)
    require_counts(panel, outcome, numbers.values)
    return OutcomeValues(numbers.values, numbers.seen, discrete=True, ceiling=numbers.values.max())


def read_levels(
    panel: Panel,
    outcome: Expression,
    required: bool,
    choose: Callable[[Column], Levels],
    most: int = MOST_LEVELS,
) -> OutcomeValues:
    column, seen = _read(panel, outcome.variables[0], required)
    levels = choose(column)
    if not 2 <= len(levels.labels) <= most:
        raise SelectlikError(
            f"The outcome {outcome.text} has {len(levels.labels):,} levels, and needs 2 to "
            f"{most:,}. Check the column, or list them with levels=."
        )
    codes, found = pd.factorize(column.values[seen])
    places = np.zeros(seen.shape, int)
    places[seen] = levels.labels.get_indexer(_comparable(column.decode(found)))[codes]
    if (places < 0).any():
        raise SelectlikError(
            f"The outcome {outcome.text} must be one of "
            f"{listing(map(repr, levels.labels.tolist()))}, and is not for "
            f"{offending(panel, outcome, places < 0)}"
        )
    return OutcomeValues(levels.numbers[places] * seen, seen, discrete=True, levels=levels)


def to_recorded(outcome: Expression, levels: Levels | None, values: np.ndarray) -> object:
    """Modelled values, NaN where missing, as the outcome's column holds them."""
    if levels and not pd.api.types.is_numeric_dtype(levels.labels):
        codes = np.where(np.isnan(values), -1, values).astype(int)
        return pd.Categorical.from_codes(codes, levels.labels, ordered=True)
    if levels:
        labels = levels.labels.to_numpy(float)
        return np.where(
            np.isnan(values), np.nan, labels[np.searchsorted(levels.numbers, np.nan_to_num(values))]
        )
    inverse = _INVERSES.get(outcome.code.removeprefix("np."))
    if inverse is None:
        raise SelectlikError(
            f"Drawn values of {outcome.text} cannot be turned back into values of "
            f"{outcome.variables[0]!r}. Make the transformed outcome a column of its own."
        )
    return inverse(values)
