"""Excel workbooks, through openpyxl, which unlike faster readers tells an error from a blank."""

import contextlib
import datetime
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from selectlik.data.reading.layout import HEAD_ROWS, cut_out, find_header, is_filled
from selectlik.data.reading.request import Found, Request, optional
from selectlik.errors import SelectlikError, is_number, listing, unknown


def read_workbook(path: Path, request: Request) -> Found:
    openpyxl = optional("openpyxl", "excel")
    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with contextlib.closing(book):
            sheet = _choose({each.title: each for each in book.worksheets}, request)
            cells = _cells(sheet)
    header = find_header(cells[: HEAD_ROWS + (request.header or 0)], request)
    whole = list(itertools.zip_longest(*cells[header - 1 :]))
    names = [column[0] for column in whole]
    columns = [_column(column[1:]) for column in whole]
    rows = np.arange(header, len(cells)) + 1
    frame, kept, notes = cut_out(names, columns, rows, {}, header, request)
    stored = {
        name: pd.Series(_numbers(whole[place][1:]), rows, float).loc[frame.index]
        for name, place in zip(frame, kept, strict=True)
        if columns[place].type == pa.string()
    }
    stored = {name: numbers for name, numbers in stored.items() if numbers.notna().any()}
    notes = [f"The sheet is {sheet.title!r}.", *notes]
    return Found(frame, True, notes=notes, stored_numbers=stored)


def _cells(sheet: Any, most: int | None = None) -> list[tuple]:
    # Some programs write a wrong size, which would cut the sheet short.
    sheet.reset_dimensions()
    return list(itertools.islice(sheet.iter_rows(values_only=True), most))


def _choose(sheets: dict[str, Any], request: Request) -> Any:
    """The only sheet that has a table or, failing that, a table with the columns asked for."""
    if request.sheet is not None:
        if request.sheet not in sheets:
            raise unknown("sheet", request.sheet, sheets)
        return sheets[request.sheet]
    heads = {title: _cells(sheet, HEAD_ROWS) for title, sheet in sheets.items()}
    tables = [
        title
        for title, head in heads.items()
        if sum(sum(map(is_filled, row)) > 1 for row in head) > 1
    ]
    named = [title for title in tables if max(map(request.count_named, heads[title])) > 1]
    if len(candidates := named or tables or list(sheets)) != 1:
        raise SelectlikError(
            f"The data could be on any of the sheets {listing(map(repr, candidates), limit=20)}. "
            "Choose one with sheet=."
        )
    return sheets[candidates[0]]


def _column(cells: Sequence) -> pa.ChunkedArray:
    """Cells of one kind keep it, and a mixture becomes text."""
    filled = [cell for cell in cells if cell is not None]
    if None not in _numbers(filled):
        return pa.chunked_array([_numbers(cells)], "f8")
    if set(map(type, filled)) in ({bool}, {datetime.datetime}):
        return pa.chunked_array([cells])
    return pa.chunked_array([list(map(_text, cells))], pa.string())


def _numbers(cells: Sequence) -> list[float | None]:
    """An integer that a float would round is left to be text."""
    return [float(cell) if is_number(cell) and float(cell) == cell else None for cell in cells]


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return "" if cell is None else str(cell)
