"""Bounds for a binary outcome that assume nothing about the values that were missed."""

from typing import Any

import numpy as np
import pandas as pd

from selectlik.analysis.targets import Tracker
from selectlik.data.outcome_values import OutcomeValues
from selectlik.data.panel import Panel
from selectlik.data.sampling import Sampling
from selectlik.data.weights import arrange_weighted
from selectlik.errors import SelectlikError, as_tuple, unknown
from selectlik.inference.wald import critical_value
from selectlik.model.binding import BoundModel, require_model
from selectlik.model.reading import read_covariates, read_outcomes
from selectlik.model.selection import SelectionModel


def worst_case(
    model: SelectionModel,
    data: Any,
    *,
    contrast: str | None = None,
    reference: Any = None,
    jointly: Any = None,
    freq_weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    strata: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The `lower` and `upper` share of ones at each visit, were every missed value 0, or 1.

    `conf_low` and `conf_high` add sampling error. Only the model's columns are used.

    Args:
        contrast: A column whose groups are compared with the `reference` one, unadjusted.
        jointly: Visits, for the share who have a 1 at all of them.
    """
    require_model(model)
    sampling = Sampling(freq_weights, sampling_weights, cluster, strata, None, True)
    panel = arrange_weighted(model.arrange, data, freq_weights, sampling_weights)
    outcomes = read_outcomes(model, panel).outcomes
    if not _is_binary(outcomes) or model.treatment or model.conditions_on_appearing:
        raise SelectlikError(
            "Worst-case bounds take an outcome with two levels, and a row for everybody. They do "
            "not go with Assignment or given=."
        )
    sets = [[t] for t in range(len(panel.visits))]
    if jointly is not None:
        sets = [[panel.place(visit) for visit in as_tuple("jointly", jointly)]]
    groups = None
    if contrast is not None:
        groups = read_covariates(model, panel, outcomes.seen).factor(contrast, panel.due)
    return _bounds(panel, outcomes, sampling, sets, groups, reference, level)


def bounds_for(
    bound: BoundModel, tracker: Tracker, visit: int, level: float
) -> pd.DataFrame | None:
    """For a binary outcome's mean, or a contrast of two whole arms."""
    target, model = tracker.target, bound.model
    plain = not (
        target.parameter or target.effect or target.estimand or set(target.at or ()) - {model.visit}
    )
    if (
        not (_is_binary(bound.outcomes) and plain)
        or bound.pieces
        or model.treatment
        or model.conditions_on_appearing
    ):
        return None
    groups = bound.covariates.factor(target.contrast, bound.panel.due) if target.contrast else None
    if groups and (len(groups[0]) != 2 or len(groups[1]) > 1):
        return None
    sampling = bound.design.sampling if bound.design else Sampling(robust=True)
    return _bounds(
        bound.panel, bound.outcomes, sampling, [[visit]], groups, target.reference, level
    )


def _is_binary(outcomes: OutcomeValues) -> bool:
    return outcomes.levels is not None and len(outcomes.levels.labels) == 2


def _bounds(
    panel: Panel,
    outcomes: OutcomeValues,
    sampling: Sampling,
    sets: list[list[int]],
    groups: tuple[list, np.ndarray] | None,
    reference: Any,
    level: float,
) -> pd.DataFrame:
    design, rows = sampling.on(panel), []
    assert design is not None and outcomes.levels is not None
    ones = outcomes.seen & (outcomes.values == outcomes.levels.numbers[1])
    for visits in sets:
        ends = np.stack([ones[visits].all(0), (ones | ~outcomes.seen)[visits].all(0)], 1)
        label = (
            ", ".join(map(str, panel.visits[visits]))
            if len(visits) > 1
            else panel.visits[visits[0]]
        )
        where = {panel.visit_column: label} if panel.visit_column else {}
        weights = panel.shares * panel.due[visits].all(0)
        for named, estimate, terms in _comparisons(ends, weights, groups, reference):
            margins = critical_value(level, design.df) * np.linalg.norm(
                design.deviations(terms), axis=0
            )
            low, high = (estimate + margins * [-1, 1]).clip(-bool(groups), 1)
            rows.append(
                named
                | where
                | {"method": "t"}
                | {"lower": estimate[0], "upper": estimate[1], "conf_low": low, "conf_high": high}
            )
    return pd.DataFrame(rows)


def _comparisons(
    ends: np.ndarray, weights: np.ndarray, groups: tuple[list, np.ndarray] | None, reference: Any
) -> list[tuple[dict, np.ndarray, np.ndarray]]:
    """Each one's label, its two bounds, and the participants' linearised terms in them."""

    def share(own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = own / (own.sum() or np.nan)
        return own @ ends, own[:, None] * (ends - own @ ends)

    if groups is None:
        return [({}, *share(weights))]
    levels, places = groups
    if len(places) > 1:
        raise SelectlikError("contrast= must be constant within each participant.")
    if reference is not None and reference not in levels:
        raise unknown("reference level", reference, map(repr, levels))
    base = 0 if reference is None else levels.index(reference)
    shares = [share(weights * (places[0] == k)) for k in range(len(levels))]
    return [
        (
            {"contrast": f"{label} - {levels[base]}"},
            own[0] - shares[base][0][::-1],
            own[1] - shares[base][1][:, ::-1],
        )
        for k, (label, own) in enumerate(zip(levels, shares, strict=True))
        if k != base
    ]
