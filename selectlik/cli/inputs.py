"""The [data] section: the arguments of `read`, and an account of what was read."""

import glob
import hashlib
import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from selectlik.cli.sections import arguments
from selectlik.data.parquet_files import Files
from selectlik.data.reading import read
from selectlik.data.reading.folders import parquet_files
from selectlik.data.reading.parquet import File
from selectlik.data.reading.request import codes_by_column
from selectlik.data.tables import PROBLEMS
from selectlik.engine.hosts import host_count, together
from selectlik.errors import SelectlikError, listing
from selectlik.model import SelectionModel

_CUTTING = ("piece_rows", "pilot", "own")
#: A Parquet file with more rows would take over 4 GB if it were read whole.
_MOST_WHOLE = 24_000_000
#: The keys of a config whose values are not about columns.
_NO_COLUMNS = ("data", "family", "mechanism", "link", "covariance", "simulate", "priors", "visits")
#: A quoted name, or a word that is not a function, a keyword or part of some quoted text.
_VARIABLE = re.compile(
    r"""`([^`]*)`|'[^']*'|"[^"]*"|(?<![\w.])([^\W\d][\w.]*+)(?!\s*(?:\(|=[^=]))"""
)


@dataclass(frozen=True, eq=False)
class Input:
    frame: pd.DataFrame
    name: str
    sha256: str
    missing: dict[str, dict[str, int]]
    notes: list[str]
    warnings: list[str]

    @property
    def missing_cells(self) -> int:
        return sum(count for own in self.missing.values() for count in own.values())

    def account(self) -> str:
        columns = (
            f"\n  {name}: {listing((f'{n:,} {code}' for code, n in own.items()), limit=12)}"
            for name, own in self.missing.items()
        )
        counted = f"Cells read as missing: {self.missing_cells:,}{''.join(columns)}"
        return "\n".join([f"Read {len(self.frame):,} rows from {self.name}.", *self.notes, counted])

    def record(self) -> dict[str, Any]:
        names = ("name", "sha256", "missing_cells", "missing", "notes", "warnings")
        return {"rows": len(self.frame)} | {name: getattr(self, name) for name in names}


@dataclass(frozen=True, eq=False)
class InputInPieces:
    """No process reads the others' files, so the hash is of their names, sizes and times."""

    frame: Files
    name: str
    sha256: str
    warnings = ()

    def account(self) -> str:
        return (
            f"Reading {self.name} in pieces. Its hash covers only the files' names, sizes and "
            "times of change."
        )

    def record(self) -> dict[str, Any]:
        return {"name": self.name, "sha256": self.sha256}


def data_section(table: Any, folder: Path) -> tuple[Path | None, dict[str, Any]]:
    """The path, which is relative to the config's folder, and the other arguments."""
    given = {"path": None} | table if isinstance(table, dict) else table
    cutting = {key: given.pop(key) for key in _CUTTING if isinstance(given, dict) and key in given}
    options = arguments(read, given, "[data]", {"id", "visit", "visits", "columns"}, _CUTTING)
    options |= arguments(Files, cutting, "[data]", {"paths"})
    if not isinstance(path := options.pop("path"), str | None):
        raise SelectlikError(f"In [data], path = {path!r} must be the name of a file, in quotes.")
    return None if path is None else folder / os.path.expanduser(path), options


def load(
    path: Path, options: dict[str, Any], model: SelectionModel, config: str, may_cut: bool
) -> Input | InputInPieces:
    cutting = {key: options[key] for key in (*_CUTTING, "missing") if key in options}
    several = path.is_dir() or (glob.has_magic(str(path)) and not path.exists())
    if several and not may_cut and not path.is_dir():
        raise SelectlikError(
            f"This command takes one file or folder, and {path} stands for several."
        )
    if may_cut and (several or host_count() > 1 or cutting.keys() & _CUTTING or _is_long(path)):
        if others := [key for key in options if key not in cutting]:
            raise SelectlikError(
                f"{listing(others)} in [data] does not apply to Parquet in pieces."
            )
        files = Files(path, **cutting)
        statuses = [(file.name, file.stat()) for file in together(files.listed)]
        sizes = str([(name, status.st_size, status.st_mtime_ns) for name, status in statuses])
        return InputInPieces(files, path.name, hashlib.sha256(sizes.encode()).hexdigest())
    return _whole(path, {k: v for k, v in options.items() if k not in _CUTTING}, model, config)


def _is_long(path: Path) -> bool:
    return path.suffix.lower() == ".parquet" and path.is_file() and File.at(path).rows > _MOST_WHOLE


def _whole(path: Path, options: dict[str, Any], model: SelectionModel, config: str) -> Input:
    if "wide" in options and model.visit is None:
        raise SelectlikError("wide in [data] needs id and visit at the top of the config.")
    columns = list(
        dict.fromkeys([model.outcome.variable.variables[0], *_named(tomllib.loads(config))])
    )
    if model.real_values:
        # Their labelled codes are real too, unless the config declares some.
        codes = codes_by_column(options.get("missing", ()))
        options = options | {"missing": dict.fromkeys(model.real_values, ()) | codes}
    frame = read(
        path, id=model.id, visit=model.visit, visits=model.visits, columns=columns, **options
    )
    missing, notes = frame.attrs.pop("missing"), frame.attrs.pop("notes")
    warned = [sentence for _, _, sentence in frame.attrs.get(PROBLEMS, ())]
    return Input(frame, path.name, _sha256(path), missing, notes, warned)


def _sha256(path: Path) -> str:
    """A folder's is that of its files' names and hashes."""
    if path.is_dir():
        files = [(file.relative_to(path).as_posix(), _sha256(file)) for file in parquet_files(path)]
        return hashlib.sha256(str(files).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _named(value: Any, key: str = "") -> Iterator[str]:
    """Whatever in a config may name a column. One that names none does no harm."""
    if isinstance(value, dict):
        yield from value if key == "at" else ()
        for name in (name for name in value if name not in _NO_COLUMNS):
            yield from _named(value[name], name)
    elif isinstance(value, list):
        for each in value:
            yield from _named(each, key)
    elif isinstance(value, str) and key in ("formula", "random"):
        yield from filter(None, map("".join, _VARIABLE.findall(value)))
        yield from (name for _, name in re.findall(r"""\bQ\(\s*(['"])(.*?)\1""", value))
        yield from re.findall(r"initial\s*=\s*([^\W\d][\w.]*)", value)
    elif isinstance(value, str):
        yield value
