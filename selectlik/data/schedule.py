"""The order of the visits."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from selectlik.errors import SelectlikError, listing

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ONE_NUMBER = re.compile(r"(\D*?)((?:(?<!\w)-)?\d+(?:\.\d+)?)(\D*)")


def order_visits(column: pd.Series, declared: Sequence | None) -> tuple[pd.Index, np.ndarray]:
    """The visits in order, and each row's place among them."""
    codes, found = pd.factorize(column)
    found = pd.Index(found.tolist())
    visits = _inferred(column, found) if declared is None else pd.Index(list(declared))
    places = visits.get_indexer(found)
    if (places < 0).any():
        rows = column.index[places[codes] < 0]
        raise SelectlikError(
            f"Column {column.name!r} holds {listing(map(repr, found[places < 0].tolist()))} "
            f"(rows {listing(rows, len(rows))}), which visits= does not list. "
            "Add the visit to visits=, or remove the rows."
        )
    return visits, codes if (places == np.arange(len(places))).all() else places[codes]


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
    raise SelectlikError(
        f"The labels in column {column.name!r} ({listing(map(repr, found), limit=12)}) do not show "
        "the order of the visits. List them in order with visits=[...]."
    )
