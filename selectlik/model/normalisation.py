"""A check that a model's probabilities sum to 1, as every likelihood's must."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from selectlik.errors import SelectlikError
from selectlik.model.binding import BoundModel, bind
from selectlik.model.likelihood import contributions_of
from selectlik.model.possible_records import MOST_RECORDS, possible_records
from selectlik.model.selection import SelectionModel
from selectlik.model.totals import Totals
from selectlik.numerics.precision import in_float64
from selectlik.responses.custom import BoundCustomResponse

#: How far from 1 a total may be: when it is an exact sum, and when it is taken on a grid.
_EXACT, _ON_A_GRID = 1e-9, 1e-3
_RECORDS_EACH, _FEWEST_POINTS, _MOST_COUNTS = 80_000, 40, 300
_MEANINGS = {
    "outcome": "The outcome's density is not normalised: over all outcomes it totals",
    "response": "The response's probabilities are not normalised: over all patterns they total",
    "total": "Over everything that could have been recorded, the contributions total",
}
_ROUGH = (
    " Over several visits, a step or several modes can put the total out too, so check such a "
    "model on data with one visit."
)


@in_float64
def check_normalisation(
    model: SelectionModel,
    data: Any,
    params: Mapping[str, float] | None = None,
    *,
    participants: int = 2,
) -> pd.DataFrame:
    """Totals that must all be 1, for the first few participants. Raises an error if one is not.

    `outcome` totals a custom f over all outcomes, `response` a custom g over all patterns, and
    `total` the contributions over all that could have been recorded. Without `params`, the check is
    made a little way from the start, because zeros can hide a missing constant. A continuous or
    count outcome can be checked at up to 3 visits.
    """
    bound = bind(model, data)
    if model.coarsening or model.truncation or model.treatment:
        raise SelectlikError(
            "check_normalisation lists patterns of seen and missed outcomes, so it does not take "
            "bounds or Assignment."
        )
    members = np.arange(np.clip(participants, 1, bound.count))
    if params is None:
        theta = bound.parameters.unconstrain(bound.starts[0])
        theta = theta + 0.2 * np.random.default_rng(0).uniform(-1, 1, len(theta)) @ _steps(bound).T
    else:
        theta = bound.parameters.from_named(params)
    totals = {}
    if model.outcome.opaque:
        alone = bound.ignoring()
        nothing = alone.on(
            bound.covariates.select(members), bound.outcomes.select(members).hidden()
        )
        totals["outcome"] = np.exp(contributions_of(Totals.of(nothing), theta[: bound.split]))
    if isinstance(bound.response, BoundCustomResponse):
        totals["response"] = np.exp(
            bound.response.over_patterns(theta[bound.split :], members)[1]
        ).sum(1)
    records = possible_records(bound, members, *_values_and_widths(bound, len(members)))
    masses = np.exp(contributions_of(Totals.of(records.bound), theta)) * records.measure
    totals["total"] = np.bincount(records.owners, masses)

    table = pd.DataFrame(totals, index=bound.panel.ids[members])
    tolerance = _EXACT if bound.outcomes.levels and not bound.outcome.effect_names else _ON_A_GRID
    for column, own in table.items():
        if len(off := own[~((own - 1).abs() < tolerance)]):
            rough = (
                column != "response"
                and not bound.outcomes.discrete
                and len(bound.outcomes.seen) > 1
            )
            raise SelectlikError(
                f"{_MEANINGS[column]} {off.iloc[0]:.6g} for participant {off.index[0]}."
                + rough * _ROUGH
            )
    return table


def _steps(bound: BoundModel) -> np.ndarray:
    """Each parameter's natural size where the data give one, and otherwise 1."""
    steps = np.eye(len(bound.parameters.names))
    try:
        for span, own in bound.units():
            steps[span, span] = own
    except SelectlikError:
        pass  # Data too few to fit can still be checked.
    return steps


def _values_and_widths(bound: BoundModel, participants: int) -> tuple[np.ndarray, np.ndarray]:
    outcomes = bound.outcomes
    if outcomes.levels:
        return outcomes.levels.numbers, np.ones(len(outcomes.levels.numbers))
    count = int(_RECORDS_EACH ** (1 / len(outcomes.seen)))
    if count < _FEWEST_POINTS:
        raise SelectlikError("Check a continuous or count outcome on data with at most 3 visits.")
    if outcomes.discrete:
        count = min(count, _MOST_COUNTS)
        if count < 1.25 * outcomes.ceiling + 12:
            raise SelectlikError(
                "The counts are too large to list at this many visits. Check fewer."
            )
        return np.arange(float(count)), np.ones(count)
    if len(outcomes.seen) == 1:
        count = int(np.clip(MOST_RECORDS // participants - 1, _FEWEST_POINTS, count))
    positive = str(getattr(bound.model.outcome, "support", "")) == "positive"
    seen = np.log(outcomes.values[outcomes.seen]) if positive else outcomes.values[outcomes.seen]
    # The more points there are, the further a sinh stretches them into heavy tails.
    steps, step = np.linspace(-1, 1, count, retstep=True)
    reach, scale = min(np.log(count) - 1.3, 4.5 if positive else 8), 2 * (seen.std() or 1.0)
    values = seen.mean() + scale * np.sinh(reach * steps)
    widths = scale * reach * step * np.cosh(reach * steps)
    return (np.exp(values), widths * np.exp(values)) if positive else (values, widths)
