"""A long table arranged as a grid of visits by participants."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from selectlik.data.ids import numbered, refuse_respelt, refuse_rounded
from selectlik.data.meaning import interpreted, is_nested, without_blanks
from selectlik.data.schedule import order_visits, refuse_unclear_order
from selectlik.data.tables import AS_SAVED, REFUSALS, SPELLINGS, as_pandas
from selectlik.errors import SelectlikError, listing, unknown

MOST_VISITS = 1000
#: Past this many distinct visits for each row of the best-attended participant, the visit column
#: holds individual times and not a schedule.
_SPARSEST_SCHEDULE = 4
#: A participant's rows usually lie together, so a few participants' stay in the cache.
_CELLS_AT_ONCE = 1 << 15


@dataclass(frozen=True, eq=False)
class Panel:
    """`rows` is each cell's position in the frame, or -1. `due` is false after `until`.

    Without a common schedule, the grid's first axis counts each participant's own occasions.
    """

    frame: pd.DataFrame
    id_column: str | None
    visit_column: str | None
    ids: pd.Index
    visits: pd.Index
    rows: np.ndarray
    due: np.ndarray
    scheduled: bool
    #: Each participant's multiplier in the likelihood, if not one. They sum to the people.
    weights: np.ndarray | None = None
    #: How many people in the sample each participant stands for, if not one.
    frequencies: np.ndarray | None = None
    frequency_column: str | None = None
    #: If rows of weight 0 were left out, the table that had them, and which of its rows are here.
    source: tuple[pd.DataFrame, np.ndarray] | None = None

    def series(self, name: str) -> pd.Series:
        """A column as the model takes it. `frame` keeps it as it was given."""
        return _series(self.frame, name)

    def with_column(self, name: str, values: Any) -> Panel:
        """`values` are in the order of the frame's rows."""
        frame = self.frame.copy(deep=False)
        frame[name] = getattr(values, "array", values)
        return replace(self, frame=frame)

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        """Numbers in the order of the frame's rows, with NaN in cells that have no row."""
        grid = np.empty(self.rows.shape)
        for some in self._stretches():
            grid[:, some] = values.take(self.rows[:, some])
            np.copyto(grid[:, some], np.nan, where=self.rows[:, some] < 0)
        return grid

    def by_participant(self, values: np.ndarray) -> np.ndarray | None:
        """As one row of the grid, if each participant has the same finite number in every row."""
        result = np.empty((1, len(self.ids)))
        for some in self._stretches():
            rows = self.rows[:, some]
            result[0, some] = own = values.take(rows.max(0))
            if len(rows) > 1 and not ((values.take(rows) == own) | (rows < 0)).all():
                return None
        return result if np.isfinite(result).all() else None

    def _stretches(self) -> Iterator[slice]:
        length = _CELLS_AT_ONCE // len(self.rows)
        return (slice(first, first + length) for first in range(0, len(self.ids), length))

    def by_row(self, grid: np.ndarray) -> np.ndarray:
        """A grid's cells in the order of the frame's rows."""
        result = np.empty(len(self.frame) + 1, grid.dtype)
        result[self.rows] = grid
        return result[:-1]

    def tally(self, cells: np.ndarray) -> Any:
        """The number of people marked, along the last axis."""
        return cells.sum(-1) if self.frequencies is None else cells @ self.frequencies

    @property
    def people(self) -> int:
        return round(len(self.ids) if self.frequencies is None else self.frequencies.sum())

    @property
    def shares(self) -> np.ndarray:
        """Each participant's weight in an average."""
        weights = np.ones(len(self.ids)) if self.weights is None else self.weights
        return weights / weights.sum()

    def place(self, visit: object) -> int:
        """A visit's position in the schedule."""
        if visit not in self.visits or not isinstance(self.visits.get_loc(visit), int | np.integer):
            raise unknown("visit", visit, map(repr, self.visits.tolist()))
        return self.visits.get_loc(visit)

    def locate(self, cells: np.ndarray) -> str:
        """Where the marked cells are, in the user's terms."""
        participants, visits = np.nonzero(np.broadcast_to(cells, self.rows.shape).T)
        return listing(
            map(self._describe, visits.flat, participants.flat, strict=True), len(visits), limit=4
        )

    def _describe(self, visit: np.integer, participant: np.integer) -> str:
        row = self.rows[visit, participant]
        where = "no row" if row < 0 else f"row {self.frame.index[row]}"
        if self.id_column is None:
            return where
        who = f"{self.id_column} {self.ids[participant]}"
        if self.visit_column is not None and self.scheduled:
            who += f" at {self.visit_column} {self.visits[visit]}"
        return f"{who} ({where})"

    def per_participant(self, name: str) -> pd.Series:
        """A column that has at most one value for each participant, on any of their rows."""
        codes, values = pd.factorize(without_blanks(self.series(name)))
        grid = np.append(codes, -1)[self.rows]
        own = grid.max(0)
        conflicts = ((grid != own) & (grid >= 0)).any(0)
        if conflicts.any():
            raise SelectlikError(
                f"Column {name!r} must have one value for each participant, but it varies for "
                f"{self.locate(conflicts & (grid >= 0))}. Keep one value, and repeat or blank it."
            )
        return pd.Series(values).reindex(own).reset_index(drop=True)


def _series(frame: pd.DataFrame, name: str) -> pd.Series:
    if name not in frame.columns:
        raise unknown("column", name, frame.columns)
    if isinstance(series := frame[name], pd.DataFrame):
        raise SelectlikError(f"The data have more than one column called {name!r}. Rename one.")
    if frame.attrs.get(AS_SAVED):
        return series
    if is_nested(series):
        raise SelectlikError(
            f"Column {name!r} holds lists or records. Make a column of single values from it."
        )
    for column, values, sentence in frame.attrs.get(REFUSALS, ()):
        if column == name and (values is None or series.isin(values).any()):
            raise SelectlikError(sentence)
    return interpreted(series)


def _complete(frame: pd.DataFrame, name: str) -> pd.Series:
    series = _series(frame, name)
    if (lacking := pd.isna(series.array)).any():
        rows = series.index[lacking].unique()
        raise SelectlikError(
            f"Column {name!r} is missing in rows {listing(rows, len(rows))}, so they cannot be "
            "placed. Fill it in, or remove the rows (from a file, with skip=)."
        )
    return series


def arrange(
    data: Any,
    *,
    id_column: str | None,
    visit_column: str | None,
    visits: Sequence | None,
    until: str | None,
    needs_schedule: bool,
) -> Panel:
    frame = as_pandas(data)
    if id_column is None:
        participant, ids = np.arange(len(frame)), frame.index
    else:
        participant, ids = numbered(_complete(frame, id_column))
    if visit_column is None:
        labels, place = pd.Index([1]), np.zeros(len(frame), int)
    else:
        labels, place = order_visits(_complete(frame, visit_column), visits)
    if not frame.attrs.get(AS_SAVED):
        if id_column is not None:
            refuse_rounded(id_column, ids)
        if id_column is not None and visit_column is not None:
            refuse_respelt(id_column, ids, participant, place)
        if visit_column is not None and visits is None and not _is_ordered(frame[visit_column]):
            spellings = frame.attrs.get(SPELLINGS, {}).get(visit_column)
            refuse_unclear_order(visit_column, labels, spellings)

    many = visits is None and len(labels) > 50
    most_rows = np.bincount(participant).max() if many else len(labels)
    sparse = len(labels) > _SPARSEST_SCHEDULE * most_rows
    if sparse and needs_schedule:
        raise SelectlikError(
            f"Column {visit_column!r} has {len(labels):,} distinct values, but nobody has more "
            f"than {most_rows} rows, and this model needs a common schedule. Let visit= name a "
            "column that numbers the planned visits, and use the actual times as a covariate."
        )
    depth = most_rows if sparse else len(labels)
    if depth > MOST_VISITS:
        raise SelectlikError(
            f"The data have {depth:,} visits and the limit is {MOST_VISITS:,}. "
            "Check that id= and visit= name the right columns."
        )
    slot = place
    if sparse:
        slot = pd.Series(place).groupby(participant).rank(method="dense").to_numpy(int) - 1
    rows = np.full((depth, len(ids)), -1, np.min_scalar_type(-len(frame) - 1))
    rows[slot, participant] = np.arange(len(frame), dtype=rows.dtype)
    if np.count_nonzero(rows >= 0) < len(frame):
        raise _duplicates(frame, id_column, visit_column)

    due = rows >= 0 if sparse else np.ones(rows.shape, bool)
    slots = pd.RangeIndex(1, depth + 1) if sparse else labels
    panel = Panel(frame, id_column, visit_column, ids, slots, rows, due, not sparse)
    if until is None:
        return panel
    places = place[rows] if sparse else np.arange(depth)[:, None]
    return replace(panel, due=due & (places < _visits_due(panel, labels, until)))


def _is_ordered(column: pd.Series) -> bool:
    dtype = getattr(column.dtype, "pyarrow_dtype", column.dtype)
    return bool(getattr(dtype, "ordered", False))


def _duplicates(frame: pd.DataFrame, id_column: str | None, visit: str | None) -> SelectlikError:
    keys = [name for name in (id_column, visit) if name is not None]
    table = pd.DataFrame({name: _series(frame, name).array for name in keys}, frame.index)
    repeated = (
        table[table.duplicated(keep=False)]
        .rename_axis(index=[None] * frame.index.nlevels)
        .sort_values(keys)
    )
    remedy = "Keep one row of each." if visit else "Name the column of visits with visit=."
    return SelectlikError(
        f"{len(repeated):,} rows repeat the same {' and '.join(map(repr, keys))}. {remedy} "
        f"The first of those rows:\n{repeated.head(8).to_string()}"
    )


def _visits_due(panel: Panel, labels: pd.Index, until: str) -> np.ndarray:
    last = panel.per_participant(until)
    if all(map(pd.api.types.is_numeric_dtype, (last, labels))) and labels.is_monotonic_increasing:
        limits = last.to_numpy(float, na_value=np.nan)
        counts = np.searchsorted(labels.to_numpy(), limits, side="right")
        unplaced = np.isnan(limits)
    else:
        counts = labels.get_indexer(last) + 1
        unplaced = counts == 0
    if unplaced.any():
        raise SelectlikError(
            f"Column {until!r} must give each participant's last due visit, but it is missing or "
            f"not a visit for {panel.locate(unplaced & (panel.rows >= 0))}. "
            f"Use {labels.tolist()[-1]!r} for those who were due at every visit."
        )
    return counts
