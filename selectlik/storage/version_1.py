"""The model and data of a file in format 1, as they were read when its result was found.

Then, a covariate that never changed where the outcome was seen was carried over to every missed
visit, whatever its row held, and a value that looked like a code for missing could be fitted.
Some factors of a formula were computed otherwise, too.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from selectlik.data.codes import UndeclaredCode
from selectlik.data.covariates import read_column
from selectlik.data.format_1 import marked
from selectlik.data.panel import Panel
from selectlik.data.sampling import Sampling
from selectlik.data.weights import whole_panel
from selectlik.model.binding import BoundModel, bind
from selectlik.model.reading import read_outcomes
from selectlik.model.selection import SelectionModel, columns_named
from selectlik.storage.changed_factors import changed_factors, formula_changed


def bind_version_1(
    encoded: Any, decode: Callable[[Any], SelectionModel], frame: pd.DataFrame, sampling: Sampling
) -> tuple[BoundModel, dict[str, str]]:
    """From the model as the manifest has it. Also the problem, if its formulas have changed."""
    every = _with_marks(encoded, None)
    bound = _bound(decode(every), frame, sampling)
    if every == encoded:
        return bound, {}
    changed = changed_factors(bound)
    bound = _bound(decode(_with_marks(encoded, changed)), frame, sampling)
    problems = {"formula_changed": formula_changed(changed)}
    return bound, problems if changed else {}


def _with_marks(encoded: Any, texts: Collection[str] | None) -> Any:
    """Before decoding, since a component checks its formula when it is made."""
    if isinstance(encoded, list):
        return [_with_marks(item, texts) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    return {
        key: marked(value, texts)
        if key in ("formula", "random") and isinstance(value, str)
        else _with_marks(value, texts)
        for key, value in encoded.items()
    }


def _bound(model: SelectionModel, frame: pd.DataFrame, sampling: Sampling) -> BoundModel:
    if model.visit is not None:
        frame = _carried_over(model, frame, sampling)
    try:
        return bind(model, frame, sampling)
    except UndeclaredCode:
        return bind(replace(model, real_values=list(frame)), frame, sampling)


def _carried_over(model: SelectionModel, frame: pd.DataFrame, sampling: Sampling) -> pd.DataFrame:
    panel = whole_panel(model.arrange, frame, sampling.freq_weights, sampling.sampling_weights)
    seen, frame = read_outcomes(model, panel).outcomes.seen, frame.copy(deep=False)
    kept = np.arange(len(frame)) if panel.source is None else np.flatnonzero(panel.source[1])
    others = model.outcome.variable.variables[0], model.id, model.visit
    for name in columns_named(frame.columns, model.outcome, model.mechanism):
        if name not in others and name != getattr(model.mechanism, "reason", None):
            places = np.arange(len(frame))
            places[kept] = kept[panel.by_row(_sources(panel, name, seen))]
            frame[name] = frame[name].array.take(places)
    return frame


def _sources(panel: Panel, name: str, seen: np.ndarray) -> np.ndarray:
    """The row whose value was used in each cell."""
    grid = read_column(panel, name).values
    known = np.isfinite(grid)
    shown = np.where(known & seen, grid, np.nan)
    axes = (0, 1) if panel.scheduled else (0,)
    if any(_constant(np.where(known, grid, np.nan), axis) for axis in axes):
        return panel.rows
    for axis in axes:
        if ((known & seen).sum(axis) > 1).any() and _constant(shown, axis):
            first = (known * (1 + seen)).argmax(axis, keepdims=True)
            return np.where(known, np.take_along_axis(panel.rows, first, axis), panel.rows)
    return panel.rows


def _constant(grid: np.ndarray, axis: int) -> bool:
    return not (grid > np.fmin.reduce(grid, axis, keepdims=True)).any()
