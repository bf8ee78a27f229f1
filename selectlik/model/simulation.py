"""New outcomes and a new response pattern for a cohort's covariates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np
import pandas as pd

from selectlik.data.covariates import Covariates
from selectlik.data.outcome_values import OutcomeValues, to_recorded_scale
from selectlik.errors import SelectlikError, unknown
from selectlik.model.binding import BoundModel
from selectlik.model.parameters import Parameters
from selectlik.model.selection import SelectionModel
from selectlik.numerics.constraints import Constraint, Real
from selectlik.numerics.precision import in_float64
from selectlik.responses import Dropout


@runtime_checkable
class Fitted(Protocol):
    @property
    def bound(self) -> BoundModel: ...

    @property
    def working_params(self) -> Mapping[str, float]: ...


@in_float64
def simulate(
    source: SelectionModel | Fitted,
    data: Any = None,
    params: Mapping[str, float] | None = None,
    *,
    seed: int = 0,
    complete: bool = False,
) -> pd.DataFrame:
    """A copy of `data` with the outcome drawn from a model or a fit.

    Args:
        source: A model, which needs `data` and `params`, or a fit, which defaults to its own.
        data: The participants, visits and covariates. The outcome column may be absent.
        params: Values by name. With a fit, they replace those estimates only.
        seed: The same seed gives the same draw.
        complete: Keep the outcomes that the response model would hide.

    Rows keep their order and index. A due visit that had no row is appended, and the result is
    then indexed afresh. `Ignorable` has no mechanism to draw from, so it keeps the pattern of
    `data`, or hides nothing if `data` has no outcomes.
    """
    fitted = source.bound if isinstance(source, Fitted) else None
    model = fitted.model if fitted else source
    if not isinstance(model, SelectionModel):
        raise SelectlikError(f"Simulate from a model or a fit, not a {type(source).__name__}.")
    if fitted is None and (data is None or params is None):
        raise SelectlikError("Simulating from a model needs data (the covariates) and params.")
    covariates = _covariates(model, fitted, data)
    panel, variable = covariates.panel, model.outcome.variable
    if fitted:
        outcome = fitted.outcome.on(covariates, panel.due)
    else:
        outcome = model.outcome.bind(covariates, panel.due)
    values = _Values(source if isinstance(source, Fitted) else None, params)
    outcome_key, response_key = jax.random.split(jax.random.key(seed))
    drawn = outcome.draw(values.take(outcome.names, outcome.constraints), outcome_key) * panel.due

    seen = covariates.seen if covariates.seen.any() else panel.due
    own_columns: dict[str, pd.Series] = {}
    if isinstance(model.response, Dropout):
        everything = OutcomeValues(drawn, panel.due)
        response = model.response.bind(
            covariates, variable, everything, fitted.response if fitted else None
        )
        psi = values.take(response.names, [Real(len(response.names))])
        seen, own_columns = model.response.draw(response, psi, response_key, covariates.seen)
    values.check_all_taken()
    shown = np.where(panel.due if complete else seen, to_recorded_scale(variable, drawn), np.nan)
    return _frame(covariates, variable.variables[0], shown, own_columns)


class _Values:
    """Parameter values, handed out one component at a time as its names become known."""

    def __init__(self, fit: Fitted | None, params: Mapping[str, float] | None) -> None:
        self.named = dict(fit.working_params) if fit else {}
        self.named.update({} if params is None else params)
        self.taken: list[str] = []

    def take(self, names: tuple[str, ...], constraints: list[Constraint]) -> np.ndarray:
        self.taken += names
        own = {name: self.named[name] for name in names if name in self.named}
        return Parameters(names, tuple(constraints)).from_named(own)

    def check_all_taken(self) -> None:
        for name in self.named:
            if name not in self.taken:
                raise unknown("parameter", name, self.taken)


def _covariates(model: SelectionModel, fitted: BoundModel | None, data: Any) -> Covariates:
    if fitted and data is None:
        return fitted.covariates
    if fitted and model.visit is not None and fitted.panel.scheduled:
        model = replace(model, visits=fitted.panel.visits.tolist())
    panel, name = model.arrange(data), model.outcome.variable.variables[0]
    if fitted and len(panel.visits) != len(fitted.panel.visits):
        raise SelectlikError("These data do not have the fit's visits. Simulate from its model.")
    present = (
        panel.series(name).notna() if name in panel.frame else np.zeros(len(panel.frame), bool)
    )
    return Covariates(panel, np.append(present, False)[panel.rows] & panel.due)


def _frame(
    covariates: Covariates, name: str, outcomes: np.ndarray, own_columns: dict[str, pd.Series]
) -> pd.DataFrame:
    panel, frame = covariates.panel, covariates.panel.frame
    rows = panel.rows.astype(int)
    participants, visits = np.nonzero((panel.due & (rows < 0)).T)
    if len(visits):
        rows[visits, participants] = len(frame) + np.arange(len(visits))
        added = _absent_rows(covariates, visits, participants)
        frame = pd.concat([frame, added], ignore_index=True)
    visit, participant = np.divmod(np.argsort(rows, axis=None)[-len(frame) :], rows.shape[1])
    columns = {key: own.to_numpy()[participant] for key, own in own_columns.items()}
    return frame.assign(**{name: outcomes[visit, participant]}, **columns)


def _absent_rows(
    covariates: Covariates, visits: np.ndarray, participants: np.ndarray
) -> pd.DataFrame:
    """With the columns that are constant within each participant, or within each visit."""
    panel, frame = covariates.panel, covariates.panel.frame
    keys = {panel.id_column: panel.ids[participants], panel.visit_column: panel.visits[visits]}
    added = pd.DataFrame({name: pd.Series(keys[name], dtype=frame[name].dtype) for name in keys})
    for key in keys:
        groups = frame.drop(columns=added.columns).groupby(frame[key].to_numpy())
        constant = groups.first().loc[:, groups.nunique().max() <= 1]
        added = added.join(constant.reindex(keys[key]).reset_index(drop=True))
    for name, column in covariates.columns.items():
        if name not in added and 1 in column.values.shape:
            values = np.broadcast_to(column.values, panel.rows.shape)[visits, participants]
            known = ~np.isnan(values)
            added.loc[known, name] = np.asarray(column.decode(values[known]))
    return added
