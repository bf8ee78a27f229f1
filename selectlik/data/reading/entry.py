"""`read`: choose the reader, name the columns, interpret the cells and lengthen the table."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from selectlik.data.reading.cells import Cells
from selectlik.data.reading.delimited import read_delimited
from selectlik.data.reading.parquet import read_parquet
from selectlik.data.reading.request import (
    Found,
    Request,
    codes_by_column,
    folded,
    listed,
    names_in,
)
from selectlik.data.reading.statistical import READERS, read_statistical
from selectlik.data.reading.wide import Sets, find_sets, lengthen, spelt_out, stacked
from selectlik.data.reading.workbooks import read_workbook
from selectlik.data.tables import PROBLEMS, REFUSALS, SPELLINGS, as_pandas
from selectlik.errors import SelectlikError, SelectlikWarning, listing, unknown
from selectlik.numerics.warning_filters import keeping_filters

_LAYOUT = ("header", "footer", "skip", "decimal", "thousands")
#: Each format's reader, and the options that only some formats have.
_FORMATS: dict[str, tuple[Callable[[Path, Request], Found], tuple[str, ...]]] = {
    **dict.fromkeys(
        (".csv", ".tsv", ".txt"), (read_delimited, (*_LAYOUT, "separator", "encoding"))
    ),
    **dict.fromkeys((".xlsx", ".xlsm"), (read_workbook, (*_LAYOUT, "sheet"))),
    ".parquet": (read_parquet, ()),
    **dict.fromkeys(READERS, (read_statistical, ("encoding",))),
}


@keeping_filters()
@keeping_filters()
def read(
    path: Any,
    *,
    id: str | None = None,
    visit: str | None = None,
    visits: Sequence | None = None,
    columns: Sequence[str] | str = (),
    wide: Mapping[str, Any] | None = None,
    missing: Mapping[str, Any] | Sequence | float = (),
    text: Sequence[str] | str = (),
    labels: bool = True,
    sheet: str | None = None,
    header: int | None = None,
    footer: int | None = None,
    skip: Sequence[int] | int = (),
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """A long table, from a CSV, TSV, xlsx, Parquet, SAS, Stata or SPSS file or from a frame.

    Its index is the row of the file. `attrs["missing"]` counts the cells that were read as missing,
    by column and by what they held, and `attrs["notes"]` says what else was done.

    Args:
        path: A file, a folder of Parquet files, or a pandas, polars or Arrow table.
        id: The column of participants, which stays text. A wide table without it gets 1, 2, ...
        visit: The column of visits, which `wide` makes. By default that is "visit".
        visits: The visits that the lists in `wide` stand for. By default they are 1, 2, ...
        columns: The columns that will be used. They are found in any letter case and get this
            spelling. The others stay as the file has them.
        wide: For each time-varying column, its wide columns: a pattern such as "y{visit}", a list,
            or a mapping from column to visit.
        missing: Codes for missing, such as [-999], or {"y": [-999], "*": ["ND"]} by column.
            {"y": []} says that every labelled code of y is a real value.
        text: Columns whose text is meant as it stands, even if it looks like numbers.
        labels: Whether a Stata or SPSS column whose values all have labels becomes a factor.
        sheet: The name of a workbook's sheet.
        header: The row of column names, counting from 1.
        footer: How many filled rows at the end are not data.
        skip: Other rows that are not data, such as a row of units.
        separator: The character between fields.
        decimal: The decimal mark, "." or ",".
        thousands: The mark between thousands.
        encoding: Of a text file that is not UTF-8, or a SAS, Stata or SPSS file that misstates it.
    """
    keys = names_in("id= or visit", [name for name in (id, visit) if name is not None])
    used, as_text = names_in("columns", columns), names_in("text", text)
    # Visits that are listed as text, such as "1.10", are matched as text.
    spelt = visit is not None and wide is None and visits is not None
    if spelt and all(isinstance(label, str) for label in listed(visits)):
        as_text = (*as_text, *keys[-1:])
    request = Request(
        selective=bool(used),
        columns=(*used, *(() if wide is None else spelt_out(wide))),
        text=(*as_text, *keys[: id is not None]),
        missing=codes_by_column(missing),
        keys=keys,
        labels=labels,
        sheet=sheet,
        header=header,
        footer=footer,
        skip=listed(skip),
        separator=separator,
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
    )
    found = _renamed(_open(path, request), request)
    sets = {} if wide is None else find_sets(wide, list(found.frame), visits)
    for name in (*names_in("text", text), *request.missing):
        if name not in (*found.frame, *sets, "*"):
            raise unknown("column in text= or missing=:", name, found.frame)
    cells = _cells(found, request, sets)
    frame, notes = cells.read(), [*found.notes, *cells.notes]
    if sets:
        frame, stacking = lengthen(frame, sets, id, visit or "visit")
        notes += stacking
    counts = {str(name): dict(+own) for name, own in cells.missing.items() if +own}
    frame.attrs = {"missing": counts, "notes": notes} | _findings(found, cells, sets)
    # Without columns=, most columns of a Parquet or statistical file will go unused.
    for _, _, sentence in cells.problems if found.typed_in or request.selective else ():
        warnings.warn(sentence, SelectlikWarning, stacklevel=3)
    return frame


def _findings(found: Found, cells: Cells, sets: Sets) -> dict[str, Any]:
    """What a model is to be told of the columns, including what an earlier reading found."""
    long_name, earlier = _long_names(sets), found.frame.attrs
    problems = [
        [code, long_name.get(name, name), sentence]
        for code, name, sentence in (*earlier.get(PROBLEMS, ()), *cells.problems)
    ]
    refusals = [
        [long_name.get(name, name), values, sentence]
        for name, values, sentence in (*earlier.get(REFUSALS, ()), *cells.refusals)
        if values is None or name not in cells.vouched
    ]
    findings = {
        PROBLEMS: list(map(list, dict.fromkeys(map(tuple, problems)))),
        REFUSALS: refusals,
        SPELLINGS: earlier.get(SPELLINGS, {}) | cells.spellings,
    }
    return {key: found for key, found in findings.items() if found}


def _long_names(sets: Sets) -> dict[str, str]:
    return {name: new for new, columns in sets.items() for name in columns.values()}


def _open(source: Any, request: Request) -> Found:
    if not isinstance(source, str | os.PathLike):
        _refuse_options(request, (), "a table in memory")
        return Found(as_pandas(source))
    path = Path(source)
    if (suffix := ".parquet" if path.is_dir() else path.suffix.lower()) not in _FORMATS:
        raise SelectlikError(f"Cannot read {path}: its name must end in {', '.join(_FORMATS)}.")
    reader, options = _FORMATS[suffix]
    _refuse_options(request, options, f"a {suffix} file")
    try:
        path.stat()
        found = reader(path, request)
    except MemoryError:
        raise
    except Exception as error:  # The libraries have no common error for a damaged file.
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise SelectlikError(f"Cannot read {path}: {reason}.") from error
    if not len(found.frame):
        raise SelectlikError(f"{path} has no rows of data.")
    return found


def _refuse_options(request: Request, allowed: Collection[str], kind: str) -> None:
    options = {name for _, own in _FORMATS.values() for name in own}.difference(allowed)
    if given := sorted(name for name in options if getattr(request, name) not in (None, ())):
        raise SelectlikError(f"{given[0]}= does not apply to {kind}. Leave it out.")


def _renamed(found: Found, request: Request) -> Found:
    """Columns get the request's spelling, unless one has it already, and distinct names."""
    names, spelling = list(found.frame.columns), dict[Any, str]()
    for name in (name for name in request.names if name not in names):
        alike = {own for own in names if folded(own) == folded(name)} - {*request.names, *spelling}
        if len(alike) > 1:
            raise SelectlikError(
                f"{name!r} could be any of the columns {listing(sorted(map(repr, alike)))}. "
                "Spell it as the file does."
            )
        spelling |= dict.fromkeys(alike, name)
    names = [spelling.get(name, name) for name in names]
    distinct = _distinct(names, request.names if request.selective else names)
    return replace(
        found,
        frame=found.frame.set_axis(distinct, axis=1),
        value_labels={spelling.get(name, name): own for name, own in found.value_labels.items()},
        stored_numbers={
            spelling.get(name, name): numbers for name, numbers in found.stored_numbers.items()
        },
        notes=[*found.notes, *(f"Column {old!r} is {new!r}." for old, new in spelling.items())],
    )


def _distinct(names: Iterable[str], used: Collection[str]) -> list[str]:
    seen, result = Counter[str](), []
    for name in names:
        seen[name] += 1
        if seen[name] > 1 and name in used:
            raise _repeated(name)
        result.append(name if seen[name] == 1 else f"{name} (repeat {seen[name] - 1})")
    return result


def _repeated(name: str) -> SelectlikError:
    return SelectlikError(f"The data have more than one column called {name!r}. Rename one.")


def _cells(found: Found, request: Request, sets: Sets) -> Cells:
    """What is said of a long column holds for the wide ones that make it."""
    long_name = _long_names(sets)
    for name in (name for name in long_name if f"{name} (repeat 1)" in found.frame):
        raise _repeated(name)
    codes = {
        name: tuple(
            code
            for key in (name, long_name.get(name), None if name in request.keys else "*")
            for code in request.missing.get(key or "", ())
        )
        for name in found.frame
    }
    text = (*request.text, *(name for name, new in long_name.items() if new in request.text))
    used = {*request.names, *stacked(sets)} if request.selective else set(found.frame)
    vouched = [
        name
        for name in found.frame
        if () in (request.missing.get(name), request.missing.get(long_name.get(name, "")))
    ]
    return Cells(found, replace(request, text=text), used, codes, vouched)
