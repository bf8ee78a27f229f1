"""Frequency weights, which count people, and sampling weights, which undo unequal selection."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, SelectlikWarning, require_names


def read_amounts(panel: Panel, name: str, meaning: str) -> np.ndarray:
    """A number for each participant that is not negative."""
    values = pd.to_numeric(panel.per_participant(name), errors="coerce")
    amounts = values.to_numpy(float, na_value=np.nan)
    if (bad := ~(np.isfinite(amounts) & (amounts >= 0))).any():
        raise SelectlikError(
            f"The {meaning} {name!r} must be a number that is not negative, and is not for "
            f"{panel.locate(bad & (panel.rows >= 0))}."
        )
    return amounts


def raw_weights(panel: Panel, freq_weights: str | None, sampling_weights: str | None) -> np.ndarray:
    weights = np.ones(len(panel.ids))
    for name, meaning in (
        (freq_weights, "frequency weight"),
        (sampling_weights, "sampling weight"),
    ):
        if name is not None:
            weights *= read_amounts(panel, name, meaning)
    return weights


def weighted_panel(
    arrange: Callable[[Any], Panel],
    data: Any,
    freq_weights: str | None,
    sampling_weights: str | None,
) -> Panel | None:
    """Without those of weight 0, or None if that is everybody, as it may be in a piece.

    Sampling weights are scaled to a mean of 1, so that their unit cannot matter.
    """
    panel = arrange(data)
    if freq_weights is None and sampling_weights is None:
        return panel
    frequencies = None if freq_weights is None else raw_weights(panel, freq_weights, None)
    weights = raw_weights(panel, None, sampling_weights)
    if frequencies is not None:
        weights *= frequencies
    if not weights.any():
        return None
    if not weights.all():
        # A weight of 0 is deletion, so such rows must not bring levels or patterns of their own.
        kept = panel.by_row(np.broadcast_to(weights > 0, panel.rows.shape))
        rest = weighted_panel(arrange, panel.frame[kept], freq_weights, sampling_weights)
        return rest and replace(rest, source=(panel.frame, kept))
    people = len(weights) if frequencies is None else frequencies.sum()
    weights = weights * (people / weights.sum())
    return replace(panel, weights=weights, frequencies=frequencies, frequency_column=freq_weights)


def nobody_left() -> SelectlikError:
    return SelectlikError("Every participant has a weight of 0.")


def whole_panel(
    arrange: Callable[[Any], Panel],
    data: Any,
    freq_weights: str | None,
    sampling_weights: str | None,
) -> Panel:
    """A whole cohort's weighted panel."""
    require_names(freq_weights=freq_weights, sampling_weights=sampling_weights)
    if (panel := weighted_panel(arrange, data, freq_weights, sampling_weights)) is None:
        raise nobody_left()
    return panel


def arrange_weighted(
    arrange: Callable[[Any], Panel],
    data: Any,
    freq_weights: str | None,
    sampling_weights: str | None,
) -> Panel:
    """`whole_panel` for a result that is a plain table, and so can only warn of its weights."""
    panel = whole_panel(arrange, data, freq_weights, sampling_weights)
    if panel.frequencies is not None and (panel.frequencies % 1).any():
        sentence = not_whole(freq_weights, panel.frequencies.sum())
        warnings.warn(f"fractional_weights: {sentence}", SelectlikWarning, stacklevel=3)
    return panel


def not_whole(name: str | None, people: float) -> str:
    return (
        f"The frequency weights {name!r} are not whole numbers. Standard errors take the data to "
        f"hold {people:,.1f} people. If they are survey weights, pass them as sampling_weights=."
    )
