"""Parquet files, whole or in batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from selectlik.data.meaning import decimals_as_numbers
from selectlik.data.reading.arrow import as_categories, joined
from selectlik.data.reading.folders import Partition, parquet_files, partitions
from selectlik.data.reading.request import Found, Request
from selectlik.data.tables import converted
from selectlik.errors import SelectlikError, listing


@dataclass(frozen=True)
class File:
    path: Path
    rows: int
    columns: tuple[str, ...]
    #: Its size and the time of its last change.
    stamp: tuple[int, int]
    #: The columns that only the names of its folders give.
    partition: Partition

    @classmethod
    def at(cls, path: Path, partition: Partition | None = None) -> File:
        try:
            metadata, status = parquet.read_metadata(path), path.stat()
        except (OSError, pa.ArrowException) as error:
            raise SelectlikError(f"Cannot read {path} as Parquet: {error}") from None
        names = metadata.schema.to_arrow_schema().names
        partition = {name: value for name, value in (partition or {}).items() if name not in names}
        stamp = status.st_size, status.st_mtime_ns
        return cls(path.absolute(), metadata.num_rows, (*names, *partition), stamp, partition)

    def batches(self, columns: list[str], size: int) -> Iterator[pa.Table]:
        if File.at(self.path).stamp != self.stamp:
            raise SelectlikError(f"{self.path} has changed since the fit began. Fit again.")
        self.require(columns)
        stored = [name for name in columns if name not in self.partition]
        try:
            with parquet.ParquetFile(self.path) as file:
                for batch in file.iter_batches(size, columns=stored):
                    table = self._completed(pa.table(batch), file.schema_arrow).select(columns)
                    yield _without_decimals(table, columns).replace_schema_metadata()
        except (OSError, pa.ArrowException) as error:
            raise SelectlikError(f"Cannot read {self.path}: {error}") from None

    def whole(self) -> pa.Table:
        with parquet.ParquetFile(self.path) as file:
            return self._completed(file.read(), file.schema_arrow)

    def require(self, columns: list[str]) -> None:
        if lacking := [name for name in columns if name not in self.columns]:
            raise SelectlikError(f"{self.path} lacks {listing(map(repr, lacking))}.")
        for name in (name for name in columns if self.columns.count(name) > 1):
            raise SelectlikError(f"{self.path} has more than one column called {name!r}.")

    def _completed(self, table: pa.Table, schema: pa.Schema) -> pa.Table:
        """Parquet gives categories back only if they are text, and numbered sites are no slope."""
        for column in (schema.pandas_metadata or {}).get("columns", ()):
            place = table.schema.get_field_index(column.get("field_name") or "")
            categorical = column.get("pandas_type") == "categorical" and place >= 0
            if categorical and pa.types.is_primitive(table[place].type):
                categories = as_categories(table[place], table[place])
                table = table.set_column(place, table.field(place).name, categories)
        for name, value in self.partition.items():
            table = table.append_column(name, pa.repeat(value, len(table)))
        return table


def _without_decimals(table: pa.Table, names: list[str]) -> pa.Table:
    """Arrow turns them into numbers far faster than Python would."""
    for place, field in enumerate(table.schema):
        if field.name in names and pa.types.is_decimal(field.type):
            table = table.set_column(place, field.name, decimals_as_numbers(table[place]))
    return table


def read_parquet(path: Path, request: Request) -> Found:
    """A file or a folder. An index that pandas saved comes back as columns."""
    paths = parquet_files(path)
    named = partitions([file.relative_to(path) for file in paths])
    files = [File.at(*pair) for pair in zip(paths, named, strict=True)]
    files = [file for file in files if file.rows] or files[:1]
    names = list(dict.fromkeys(name for file in files for name in file.columns))
    used = list(filter(request.uses, names))
    for file in files if len(files) > 1 else ():
        file.require(used)
    table = joined(_unused_alike([file.whole() for file in files], used))
    return Found(converted(_without_decimals(table, used), ignore_metadata=True))


def _unused_alike(tables: list[pa.Table], used: list[str]) -> list[pa.Table]:
    """An unused column on whose type the files disagree becomes text."""
    for name in {name for table in tables[1:] for name in table.column_names}.difference(used):
        fields = [table.field(name) for table in tables if name in table.column_names]
        try:
            pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive")
        except pa.ArrowException:
            tables = [_as_text(table, name) for table in tables]
    return tables


def _as_text(table: pa.Table, name: str) -> pa.Table:
    if (place := table.schema.get_field_index(name)) < 0:
        return table
    cells = [None if cell is None else str(cell) for cell in table[name].to_pylist()]
    return table.set_column(place, name, pa.array(cells, pa.string()))
