"""The first pass over files: a pilot that all processes agree on, and the cohort's size."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from selectlik.data.parquet_files import Piece, Share
from selectlik.data.pilot import hashes_of, pilot_rows
from selectlik.data.reading.arrow import joined
from selectlik.data.weights import nobody_left, weighted_panel
from selectlik.engine import hosts
from selectlik.errors import SelectlikError, listing
from selectlik.model.reading import recorded_cells
from selectlik.model.selection import SelectionModel


class Survey(NamedTuple):
    """`rows` are the pilot's in the whole table, and `hashes` are everybody's."""

    pilot: pa.Table
    rows: np.ndarray
    hashes: np.ndarray
    people: float


@contextlib.contextmanager
def located(piece: Piece) -> Iterator[None]:
    try:
        yield
    except SelectlikError as error:
        counted = ", counting rows on from the first" * (len(piece.paths) > 1)
        raise SelectlikError(f"In {listing(piece.paths)}{counted}: {error}") from None


def first_pass(model: SelectionModel, share: Share, weights: str | None) -> Survey:
    def surveyed(table: pa.Table, rows: np.ndarray, first_label: int) -> Survey:
        frame = table.to_pandas(split_blocks=True)
        frame.index += first_label
        if (panel := weighted_panel(model.arrange, frame, weights)) is None:
            return Survey(table[:0], rows[:0], np.zeros(0, np.uint64), 0)
        places = panel.frame.index - first_label
        hashes = hashes_of(pd.Index(rows[places]) if model.id is None else panel.ids)
        kept = places[pilot_rows(panel, recorded_cells(model, panel), hashes, share.source.pilot)]
        people = panel.tally(np.ones(len(hashes), bool))
        return Survey(table.take(kept.to_numpy()), rows[kept], hashes, people)

    def own_surveys(first: int) -> Iterator[Survey]:
        for piece in share.pieces():
            with located(piece):
                yield surveyed(piece.table, first + np.arange(len(piece.table)), piece.first_row)
            first += len(piece.table)

    first = int(hosts.gather(np.array(share.rows))[: hosts.host_number()].sum())
    found = hosts.together(lambda: list(own_surveys(first)))
    if not (people := hosts.gather(np.sum([0.0, *(each.people for each in found)])).sum()):
        raise nobody_left()
    hashes = np.sort(np.concatenate(hosts.gather_arrays([each.hashes for each in found])))
    if repeats := np.count_nonzero(hashes[1:] == hashes[:-1]):
        raise SelectlikError(
            f"The same {model.id} is in two pieces or processes, {repeats:,} times. Sort the rows "
            f"by {model.id}, keep each participant in one file, and give no two the same id."
        )
    contents = hosts.gather_arrays([_as_bytes(each.pilot) for each in found])
    pilots = joined([pa.ipc.open_stream(each.tobytes()).read_all() for each in contents])
    rows = np.concatenate(hosts.gather_arrays([each.rows for each in found]))
    return surveyed(pilots, rows, 0)._replace(hashes=hashes, people=people)


def _as_bytes(table: pa.Table) -> np.ndarray:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)
