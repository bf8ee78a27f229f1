"""CSV and Parquet files."""

import contextlib
import itertools
import re
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv, parquet

from selectlik.errors import SelectlikError

#: These mean "missing" only among numbers. In a column of text, NA may be a region.
MISSING_NUMBERS = ("", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", ".")
_FORMULA = re.compile(r"\s*([=@]|[+-].*[(!|])")


def read_table(path: Path, *, text_columns: Collection[str] = ()) -> pd.DataFrame:
    """A CSV file's rows are labelled as a spreadsheet numbers them, with the header as row 1."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise SelectlikError(f"Cannot read {path}: the data must be a .csv or .parquet file.")
    try:
        if suffix == ".parquet":
            return parquet.read_table(path).to_pandas()
        with csv.open_csv(path) as reader:
            names = reader.schema.names
        options = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        table = csv.read_csv(path, convert_options=options)
    except (OSError, ValueError) as error:
        raise SelectlikError(f"Cannot read {path}: {error}") from None
    names = [name.strip() for name in names]
    columns = [
        _typed(compute.utf8_trim_whitespace(column), name in text_columns)
        for name, column in zip(names, table.columns, strict=True)
    ]
    frame = pa.table(columns, names=names).to_pandas()
    return frame.set_axis(pd.RangeIndex(2, len(frame) + 2))


def _typed(text: pa.ChunkedArray, keep_text: bool) -> pa.ChunkedArray:
    numbers = compute.if_else(compute.is_in(text, pa.array(MISSING_NUMBERS)), None, text)
    for kind in () if keep_text else (pa.int64(), pa.float64()):
        try:
            return numbers.cast(kind)
        except pa.ArrowInvalid:
            continue
    return text


def write_table(frame: pd.DataFrame, path: Path) -> None:
    if path.suffix == ".csv":
        _refuse_formulas(frame)
    with write_atomically(path) as draft:
        (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(draft, index=False)


def _refuse_formulas(frame: pd.DataFrame) -> None:
    """A spreadsheet would run such text, and escaping it would change the data."""
    columns = frame.select_dtypes(exclude=["number", "bool"]).items()
    for text in itertools.chain(frame.columns, *(column.unique() for _, column in columns)):
        if isinstance(text, str) and _FORMULA.match(text):
            raise SelectlikError(
                f"A spreadsheet would run {text!r} as a formula. Write Parquet, or change the text."
            )


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """A draft that replaces `path` once it is whole, so an interrupted write loses nothing."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            yield (draft := Path(folder, path.name))
            draft.replace(path)
    except OSError as error:
        raise SelectlikError(f"Cannot write {path}: {error}") from None
