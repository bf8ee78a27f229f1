"""What a column's values mean, whichever format or kind of frame held them."""

import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute


def interpreted(series: pd.Series) -> pd.Series:
    """Labels without spaces around them, empty text as missing, and decimals as numbers."""
    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
        return interpreted(_like(series, pa.chunked_array(pa.array(series)).to_pandas()))
    if isinstance(dtype, pd.CategoricalDtype):
        return _merged(series)
    if dtype.kind in "biufmM" and not _is_arrow_decimal(dtype):
        return series
    if is_nested(series):
        return series
    kind = pd.api.types.infer_dtype(series)
    if kind == "string":
        try:
            tidied = tidy_labels(text := pa.chunked_array(pa.array(series, from_pandas=True)))
        except UnicodeError, pa.ArrowInvalid:
            # It is not valid text, which matters only if it is used.
            return series
        return series if tidied is text else _like(series, tidied.to_pandas())
    if kind in ("decimal", "mixed", "mixed-integer") or _is_arrow_decimal(dtype):
        return _cell_by_cell(series)
    return series


def is_nested(series: pd.Series) -> bool:
    """Whether its cells are lists or records."""
    if isinstance(series.dtype, pd.ArrowDtype):
        return bool(pa.types.is_nested(series.dtype.pyarrow_dtype))
    if series.dtype != object or not pd.api.types.infer_dtype(series).startswith("mixed"):
        return False
    return not all(map(pd.api.types.is_hashable, series))


def without_blanks(series: pd.Series) -> pd.Series:
    """Empty text is a missing value, not a level."""
    if series.dtype.kind in "biufmM" or is_nested(series):
        return series
    blank = series.isin([""])
    return series.mask(blank) if blank.any() else series


def tidy_label(label: Any) -> Any:
    """macOS stores an accent as a character of its own, which would make a second level."""
    return unicodedata.normalize("NFC", label).strip() if isinstance(label, str) else label


def tidy_labels(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """`tidy_label` of every cell, with empty ones null. It is `text` itself if none changes."""
    viewed = text.type == pa.string_view()
    tidied = compute.utf8_trim_whitespace(text.cast(pa.large_string()) if viewed else text)
    if not compute.all(compute.string_is_ascii(tidied), min_count=0).as_py():
        labels = compute.unique(tidied).drop_null()
        composed = pa.array(map(tidy_label, labels.to_pylist()), tidied.type)
        tidied = composed.take(compute.index_in(tidied, labels))
    if compute.any(empty := compute.equal(tidied, "")).as_py():
        return compute.if_else(empty, None, tidied)
    return text if tidied.equals(text) else tidied


def decimals_as_numbers(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Those with no decimal places are integers, so that a long id keeps its digits."""
    if values.type.scale > 0:
        # Through text, which gives the nearest float; a direct cast can miss it by one bit.
        return values.cast(pa.string()).cast(pa.float64())
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return values.cast(pa.string())


def _is_arrow_decimal(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal(dtype.pyarrow_dtype)


def _like(series: pd.Series, values: Any) -> pd.Series:
    return pd.Series(getattr(values, "array", values), series.index, name=series.name)


def _merged(series: pd.Series) -> pd.Series:
    """Categories that mean the same become one, in the place of the first."""
    given = pd.Series(series.cat.categories)
    if (meant := interpreted(given)) is given:
        return series
    # A space must not decide which level is the reference.
    alphabetical = not series.cat.ordered and given.is_monotonic_increasing
    places, categories = pd.factorize(meant, sort=alphabetical)
    codes = np.append(places, -1)[series.cat.codes]
    return _like(series, pd.Categorical.from_codes(codes, categories, series.cat.ordered))


def _cell_by_cell(series: pd.Series) -> pd.Series:
    codes, found = pd.factorize(series)
    values = [_meant(value) for value in found.tolist()]
    meant = pd.Series([*values, None], dtype=object).take(codes).infer_objects()
    return _like(series, meant)


def _meant(value: Any) -> Any:
    if not isinstance(value, Decimal):
        return None if (label := tidy_label(value)) == "" else label
    exponent = value.as_tuple().exponent
    whole = isinstance(exponent, int) and (exponent >= 0 or (abs(value) > 2**53 and not value % 1))
    return int(value) if whole else float(value)
