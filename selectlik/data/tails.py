"""The outermost values at each visit, which show a floor, a ceiling or a lack of variation.

A table of tails has the columns visit, group, value and people. The tails of joined tables are
those of the whole cohort, so it can be taken a piece at a time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

#: The distinct values that are kept at each end: the end itself, and its neighbours.
_KEPT = 17
#: A heap is compared with this many neighbours: few for whole scores, and more for measurements.
_NEIGHBOURS = (3, _KEPT - 1)
#: For a whole cohort, shared among its visits and ends.
_LEVEL = 0.01
#: A heap holds this many times its neighbours' mean, and this share of its visit's values.
_LEAST_RATIO, _LEAST_SHARE = 1.5, 0.005
_SAMPLE = 4096


class Pile(NamedTuple):
    """People who all have one value. `group` is None for the whole visit."""

    visit: int
    group: int | None
    value: float
    people: float


def tails_of(
    values: np.ndarray, cells: np.ndarray, group: np.ndarray | None, frequencies: np.ndarray | None
) -> np.ndarray:
    """Of the marked `cells` of a grid. `group` and `frequencies` are by participant."""
    members = [True] if group is None else [group == k for k in range(group.max() + 1)]
    rows = [np.zeros((0, 4))]
    for visit, (row, marked) in enumerate(zip(values, cells, strict=True)):
        for number, inside in enumerate(members):
            if (outer := _outer(row, marked & inside)).size:
                places, distinct = pd.factorize(row[outer] + 0.0)
                people = np.bincount(places, None if frequencies is None else frequencies[outer])
                kept = _both_ends(np.argsort(distinct))
                labels = np.tile([visit, number], (len(kept), 1))
                rows.append(np.column_stack([labels, distinct[kept], people[kept]]))
    return np.vstack(rows)


def _outer(row: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Places that include both tails, found without sorting a large cohort."""
    stride = 1 + len(row) // _SAMPLE
    sample = np.unique(row[::stride][marked[::stride]])
    if len(sample) > 2 * _KEPT:
        marked = marked & ((row <= sample[_KEPT - 1]) | (row >= sample[-_KEPT]))
    return np.flatnonzero(marked)


def _both_ends(items: np.ndarray) -> np.ndarray:
    return items if len(items) <= 2 * _KEPT else np.concatenate([items[:_KEPT], items[-_KEPT:]])


def merged(table: np.ndarray) -> np.ndarray:
    """The tails of a table in which values may repeat."""
    keys, places = np.unique(table[:, :3], axis=0, return_inverse=True)
    table = np.column_stack([keys, np.bincount(places, table[:, 3], len(keys))])
    return np.vstack([_both_ends(rows) for rows in _by_visit_and_group(table)] or [table])


def _by_visit_and_group(table: np.ndarray) -> list[np.ndarray]:
    changes = np.flatnonzero(np.diff(table[:, :2], axis=0).any(1)) + 1
    return np.split(table, changes) if len(table) else []


def _by_visit(table: np.ndarray) -> list[np.ndarray]:
    return _by_visit_and_group(merged(table * [1, 0, 1, 1]))


def heaps(table: np.ndarray, seen: np.ndarray, upper: bool, fewest: int = 2) -> Iterator[Pile]:
    """The visits with a heap at that end, and with at least the `fewest` distinct values.

    `seen` is the number of people at each visit.
    """
    visits = _by_visit(table)
    if len(np.unique(table[:, 2])) <= 2:
        return  # An outcome with two values is all ends.
    for rows in visits:
        rows = rows[::-1] if upper else rows
        visit, _, value, people = rows[0]
        material = len(rows) >= fewest and people >= _LEAST_SHARE * seen[int(visit)]
        if material and heap_p_value(rows[:, 3]) < _LEVEL / (2 * len(visits)):
            yield Pile(int(visit), None, value, people)


def heap_p_value(counts: np.ndarray) -> float:
    """Of the first count against the next ones, if the density does not rise towards that end.

    Given the number of ties among k + 1 distinct values, those at the end are then at most binomial
    with probability 1 / (k + 1). A value's first occurrence is not counted, since it only puts the
    value on the list. Counts that are rougher than Poisson's, from a preference for some digits or
    from frequency weights, are scaled down by their dispersion.
    """
    counts = counts[:_KEPT]
    ties, dispersion, smallest = np.maximum(counts - 1, 0), 1.0, 1.0
    if len(counts) == _KEPT:
        dispersion = max(np.mean(np.diff(counts[1:], 2) ** 2) / (6 * counts[1:].mean()), 1)
    for size in _NEIGHBOURS:
        if len(others := ties[1 : size + 1]) and counts[0] > _LEAST_RATIO * (others.mean() + 1):
            at_end, elsewhere = ties[0] / dispersion, others.sum() / dispersion
            smallest = min(smallest, special.betainc(at_end, elsewhere + 1, 1 / (len(others) + 1)))
    return float(len(_NEIGHBOURS) * smallest)


def constant(table: np.ndarray, seen: np.ndarray) -> Iterator[Pile]:
    """The visits, or else a visit's groups, in which too many people tie for it to be chance.

    The chance of a tie is at most the share of the commonest value, as other visits show it.
    """
    visits, groups = _by_visit(table), _by_visit_and_group(table)
    shares = [rows[:, 3].max() / seen[int(rows[0, 0])] for rows in visits if len(rows) > 1]
    tie = max(np.median(shares), 0.05) if shares else 0.5
    whole = {rows[0, 0] for rows in visits if len(rows) == 1}
    parts = [rows for rows in groups if rows[0, 0] not in whole]
    for rows in (*visits, *parts):
        visit, group, value, people = rows[0]
        if len(rows) == 1 and people > 1 and tie ** (people - 1) < _LEVEL / 10 / len(groups):
            yield Pile(int(visit), None if visit in whole else int(group), value, people)
