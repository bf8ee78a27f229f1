"""One Parquet file, whole or in batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from selectlik.data.reading.arrow import joined
from selectlik.data.reading.request import Found, Request
from selectlik.errors import SelectlikError, listing


@dataclass(frozen=True)
class File:
    path: Path
    rows: int
    columns: tuple[str, ...]
    #: Its size and the time of its last change.
    stamp: tuple[int, int]

    @classmethod
    def at(cls, path: Path) -> File:
        try:
            metadata, status = parquet.read_metadata(path), path.stat()
        except (OSError, pa.ArrowException) as error:
            raise SelectlikError(f"Cannot read {path} as Parquet: {error}") from None
        names = tuple(metadata.schema.to_arrow_schema().names)
        return cls(path.absolute(), metadata.num_rows, names, (status.st_size, status.st_mtime_ns))

    def batches(self, columns: list[str], size: int) -> Iterator[pa.Table]:
        if File.at(self.path) != self:
            raise SelectlikError(f"{self.path} has changed since the fit began. Fit again.")
        if lacking := [name for name in columns if name not in self.columns]:
            raise SelectlikError(f"{self.path} lacks {listing(map(repr, lacking))}.")
        try:
            with parquet.ParquetFile(self.path) as file:
                for batch in file.iter_batches(size, columns=columns):
                    yield pa.table(batch).replace_schema_metadata()
        except (OSError, pa.ArrowException) as error:
            raise SelectlikError(f"Cannot read {self.path}: {error}") from None


def read_parquet(path: Path, _: Request) -> Found:
    """Without pandas' own metadata, an index that was saved comes back as columns."""
    return Found(joined([parquet.read_table(path)]).to_pandas(ignore_metadata=True))
