"""What `read` was asked for, and what the reader of a format gives back."""

import importlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import pandas as pd

from selectlik.errors import SelectlikError, is_number, require_positive, unknown

SPACES = " \u00a0\u202f\u2009"
APOSTROPHES = "'\u2019"
OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True, eq=False)
class Found:
    """A table before its cells are interpreted."""

    frame: pd.DataFrame
    #: Whether its text was typed into cells, and so may stand for numbers.
    typed_in: bool = False
    #: What the format says about the decimal mark of 1.234, if the numbers do not say.
    usual_decimal: str | None = "."
    value_labels: Mapping[str, Mapping] = field(default_factory=dict)
    notes: Sequence[str] = ()
    #: For a workbook's columns that mix numbers and text, the numbers.
    stored_numbers: Mapping[str, pd.Series] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `read`, checked."""

    columns: tuple[str, ...]
    #: Whether the columns that it does not name go unused.
    selective: bool
    text: tuple[str, ...]
    missing: Mapping[str, tuple]
    #: The columns that codes for the whole table pass over, since 999 may well be an id.
    keys: tuple[str, ...]
    labels: bool
    sheet: str | None
    header: int | None
    footer: int | None
    skip: tuple[int, ...]
    separator: str | None
    decimal: str | None
    thousands: str | None
    encoding: str | None

    def __post_init__(self) -> None:
        if self.header is not None:
            require_positive(header=self.header)
        if self.footer not in (None, 0):
            require_positive(footer=self.footer)
        if not all(isinstance(row, Integral) for row in self.skip):
            raise SelectlikError(f"skip= takes row numbers, not {list(self.skip)}.")
        if self.separator is not None and not _is_separator(self.separator):
            raise SelectlikError(f"separator= takes one character, not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise unknown("decimal mark", self.decimal, ["'.'", "','"])
        if self.thousands not in (None, *".,", *SPACES, *APOSTROPHES):
            raise unknown("thousands mark", self.thousands, map(repr, "., '"))
        if self.decimal is not None and self.decimal == self.thousands:
            raise SelectlikError("decimal= and thousands= must be different marks.")

    @property
    def decimal_mark(self) -> str | None:
        return self.decimal or OTHER_MARK.get(self.thousands or "")

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Every column that the request spells."""
        by_column = (name for name in self.missing if name != "*")
        return tuple(dict.fromkeys((*self.keys, *self.columns, *self.text, *by_column)))

    def uses(self, name: object) -> bool:
        return not self.selective or self.count_named([name]) > 0

    def count_named(self, cells: Iterable[object]) -> int:
        return len({folded(each) for each in cells} & {folded(name) for name in self.names})


def _is_separator(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n'


def tidy(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().strip("\ufeff")


def folded(name: object) -> str:
    return tidy(name).casefold()


def listed(values: object) -> tuple:
    """An option that takes a list, which may be empty, or just one value."""
    many = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(values) if many else (values,)  # type: ignore[arg-type]


def names_in(option: str, values: object) -> tuple[str, ...]:
    if not all(isinstance(name, str) for name in listed(values)):
        raise SelectlikError(f"{option}= takes names of columns, not {values!r}.")
    return listed(values)


def codes_by_column(missing: object) -> dict[str, tuple]:
    """The name "*" stands for every column."""
    given = missing if isinstance(missing, Mapping) else {"*": missing}
    codes = {name: listed(given[name]) for name in names_in("missing", given)}
    if not all(is_number(code) or isinstance(code, str) for own in codes.values() for code in own):
        raise SelectlikError(
            f"missing= takes numbers and text, in a list or by column, not {missing!r}."
        )
    return codes


def optional(package: str, extra: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise SelectlikError(
            f"This kind of file needs {package}. Install it with: pip install 'selectlik[{extra}]'"
        ) from None
