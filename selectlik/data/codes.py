"""Values that look like codes for missing, and that nobody declared."""

import warnings

import numpy as np
import pandas as pd

from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, SelectlikWarning, listing

MISSING_WORDS = (
    ".",
    *(
        spelling
        for word in ("NA", "N/A", "#N/A", "<NA>", "N.A.", "NaN", "NULL", "MISSING")
        for spelling in dict.fromkeys((word, word.upper(), word.lower(), word.capitalize()))
    ),
)
_LONG = [
    int(first * length + last)
    for length in range(2, 9)
    for first, last in ("99", "98", "97", "88", "77")
]
_CODES = np.array([*_LONG, 99, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99])
_SHORT = np.array([9, 77, 88, 97, 98])
#: Short codes are believable counts or scores, so they count only if negative or among categories.
_NUMBERS = np.concatenate([_CODES, -_CODES, -_SHORT])


class UndeclaredCode(SelectlikWarning, SelectlikError):
    """About the outcome. A warning, which the command line raises as an error."""


def obvious_codes(values: np.ndarray, categories: bool = False) -> list[float]:
    """Usual codes that lie half the other values' range beyond them, or are the only negatives."""
    codes = np.append(_NUMBERS, _SHORT) if categories else _NUMBERS
    ends = [each.reduce(values, None, initial=np.nan) for each in (np.fmin, np.fmax)]
    if not (np.abs(np.array(ends)[:, None] - codes) <= 1e-7 * np.abs(codes)).any():
        return []
    distinct = np.sort(pd.unique(values[np.isfinite(values)]))
    # In single precision, so that a code such as 99.9 is found however it was stored.
    suspect = np.isin(distinct.clip(-1e30, 1e30).astype("f4"), codes.astype("f4"))
    if suspect.all():
        return []
    low, high = distinct[~suspect][[0, -1]]
    margin = (high - low) / 2
    apart = (distinct < low - margin) | (distinct > high + margin) | ((distinct < 0) & (low >= 0))
    return distinct[suspect & apart].tolist()


def check_covariate(panel: Panel, name: str, values: np.ndarray, seen: np.ndarray) -> None:
    """`values` broadcast against the grid. Fillers at missed visits have rules of their own."""
    codes = obvious_codes(values)
    if codes and (cells := np.isin(values, codes) & seen).any():
        message = f"{_finding(panel, name, codes, cells)} It is used as a value."
        warnings.warn(message, SelectlikWarning, stacklevel=2)


def check_outcome(panel: Panel, name: str, exact: np.ndarray, categories: bool) -> None:
    """A censored value may well be 999, so only the `exact` cells count."""
    series = panel.series(name)
    if pd.api.types.is_numeric_dtype(series):
        values = series.to_numpy(float, na_value=np.nan)
        codes: list = obvious_codes(values, categories)
    else:
        values = series
        found = pd.Series(series.dropna().unique().tolist())
        numbers = pd.to_numeric(found, errors="coerce").astype(float)
        suspect = numbers.isin(obvious_codes(numbers.to_numpy(), categories))
        codes = found[found.isin(MISSING_WORDS) | suspect].tolist()
    if codes and (cells := pd.Series(values).isin(codes).to_numpy()[panel.rows] & exact).any():
        warnings.warn(
            f"{_finding(panel, name, codes, cells)} Declare it with missing=, in [data] or "
            f'sl.read. If it is a real value, a config says so with missing = {{ "{name}" = [] }}.',
            UndeclaredCode,
            stacklevel=2,
        )


def _finding(panel: Panel, name: str, codes: list, cells: np.ndarray) -> str:
    shown = listing(repr(each) if isinstance(each, str) else f"{each:.9g}" for each in codes)
    where = panel.locate(cells)
    return f"Column {name!r} holds {shown}, which looks like a code for missing, for {where}."
