"""SAS, Stata and SPSS files, through pyreadstat."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from selectlik.data.reading.numbers import whole_if_possible
from selectlik.data.reading.request import Found, Request, optional
from selectlik.errors import SelectlikError, listing

READERS = {
    ".xpt": "read_xport",
    ".sas7bdat": "read_sas7bdat",
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
}
_NUMBERS = ("integer", "floating", "mixed-integer-float", "integer-na", "empty")
_XPT_RECORD, _XPT_MEMBER = 80, b"HEADER RECORD*******MEMB"


def read_statistical(path: Path, request: Request) -> Found:
    """Special and user-defined missing values arrive as missing, and dates as dates."""
    pyreadstat = optional("pyreadstat", "stats")
    if (suffix := path.suffix.lower()) == ".xpt":
        _check_transport(path.read_bytes())
    read = functools.partial(
        getattr(pyreadstat, READERS[suffix]), str(path), encoding=request.encoding
    )
    notes = []
    try:
        try:
            frame, about = read()
        except OverflowError:
            frame, about = read(disable_datetime_conversion=True)
            beyond = _convert_dates(frame, list(frame), read)
            notes.append(f"Dates past the year 9999 leave {listing(map(repr, beyond))} as numbers.")
    except (UnicodeError, pyreadstat.ReadstatError) as error:
        raise SelectlikError(
            f"{error}. If the file is whole, name its encoding, as in encoding='cp1252'."
        ) from None
    for name, kind in about.readstat_variable_types.items():
        # Stata's integers arrive as objects if any is missing.
        if kind != "string" and pd.api.types.infer_dtype(frame[name]) in _NUMBERS:
            frame[name] = _numbers(frame[name], single=kind == "float" and request.uses(name))
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return Found(frame, value_labels=about.variable_value_labels, notes=notes)


def _convert_dates(frame: pd.DataFrame, names: list[str], read: Callable) -> list[str]:
    """Those that cannot be converted, found by bisection since the library does not name them."""
    try:
        frame[names] = read(usecols=names)[0][names]
    except OverflowError:
        if len(names) == 1:
            return names
        halves = names[: len(names) // 2], names[len(names) // 2 :]
        return [name for half in halves for name in _convert_dates(frame, half, read)]
    return []


def _numbers(series: pd.Series, single: bool) -> pd.Series:
    """What Stata stores in `single` precision as 0.1 is 0.1, as it is in any other format."""
    series = whole_if_possible(series.astype(float))
    if not single or series.dtype != float:
        return series
    shortest = pa.array(series.to_numpy(np.float32)).cast(pa.string()).cast(pa.float64())
    return pd.Series(shortest.to_numpy(), series.index)


def _check_transport(content: bytes) -> None:
    """The format does not count its rows, so the library reads whatever follows as more rows."""
    if len(content) % _XPT_RECORD:
        raise SelectlikError("It is cut short, or is not a SAS transport file. Copy it again.")
    if content.count(_XPT_MEMBER) > 1:
        raise SelectlikError("It holds several data sets. Export the one to analyse on its own.")
