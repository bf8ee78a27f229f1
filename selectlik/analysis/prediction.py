"""Predictions for rows of data, and how well the observed and the missing overlap."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from selectlik.analysis.propensity import Predicted, Predictor
from selectlik.analysis.sources import Source, require_source, spaced_draws
from selectlik.data.bounds import Limits
from selectlik.data.covariates import Covariates
from selectlik.errors import SelectlikError, SelectlikWarning, require_positive, require_seed
from selectlik.inference.result import Fit
from selectlik.model.binding import BoundModel
from selectlik.model.cell_means import reported_levels
from selectlik.model.new_data import arrange_like, covariates_like
from selectlik.model.reading import recorded_cells
from selectlik.model.simulation import placeholder_treatment
from selectlik.numerics.precision import in_float64
from selectlik.responses import Censored
from selectlik.responses.bound_threshold import BoundThreshold

_MEANS = ("population", "given_observed", "given_missing")
_QUANTILES = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}
#: Simulated cells that the default number of draws aims at, and the limits on that number.
_CELLS, _FEWEST_DRAWS, _MOST_DRAWS = 10_000_000, 200, 10_000
_POSTERIOR_DRAWS = 20, 200
_TIED = 1e-9


@in_float64
def predict(
    fit: Source, data: Any = None, *, draws: int | None = None, seed: int = 0
) -> pd.DataFrame:
    """For each row, from its covariates alone: the mean outcome in the whole `population`,
    `given_observed` and `given_missing`; the `propensity` to be observed; and whether that is
    `in_overlap`, the range that both the observed and the missing of the fitted data cover.

    Args:
        data: New rows, which need no outcomes. By default, the fitted table's.
        draws: For each participant, where the averages have to be simulated.
        seed: Of that simulation.
    """
    fitted = _predicted(fit, None, draws, seed)
    if data is not None or fit.bound.panel.source is None:
        return _table(fit, fitted, data, draws, seed)
    whole, kept = fit.bound.panel.source
    try:
        return _table(fit, fitted, whole, draws, seed)
    except SelectlikError as error:
        # They were no part of the fit, so they may have levels or gaps that it knows nothing of.
        warnings.warn(f"Rows of weight 0 are left empty. {error}", SelectlikWarning, stacklevel=3)
    table = _table(fit, fitted, None, draws, seed).set_axis(np.flatnonzero(kept))
    return table.reindex(range(len(whole))).set_axis(whole.index)


def _table(fit: Source, fitted: Predicted, data: Any, draws: int | None, seed: int) -> pd.DataFrame:
    bound, covariates = fit.bound, fit.bound.covariates
    if data is not None:
        panel = arrange_like(bound, data)
        unset = placeholder_treatment(fit.model, panel, bound)
        covariates = covariates_like(bound, panel, recorded_cells(fit.model, panel), unset)
    own = fitted if data is None else _predicted(fit, covariates, draws, seed)
    panel = covariates.panel
    treatment = bound.model.treatment
    labels: Any = (
        bound.covariates[treatment].levels if treatment else reported_levels(bound).values()
    )
    columns = {
        name if len(labels) == 1 else f"{name}[{label}]": np.where(
            _known(bound, covariates), grid, np.nan
        )
        for name in _MEANS
        for label, grid in zip(labels, getattr(own, name), strict=True)
    }
    columns["propensity"] = own.propensity
    lowest, highest = _common_range(bound, fitted.propensity)
    inside = (lowest - _TIED <= own.propensity) & (own.propensity <= highest + _TIED)
    columns |= {"in_overlap": np.where(np.isnan(own.propensity), np.nan, inside), **own.errors}
    table = pd.DataFrame(
        {name: panel.by_row(np.where(panel.due, grid, np.nan)) for name, grid in columns.items()},
        panel.frame.index,
    )
    return table.astype({"in_overlap": "boolean"})


@in_float64
def overlap(fit: Source, *, draws: int | None = None, seed: int = 0) -> pd.DataFrame:
    """The propensity's spread among the observed and the missing, or the treated and untreated.

    `outside` is the share of a group beyond the range that both cover. There, a conclusion rests
    on the model's form, with no comparable participant of the other kind.
    """
    propensity = _predicted(fit, None, draws, seed).propensity
    bound, panel, rows = fit.bound, fit.bound.panel, []
    if np.isnan(propensity).all():
        raise SelectlikError(
            "This model has no propensity. Model the response, with Nonresponse say."
        )
    lowest, highest = _common_range(bound, propensity)
    outside = (propensity < lowest - _TIED) | (propensity > highest + _TIED)
    for t, visit in enumerate(panel.visits):
        for group, cells in _groups(bound).items():
            if (members := cells[t] & ~np.isnan(propensity[t])).any():
                shares = panel.shares[members]
                quantiles = np.quantile(
                    propensity[t, members],
                    list(_QUANTILES.values()),
                    weights=shares,
                    method="inverted_cdf",
                )
                rows.append(
                    ({panel.visit_column: visit} if panel.visit_column else {})
                    | {"group": group, "participants": round(panel.tally(members))}
                    | dict(zip(_QUANTILES, quantiles, strict=True))
                    | {"outside": np.average(outside[t, members], weights=shares)}
                )
    return pd.DataFrame(rows)


def _predicted(
    fit: Source, covariates: Covariates | None, draws: int | None, seed: int
) -> Predicted:
    require_source(fit)
    require_seed(seed)
    covariates = covariates or fit.bound.covariates
    if draws is None:
        draws = int(np.clip(_CELLS // covariates.seen.size, _FEWEST_DRAWS, _MOST_DRAWS))
    require_positive(draws=draws)
    fit.warn_if_arbitrary("predictions")
    known = _known(fit.bound, covariates)
    predictor = Predictor(fit.bound, covariates, known)
    if isinstance(fit, Fit):
        found = predictor(fit.theta, jax.random.key(seed), draws)
    else:
        count = int(np.clip(_CELLS // covariates.seen.size, *_POSTERIOR_DRAWS))
        keys = jax.random.split(jax.random.key(seed), count)
        pairs = zip(spaced_draws(fit, count), keys, strict=True)
        each = (predictor(*own, max(draws // count, 10)) for own in pairs)
        found = Predicted.mixed(each, fit.model.treatment is not None)
    if isinstance(fit.bound.response, BoundThreshold):
        return found
    limits = [each for each in fit.model.responses if isinstance(each, Limits)]
    if any(isinstance(end, str) for each in limits for end in (each.lower, each.upper)):
        # A visit without a row has no known bound.
        known = known & (covariates.panel.rows >= 0)
    return replace(found, propensity=np.where(known, found.propensity, np.nan))


def _known(bound: BoundModel, covariates: Covariates) -> np.ndarray:
    """The cells to predict: those that have their covariates, unless a propensity needs all."""
    known = covariates.panel.due.copy()
    if bound.response is None or isinstance(bound.response, BoundThreshold):
        for name in bound.outcome.variables:
            known &= ~np.isnan(covariates[name].values)
    if not known.any():
        raise SelectlikError("No row has all the covariates of the outcome formula.")
    return known


def _groups(bound: BoundModel) -> dict[str, np.ndarray]:
    if bound.model.treatment and isinstance(bound.response, BoundThreshold):
        return {"treated": bound.response.chosen[None], "untreated": ~bound.response.chosen[None]}
    outcomes = bound.outcomes
    seen = outcomes.exact if isinstance(bound.model.coarsening, Censored) else outcomes.seen
    return {"observed": seen, "missing": bound.panel.due & ~seen}


def _common_range(bound: BoundModel, propensity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each visit. A group with nobody in it sets no limit."""
    grids = np.stack([np.where(cells, propensity, np.nan) for cells in _groups(bound).values()])
    lowest = np.fmin.reduce(grids, 2, keepdims=True)
    highest = np.fmax.reduce(grids, 2, keepdims=True)
    return np.fmax.reduce(lowest), np.fmin.reduce(highest)
