"""pandas, polars and Arrow tables as one kind of frame, with every value intact."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from selectlik.errors import SelectlikError

# What a frame's `attrs` say about its columns.
#: A list of [code, column, sentence], for the `problems` of a fit that uses the column.
PROBLEMS = "selectlik_problems"
#: A list of [column, values, sentence]. A model may not use the column while it holds any of the
#: values or, if they are None, at all.
REFUSALS = "selectlik_refusals"
#: By column, the text of numbers that may not be decimals, such as 1.9 and 1.10.
SPELLINGS = "selectlik_spellings"
#: True for the data of a saved result, which were interpreted and checked when it was fitted.
AS_SAVED = "selectlik_as_saved"


def as_pandas(data: Any) -> pd.DataFrame:
    frame = converted(data) if hasattr(data, "to_pandas") else data
    if not isinstance(frame, pd.DataFrame):
        raise SelectlikError(
            f"The data must be a pandas, polars or Arrow table, not a {type(data).__name__}. Only "
            "fit, sample and sensitivity also take Files."
        )
    if not len(frame):
        raise SelectlikError("The data have no rows.")
    # Columns that the caller assigns later must not change a finished fit.
    frame = frame.copy(deep=False)
    if _is_polars(data):
        # Its unordered categories come in order of appearance, which must not pick the reference.
        for name, column in frame.select_dtypes("category").items():
            if not column.cat.ordered:
                frame[name] = column.cat.reorder_categories(sorted(column.cat.categories))
    return frame


def converted(table: Any, **options: Any) -> Any:
    """`to_pandas`, without its losses. `options` are Arrow's."""
    if not (isinstance(table, pa.Table | pa.RecordBatch) or _is_polars(table)):
        return table.to_pandas()
    if not _is_polars(table) and len(set(names := table.column_names)) < len(names):
        # Arrow chooses a column's type by its name.
        numbered = table.rename_columns(list(map(str, range(len(names))))).replace_schema_metadata()
        return converted(numbered, **options).set_axis(names, axis=1)
    if _is_polars(table):
        # Arrow has no integers of 128 bits.
        wide = (name for name, kind in table.schema.items() if str(kind).endswith("Int128"))
        table = table.cast(dict.fromkeys(wide, str))
    try:
        frame = table.to_pandas(types_mapper=_kept_in_arrow, **options)
    except ValueError, OverflowError:
        # Arrow has dates and times that Python's types cannot hold.
        frame = table.to_pandas(types_mapper=_kept_with_dates, **options)
    if isinstance(frame, pd.DataFrame):
        _restore_integers(frame, table)
    return frame


def _is_polars(data: Any) -> bool:
    return type(data).__module__.startswith("polars")


def _kept_in_arrow(kind: pa.DataType) -> pd.ArrowDtype | None:
    return pd.ArrowDtype(kind) if pa.types.is_nested(kind) else None


def _kept_with_dates(kind: pa.DataType) -> pd.ArrowDtype | None:
    dated = pa.types.is_date(kind) or pa.types.is_time(kind)
    return pd.ArrowDtype(kind) if dated else _kept_in_arrow(kind)


def _restore_integers(frame: pd.DataFrame, table: Any) -> None:
    """A missing value turns them into floats, which round those beyond 2**53."""
    names = table.columns if _is_polars(table) else table.column_names
    for place, (name, column) in enumerate(frame.items()):
        if column.dtype != np.float64 or name not in names:
            continue
        stored = pa.chunked_array(table[name])
        if pa.types.is_integer(stored.type):
            nullable = pd.UInt64Dtype() if stored.type == pa.uint64() else pd.Int64Dtype()
            frame.isetitem(place, nullable.__from_arrow__(stored))
