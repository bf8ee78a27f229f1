"""A cohort in Parquet files, read a piece at a time and each file by one process."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from selectlik.data.reading import read
from selectlik.data.reading.arrow import joined
from selectlik.data.reading.folders import parquet_files, partitions
from selectlik.data.reading.parquet import File
from selectlik.data.reading.request import codes_by_column
from selectlik.engine import hosts
from selectlik.errors import SelectlikError, require_positive

PIECE_ROWS = 8_000_000
_BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class Files:
    """Parquet files that together hold a long table, in which each participant's rows are adjacent.

    Args:
        paths: A file, a folder, a pattern such as `"cohort/*.parquet"`, or a list of those. Names
            that begin with "_" or "." are skipped, and a folder named like `arm=A` gives a column.
        piece_rows: About how many rows are prepared at once.
        pilot: How many participants are sampled to set the model up.
        missing: Codes for missing, as for `read`.
        own: In a job of several processes, whether `paths` are this one's alone. Otherwise all
            must name the same files, which are then shared out.
    """

    paths: str | os.PathLike | Sequence[str | os.PathLike]
    _: KW_ONLY
    piece_rows: int = PIECE_ROWS
    pilot: int = 20_000
    missing: Mapping[str, Any] | Sequence | float = ()
    own: bool = False

    def __post_init__(self) -> None:
        require_positive(piece_rows=self.piece_rows, pilot=self.pilot)
        if not all(isinstance(each, str | os.PathLike) for each in self._given):
            raise SelectlikError(f"Files takes a path or a list of paths, not {self.paths!r}.")

    @property
    def _given(self) -> Sequence[Any]:
        return self.paths if isinstance(self.paths, list | tuple) else [self.paths]

    def listed(self) -> list[Path]:
        found = [path for given in self._given for path in parquet_files(Path(given))]
        if len({each.resolve() for each in found}) < max(len(found), 1):
            raise SelectlikError("List each file once, and at least one.")
        return found


@dataclass(frozen=True)
class Piece:
    """Whole participants. Rows are numbered from the top of the first of its `paths`."""

    table: pa.Table
    paths: list[Path]
    first_row: int


@dataclass(frozen=True)
class Share:
    """This process's files, and the columns of them that a model uses."""

    files: tuple[File, ...]
    columns: list[str]
    source: Files
    id_column: str | None
    visit_column: str | None

    @classmethod
    def of(cls, source: Files, choose: Callable[[list[str]], list[str]], *keys: Any) -> Share:
        """`keys` are the id's and the visit's columns."""
        paths = hosts.together(source.listed)
        named = dict(zip(paths, partitions(paths), strict=True))
        sizes = np.array([each.stat().st_size for each in paths])
        if not source.own:
            names = np.array([each.name for each in paths])
            if len(set(hosts.gather_bytes(names.tobytes() + sizes.tobytes()))) > 1:
                raise SelectlikError(
                    "The processes see different files. If each names its own, pass own=True."
                )
            middles = (sizes.cumsum() - sizes / 2) / max(int(sizes.sum()), 1)
            owners = (middles * hosts.host_count()).astype(int).clip(max=hosts.host_count() - 1)
            paths = [paths[k] for k in np.flatnonzero(owners == hosts.host_number())]
        files = hosts.together(lambda: tuple(File.at(path, named[path]) for path in paths))
        stamps = [
            np.array([f"{file.path.name} {file.stamp} {file.partition}" for file in files], str)
        ]
        if (
            any(np.isin(a, b).any() for a, b in combinations(hosts.gather_arrays(stamps), 2))
            and source.own
        ):
            raise SelectlikError("Two processes name the same file. Leave out own=True.")
        own = np.array([name for each in files for name in each.columns], str)
        columns = list(dict.fromkeys(np.concatenate(hosts.gather_arrays([own])).tolist()))
        coded = [name for name in codes_by_column(source.missing) if name in columns]
        # If the model knows no column, reading them all lets the usual error list them.
        return cls(files, list(dict.fromkeys(choose(columns) + coded)) or columns, source, *keys)

    @property
    def rows(self) -> int:
        return sum(each.rows for each in self.files)

    def pieces(self) -> Iterator[Piece]:
        """Each is read while the one before it is in use."""
        unread = self._cut()
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, unread, None)
            while (piece := coming.result()) is not None:
                coming = reader.submit(next, unread, None)
                yield replace(piece, table=self._blanked(piece.table))

    def _cut(self) -> Iterator[Piece]:
        """Into pieces of nearly equal size, so that they share their compiled programs."""
        target = self.rows / max(-(-self.rows // self.source.piece_rows), 1)
        starts = np.cumsum([0, *(each.rows for each in self.files)])
        size = min(_BATCH_ROWS, self.source.piece_rows)
        held, done, taken = list[pa.Table](), 0, 0

        def piece(table: pa.Table) -> Piece:
            first, last = np.searchsorted(starts, [done, done + len(table) - 1], "right") - 1
            paths = [each.path for each in self.files[first : last + 1]]
            return Piece(table, paths, int(done - starts[first]))

        filled = (file for file in self.files if file.rows)
        for batch in (batch for file in filled for batch in file.batches(self.columns, size)):
            held.append(batch)
            taken += len(batch)
            while taken - done > target and self.rows - done > 1.5 * target:
                table = joined(held)
                if (cut := self._next_participant(table, int(target))) is None:
                    break
                yield piece(table[:cut])
                held, done = [table[cut:]], done + cut
        if taken > done:
            yield piece(joined(held))

    def _blanked(self, table: pa.Table) -> pa.Table:
        if not any(codes_by_column(self.source.missing).values()):
            return table
        frame = read(table, id=self.id_column, visit=self.visit_column, missing=self.source.missing)
        frame.attrs = {}
        return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()

    def _next_participant(self, table: pa.Table, row: int) -> int | None:
        """The first row from that one on whose id is not that of the row before."""
        if self.id_column not in table.column_names:
            return row
        ids = table[self.id_column][row - 1 :]
        if pa.types.is_dictionary(ids.type):
            ids = ids.cast(ids.type.value_type)
        if pa.types.is_string(ids.type) or pa.types.is_large_string(ids.type):
            ids = compute.utf8_trim_whitespace(ids)
        change = compute.index(compute.not_equal(ids, ids[0]), True).as_py()
        return None if change < 0 else row - 1 + change
