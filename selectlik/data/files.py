"""Writing files, whole or not at all."""

import contextlib
import itertools
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from selectlik.data.meaning import is_nested
from selectlik.errors import SelectlikError

_FORMULA = re.compile(r"\s*([=@]|[+-].*[(!|])")
#: What `read` adds to a name that an earlier column has.
_REPEAT = re.compile(r" \(repeat \d+\)$")


def write_tables(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """One after another in one file, holding only one in memory."""
    with write_atomically(path) as draft, contextlib.ExitStack() as stack:
        for k, frame in enumerate(frames):
            if path.suffix == ".csv":
                _refuse_formulas(text := _for_csv(frame))
                text.to_csv(draft, index=False, header=k == 0, mode="a")
                continue
            table = _for_parquet(frame)
            if k == 0:
                writer = stack.enter_context(parquet.ParquetWriter(draft, table.schema))
            writer.write_table(table)


def _for_csv(frame: pd.DataFrame) -> pd.DataFrame:
    """With lists and records as JSON, and repeated names as the input had them."""
    frame = frame.copy(deep=False)
    for name, column in frame.items():
        if is_nested(column):
            cells = pa.array(column, from_pandas=True).to_pylist()
            frame[name] = [
                None if cell is None else json.dumps(cell, ensure_ascii=False, default=str)
                for cell in cells
            ]
        elif isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "MO":
            # Arrow can write a date that Python cannot hold.
            frame[name] = pa.array(column).cast(pa.string()).to_pylist()
    stems = {name: _REPEAT.sub("", str(name)) for name in frame}
    return frame.rename(columns={name: stem for name, stem in stems.items() if stem in frame})


def _for_parquet(frame: pd.DataFrame) -> pa.Table:
    """pandas cannot open a file whose metadata name one of Arrow's nested types."""
    frame = frame.copy(deep=False)
    frame.attrs = {}
    table = pa.Table.from_pandas(frame, preserve_index=False)
    about = table.schema.pandas_metadata
    for column in about["columns"]:
        if column["numpy_type"].endswith("[pyarrow]"):
            column["numpy_type"] = "object"
    return table.replace_schema_metadata({"pandas": json.dumps(about)})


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
    except (OSError, UnicodeError) as error:
        raise SelectlikError(f"Cannot write {path}: {error}") from None
