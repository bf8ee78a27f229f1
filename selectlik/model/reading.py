"""The outcome as its design recorded it: masked, coarsened or truncated."""

from dataclasses import dataclass

import numpy as np

from selectlik.data.bounds import Cut, Scale, refuse_empty, within
from selectlik.data.codes import outcome_codes
from selectlik.data.covariates import Column, Covariates
from selectlik.data.outcome_values import OutcomeValues, read_recorded
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, listing
from selectlik.model.selection import SelectionModel, factors_in
from selectlik.responses import Assignment, Censored, Heckman, Interval, Truncated


@dataclass(frozen=True, eq=False)
class Reading:
    """`window` holds the intervals that a truncated sample's outcomes had to be in."""

    outcomes: OutcomeValues
    scale: Scale | None = None
    window: OutcomeValues | None = None


def read_outcomes(model: SelectionModel, panel: Panel) -> Reading:
    if model.coarsening or model.truncation:
        return _with_bounds(model, panel)
    name = model.outcome.variable.variables[0]
    if isinstance(model.mechanism, Heckman):
        panel = model.mechanism.masked(panel, name)
    outcomes = model.outcome.read(panel)
    if isinstance(model.mechanism, Heckman) and outcomes.seen.all():
        raise SelectlikError(
            f"Heckman needs rows for the unselected too, but {name!r} has a value in every row. "
            "Blank theirs, or put an indicator on the left, as in 'works ~ age'. If they left no "
            "row, use Truncated."
        )
    if model.conditions_on_appearing and (never := ~outcomes.seen.any(0)).any():
        raise SelectlikError(
            "given='any_seen' is for data that list only those seen at least once, but these have "
            f"{panel.locate(never & (panel.rows >= 0))}. Leave out given=, or remove them."
        )
    return Reading(outcomes)


def codes_in_outcome(
    model: SelectionModel, panel: Panel, outcomes: OutcomeValues
) -> dict[str, tuple]:
    """By column, the values that may be codes for missing. One that certainly is is an error."""
    if getattr(model.outcome, "levels", None) is not None:
        return {}
    names, cells, coarsening = [model.outcome.variable.variables[0]], None, model.coarsening
    if isinstance(coarsening, Censored):
        recorded, (lower, upper) = read_recorded(panel, names[0], True), coarsening.read(panel)
        # A value at its limit may well be 999. A -9 past it may mark a censored value, unless
        # those are recorded as the limit.
        cells = (recorded != lower) & (recorded != upper)
        if np.count_nonzero(~cells & outcomes.seen) < 2:
            cells &= outcomes.exact | (np.abs(recorded) > 10)
    elif isinstance(coarsening, Interval):
        names += [name for name in (coarsening.lower, coarsening.upper) if isinstance(name, str)]
        cells = outcomes.exact
    elif isinstance(model.mechanism, Heckman):
        cells = outcomes.exact
    return {
        name: outcome_codes(panel, name, cells, outcomes.levels is not None)
        for name in names
        if name in panel.frame and name not in model.real_values
    }


def recorded_cells(model: SelectionModel, panel: Panel) -> np.ndarray:
    """Where anything is recorded of the outcome, in data that need not have its column."""
    names: list = [model.outcome.variable.variables[0]]
    if isinstance(model.coarsening, Interval):
        names += [model.coarsening.lower, model.coarsening.upper]
    present = np.zeros(len(panel.frame) + 1, bool)
    for name in (name for name in names if isinstance(name, str) and name in panel.frame):
        present[:-1] |= panel.series(name).notna().to_numpy()
    return present[panel.rows] & panel.due


def read_covariates(
    model: SelectionModel, panel: Panel, seen: np.ndarray, treatment: Column | None = None
) -> Covariates:
    """Under `Assignment` the treatment is a factor whose second level is the treated."""
    covariates = Covariates(panel, seen, {}, tuple(model.real_values), factors_in(model))
    mechanism = model.mechanism
    if not isinstance(mechanism, Assignment):
        return covariates
    return covariates.with_columns({mechanism.column: treatment or mechanism.read(panel)})


def _with_bounds(model: SelectionModel, panel: Panel) -> Reading:
    coarsening, variable = model.coarsening, model.outcome.variable
    required = not (coarsening and coarsening.replaces_outcome)
    recorded = read_recorded(panel, variable.variables[0], required)
    if isinstance(coarsening, Censored):
        coarsening.refuse_near_misses(panel, recorded)
    cut = coarsening.cut(panel, recorded) if coarsening else Cut.exact(recorded)
    if np.isnan(cut.values).all():
        raise SelectlikError(
            f"The outcome {variable.text} and its bounds are missing in every row."
        )
    scale = Scale.of(variable, model.outcome.discrete, cut.values)
    outcomes = scale.outcomes(panel, cut)
    if model.truncation is None:
        return Reading(outcomes, scale)
    _require_inside(model.truncation, panel, np.where(cut.cells, np.nan, cut.values))
    window = scale.outcomes(panel, model.truncation.window(panel, cut.values))
    if window.coarse is None:
        return Reading(outcomes, scale)
    outcomes = within(outcomes, window.coarse)
    if outcomes.coarse:
        refuse_empty(panel, variable, np.logical_not(outcomes.coarse.possible.any(0)))
    return Reading(outcomes, scale, window)


def _require_inside(truncation: Truncated, panel: Panel, values: np.ndarray) -> None:
    if (outside := truncation.outside(panel, values)).any():
        raise SelectlikError(
            f"Outcomes are {truncation.describe()}, but the outcome is "
            f"{listing(values.T[outside.T], limit=4)} for {panel.locate(outside)}. Remove such "
            "rows or, if they were recorded at a limit, use Censored."
        )
