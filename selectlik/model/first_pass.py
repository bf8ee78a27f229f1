"""The first pass over files: a pilot that all processes agree on, and the cohort's size."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from selectlik.data.parquet_files import Piece, Share
from selectlik.data.pilot import hashes_of, pilot_rows
from selectlik.data.reading.arrow import as_array, joined, table_from
from selectlik.data.sampling import SampleDesign, Sampling
from selectlik.data.subtotals import Subtotals, joined_subtotals
from selectlik.data.tables import converted
from selectlik.data.weights import nobody_left, raw_weights, weighted_panel
from selectlik.engine import hosts
from selectlik.errors import SelectlikError, listing
from selectlik.model.computed_levels import with_computed_levels
from selectlik.model.reading import recorded_cells
from selectlik.model.selection import SelectionModel


class Survey(NamedTuple):
    """`rows` are the pilot's in the whole table, and `hashes` are everybody's."""

    pilot: pa.Table
    rows: np.ndarray
    hashes: np.ndarray
    people: float
    #: Of the weights as they were given, under a sampling design.
    subtotals: tuple[np.ndarray, ...] = ()


@contextlib.contextmanager
def located(piece: Piece) -> Iterator[None]:
    try:
        yield
    except SelectlikError as error:
        counted = ", counting rows on from the first" * (len(piece.paths) > 1)
        raise SelectlikError(f"In {listing(piece.paths)}{counted}: {error}") from None


def first_pass(
    model: SelectionModel, share: Share, sampling: Sampling
) -> tuple[Survey, SampleDesign | None, float]:
    """Also the whole cohort's design, and the factor that gives its weights a mean of 1."""
    weights = sampling.freq_weights, sampling.sampling_weights

    def surveyed(table: pa.Table, rows: np.ndarray, first_label: int) -> Survey:
        frame = converted(table, split_blocks=True)
        frame.index += first_label
        if (panel := weighted_panel(model.arrange, frame, *weights)) is None:
            return Survey(table[:0], rows[:0], np.zeros(0, np.uint64), 0)
        places = panel.frame.index - first_label
        hashes = hashes_of(pd.Index(rows[places]) if model.id is None else panel.ids)
        shown, seen = with_computed_levels(model, panel), recorded_cells(model, panel)
        kept = places[pilot_rows(shown, seen, hashes, share.source.pilot)]
        people = panel.tally(np.ones(len(hashes), bool))
        subtotals: tuple[np.ndarray, ...] = ()
        if sampling.is_design:
            subtotals = Subtotals.of(panel, sampling, raw_weights(panel, *weights)[:, None])
        return Survey(table.take(kept.to_numpy()), rows[kept], hashes, people, subtotals)

    def own_surveys(first: int) -> Iterator[Survey]:
        for piece in share.pieces():
            with located(piece):
                yield surveyed(piece.table, first + np.arange(len(piece.table)), piece.first_row)
            first += len(piece.table)

    first = int(hosts.gather(np.array(share.rows))[: hosts.host_number()].sum())
    found = hosts.together(lambda: list(own_surveys(first)))
    if not (people := hosts.gather(np.array(sum(each.people for each in found), float)).sum()):
        raise nobody_left()
    hashes = np.sort(np.concatenate(hosts.gather_arrays([each.hashes for each in found])))
    if repeats := np.count_nonzero(hashes[1:] == hashes[:-1]):
        raise SelectlikError(
            f"The same {model.id} is in two pieces or processes, {repeats:,} times. Sort the rows "
            f"by {model.id}, keep each participant in one file, and give no two the same id."
        )
    contents = hosts.gather_arrays([as_array(each.pilot) for each in found])
    pilots = joined(list(map(table_from, contents)))
    rows = np.concatenate(hosts.gather_arrays([each.rows for each in found]))
    survey = surveyed(pilots, rows, 0)._replace(hashes=hashes, people=people)
    if not sampling.is_design:
        return survey, None, 1.0
    subtotals = hosts.gather_arrays([own for each in found for own in each.subtotals])
    design, totals, _ = joined_subtotals(subtotals, sampling)
    return survey, design, people / totals.sum()
