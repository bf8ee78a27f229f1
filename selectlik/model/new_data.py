"""Other participants under a fit's coding.

A few participants do not show which levels an outcome has, or whether a column belongs to the
participant or to the visit. So they are read beside the fit's, which are then left out.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from selectlik.data.covariates import Column, Covariates
from selectlik.data.panel import Panel
from selectlik.data.sampling import Sampling
from selectlik.data.weights import arrange_weighted, raw_weights
from selectlik.errors import SelectlikError, listing
from selectlik.model.binding import BoundModel
from selectlik.model.codings import covariate_names, learning_indicator, with_outcome_scale
from selectlik.model.reading import codes_in_outcome, read_covariates, read_outcomes
from selectlik.model.selection import columns_named, factors_in


def arrange_like(bound: BoundModel, data: Any) -> Panel:
    """On the fit's schedule or, if it has none, by each participant's own occasions."""
    model, fitted = bound.model, bound.panel
    if not fitted.scheduled:
        return _by_occasion(model.arrange(data), len(fitted.visits))
    if model.visit is not None:
        model = replace(model, visits=fitted.visits.tolist())
    return model.arrange(data)


def _by_occasion(panel: Panel, least_depth: int) -> Panel:
    present = panel.rows >= 0
    depth = max(int(present.sum(0).max()), least_depth)
    places = present.cumsum(0)[present] - 1, np.nonzero(present)[1]
    rows = np.full((depth, len(panel.ids)), -1, panel.rows.dtype)
    due = np.zeros(rows.shape, bool)
    rows[places], due[places] = panel.rows[present], panel.due[present]
    return replace(panel, visits=pd.RangeIndex(1, depth + 1), rows=rows, due=due, scheduled=False)


def _beside(bound: BoundModel, panel: Panel, names: list[str]) -> tuple[Panel, np.ndarray]:
    """The fit's participants and then the new ones, with those columns, and where the new are."""
    fitted = bound.panel if panel.scheduled else _by_occasion(bound.panel, len(panel.visits))
    columns = {name: _stacked(fitted.series(name), panel.series(name)) for name in names}
    rows = np.where(panel.rows < 0, -1, panel.rows.astype(int) + len(fitted.frame))
    both = replace(
        panel,
        frame=pd.DataFrame(columns, fitted.frame.index.append(panel.frame.index), copy=False),
        ids=fitted.ids.append(panel.ids),
        rows=np.hstack([fitted.rows, rows]),
        due=np.hstack([fitted.due, panel.due]),
        weights=None,
        frequencies=None,
        source=None,
    )
    return both, len(fitted.ids) + np.arange(len(panel.ids))


def _stacked(fitted: pd.Series, new: pd.Series) -> Any:
    if isinstance(fitted.dtype, pd.CategoricalDtype):
        known, new = fitted.cat.categories, new.astype(object)
        fitted = fitted.cat.add_categories(new[~new.isin(known)].dropna().unique())
        new = new.astype(fitted.dtype)
    elif fitted.dtype != new.dtype and all(map(pd.api.types.is_numeric_dtype, (fitted, new))):
        fitted, new = fitted.astype(float), new.astype(float)
    return pd.concat([fitted, new], ignore_index=True).array


def covariates_like(
    bound: BoundModel, panel: Panel, seen: np.ndarray, treatment: Column | None = None
) -> Covariates:
    """Of a panel from `arrange_like`. The arguments are otherwise those of `read_covariates`."""
    names = [name for name in covariate_names(bound) if name in panel.frame]
    both, members = _beside(bound, panel, [name for name in names if name != bound.model.treatment])
    fitted_seen = np.pad(bound.outcomes.seen, ((0, len(seen) - len(bound.outcomes.seen)), (0, 0)))
    joint = Covariates(
        both,
        np.hstack([fitted_seen, seen]),
        real_values=tuple(bound.model.real_values),
        factors=factors_in(bound.model),
    )
    columns = {name: joint[name].select(members) for name in both.frame.columns}
    return read_covariates(bound.model, panel, seen, treatment).with_columns(columns)


def bind_like(bound: BoundModel, data: Any, sampling: Sampling) -> BoundModel:
    """`bound`'s parameters for the participants in `data`.

    Weights that `sampling` does not name are the fit's, if `data` has their column.
    """
    if left := learning_indicator(bound.model):
        raise SelectlikError(f"For new data, make {left.text} a column of its own, and fit again.")
    model, weights = with_outcome_scale(bound), _weight_columns(bound, data, sampling)
    panel = arrange_weighted(lambda table: arrange_like(bound, table), data, *weights)
    names = columns_named(bound.panel.frame.columns, replace(model, until=None))
    both, members = _beside(bound, panel, names)
    reading = read_outcomes(model, both)
    codes_in_outcome(model, both, reading.outcomes)
    levels, known = reading.outcomes.levels, bound.outcomes.levels
    if levels and known and len(new := levels.labels.difference(known.labels)):
        raise SelectlikError(
            f"The outcome {model.outcome.variable.text} is {listing(map(repr, new))} in these "
            f"data, and the fit's levels are {listing(map(repr, known.labels), limit=30)}."
        )
    outcomes, treatment = reading.outcomes.select(members), None
    if model.treatment is not None:
        treatment = read_covariates(model, both, reading.outcomes.seen)[model.treatment]
    covariates = covariates_like(
        bound, panel, outcomes.seen, treatment and treatment.select(members)
    )
    result = replace(
        bound.on(covariates, outcomes), window=reading.window and reading.window.select(members)
    )
    fitted = _sampling_of(bound)
    if fitted.sampling_weights is None or weights[1] != fitted.sampling_weights:
        return result
    # On the fit's scale, so that the parts of a cohort add up to the whole.
    total = raw_weights(bound.panel, fitted.freq_weights, fitted.sampling_weights).sum()
    scale = (
        bound.pieces.weight_scale
        if bound.pieces
        else bound.panel.tally(bound.panel.shares > 0) / total
    )
    return result.with_weights(scale * raw_weights(panel, *weights))


def _sampling_of(bound: BoundModel) -> Sampling:
    return bound.design.sampling if bound.design else Sampling(bound.panel.frequency_column)


def _weight_columns(bound: BoundModel, data: Any, given: Sampling) -> tuple[str | None, str | None]:
    fitted, present = (
        _sampling_of(bound),
        getattr(data, "column_names", getattr(data, "columns", ())),
    )

    def chosen(name: str | None, default: str | None) -> str | None:
        return default if name is None and default in list(present) else name

    return (
        chosen(given.freq_weights, fitted.freq_weights),
        chosen(given.sampling_weights, fitted.sampling_weights),
    )
