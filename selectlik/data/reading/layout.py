"""Where the table is on a sheet or in a text file: its header, its body and what surrounds them.

Rows are numbered as a spreadsheet numbers them.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from selectlik.data.reading.request import Request, tidy
from selectlik.errors import SelectlikError, listing

#: The rows in which the header is looked for, and those in which a footer is.
HEAD_ROWS = _TAIL_ROWS = 200
_SUMMARY_ROWS = 10
_SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|sum|mean|average|median|summe|gesamt|totale|totaal)\s*:?", re.I
)


def is_filled(cell: object) -> bool:
    return cell is not None and bool(str(cell).strip())


def find_header(head: Sequence[Sequence], request: Request) -> int:
    """The row with most of the columns asked for, or else the first that is about full."""
    filled = [sum(map(is_filled, row)) for row in head]
    if not any(filled):
        raise SelectlikError("It is empty.")
    if request.header is not None:
        if request.header > len(head) or not filled[request.header - 1]:
            raise SelectlikError(f"Row {request.header}, given by header=, is empty.")
        return request.header
    if max(named := [request.count_named(row) for row in head]) > 1:
        return named.index(max(named)) + 1
    # R and pandas leave the first name out.
    widths = [n + (n > 0 and not is_filled(row[0])) for n, row in zip(filled, head, strict=True)]
    usual = np.median([n for n in filled if n > 1] or [1])
    return next(k for k, width in enumerate(widths, 1) if width >= usual)


def cut_out(
    names: Sequence[object],
    columns: Sequence[pa.ChunkedArray],
    rows: np.ndarray,
    ragged: Mapping[int, Sequence[str]],
    header: int,
    request: Request,
) -> tuple[pd.DataFrame, list[int], list[str]]:
    """The body, labelled by row, which of the `columns` it has, and notes on what was left out.

    `columns` hold the `rows` below the header, but for the `ragged` ones, of another width.
    """
    titles = [tidy(name) if is_filled(name) else "" for name in names]
    kept = [k for k, title in enumerate(titles) if title or not _blank(columns[k]).all()]
    table = pa.table([columns[k] for k in kept], [titles[k] or f"column {k + 1}" for k in kept])
    empty = _empty_rows(table)
    odd = {row: cells for row, cells in ragged.items() if any(map(is_filled, cells))}
    skipped = _rows_to_skip(request, header, max([header, *rows[-1:], *ragged]))
    odd = {row: cells for row, cells in odd.items() if row not in skipped}
    out = np.isin(rows, skipped)
    filled = ~empty & ~out
    unused = [k for k, name in enumerate(table.column_names) if k and not request.uses(name)]
    remarks = _tail(table.select(unused), rows, filled, {}) if unused else {}
    footer = _footer(_tail(table, rows, filled, odd), remarks, request)
    _refuse_ragged({row: own for row, own in odd.items() if row not in footer}, len(names))
    out |= np.isin(rows, footer)
    # In a table of one column, an empty row is somebody who did not respond.
    empty &= ~out & (table.num_columns > 1)
    if (gone := out | empty).any():
        table, rows = table.filter(~gone), rows[~gone]
    frame = table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(pd.Index(rows))
    return frame, kept, _notes(header, [*skipped, *footer], int(empty.sum()))


def _blank(column: pa.ChunkedArray) -> np.ndarray:
    if column.type != pa.string():
        return column.is_null().to_numpy()
    return compute.equal(compute.utf8_trim_whitespace(column), "").fill_null(False).to_numpy()


def _empty_rows(table: pa.Table) -> np.ndarray:
    empty = np.ones(len(table), bool)
    for column in table.columns:
        if not (empty := empty & _blank(column)).any():
            break
    return empty


def _rows_to_skip(request: Request, header: int, last: int) -> list[int]:
    if outside := [row for row in request.skip if not header < row <= last]:
        raise SelectlikError(
            f"skip= lists row {listing(outside)}, but the data are in rows {header + 1} to {last}."
        )
    return sorted(set(request.skip))


def _tail(
    table: pa.Table, rows: np.ndarray, filled: np.ndarray, ragged: Mapping[int, Sequence]
) -> dict[int, list[str]]:
    """The filled cells of the last rows that have any."""
    places = np.flatnonzero(filled)[-_TAIL_ROWS:]
    start = int(places[0]) if len(places) else 0
    cells = [own.slice(start).take(places - start).to_pylist() for own in table.columns]
    found = dict(zip(rows[places].tolist(), zip(*cells, strict=True), strict=True)) | dict(ragged)
    return {
        row: [str(cell).strip() for cell in found[row] if is_filled(cell)] for row in sorted(found)
    }


def _footer(
    tail: dict[int, list[str]], remarks: dict[int, list[str]], request: Request
) -> list[int]:
    """Lines of prose after an empty row are a footer. Anything less clear is for the user."""
    rows = list(tail)
    if request.footer is not None:
        if request.footer > min(len(rows), _TAIL_ROWS):
            raise SelectlikError(f"footer={request.footer} is too many rows.")
        return rows[len(rows) - request.footer :]
    wide = [k for k, row in enumerate(rows) if len(tail[row]) != 1 or " " not in tail[row][0]]
    after = range(wide[-1] + 1, len(rows)) if wide and len(tail[rows[wide[-1]]]) > 1 else ()
    end = next((k for k in after if rows[k] > rows[k - 1] + 1), len(rows))
    _refuse_summaries(tail, remarks, rows, end)
    return rows[end:]


def _refuse_summaries(
    tail: dict[int, list[str]], remarks: dict[int, list[str]], rows: list[int], end: int
) -> None:
    """A row of totals would pass for one more participant.

    `remarks` are the cells of unused columns, which count only at the start of a row.
    """
    cells = [cell for own in tail.values() for cell in own]
    for k in range(max(end - _SUMMARY_ROWS, 0), end):
        for place, cell in enumerate(tail[rows[k]]):
            remark = place > 0 and cell in remarks.get(rows[k], ())
            if _SUMMARY.fullmatch(cell) and cells.count(cell) == 1 and not remark:
                raise SelectlikError(
                    f"Row {rows[k]} holds {cell!r}, so it looks like a summary and not data. Give "
                    f"footer={len(rows) - k} to stop above it, or footer=0 if it is data."
                )


def _refuse_ragged(ragged: Mapping[int, Sequence[str]], width: int) -> None:
    if ragged:
        row, cells = next(iter(ragged.items()))
        others = f" Another {len(ragged) - 1:,} rows differ too." * (len(ragged) > 1)
        raise SelectlikError(
            f"Row {row} has {len(cells)} field{'s' * (len(cells) > 1)} where the header has "
            f"{width}: {listing(map(repr, cells), limit=8)}.{others} Correct it (a field that "
            "holds the separator needs quotes), leave it out with skip= or footer=, or give "
            "header= or separator=."
        )


def _notes(header: int, left_out: list[int], empty: int) -> list[str]:
    notes = {
        f"The header is row {header}.": header > 1,
        f"Rows left out: {listing(left_out, limit=20)}.": left_out,
        f"Empty rows left out: {empty:,}.": empty,
    }
    return [note for note, applies in notes.items() if applies]
