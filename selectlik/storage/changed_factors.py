"""Which factors of a result in format 1 were computed otherwise than they are now."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from selectlik.data.coding import inputs_of
from selectlik.data.covariates import read_column
from selectlik.data.expressions import Expression, require_current
from selectlik.data.formulas import Encoder, learn_codings
from selectlik.errors import SelectlikError, listing
from selectlik.model.binding import BoundModel
from selectlik.model.codings import formulas_of
from selectlik.responses.threshold import Threshold

#: Rows of the data that are recombined, to stand for the values of a mean or a prediction.
_OTHER_ROWS = 1000


def changed_factors(bound: BoundModel) -> list[str]:
    """Their texts, from a model whose computed factors are all marked format_1()."""
    changed = [
        factor.text
        for formula in formulas_of(bound)
        for factor in dict.fromkeys(key[0] for key in formula.coding.encoders)
        if factor.format_1
        and not _is_unchanged(factor, inputs_of(factor, formula.covariates, formula.needed))
    ]
    return list(dict.fromkeys([*_changed_left_sides(bound), *changed]))


def formula_changed(texts: list[str]) -> str:
    """The problem's sentence."""
    return (
        f"The version that saved this result did not compute {listing(texts, limit=30)} as the "
        "formula says, or as it is computed now. The estimates, means and predictions are still "
        "that version's, so the model shows each inside format_1(). Write the model anew, without "
        "format_1(), and refit it."
    )


def _changed_left_sides(bound: BoundModel) -> Iterator[str]:
    mechanism, panel = bound.model.mechanism, bound.panel
    indicator = mechanism.indicator if isinstance(mechanism, Threshold) else None
    for side in (bound.model.outcome.variable, indicator):
        if side is None or not side.format_1:
            continue
        if side.variables[0] not in panel.frame:
            # Only the outcome's bounds were recorded.
            assert bound.scale is not None
            table = pd.DataFrame({"v0": bound.scale.sample})
        else:
            column = read_column(panel, side.variables[0])
            used = ~np.isnan(column.values) & (bound.outcomes.seen | (side is indicator))
            table = pd.DataFrame({"v0": column.decode(column.values[used])})
        # Of an indicator with many levels, the last alone was used.
        if not _is_unchanged(side, table) or len(_codings(side, table)[0][1]) > 2:
            yield side.text


def _codings(factor: Expression, table: pd.DataFrame) -> list[tuple[Encoder, np.ndarray]]:
    return learn_codings(factor, table, lambda _: None)


def _is_unchanged(factor: Expression, table: pd.DataFrame) -> bool:
    """On the values that it was fitted to, and on other combinations of them."""
    old, rng = _codings(factor, table), np.random.default_rng(0)
    rows = rng.integers(len(table), size=(table.shape[1], _OTHER_ROWS))
    others = pd.DataFrame({name: table[name].array[rows[k]] for k, name in enumerate(table)})
    try:
        require_current(factor)
        new = _codings(replace(factor, format_1=False), table)
        # A further coding, without the intercept, replaces only columns that were aliased.
        return len(new) >= len(old) and all(
            before.names == after.names and _agree(was, now) and _agree_on(others, before, after)
            for (before, was), (after, now) in zip(old, new, strict=False)
        )
    except SelectlikError:
        return False


def _agree_on(table: pd.DataFrame, before: Encoder, after: Encoder) -> bool:
    try:
        was = before.encode(table)
    except SelectlikError:
        return True  # It gave no numbers to differ from.
    return _agree(was, after.encode(table))


def _agree(was: np.ndarray, now: np.ndarray) -> bool:
    finite = np.isfinite(was)
    size = np.abs(was, where=finite, out=np.zeros(was.shape)).max(1, keepdims=True)
    return bool((np.abs(np.where(finite, was, 0) - np.where(finite, now, 0)) <= 1e-9 * size).all())
