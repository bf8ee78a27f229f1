"""Values that look like codes for missing, and that nobody declared.

A usual code at either end of a column is judged by how unlikely it is that real values would leave
such a gap and then land on it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from selectlik.data.panel import Panel
from selectlik.data.tails import heap_p_value
from selectlik.errors import SelectlikError, listing

MISSING_WORDS = (
    ".",
    *(
        spelling
        for word in ("NA", "N/A", "#N/A", "<NA>", "N.A.", "NaN", "NULL", "MISSING")
        for spelling in dict.fromkeys((word, word.upper(), word.lower(), word.capitalize()))
    ),
)
_REPEATED_DIGITS = [
    int(first * length + last)
    for length in range(1, 9)
    for first, last in ("99", "98", "97", "96", "88", "77")
]
_LONG = np.array([*_REPEATED_DIGITS, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99])
_NINES = 10 ** np.arange(2, 10) - 1
#: These are codes only past a short scale, such as 1 to 5.
_DIGITS = np.array([7, 8, 9])
_USUAL = np.concatenate([_LONG, -_LONG, -np.arange(1, 10), _DIGITS])
#: A code is certain, or possible, if real values would look like it less often than this.
_CERTAIN, _POSSIBLE = 5e-4, 5e-3
#: How many of the outermost values show how fast a tail falls.
_TAIL = 10
#: So many values show a column's range.
_ENOUGH = 30
#: One of a covariate's few levels that is commoner than this may be by design, as a dose of 8 is.
_RARE = 0.1


class UndeclaredCode(SelectlikError):
    """A code for missing in a cell that is needed."""


class Codes(NamedTuple):
    """The certain ones are refused, and the possible ones are a problem of the result."""

    certain: tuple = ()
    possible: tuple = ()


def is_usual_code(values: np.ndarray) -> np.ndarray:
    # In single precision, so that a code such as 99.9 is found however it was stored.
    return np.isin(values.clip(-1e30, 1e30).astype("f4"), _USUAL.astype("f4"))


def is_code_label(labels: pd.Index) -> np.ndarray:
    """For a factor's levels, whether each is a word or a number that may stand for missing."""
    numbers = pd.to_numeric(labels.astype(object), errors="coerce").to_numpy(float)
    return labels.isin(MISSING_WORDS) | is_usual_code(numbers)


def find_codes(values: np.ndarray, kind: str = "outcome") -> Codes:
    """`kind` is "outcome", "categories" or "covariate". `values` are NaN where missing."""
    ends = np.array([end.reduce(values, None, initial=np.nan) for end in (np.fmin, np.fmax)])
    if not (is_usual_code(ends) | np.isinf(ends)).any():
        return Codes()
    table = pd.Series(values[np.isfinite(values)]).value_counts(sort=False).sort_index()
    distinct, counts = table.index.to_numpy(float), table.to_numpy()
    low = _at_one_end(distinct[::-1], counts[::-1], -1, kind)
    high = _at_one_end(distinct, counts, 1, kind)
    return Codes(*(tuple(sorted({*one, *other})) for one, other in zip(low, high, strict=True)))


def _at_one_end(distinct: np.ndarray, counts: np.ndarray, sign: int, kind: str) -> Codes:
    """`distinct` run towards that end. Each split leaves only usual codes beyond it."""
    first = max(int(np.flatnonzero(~is_usual_code(distinct)).max(initial=0)) + 1, 2)
    possible: tuple = ()
    for split in range(first, len(distinct)):
        codes, rest = distinct[split:], distinct[:split]
        gap, spacing = abs(codes[0] - rest[-1]), abs(rest[-1] - rest[-2])
        reach = abs(rest[-1] - rest[0])
        digit, common = codes[0] in _DIGITS, counts[split:].sum() > _RARE * counts.sum()
        designed = kind == "covariate" and common and split <= _TAIL and -10 < codes[0] < 99
        if designed and (digit or gap <= 1.5 * spacing):
            continue
        if digit and not (sign > 0 and spacing <= 1 < gap):
            continue
        chance = _chance_if_real(sign * distinct, counts, split)
        # Codebooks use these most, so for them a wide gap is evidence enough.
        only_negatives, nines = codes[0] < 0 <= rest[-1] and sign < 0, abs(codes[0]) in _NINES
        wide = counts[:split].sum() >= _ENOUGH and gap > reach / 2
        abrupt = counts[split - 1] >= _TAIL
        if (
            (kind == "categories" and _past_the_levels(sign * rest, sign * codes[0]))
            or (only_negatives and (codes[0] < -10 or ((wide or abrupt) and gap > 1.5 * spacing)))
            or (nines and wide and gap > 2 * reach)
        ):
            chance = 0.0
        elif only_negatives and codes.tolist() == [-1] and rest[0] > 3:
            # Next to a scale that starts at 0, only a heap tells the code from a value.
            chance = min(chance, heap_p_value(counts[::-1]))
        if only_negatives and gap > 4:
            chance /= 10  # Few real columns have a lone negative value at all.
        if chance < _CERTAIN and not designed and not (digit and kind == "covariate"):
            return Codes((*codes, *_other_negatives(codes, rest)), possible)
        if chance < _POSSIBLE * (10 if nines and gap > reach / 2 else 1) and not possible:
            possible = tuple(codes)
    return Codes((), possible)


def _other_negatives(codes: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Where -8 is a code, so is a -1 that is next to the scale."""
    negatives = rest[rest < 0]
    related = -10 < codes[0] < 0 and len(negatives) <= 2 and is_usual_code(negatives).all()
    return negatives if related else negatives[:0]


def _past_the_levels(levels: np.ndarray, code: float) -> bool:
    """Levels that count up have no gaps. Others may double, as 1, 2, 4, 8 do."""
    widest, gap = np.diff(levels).max(), code - levels[-1]
    return bool(gap > (1 if widest == 1 else 3 * widest))


def _chance_if_real(distinct: np.ndarray, counts: np.ndarray, split: int) -> float:
    """That real values leave the gap before `distinct[split]`, and then land on codes."""
    near, code = distinct[:split][::-1][: _TAIL + 1], distinct[split]
    gap, spacings = code - near[0], -np.diff(near)
    step, span = min(spacings.min(), gap), len(spacings) * np.median(spacings)
    # The code and the value before it are both rounded, so one step between them is no gap.
    chance = _chance_of_gap(distinct, counts, split, step) if gap > 1.5 * step else 1.0
    if len(spacings) > 1 and np.allclose(spacings[:3], step):
        # A scale that stops short: in a tail, each next value would be a fifth as common or more.
        chance = min(chance, np.exp(-counts[split - 1] / 5 * min(gap / step - 1, 2)))
    if gap > span or near[0] <= 0 < code:
        decimals = next((k for k in range(6) if np.allclose(near.round(k), near, 1e-7, 0)), 6)
        unit = 0.1 ** max(decimals, int(code % 1 > 0))
        repeats = counts[split:].sum() - len(distinct[split:])
        chance *= unit * min(1, 10 / max(gap, span))
        if gap > 4.5 * unit or span > 10 * _TAIL * unit:
            chance *= min(1, unit / max(gap, span / 3)) ** min(repeats, 6)
    return float(chance)


def _chance_of_gap(distinct: np.ndarray, counts: np.ndarray, split: int, step: float) -> float:
    """In a Pareto tail, the gap below the i-th largest log value is exponential, with a rate
    proportional to i (Renyi's representation).

    That gives an F test of one gap against the next few, which is conservative for any lighter
    tail. Ties are spread over their rounding interval, whose width is `step`.
    """
    rest, sizes = distinct[:split], counts[:split]
    spread = [
        value + step * (0.5 - (np.arange(min(size, _TAIL + 1)) + 0.5) / size)
        for value, size in zip(rest[::-1][: _TAIL + 1], sizes[::-1], strict=False)
    ]
    tail = np.concatenate(spread)[: _TAIL + 1]
    median = rest[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)]
    origin = min(median, (rest[0] + tail[-1] - step) / 2)
    heights = np.log(np.append(distinct[split] - step / 2, tail) - origin)
    gaps = -np.diff(heights) * (counts[split:].sum() + np.arange(len(tail)))
    return float((gaps[1:].sum() / gaps.sum()) ** (len(tail) - 1))


def outcome_codes(panel: Panel, name: str, cells: np.ndarray | None, categories: bool) -> tuple:
    """The possible codes among the marked cells, or among all. A certain one is an error."""
    series, kind = panel.series(name), "categories" if categories else "outcome"
    series = series if cells is None else series.where(panel.by_row(cells))
    if pd.api.types.is_numeric_dtype(series):
        found = find_codes(series.to_numpy(float, na_value=np.nan), kind)
    else:
        labels = pd.Series(series.dropna().unique().tolist(), dtype=object)
        numbers = pd.to_numeric(labels, errors="coerce").astype(float)
        coded = numbers.isin(find_codes(numbers.to_numpy(), kind).certain)
        found = Codes(tuple(labels[labels.isin(MISSING_WORDS) | coded]))
    if found.certain:
        marked = np.append(series.isin(found.certain).to_numpy(bool), False)[panel.rows]
        if marked.any():
            raise undeclared(panel, name, found.certain, marked)
    return found.possible


def undeclared(panel: Panel, name: str, codes: Iterable, cells: np.ndarray) -> UndeclaredCode:
    return UndeclaredCode(
        f"Column {name!r} holds {in_words(codes)}, which looks like a code for missing, for "
        f"{panel.locate(cells)}. {remedy(name)}"
    )


def in_words(codes: Iterable) -> str:
    return listing(map(_as_typed, codes), limit=12)


def _as_typed(code: str | float) -> str:
    if isinstance(code, str):
        return repr(code)
    return f"{code:.6g}" if code % 1 else str(int(code))


def remedy(name: str) -> str:
    return (
        "Leave such cells empty, or declare the code with missing=, in [data] or sl.read. If the "
        f'values are real, say so with real_values=["{name}"], in the model or at the top of a '
        "config."
    )
