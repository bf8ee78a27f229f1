"""From the grid back to a long table."""

import numpy as np
import pandas as pd

from selectlik.data.covariates import Covariates
from selectlik.data.meaning import interpreted, is_nested
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError


def long_frame(covariates: Covariates, outcome: str) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The panel's table with a row for every due visit, and each row's visit and participant."""
    panel, frame = covariates.panel, covariates.panel.frame
    rows = panel.rows.astype(int)
    participants, visits = np.nonzero((panel.due & (rows < 0)).T)
    if len(visits):
        rows[visits, participants] = len(frame) + np.arange(len(visits))
        frame = _extended(covariates, outcome, visits, participants)
    return frame, *np.divmod(np.argsort(rows, axis=None)[-len(frame) :], rows.shape[1])


def _extended(
    covariates: Covariates, outcome: str, visits: np.ndarray, participants: np.ndarray
) -> pd.DataFrame:
    """With a row for each of those cells, which has the columns that are constant within each
    participant, or within each visit. Its values are copies of other rows', so types do not change.
    """
    panel, frame = covariates.panel, covariates.panel.frame
    visit_of, participant_of = np.mgrid[: len(panel.rows), : len(panel.ids)]
    row_visit, row_participant = panel.by_row(visit_of), panel.by_row(participant_of)
    columns = []
    for name, column in frame.items():
        sources = np.full(len(visits), -1)
        # The outcome looks constant too, if nobody has two different values of it.
        if name != outcome and not is_nested(column):
            # As codes, which any type has, with spaces around a label making no difference.
            codes = pd.factorize(interpreted(column))[0]
            groupings = [(row_participant, participants), (row_visit, visits)]
            for groups, wanted in groupings[:: -1 if name == panel.visit_column else 1]:
                if (holders := _holders(codes, groups, max(panel.rows.shape))) is not None:
                    sources = holders[wanted]
                    break
        if (sources < 0).any() and isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
            column = column.convert_dtypes()
        added = column.array.take(sources, allow_fill=True)
        added = pd.Series(added, dtype=object if column.dtype == object else None)
        if name == panel.visit_column and (sources < 0).any():
            added = _labels(panel.visits[visits], column)
        elif (
            (read := covariates.columns.get(name))
            and 1 in read.values.shape
            # In a few rows, a column that belongs to the visit can look like a participant's.
            and ((sources < 0).all() or (len(read.values) > 1 and name != panel.visit_column))
        ):
            values = np.broadcast_to(read.values, panel.rows.shape)[visits, participants]
            known = np.flatnonzero(~np.isnan(values))
            added = _labels(pd.Index(read.decode(values[known])), column)
            added = added.set_axis(known).reindex(range(len(visits)))
        columns.append(pd.concat([column, added], ignore_index=True))
    extended = pd.concat(columns, axis=1).set_axis(frame.columns, axis=1)
    extended.attrs = frame.attrs
    return extended


def _holders(codes: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray | None:
    """For each group a row that has its value, or -1. None if some group has two values."""
    known, holders = np.flatnonzero(codes >= 0), np.full(count, -1)
    holders[groups[known]] = known
    return holders if (codes[holders[groups[known]]] == codes[known]).all() else None


def _labels(values: pd.Index, like: pd.Series) -> pd.Series:
    """In the column's type, if that can hold them."""
    series = pd.Series(values.tolist())
    if isinstance(like.dtype, pd.CategoricalDtype) and not series.isin(like.cat.categories).all():
        return series
    typed = series.astype(like.dtype)
    return typed if typed.tolist() == series.tolist() else series


def one_row_per_person(panel: Panel) -> pd.DataFrame:
    """A weighted table with each participant repeated, under new ids and without the weights."""
    assert panel.frequencies is not None
    if (panel.frequencies % 1).any():
        raise SelectlikError("The frequency weights are not whole, so the people cannot be listed.")
    rows = panel.rows.repeat(panel.frequencies.astype(int), axis=1).T
    frame = (
        panel.frame.iloc[rows[rows >= 0]]
        .drop(columns=panel.frequency_column)
        .reset_index(drop=True)
    )
    return (
        frame.assign(**{panel.id_column: np.nonzero(rows >= 0)[0] + 1})
        if panel.id_column
        else frame
    )
