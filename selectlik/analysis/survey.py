"""Totals, means and ratios from the sampling design alone, with no model."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from selectlik.analysis.patterns import groups_of
from selectlik.data.outcome_values import read_recorded
from selectlik.data.panel import Panel, arrange
from selectlik.data.sampling import Sampling
from selectlik.data.weights import arrange_weighted, read_amounts
from selectlik.errors import SelectlikError, require_names
from selectlik.inference.wald import (
    POSITIVE,
    PROBABILITY,
    UNBOUNDED,
    Estimates,
    Range,
    wald_columns,
)

_arrange = functools.partial(
    arrange, id_column=None, visit_column=None, visits=None, until=None, needs_schedule=False
)


def survey_total(
    data: Any,
    column: str,
    *,
    by: str | Sequence[str] | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    strata: str | None = None,
    fpc: str | None = None,
    freq_weights: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The population's total of a column (Horvitz-Thompson), from a table with a row for each unit.

    `by` gives one for each domain, with the variance of the whole design and the degrees of
    freedom of the domain's own units and strata. The design's arguments are those of `fit`.
    Without `sampling_weights`, the weights follow from `fpc`.
    """
    if sampling_weights is None and fpc is None:
        raise SelectlikError("A total needs sampling_weights= or fpc=, to say how many there are.")
    sampling = Sampling(freq_weights, sampling_weights, cluster, strata, fpc, True)
    return _estimate(data, column, None, False, by, sampling, level)


def survey_mean(
    data: Any,
    column: str,
    *,
    per: str | None = None,
    by: str | Sequence[str] | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    strata: str | None = None,
    fpc: str | None = None,
    freq_weights: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The population's mean of a column or, with `per`, the ratio of its total to that column's.

    The other arguments are those of `survey_total`.
    """
    sampling = Sampling(freq_weights, sampling_weights, cluster, strata, fpc, True)
    return _estimate(data, column, per, True, by, sampling, level)


def _estimate(
    data: Any,
    column: str,
    per: str | None,
    divided: bool,
    by: Any,
    sampling: Sampling,
    level: float,
) -> pd.DataFrame:
    require_names(column=column, per=per)
    panel = arrange_weighted(_arrange, data, sampling.freq_weights, sampling.sampling_weights)
    design = sampling.on(panel)
    assert design is not None
    weights = np.ones(len(panel.ids)) if panel.frequencies is None else panel.frequencies
    if sampling.sampling_weights is not None:
        weights = weights * read_amounts(panel, sampling.sampling_weights, "sampling weight")
    elif sampling.fpc is not None:
        if not design.fractions.all():
            raise SelectlikError(f"fpc={sampling.fpc!r} is 0, so it gives no weights.")
        weights = weights / design.fractions[design.strata[design.units]]
    values, sizes = _complete(panel, column), 1 if per is None else _complete(panel, per)
    labels, domains = groups_of(panel, by)
    estimates, errors, df = np.zeros((3, len(labels)))
    for k in range(len(labels)):
        own = weights * (domains == k)
        size = (own * sizes).sum() if divided else 1
        if size == 0:
            raise SelectlikError(f"The total of {per!r} is 0, so there is no ratio.")
        estimates[k] = own @ values / size
        terms = own * (values - divided * estimates[k] * sizes) / size
        errors[k] = np.linalg.norm(design.deviations(terms[:, None]))
        units = np.unique(design.units[domains == k])
        df[k] = max(design.copies[units].sum() - len(np.unique(design.strata[units])), 1)
        if (
            divided
            and design.copies[units].sum() <= 1
            and design.fractions[design.strata[units]] < 1
        ):
            # Its deviations from its own mean sum to 0, which says nothing of the error.
            errors[k] = np.nan
    name = column if per is None else f"{column} / {per}"
    limits = _range(values, sizes, per is None) if divided else UNBOUNDED
    return labels.assign(
        variable=name, **wald_columns(Estimates(estimates, errors, df, limits), level)
    )


def _range(values: np.ndarray, sizes: Any, is_mean: bool) -> Range:
    """A mean of zeros and ones is a proportion, and a ratio of amounts is not negative."""
    if is_mean:
        return PROBABILITY if np.isin(values, (0, 1)).all() else UNBOUNDED
    return POSITIVE if min(values.min(), sizes.min()) >= 0 else UNBOUNDED


def _complete(panel: Panel, name: str) -> np.ndarray:
    values = read_recorded(panel, name, required=True)
    if not np.isfinite(values).all():
        raise SelectlikError(
            f"Column {name!r} is missing or infinite for {panel.locate(~np.isfinite(values))}. The "
            "design says nothing of why, so fit a model with these weights and use sl.means."
        )
    return values[0]
