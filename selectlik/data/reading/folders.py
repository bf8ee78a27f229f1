"""The Parquet files of a folder, as Spark, Hive and Arrow lay them out."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from selectlik.errors import SelectlikError

#: A file's value of each partition column.
Partition = dict[str, pa.Scalar]
_NULL = "__HIVE_DEFAULT_PARTITION__"
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def parquet_files(given: Path) -> list[Path]:
    """Of a file, a folder or a pattern."""
    if not (found := sorted(set(_matches(given)))):
        raise SelectlikError(f"There is no Parquet file at {given}.")
    return found


def _matches(given: Path) -> Iterator[Path]:
    if given.is_file():
        yield given
    elif given.is_dir():
        _refuse_table_with_history(given)
        for path in given.rglob("*.parquet", case_sensitive=False):
            if path.is_file() and not any(map(_is_hidden, path.relative_to(given).parts)):
                yield path
    else:
        for path in map(Path, glob.glob(str(given), recursive=True)):
            # A hidden name that the pattern spells out is wanted.
            if not any(_is_hidden(part) and part not in given.parts for part in path.parts):
                yield from _matches(path)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _refuse_table_with_history(folder: Path) -> None:
    """Delta Lake keeps the files that it has replaced, so their rows would count twice."""
    if any(b'{"remove":' in log.read_bytes() for log in folder.glob("_delta_log/*.json")):
        raise SelectlikError(
            f"{folder} is a Delta table that may still hold files it has replaced. Export its "
            "present rows to plain Parquet files."
        )


def partitions(paths: Sequence[Path]) -> list[Partition]:
    """The columns in folder names such as arm=A. One whose values are all numbers holds numbers."""
    texts = [
        {
            unquote(name): None if value == _NULL else unquote(value)
            for name, equals, value in (part.partition("=") for part in path.parent.parts)
            if name and equals
        }
        for path in paths
    ]
    result: list[Partition] = [{} for _ in paths]
    for name in dict.fromkeys(name for text in texts for name in text):
        values = _typed([text.get(name) for text in texts])
        for partition, text, value in zip(result, texts, values, strict=True):
            if name in text:
                partition[name] = value
    return result


def _typed(values: list[str | None]) -> pa.Array:
    text, filled = pa.array(values, pa.string()), {value for value in values if value is not None}
    if filled and filled <= {"true", "false"}:
        return text.cast(pa.bool_())
    # A number would not keep 007, or tell 1.10 from 1.1.
    if all(_NUMBER.fullmatch(value) and not re.search(r"\.\d+0$", value) for value in filled):
        return text.cast(pa.float64() if any("." in value for value in filled) else pa.int64())
    return text
