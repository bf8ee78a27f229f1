"""Means by visit: as observed, as the model says they are observed, and of the whole cohort."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from selectlik.analysis.estimands import estimable_values, mean_range, mean_rows
from selectlik.analysis.patterns import groups_of
from selectlik.analysis.sources import Source, centre_of, require_source
from selectlik.errors import SelectlikError
from selectlik.inference import Fit
from selectlik.model.cell_means import as_reported, reported_levels
from selectlik.model.generator import Generator
from selectlik.numerics.precision import in_float64

#: The model's observed means are simulated from every participant, repeated up to this many.
_SIMULATED, _MOST_CELLS = 40_000, 600_000
_MOST_GROUPS = 50


@in_float64
def three_means(source: Source, by: Any) -> tuple[pd.DataFrame, list[str], str]:
    """A row for each group, level of the outcome and visit; the columns that label groups; and
    whom the `whole_cohort` means include.
    """
    require_source(source)
    bound, theta = source.bound, centre_of(source)
    panel, (labels, groups) = bound.panel, groups_of(bound.panel, by)
    if bound.model.treatment or not panel.scheduled:
        raise SelectlikError("Means by visit need a common schedule and one outcome for each row.")
    if len(labels) > _MOST_GROUPS:
        raise SelectlikError(f"by= gives {len(labels):,} groups, which are too many to plot.")

    def averaged(values: np.ndarray, cells: np.ndarray, members: np.ndarray) -> np.ndarray:
        """(group, level, visit)."""
        weights = np.equal.outer(groups[members], range(len(labels))) * panel.shares[members, None]
        totals = cells @ weights
        return np.moveaxis((values * cells) @ weights / np.where(totals > 0, totals, np.nan), -1, 0)

    everybody = np.arange(bound.count)
    observed = averaged(as_reported(bound, bound.outcomes.values), bound.outcomes.seen, everybody)
    fitted = observed * np.nan
    if bound.response or bound.model.coarsening or bound.model.truncation:
        size = min(_SIMULATED, _MOST_CELLS // len(panel.visits))
        # Heavy weights get more copies, so that the simulation's error is spread evenly.
        copies = np.maximum(np.round(panel.shares * size), 1).astype(int)
        members = everybody.repeat(copies)
        chosen = replace(
            bound,
            covariates=bound.covariates.select(members),
            outcomes=bound.outcomes.select(members),
        )
        draw = Generator.of(chosen, theta).draw_appearing(jax.random.key(0))
        fitted = averaged(as_reported(bound, draw.shown), draw.seen / copies[members], members)

    settings = labels.to_dict("records") or [{}]
    standardised = all(name in bound.outcome.variables for name in labels)
    if standardised:
        whole = [_cohort_means(source, setting) for setting in settings]
        whom = "whole cohort"
    else:
        plain = replace(bound, design=None)
        whole = [
            _cohort_means(replace(source, bound=plain.select(np.flatnonzero(groups == k))), {})
            for k in range(len(labels))
        ]
        whom = "whole group"
    whom += f", including those past {bound.model.until}" * bool(bound.model.until)

    levels, keys = list(reported_levels(bound).values()), list(labels.columns)
    rows = [
        setting | ({"level": level} if len(levels) > 1 else {}) | {"visit": visit}
        for setting in settings
        for level in levels
        for visit in panel.visits
    ]
    table = pd.DataFrame(rows).assign(
        observed=observed.ravel(), fitted=fitted.ravel(), whole_cohort=np.ravel(whole)
    )
    return table, keys + ["level"] * (len(levels) > 1), whom


def _cohort_means(source: Source, setting: dict[str, Any]) -> np.ndarray:
    """(level, visit): the estimates of `means`, with everybody given the `setting`."""
    rows, panel = mean_rows(source, None, setting, "cohort", {}), source.bound.panel
    if isinstance(source, Fit):
        estimates = estimable_values(source, [average for _, average in rows])
    else:
        limits = mean_range(source.bound)
        estimates = np.array([average.draws(panel, limits).mean() for _, average in rows])
    return estimates.reshape(len(panel.visits), -1).T
