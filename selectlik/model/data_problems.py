"""Doubts about the data, which every result on them reports among its problems."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from selectlik.data import tails
from selectlik.data.codes import in_words, remedy
from selectlik.data.sampling import Sampling
from selectlik.data.tables import PROBLEMS
from selectlik.data.weights import not_whole
from selectlik.errors import SelectlikWarning, listing
from selectlik.model.census import CODE, FRACTIONAL, TAILS, Census
from selectlik.model.selection import columns_named
from selectlik.outcomes import Gaussian
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.responses import Rounded

if TYPE_CHECKING:
    from selectlik.model.binding import BoundModel


def data_problems(bound: BoundModel, census: Census) -> dict[str, str]:
    """For each code, the cause and the remedy. `census` is the whole cohort's."""
    doubts = {
        "possible_code": possible_codes(
            {key.removeprefix(CODE): census[key] for key in census if key.startswith(CODE)}
        ),
        "fractional_weights": not_whole(bound.panel.frequency_column, census[FRACTIONAL][1])
        if FRACTIONAL in census and census[FRACTIONAL][0]
        else "",
        "floor": _heap(bound, census, upper=False),
        "ceiling": _heap(bound, census, upper=True),
        "no_variation": _no_variation(bound, census),
    }
    for code, sentence in _from_reading(bound):
        doubts[code] = f"{doubts.get(code, '')} {sentence}".lstrip()
    return {code: sentence for code, sentence in doubts.items() if sentence}


def warn_of(problems: Mapping[str, str], stacklevel: int) -> None:
    """`stacklevel` is as the caller would give it to `warnings.warn`."""
    for code, sentence in problems.items():
        warnings.warn(f"{code}: {sentence}", SelectlikWarning, stacklevel=stacklevel + 1)


def _from_reading(bound: BoundModel) -> Iterator[tuple[str, str]]:
    sampling = bound.design.sampling if bound.design else Sampling(bound.panel.frequency_column)
    for code, column, sentence in bound.panel.frame.attrs.get(PROBLEMS, ()):
        if column is None or columns_named([column], bound.model, sampling):
            yield code, sentence


def possible_codes(by_column: Mapping[str, Iterable]) -> str:
    return " ".join(
        f"Column {name!r} holds {in_words(sorted(by_column[name]))}, which may be a code for "
        f"missing, and is used as a value. {remedy(name)}"
        for name in sorted(by_column)
    )


def _heap(bound: BoundModel, census: Census, upper: bool) -> str:
    model, side = bound.model, "upper" if upper else "lower"
    if not isinstance(model.outcome, Gaussian) or getattr(model.truncation, side, None) is not None:
        return ""
    rounded = isinstance(model.coarsening, Rounded)
    if rounded and not model.outcome.variable.is_variable:
        return ""  # The rounding intervals then differ in width, and the widest is at an end.
    # Under coarse rounding, the commonest of a few values may well be at an end.
    heaps = tails.heaps(census[TAILS], census["seen"], upper, 5 if rounded else 2)
    # Next to censored values the density may well be at its highest.
    censored = census.get("right-censored" if upper else "left-censored", 0 * census["seen"])
    piles = [pile for pile in heaps if not censored[pile.visit]]
    if not piles:
        return ""
    found = (
        f"{pile.people:,.0f} of {census['seen'][pile.visit]:,.0f} are {pile.value:.6g}"
        f"{_at(bound, pile)}"
        for pile in piles
    )
    return (
        f"Values of {model.outcome.variable.text} are heaped at their "
        f"{'maximum' if upper else 'minimum'}: {listing(found, limit=12)}. The model has no such "
        "limit, so means and variances may be biased, and the heap can pass for a dependence on "
        f"unseen values. If values are censored there, add Censored({side}=...) to the response. "
        "If it is a code for missing, declare it with missing=. Otherwise use an outcome model for "
        "scores or counts."
    )


def _no_variation(bound: BoundModel, census: Census) -> str:
    coarse = ("left-censored", "right-censored", "in an interval")
    hidden = sum((census[kind] for kind in coarse if kind in census), 0 * census["seen"])
    piles = [p for p in tails.constant(census[TAILS], census["seen"]) if not hidden[p.visit]]
    if not piles:
        return ""
    found = (f"all {p.people:,.0f} are {_label(bound, p.value)}{_at(bound, p)}" for p in piles)
    return (
        f"Values of {bound.model.outcome.variable.text} do not vary: {listing(found, limit=12)}. "
        "The model takes them for random, so standard errors at other visits may be wrong too. If "
        "they are so by definition, as a change from baseline is at baseline, remove those rows."
    )


def _label(bound: BoundModel, value: float) -> str:
    if (levels := bound.outcomes.levels) is None:
        return f"{value:.6g}"
    return str(levels.labels[np.searchsorted(levels.numbers, value)])


def _at(bound: BoundModel, pile: tails.Pile) -> str:
    panel, outcome, words = bound.panel, bound.outcome, ""
    if pile.group is not None and isinstance(outcome, BoundGaussian):
        words = f" in {outcome.group_column} {outcome.groups[pile.group]}"
    if panel.visit_column is not None:
        noun = panel.visit_column if panel.scheduled else "occasion"
        words += f" at {noun} {panel.visits[pile.visit]}"
    return words
