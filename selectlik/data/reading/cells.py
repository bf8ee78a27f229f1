"""What each cell means: a number, a label or missing."""

import contextlib
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa
from pyarrow import compute

from selectlik.data.codes import MISSING_WORDS
from selectlik.data.meaning import interpreted, is_nested, tidy_labels
from selectlik.data.reading import value_labels
from selectlik.data.reading.numbers import (
    Numbers,
    as_written,
    doubtful_spellings,
    whole_if_possible,
)
from selectlik.data.reading.request import Found, Request
from selectlik.data.schedule import MOST_LABELS
from selectlik.errors import listing

EMPTY = "empty"
#: These mean "missing" only among numbers. In a column of text, NA may be a region.
_AMONG_NUMBERS = (*MISSING_WORDS, "-", "?", "._", *(f".{each}" for each in string.ascii_letters))


@dataclass(frozen=True, eq=False)
class Cells:
    """Interprets a table, and counts in `missing` each column's missing cells by what they held.

    `problems`, `refusals` and `spellings` are for the attributes that `data.tables` describes.
    """

    found: Found
    request: Request
    #: The other columns stay as the file has them.
    used: Collection[str]
    codes: dict[str, tuple]
    #: The columns that are said to have no codes for missing.
    vouched: Collection[str]
    missing: dict[str, Counter] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[list] = field(default_factory=list)
    refusals: list[list] = field(default_factory=list)
    spellings: dict[str, list[str]] = field(default_factory=dict)

    def read(self) -> pd.DataFrame:
        frame = self.found.frame
        self.missing.update({name: Counter() for name in frame})
        used = {name: column for name, column in frame.items() if name in self.used}
        if self.found.typed_in:
            used = self._typed(used)
        columns = {
            name: self._finished(name, used[name]) if name in used else self._unused(name, column)
            for name, column in frame.items()
        }
        for name in used:
            self._check_labels(name, columns[name], used)
        return pd.DataFrame(columns, index=frame.index, copy=False)

    def _typed(self, columns: dict[str, pd.Series]) -> dict[str, pd.Series]:
        arrays = {name: pa.chunked_array(pa.array(column)) for name, column in columns.items()}
        texts = {
            name: compute.utf8_trim_whitespace(array)
            for name, array in arrays.items()
            if array.type == pa.string()
        }
        numbers = self._numbers(texts)
        for name, text in texts.items():
            codes = ["", *map(str, self.codes[name]), *(_AMONG_NUMBERS * (name in numbers))]
            self._count(name, text, codes)
            arrays[name] = numbers[name] if name in numbers else tidy_labels(_without(text, codes))
        return {name: self._series(name, array) for name, array in arrays.items()}

    def _candidate(self, name: str, text: pa.ChunkedArray) -> Numbers:
        text = _without(text, ["", *map(str, self.codes[name]), *_AMONG_NUMBERS])
        return Numbers.of(text, self.request.decimal_mark, self.found.stored_numbers.get(name))

    def _numbers(self, texts: dict[str, pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
        candidates = {
            name: self._candidate(name, text)
            for name, text in texts.items()
            if name not in self.request.text
        }
        marks = {mark for column in candidates.values() if (mark := column.certain_mark)}
        marks = marks or set(self.found.usual_decimal or ())
        numbers = {}
        for name, column in candidates.items():
            if not column.readings:
                continue
            # A spreadsheet left such a cell as text because it was not typed in the usual way.
            values = column.settled(() if name in self.found.stored_numbers else marks)
            if values is None:
                raise column.doubt(name, self.found.frame.index)
            numbers[name] = values
            if spellings := doubtful_spellings(column.text):
                self.spellings[name] = spellings
        return numbers

    def _count(self, name: str, text: pa.ChunkedArray, codes: list[str]) -> None:
        """Arrow's reader has already taken R's unquoted NA as missing."""
        found = compute.value_counts(text.filter(compute.is_in(text, pa.array(codes))))
        counts = Counter({own["values"] or EMPTY: own["counts"] for own in found.to_pylist()})
        self.missing[name].update(counts + Counter({"unquoted NA": text.null_count}))

    def _series(self, name: str, values: pa.ChunkedArray) -> pd.Series:
        series = values.to_pandas().set_axis(self.found.frame.index)
        if values.type not in (pa.int64(), pa.float64()):
            return series
        series = whole_if_possible(series)
        return series.astype("string") if name in self.request.text else series

    def _finished(self, name: str, series: pd.Series) -> pd.Series:
        """Declared codes are looked for among the stored values, and again among their labels."""
        counts = self.missing[name]
        series = series if self.found.typed_in else interpreted(series)
        counts[EMPTY] += int(series.isna().sum()) - counts.total()
        series = self._blanked(name, series, self.codes[name])
        if not (labels := value_labels.applicable(series, self.found.value_labels.get(name, {}))):
            return series
        declared = [code for code, label in labels.items() if label in self.codes[name]]
        series = self._blanked(name, series, tuple(declared))
        if name not in (*self.vouched, *self.request.keys):
            series, labels = self._without_labelled_codes(name, series, labels)
        if self.request.labels and labels:
            series = value_labels.labelled(series, labels)
            self.notes.append(value_labels.describe_labels(name, series, labels))
        return series

    def _without_labelled_codes(
        self, name: str, series: pd.Series, labels: dict
    ) -> tuple[pd.Series, dict]:
        """And the labels of the other codes."""
        codes = value_labels.codes_for_missing(series, labels)
        keep = f'missing={{"{name}": []}}'
        present = [code for code in codes if series.isin([code]).any()]
        others = {code: label for code, label in labels.items() if code not in codes}
        blanked = series.mask(series.isin(present))
        suspects = value_labels.codes_off_the_scale(blanked, others)
        if not self.request.labels:
            suspects += present
        elif present:
            series = self._blanked(name, series, tuple(present))
            self.notes.append(
                f"In column {name!r}, {value_labels.with_labels(present, labels)} is missing, as "
                f"its label says. {keep} keeps it."
            )
        if suspects:
            sentence = (
                f"Column {name!r} holds {value_labels.with_labels(suspects, labels)}, which looks "
                "like a code for missing. Declare it with missing=, in [data] or sl.read, or give "
                f"{keep} there if it is a real value."
            )
            self.refusals.append([name, suspects, sentence])
        return series, others

    def _unused(self, name: str, series: pd.Series) -> pd.Series:
        """As the file has it. If that is not what it means, no model may use it."""
        differs = False
        if self.found.typed_in:
            array = pa.chunked_array(pa.array(series))
            if array.type != pa.string():
                series = self._series(name, array)
            elif (numbers := as_written(_without(array, [""]))) is not None:
                series = numbers.set_axis(series.index)
            else:
                differs = bool(self._candidate(name, compute.utf8_trim_whitespace(array)).readings)
                series = _without(array, [""]).to_pandas().set_axis(series.index)
        if self.codes[name] and not is_nested(series):
            differs |= bool(_declared(interpreted(series), self.codes[name]).any())
        if labels := value_labels.applicable(series, self.found.value_labels.get(name, {})):
            codes = value_labels.codes_for_missing(series, labels)
            codes += value_labels.codes_off_the_scale(series, labels)
            differs |= bool(series.isin(codes).any())
            series = value_labels.labelled(series, labels) if self.request.labels else series
        if differs:
            sentence = (
                f"Column {name!r} was left as the file has it, since columns= does not list it, "
                "so its numbers and codes for missing were not read. Add it to columns=."
            )
            self.refusals.append([name, None, sentence])
        return series

    def _blanked(self, name: str, series: pd.Series, codes: tuple) -> pd.Series:
        if not codes or is_nested(series) or not (declared := _declared(series, codes)).any():
            return series
        counts = series[declared].value_counts()
        self.missing[name].update(
            {str(code).removesuffix(".0"): int(count) for code, count in counts.items() if count}
        )
        whole = pd.api.types.is_integer_dtype(series)
        return (series.convert_dtypes() if whole else series).mask(declared)

    def _check_labels(self, name: str, series: pd.Series, used: dict[str, pd.Series]) -> None:
        if name in self.request.text or not (labels := _labels(series)):
            return
        problems = {}
        if twins := _twins(labels):
            problems["similar_labels"] = (
                f"Column {name!r} holds both {twins[0]!r} and {twins[1]!r}, which count as "
                "different. Correct the file if they are the same, or list the column in text=."
            )
        if self.found.typed_in and name not in self.request.missing:
            numeric = filter(lambda other: pd.api.types.is_numeric_dtype(used[other]), used)
            elsewhere = {code for other in numeric for code in self.missing[other]} - {EMPTY}
            if both := [label for label in labels if label in elsewhere]:
                problems["missing_as_text"] = (
                    f"{listing(both)} marks missing numbers in this file, but in {name!r} it was "
                    "read as text. Declare it in missing= if it is missing there too, or list the "
                    "column in text=."
                )
        self.problems.extend([code, name, sentence] for code, sentence in problems.items())


def _declared(series: pd.Series, codes: tuple) -> pd.Series:
    """-999 and "-999" are one code."""
    if series.dtype.kind in "bmM" or pd.api.types.infer_dtype(series) in ("date", "time", "bytes"):
        return pd.Series(False, series.index)
    spellings: set = set()
    for code in codes:
        with contextlib.suppress(ValueError):
            spellings.add(float(code))
    if pd.api.types.is_float_dtype(series):
        # Stata stores 99.9 in single precision.
        spellings |= {pa.scalar(code).cast("f4", safe=False).as_py() for code in spellings}
    if not pd.api.types.is_numeric_dtype(series):
        spellings |= set(map(str, codes))
    return series.isin(list(spellings))


def _without(text: pa.ChunkedArray, codes: list[str]) -> pa.ChunkedArray:
    found = compute.is_in(text, pa.array(codes))
    return compute.if_else(found, None, text) if compute.any(found).as_py() else text


def _labels(series: pd.Series) -> list[str]:
    """Those of a column of text, unless it is free text or ids, whose first rows all differ."""
    if pd.api.types.infer_dtype(series) not in ("string", "categorical"):
        return []
    if series.iloc[: 10 * MOST_LABELS].nunique() > 5 * MOST_LABELS:
        return []
    try:
        return [label for label in series.unique().tolist() if isinstance(label, str)]
    except UnicodeError:
        return []


def _twins(labels: list[str]) -> tuple[str, str] | None:
    first: dict[str, str] = {}
    for label in (label for label in labels if not label.isdecimal()):
        key = re.sub(r"\s+|\.$", "", unicodedata.normalize("NFKC", label)).casefold()
        if first.setdefault(key, label) != label:
            return first[key], label
    return None
