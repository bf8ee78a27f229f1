"""The order of the visits."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from selectlik.data.meaning import tidy_label
from selectlik.errors import SelectlikError, listing

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ONE_NUMBER = re.compile(r"(\D*?)((?:(?<!\w)-)?\d+(?:\.\d+)?)(\D*)")
#: Labels that count down to an event, or whose dash may be a minus sign.
_BACKWARDS = re.compile(
    r"(?<![a-z])(before|ago|prior|minus|earlier|remaining|to go)(?![a-z])|[\u2212\u2013]\d", re.I
)
_MONTH_AND_YEAR = re.compile(r"(0?[1-9]|1[0-2])\.(19[5-9]|20[0-9])\d")
_PART_OF_A_DATE = re.compile(r"(0?[1-9]|[12]\d|3[01])\.\d\d")
#: More distinct numbers than this are measurements, and not the labels of a schedule.
MOST_LABELS = 200


def order_visits(column: pd.Series, declared: Sequence | None) -> tuple[pd.Index, np.ndarray]:
    """The visits in order, and each row's place among them."""
    codes, found = pd.factorize(column)
    found = pd.Index(found.tolist())
    visits = _inferred(column, found) if declared is None else _declared(declared, found)
    places = visits.get_indexer(found)
    if (places < 0).any():
        rows = column.index[places[codes] < 0]
        raise SelectlikError(
            f"Column {column.name!r} holds {listing(map(repr, found[places < 0].tolist()))} "
            f"(rows {listing(rows, len(rows))}), which visits= does not list. "
            "Add the visit to visits=, or remove the rows."
        )
    return visits, codes if (places == np.arange(len(places))).all() else places[codes]


def _declared(declared: Sequence, found: pd.Index) -> pd.Index:
    """Written as the column writes them, since its labels have lost any spaces around them."""
    visits = pd.Index([label if label in found else tidy_label(label) for label in declared])
    if not visits.is_unique:
        raise SelectlikError(f"visits= lists a visit twice: {listing(map(repr, declared))}.")
    return visits


def _inferred(column: pd.Series, found: pd.Index) -> pd.Index:
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        # An unused category between used ones is a visit that nobody attended.
        places = column.dtype.categories.get_indexer(found)
        return column.dtype.categories[places.min() : places.max() + 1]
    if len(found) == 1 or found.inferred_type not in ("string", "mixed", "mixed-integer"):
        return found.sort_values()
    if all(_ISO_DATE.fullmatch(str(label)) for label in found):
        return found.sort_values()
    parts = [match for label in found if (match := _ONE_NUMBER.fullmatch(str(label)))]
    numbers = [float(part[2]) for part in parts]
    # In "Day-14" the dash may be a hyphen or a minus sign.
    templates = {(part[1], part[3]) for part in parts if not part[1].endswith("-")}
    if (
        len(set(numbers)) == len(found)
        and len(templates) == 1
        and all(part[1] == parts[0][1] for part in parts)
    ):
        return found[np.argsort(numbers)]
    raise _unordered(column.name, found.tolist())


def _unordered(name: object, labels: list) -> SelectlikError:
    return SelectlikError(
        f"The labels in column {name!r} ({listing(map(repr, labels), limit=12)}) do not show "
        "the order of the visits. List them in order with visits=[...]."
    )


def refuse_unclear_order(name: str, visits: pd.Index, spellings: Sequence[str] | None) -> None:
    """Visits that were put in order by a number which may not be what it seems.

    `spellings` are how a file wrote visits that were read as decimals.
    """
    if len(visits) < 2 or len(visits) > MOST_LABELS:
        return
    labels = visits.tolist()
    if visits.inferred_type == "floating":
        if spellings and set(map(float, spellings)) >= set(labels):
            raise SelectlikError(
                f"{_unordered(name, list(spellings))} As text they keep their zeros."
            )
        # As a number, 11.2020 has lost its last zero.
        dated = [f"{label:.4f}" for label in labels]
        if list(map(float, dated)) == labels and _runs_across_years(dated):
            raise _unordered(name, labels)
        return
    parts = [_ONE_NUMBER.fullmatch(label) for label in labels if isinstance(label, str)]
    numbers = [part[2] for part in parts if part]
    if len(numbers) == len(labels) and (
        _BACKWARDS.search(labels[0]) or may_not_be_decimals(numbers, labels=True)
    ):
        raise _unordered(name, labels)


def may_not_be_decimals(numbers: Sequence[str], labels: bool) -> bool:
    """Whether they come in another order as versions (1.9, 1.10) or as dates (12.2020, 01.2021).

    Unless they are known to be `labels`, it takes a zero that a decimal would not have.
    """
    if not all(re.fullmatch(r"\d+(\.\d+)?", number) for number in numbers):
        return False
    if _runs_across_years(numbers):
        return True
    pairs = [number.partition(".")[::2] for number in sorted(numbers, key=float)]
    versions = [(int(whole), int(fraction or 0)) for whole, fraction in pairs]
    # Eighths are how times are written: nobody numbers visits 0.5, 0.25 and 0.125.
    eighths = all(float(number) % 0.125 == 0 for number in numbers)
    padded = any(len(fraction) > 1 and fraction.endswith("0") for _, fraction in pairs)
    if (padded or labels) and not eighths and versions != sorted(versions):
        return True
    dated = all(map(_PART_OF_A_DATE.fullmatch, numbers)) and not eighths
    led_by_zero = any(whole.startswith("0") for whole, _ in pairs)
    return dated and (led_by_zero or labels) and not _rises([second for _, second in versions])


def _runs_across_years(numbers: Sequence[str]) -> bool:
    return all(map(_MONTH_AND_YEAR.fullmatch, numbers)) and not _rises(
        [int(number[-4:]) for number in sorted(numbers, key=float)]
    )


def _rises(values: list[int]) -> bool:
    return values == sorted(values)
