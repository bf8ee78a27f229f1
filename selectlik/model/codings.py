"""The formulas of a bound model: what they read, and what they learn from a cohort in pieces."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from selectlik.data.coding import Coding, inputs_of
from selectlik.data.covariates import Covariates
from selectlik.data.evaluation import learns, taught
from selectlik.data.expressions import Expression
from selectlik.data.outcome_values import read_recorded
from selectlik.data.reading.arrow import as_array, joined, table_from
from selectlik.engine import hosts
from selectlik.model.binding import BoundModel, needs_whole
from selectlik.model.selection import SelectionModel
from selectlik.outcomes import Gaussian
from selectlik.outcomes.bound_discrete import BoundDiscrete
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.bound_threshold import BoundThreshold
from selectlik.responses.custom import BoundCustomResponse
from selectlik.responses.regression import EventRegression
from selectlik.responses.threshold import Threshold

if TYPE_CHECKING:
    from selectlik.model.pieces import Pieces


class _Formula(NamedTuple):
    """`unseen` are the factors that hold stand-ins for the outcome."""

    coding: Coding
    covariates: Covariates
    needed: np.ndarray
    unseen: tuple[Expression, ...] = ()


def regressions_of(bound: BoundModel) -> tuple[EventRegression, ...]:
    if isinstance(bound.response, BoundThreshold):
        return (bound.response.regression,)
    return bound.response.regressions if isinstance(bound.response, BoundEvents) else ()


def formulas_of(bound: BoundModel) -> Iterator[_Formula]:
    outcome = bound.outcome
    if isinstance(outcome, BoundGaussian):
        yield _Formula(outcome.coding, outcome.covariates, outcome.needed)
    if isinstance(outcome, BoundDiscrete):
        for segment in outcome.segments:
            needed = outcome.needed & segment.visits[:, None]
            yield _Formula(segment.coding, outcome.covariates, needed, tuple(segment.lagged))
    if isinstance(outcome, BoundGaussian | BoundDiscrete):
        yield _Formula(outcome.random_coding, outcome.covariates, outcome.needed)
    for regression in regressions_of(bound):
        at_risk = regression.events.at_risk
        covariates = regression.formula.resolve(regression.covariates, regression.history, at_risk)
        yield _Formula(regression.coding, covariates, at_risk, tuple(regression.latent_factors))


def _with_codings(bound: BoundModel, new: Mapping[Coding, Coding]) -> BoundModel:
    outcome, response = bound.outcome, bound.response
    if isinstance(outcome, BoundGaussian):
        outcome = replace(outcome, coding=new[outcome.coding])
    if isinstance(outcome, BoundDiscrete):
        segments = (replace(segment, coding=new[segment.coding]) for segment in outcome.segments)
        outcome = replace(outcome, segments=tuple(segments))
    if isinstance(outcome, BoundGaussian | BoundDiscrete):
        outcome = replace(outcome, random_coding=new[outcome.random_coding])
    regressions = tuple(replace(old, coding=new[old.coding]) for old in regressions_of(bound))
    if isinstance(response, BoundThreshold):
        response = replace(response, regression=regressions[0])
    if isinstance(response, BoundEvents):
        response = BoundEvents(regressions)
    rebuilt = replace(bound, outcome=outcome, response=response).on(
        bound.covariates, bound.outcomes
    )
    return replace(bound, outcome=rebuilt.outcome, response=rebuilt.response)


def covariate_names(bound: BoundModel) -> list[str]:
    """Every column that is read as a covariate."""
    names = [*bound.covariates.columns, *bound.outcome.variables]
    if isinstance(bound.response, BoundCustomResponse):
        names += bound.response.function.columns
    for regression in regressions_of(bound):
        references = regression.formula.references
        names += [name for name in regression.coding.variables if name not in references]
        names += [item.initial for item in references.values() if isinstance(item.initial, str)]
    return [name for name in dict.fromkeys(names) if name in bound.panel.frame]


def with_outcome_scale(bound: BoundModel) -> SelectionModel:
    """The model for reading other rows, in which an outcome such as scale(y) has learnt."""
    model, outcome = bound.model, bound.model.outcome
    if not (isinstance(outcome, Gaussian) and learns(outcome.variable)):
        return model
    if bound.pieces is None:
        values = _outcome_inputs(bound)
    elif bound.pieces.reader is None:
        values = np.concatenate(hosts.gather_arrays(bound.pieces.map(bound, _outcome_inputs)))
    else:
        return bound.pieces.reader
    variable = taught(outcome.variable, pd.DataFrame({"v0": values}))
    return replace(model, outcome=outcome.with_variable(variable))


def _outcome_inputs(bound: BoundModel) -> np.ndarray:
    model, panel = bound.model, bound.panel
    name = model.outcome.variable.variables[0]
    if model.coarsening is None:
        # Under Heckman, the unselected may hold anything.
        column = pd.to_numeric(panel.series(name), errors="coerce").to_numpy(float, na_value=np.nan)
        values = panel.on_grid(column)[bound.outcomes.seen]
    else:
        values = model.coarsening.cut(panel, read_recorded(panel, name, required=False)).values
    return values[np.isfinite(values)]


def learning_indicator(model: SelectionModel) -> Expression | None:
    """The left of a selection equation, if it depends on who else is in the data."""
    left = model.mechanism.indicator if isinstance(model.mechanism, Threshold) else None
    return left if left and learns(left) else None


def learnt_from_pieces(pilot: BoundModel, pieces: Pieces) -> BoundModel:
    """With the centres, scales and knots of the whole cohort, at the cost of one pass.

    Knots are quantiles, which no summary of a piece gives exactly, so the values are gathered.
    """
    formulas = list(formulas_of(pilot))
    wanted = [
        (place, factor)
        for place, formula in enumerate(formulas)
        for factor in dict.fromkeys(key[0] for key in formula.coding.encoders)
        if learns(factor) and _differs_among_participants(formula, factor)
    ]
    if not wanted:
        return pilot

    def inputs(piece: BoundModel) -> list[np.ndarray]:
        found = list(formulas_of(piece))
        tables = (inputs_of(factor, *found[place][1:3]) for place, factor in wanted)
        return [as_array(pa.Table.from_pandas(_plain(table))) for table in tables]

    by_piece, codings = pieces.map(pilot, inputs), [formula.coding for formula in formulas]
    for k, (place, factor) in enumerate(wanted):
        parts = hosts.gather_arrays([arrays[k] for arrays in by_piece])
        codings[place] = codings[place].relearnt(
            factor, joined(list(map(table_from, parts))).to_pandas()
        )
    pairs = zip(formulas, codings, strict=True)
    return _with_codings(pilot, {formula.coding: coding for formula, coding in pairs})


def _differs_among_participants(formula: _Formula, factor: Expression) -> bool:
    """If it does not, the pilot has all its values."""
    if factor in formula.unseen:
        raise needs_whole(f"{factor.text}, which learns from an outcome that may be unseen,")
    return any(formula.covariates[name].values.shape[1] > 1 for name in factor.variables)


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """Without categories, which differ from piece to piece."""
    return pd.DataFrame({name: np.asarray(column) for name, column in table.items()}, copy=False)
