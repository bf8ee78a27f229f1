"""CSV and TSV files, through Arrow."""

import codecs
import csv
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from pyarrow import compute

from selectlik.data.reading.layout import HEAD_ROWS, cut_out, find_header, is_filled
from selectlik.data.reading.request import Found, Request
from selectlik.errors import SelectlikError

_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 1 << 22


def read_delimited(path: Path, request: Request) -> Found:
    try:
        return _read(path, request)
    except (UnicodeError, pa.ArrowInvalid) as error:
        if isinstance(error, pa.ArrowInvalid) and "UTF8" not in str(error):
            raise
        raise SelectlikError(
            f"It is not {request.encoding or 'UTF-8'} text. Save it as UTF-8, or name its "
            "encoding, as in encoding='cp1252' or encoding='utf-16'."
        ) from None


def _read(path: Path, request: Request) -> Found:
    encoding = codecs.lookup(request.encoding or "utf-8").name
    with path.open(encoding=encoding, newline="") as file:
        lines = list(itertools.islice(file, HEAD_ROWS + (request.header or 0)))
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    separator = request.separator or max(_SEPARATORS, key=lambda each: _regularity(lines, each))
    reader = csv.reader(lines, delimiter=separator)
    records = [(row, reader.line_num) for row in reader]
    head, ends = [row for row, _ in records], [0, *(end for _, end in records)]
    header = find_header(head, request)
    names = _names(head[header - 1], head[header:])
    # A file that quotes its header, as R's do, quotes all its text, so a bare NA is missing.
    quoted = lines[ends[header - 1]].startswith('"')

    def parse(on_ragged: Callable | None) -> pa.Table:
        return _parse(path, encoding, separator, ends[header - 1], len(names), quoted, on_ragged)

    table, rows, ragged = _body(parse, separator, header, ends[header - 1])
    _refuse_open_quotes(table, rows, separator)
    frame, _, notes = cut_out(names, table.columns, rows, ragged, header, request)
    # Semicolons are how spreadsheets save numbers with decimal commas.
    return Found(frame, True, None if separator == ";" else ".", notes=notes)


def _regularity(lines: Sequence[str], separator: str) -> tuple[int, int]:
    """How many lines this separator cuts into the same number of fields, and that number."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _names(header: list[str], below: Sequence[list[str]]) -> list[str]:
    """As many as the rows have fields, where only the header or only the rows end in separators."""
    named = max(k for k, name in enumerate(header, 1) if is_filled(name))
    widths = Counter(len(row) for row in below if len(row) >= named)
    if not widths or any(is_filled(cell) for row in below for cell in row[named:]):
        return header
    return header[:named] + [""] * (widths.most_common(1)[0][0] - named)


def _parse(
    path: Path,
    encoding: str,
    separator: str,
    above: int,
    width: int,
    quoted: bool,
    on_ragged: Callable | None,
) -> pa.Table:
    """Every cell as text, from the header down. Only one thread knows the number of a row."""
    names = [str(k) for k in range(width)]
    return pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(
            use_threads=on_ragged is None,
            block_size=_BLOCK_BYTES,
            skip_rows=above,
            column_names=names,
            encoding=encoding,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=["NA"],
            strings_can_be_null=quoted,
            quoted_strings_can_be_null=False,
        ),
    )


def _body(
    parse: Callable[[Callable | None], pa.Table], separator: str, header: int, above: int
) -> tuple[pa.Table, np.ndarray, dict[int, list[str]]]:
    """The rows below the header that have its width, their numbers, and the other rows."""
    ragged: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - above + header - 1] = row.text.split(separator)
        return "skip"

    try:
        table = parse(None)
    except pa.ArrowInvalid:
        table = parse(set_aside)
    rows = np.arange(header, header + len(table) + len(ragged))
    rows = np.delete(rows, [row - header for row in ragged]) if ragged else rows
    start = int(ragged.pop(header, None) is None)
    return table.slice(start), rows[start:], ragged


def _refuse_open_quotes(table: pa.Table, rows: np.ndarray, separator: str) -> None:
    """A quote that is never closed turns the rows after it into the text of one cell."""
    for column in filter(_has_line_break, table.columns):
        breaks = compute.count_substring(compute.utf8_rtrim_whitespace(column), "\n")
        fields = compute.count_substring(column, separator)
        whole_rows = compute.greater_equal(fields, compute.multiply(breaks, table.num_columns - 1))
        found = compute.index(compute.and_(compute.greater(breaks, 0), whole_rows), True).as_py()
        if found >= 0:
            raise SelectlikError(
                f"A quote opens in row {rows[found]} and takes in the rows after it: "
                f"{column[found].as_py()[:60]!r}. Close it or remove it."
            )


def _has_line_break(column: pa.ChunkedArray) -> bool:
    """Searching the bytes is ten times as fast as searching cell by cell."""
    return any(
        b"\n" in (chunk.buffers()[2] or pa.py_buffer(b"")).to_pybytes() for chunk in column.chunks
    )
