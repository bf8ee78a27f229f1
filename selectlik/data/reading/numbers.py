"""Which columns of text are numbers, and with which marks."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from selectlik.data.reading.request import APOSTROPHES, OTHER_MARK, SPACES
from selectlik.data.schedule import MOST_LABELS, may_not_be_decimals
from selectlik.errors import SelectlikError

_LONGEST_NUMBER = 15
_MINUS = "\u2212"
#: Enough cells to rule most readings out without a pass over the whole column.
_SAMPLE = 1000
#: Numbers as Python writes them.
_INTEGER = r"^(0|-?[1-9]\d{0,14})$"
_DECIMAL = r"^-?(0\.(0|0{0,3}[1-9](\d{0,15}[1-9])?)|[1-9]\d{0,14}\.(0|\d{0,15}[1-9]))$"


@dataclass(frozen=True, eq=False)
class Numbers:
    """A column's text, null where it is missing, and its values under each possible decimal mark.

    If the marks make no difference, the only key is None.
    """

    text: pa.ChunkedArray
    readings: dict[str | None, pa.ChunkedArray]

    @classmethod
    def of(
        cls, text: pa.ChunkedArray, decimal: str | None, stored: pd.Series | None = None
    ) -> Numbers:
        """`stored` has the cells that a workbook holds as numbers, which no mark can change."""
        if stored is not None:
            values = pa.array(stored, pa.float64(), from_pandas=True)
            values = compute.if_else(text.is_null(), None, values)
            typed = cls.of(compute.if_else(values.is_null(), text, None), decimal)
            readings = {
                mark: compute.coalesce(values, reading.cast(pa.float64()))
                for mark, reading in typed.readings.items()
            }
            return cls(typed.text, dict(readings))
        if _always(compute.ascii_is_decimal, text):
            return cls(text, {} if _is_code(text) else {None: text.cast(pa.int64())})
        marks = [decimal] if decimal else [".", ","]
        readings = {mark: own for mark in marks if (own := _parse(text, mark)) is not None}
        if len(readings) > 1 and readings["."].equals(readings[","]):
            return cls(text, {None: readings["."]})
        return cls(text, dict(readings.items()))

    @property
    def certain_mark(self) -> str | None:
        return next(iter(self.readings)) if len(self.readings) == 1 else None

    def settled(self, marks: Collection[str]) -> pa.ChunkedArray | None:
        """`marks` are the file's decimal marks. A mark is never guessed to be for thousands."""
        if len(self.readings) == 1:
            return next(iter(self.readings.values()))
        mark = self._example()[2]
        return self.readings[mark] if set(marks) == {mark} else None

    def doubt(self, name: str, rows: pd.Index) -> SelectlikError:
        place, cell, mark = self._example()
        low, high = (self.readings[each][place].as_py() for each in (mark, OTHER_MARK[mark]))
        return SelectlikError(
            f"In column {name!r}, {cell!r} (row {rows[place]}) could be {low:g} or {high:g}. Give "
            f"decimal={mark!r} for the first or thousands={mark!r} for the second, or list the "
            "column in text=."
        )

    def _example(self) -> tuple[int, str, str]:
        place = compute.index(compute.not_equal(*self.readings.values()), True).as_py()
        cell = self.text[place].as_py()
        return place, cell, "." if "." in cell else ","


def _is_code(digits: pa.ChunkedArray) -> bool:
    """Whether a number would not keep them: a leading zero, or more than fit a float."""
    length = compute.binary_length(digits)
    padded = compute.and_(compute.starts_with(digits, "0"), compute.greater(length, 1))
    return bool(compute.any(compute.or_(padded, compute.greater(length, _LONGEST_NUMBER))).as_py())


def _always(test: Callable, text: pa.ChunkedArray, *arguments: str) -> bool:
    parts = (text[:_SAMPLE], text)
    return all(compute.all(test(own, *arguments), min_count=0).as_py() for own in parts)


def _parse(text: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray | None:
    if decimal == "." and (plain := _cast(text)) is not None:
        return plain
    point, marks = re.escape(decimal), OTHER_MARK[decimal] + SPACES + APOSTROPHES
    whole = rf"(\d+|[1-9]\d{{0,2}}([{marks}]\d{{3}})+)"
    number = rf"[-+{_MINUS}]?({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?"
    if not _always(compute.match_substring_regex, text, f"^{number}$"):
        return None
    text = compute.replace_substring_regex(text, f"[{marks}]", "")
    for old, new in ((decimal, "."), (_MINUS, "-")):
        text = compute.replace_substring(text, old, new)
    return _cast(text)


def _cast(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    try:
        text[:_SAMPLE].cast(pa.float64())
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def as_written(text: pa.ChunkedArray) -> pd.Series | None:
    """The numbers, if writing them out again gives the same text."""
    if _always(compute.match_substring_regex, text, _INTEGER):
        return whole_if_possible(text.cast(pa.int64()).to_pandas())
    if _always(compute.match_substring_regex, text, _DECIMAL):
        return text.cast(pa.float64()).to_pandas()
    return None


def doubtful_spellings(text: pa.ChunkedArray) -> list[str]:
    """A column's few numbers as they were written, if they may be versions or dates."""
    if not compute.any(compute.match_substring(text[:_SAMPLE], ".")).as_py():
        return []
    for part in (text[:_SAMPLE], text):
        if len(labels := compute.unique(part).drop_null()) > MOST_LABELS:
            return []
    return labels.to_pylist() if may_not_be_decimals(labels.to_pylist(), labels=False) else []


def whole_if_possible(series: pd.Series) -> pd.Series:
    """So that visit 2 has one name, whether its file stored it as 2 or as 2.0."""
    values = series.to_numpy(float, na_value=np.nan)
    for own in (values[:_SAMPLE], values):
        if ((np.abs(own) > 2**53) | (np.trunc(own) < own) | (np.trunc(own) > own)).any():
            return series.astype(float)
    return series.astype("Int64" if series.hasnans else np.int64)
