"""Columns on the grid, each stored at the level at which it varies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from selectlik.data.codes import find_codes, is_code_label, is_usual_code, undeclared
from selectlik.data.panel import Panel, without_blanks
from selectlik.errors import SelectlikError, unknown

_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")
#: So many participants show at once that most time-varying columns vary.
_FIRST_LOOK = 1000
#: A column with more distinct values is a measurement, and not a dose or a score.
_FEW_VALUES = 10


@dataclass(frozen=True, eq=False)
class Column:
    """`values` broadcasts against the grid: one row if it belongs to the participant, one column
    if it belongs to the visit. It holds positions in `levels` for a factor, and NaN if unknown.
    """

    values: np.ndarray
    levels: pd.Index | None = None
    dtype: Any = float
    #: Cells that show the outcome but not this column. Nothing is carried over to them.
    blank: np.ndarray | None = None
    #: The code for missing that a cell held in place of a value, and NaN in the other cells.
    fillers: np.ndarray | None = None
    #: Values that may be codes for missing, and are used.
    possible_codes: tuple = ()

    def decode(self, values: np.ndarray) -> np.ndarray | pd.Categorical:
        if self.levels is None:
            return values.astype(self.dtype)
        codes = values.astype(int)
        used = np.bincount(codes, minlength=len(self.levels)) > 0
        return pd.Categorical.from_codes((np.cumsum(used) - 1)[codes], self.levels[used])

    def select(self, members: np.ndarray) -> Column:
        grids = {"values": self.values, "blank": self.blank, "fillers": self.fillers}
        own: dict[str, Any] = {
            name: grid.take(members, 1)
            for name, grid in grids.items()
            if grid is not None and grid.shape[1] > 1
        }
        return replace(self, **own)

    def constant(self, name: str, value: Any) -> Column:
        """This column with the same value in every cell."""
        if self.levels is not None:
            if value not in self.levels:
                raise unknown(f"level of {name!r}:", value, map(repr, self.levels.tolist()))
            return Column(np.full((1, 1), float(self.levels.get_loc(value))), self.levels)
        if not (isinstance(value, int | float | np.number | np.bool_) and np.isfinite(value)):
            raise SelectlikError(f"Column {name!r} is numeric, so it cannot be set to {value!r}.")
        dtype = self.dtype if np.array(value).astype(self.dtype) == value else float
        return Column(np.full((1, 1), float(value)), dtype=dtype)

    def takes_at_most(self, count: int) -> bool:
        """Whether it has so few values. The first few settle that for a continuous column."""
        values = self.values.ravel()
        return all(pd.Series(own).nunique() <= count for own in (values[: 100 * count], values))

    def distinct(self) -> np.ndarray | pd.Categorical:
        """The values that occur, in order."""
        values = pd.unique(self.values.ravel())
        return self.decode(np.sort(values[~np.isnan(values)]))


def read_column(panel: Panel, name: str) -> Column:
    """A column cell by cell, with nothing carried over. Infinite values are kept."""
    column = _by_row(panel, name)
    return replace(column, values=panel.on_grid(column.values))


def _by_row(panel: Panel, name: str) -> Column:
    """With `values` in the order of the frame's rows, and perhaps in its own type."""
    series = without_blanks(panel.series(name))
    kind = pd.api.types.infer_dtype(series)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        values, levels = series.to_numpy(), None
    elif kind in _NUMBERS:
        values, levels = series.to_numpy(float, na_value=np.nan), None
    elif kind in ("string", "categorical", "mixed", "mixed-integer"):
        codes, found = pd.factorize(series, sort=True)
        values, levels = np.where(codes < 0, np.nan, codes), pd.Index(found.tolist())
    else:
        raise SelectlikError(
            f"Column {name!r} holds {kind} values. Convert it to numbers (days since entry, say) "
            "or to text."
        )
    dtype = {"integer": np.int64, "boolean": bool}.get(kind, float)
    return Column(values, levels, dtype)


@dataclass(frozen=True, eq=False)
class Covariates:
    """The panel's columns. A constant one is carried over to missed visits that lack a value."""

    panel: Panel
    seen: np.ndarray
    columns: dict[str, Column] = field(default_factory=dict)
    #: The columns in which nothing is a code for missing.
    real_values: tuple[str, ...] = ()
    #: The columns whose numbers only name levels, as 999 may name the pooled sites.
    factors: tuple[str, ...] = ()
    #: By column, the possible codes that needed cells hold. Copies add to the same dict.
    possible_codes: dict[str, set] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Column:
        if name not in self.columns:
            self.columns[name] = self._read(name)
        return self.columns[name]

    @property
    def grids(self) -> list[np.ndarray]:
        """The columns that have been read, and what else the panel says of each participant."""
        weights = [] if self.panel.weights is None else [self.panel.weights]
        return [self.panel.due, *weights, *(each.values for each in self.columns.values())]

    def with_columns(self, columns: Mapping[str, Column]) -> Covariates:
        return replace(self, columns={**self.columns, **columns})

    def select(self, members: np.ndarray) -> Covariates:
        """Those participants, repeats allowed, each with a weight of 1."""
        panel = self.panel
        own = replace(
            panel,
            ids=panel.ids[members],
            rows=panel.rows.take(members, 1),
            due=panel.due.take(members, 1),
            weights=None,
            frequencies=None,
        )
        columns = {name: each.select(members) for name, each in self.columns.items()}
        return Covariates(own, self.seen.take(members, 1), columns, self.real_values, self.factors)

    def require(self, name: str, needed: np.ndarray) -> Column:
        """The column, checked to be known in every needed cell."""
        column = self[name]
        if column.fillers is not None and (cells := ~np.isnan(column.fillers) & needed).any():
            codes = np.unique(np.broadcast_to(column.fillers, cells.shape)[cells])
            raise undeclared(self.panel, name, column.decode(codes).tolist(), cells)
        for code in column.possible_codes:
            if ((column.values == code) & needed).any():
                self.possible_codes.setdefault(name, set()).add(code)
        unknown_cells = np.isnan(column.values)
        if column.blank is not None:
            unknown_cells = unknown_cells | column.blank
        if unknown_cells.any() and (cells := unknown_cells & needed).any():
            raise SelectlikError(
                f"Column {name!r} is needed, but is missing or infinite, for "
                f"{self.panel.locate(cells)}. Fill it in, or take it out of the model. It is "
                "carried over to a missed visit only if it is constant within each participant "
                "or within each visit."
            )
        return column

    def factor(self, name: str, needed: np.ndarray) -> tuple[list, np.ndarray]:
        """The levels of a column that sorts cells into groups, and each cell's group."""
        column = self.require(name, needed)
        if min(column.values.shape) > 1:
            # Cells that are not needed cannot make a participant's group vary.
            needed = np.broadcast_to(needed, column.values.shape)
            grid = np.where(needed | ~needed.any(0), column.values, np.nan)
            column = replace(column, values=_collapsed(grid, scheduled=False))
        used = needed.any(tuple(np.flatnonzero(np.array(column.values.shape) == 1)), keepdims=True)
        values = np.sort(pd.unique(column.values[used]))
        groups = np.searchsorted(values, column.values).clip(max=len(values) - 1)
        return column.decode(values).tolist(), groups

    def _read(self, name: str) -> Column:
        panel = self.panel
        if name == panel.visit_column and panel.scheduled:
            if pd.api.types.is_numeric_dtype(panel.series(name)):
                dtype = np.int64 if panel.visits.inferred_type == "integer" else float
                return Column(panel.visits.to_numpy(float)[:, None], dtype=dtype)
            return Column(np.arange(len(panel.visits), dtype=float)[:, None], panel.visits)
        column = _by_row(panel, name)
        if (values := panel.by_participant(column.values)) is not None:
            blank = self._seen_without_row
        else:
            grid = panel.on_grid(column.values)
            np.copyto(grid, np.nan, where=np.isinf(grid))
            blank = _if_any(self.seen & np.isnan(grid))
            values = _collapsed(grid, panel.scheduled)
        column = replace(column, values=values, blank=blank)
        if name in (panel.id_column, *self.real_values):
            return column
        return self._without_codes(column, name in self.factors)

    def _without_codes(self, column: Column, is_factor: bool) -> Column:
        """A filler is no value, so it does not make a baseline covariate vary in time."""
        values, scheduled = column.values, self.panel.scheduled
        if len(values) > values.shape[1] == 1:
            return column  # What everybody at a visit shares is part of the design.
        certain, possible = find_codes(values, "covariate") if column.levels is None else ((), ())
        varies = min(values.shape) > 1
        if is_factor:
            # It is a level like any other, unless only missed visits have it.
            hidden = varies and self.seen.any()
            levels = [c for c in certain if not hidden or ((values == c) & self.seen).any()]
            certain, possible = tuple(c for c in certain if c not in levels), (*possible, *levels)
        if varies:
            certain = (*certain, *_fillers_of_baseline(column, self.seen))
        if not certain:
            return replace(column, possible_codes=possible)
        coded = np.isin(values, certain)
        rest = _collapsed(np.where(coded, np.nan, values), scheduled)
        fillers = np.where(coded, values, np.nan)
        return replace(column, values=rest, fillers=fillers, possible_codes=possible)

    @cached_property
    def _seen_without_row(self) -> np.ndarray | None:
        return _if_any(self.seen & (self.panel.rows < 0))


def _if_any(cells: np.ndarray) -> np.ndarray | None:
    return cells if cells.any() else None


def _collapsed(grid: np.ndarray, scheduled: bool) -> np.ndarray:
    """One row or one column, if all the values that are given agree along the other axis."""
    for axis in (0, 1) if scheduled else (0,):
        low = np.fmin.reduce(grid, axis, keepdims=True)
        if not (grid > low).any():
            return low
    return grid


def _fillers_of_baseline(column: Column, seen: np.ndarray) -> np.ndarray:
    """Codes that only missed visits hold, in a column that never changes while people are seen.

    A 0 is a value, as for a dose after stopping, unless the column is a measurement that is
    far from it or has both signs.
    """
    grid = column.values
    first = np.where(seen[:, :_FIRST_LOOK], grid[:, :_FIRST_LOOK], np.nan)
    if (first > np.fmin.reduce(first)).any():
        return np.zeros(0)
    shown = np.where(seen, grid, np.nan)
    baseline = np.fmin.reduce(shown)
    if (shown > baseline).any() or not (np.count_nonzero(~np.isnan(shown), axis=0) > 1).any():
        return np.zeros(0)
    known = np.unique(baseline[~np.isnan(baseline)])
    others = np.setdiff1d(grid[np.abs(grid - baseline) > 0], known)
    if column.levels is not None:
        return others[is_code_label(column.levels[others.astype(int)])]
    measured = len(known) > _FEW_VALUES and not 0 <= known[0] <= known[_FEW_VALUES] - known[0]
    return others[is_usual_code(others) | ((others == 0) & measured)]
