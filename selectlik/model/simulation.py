"""New outcomes and a new response pattern for a cohort's covariates."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np
import pandas as pd

from selectlik.data.covariates import Covariates
from selectlik.data.long_form import long_frame, one_row_per_person
from selectlik.data.outcome_values import OutcomeValues, to_recorded
from selectlik.data.references import History
from selectlik.errors import SelectlikError, SelectlikWarning, listing, unknown
from selectlik.model.binding import BoundModel, bind, bind_response
from selectlik.model.parameters import Parameters
from selectlik.model.selection import SelectionModel
from selectlik.numerics.constraints import Real
from selectlik.numerics.precision import in_float64
from selectlik.outcomes.protocols import BoundOutcome
from selectlik.responses import Ignorable

#: Those who must appear in the data are redrawn until they do, this many times at most.
_MOST_DRAWS = 1000


@runtime_checkable
class Fitted(Protocol):
    @property
    def bound(self) -> BoundModel: ...

    @property
    def theta(self) -> np.ndarray: ...

    @property
    def params(self) -> pd.Series: ...


@dataclass(frozen=True, eq=False)
class Draw:
    values: np.ndarray
    seen: np.ndarray
    own_columns: dict[str, pd.Series]


@dataclass(frozen=True, eq=False)
class Generator:
    """`values_of` gives a component's unconstrained parameters, once their names are known."""

    model: SelectionModel
    covariates: Covariates
    recorded: OutcomeValues
    outcome: BoundOutcome
    like: Any
    values_of: Callable[[Parameters], np.ndarray]

    @classmethod
    def of(cls, bound: BoundModel, theta: np.ndarray) -> "Generator":
        def values_of(own: Parameters) -> np.ndarray:
            return theta[np.isin(bound.parameters.names, own.names)]

        outcome = bound.outcome.on(bound.covariates, bound.model.outcome.needs(bound.panel.due))
        return cls(
            bound.model, bound.covariates, bound.outcomes, outcome, bound.response, values_of
        )

    def draw(self, key: jax.Array) -> Draw:
        model, outcome, due = self.model, self.outcome, self.covariates.panel.due
        own = Parameters(outcome.names, tuple(outcome.constraints), tuple(outcome.effect_bases))
        outcome_key, response_key = jax.random.split(key)
        values, effects = outcome.draw(self.values_of(own), outcome_key)
        if not np.isfinite(values := np.where(due, values, 0)).all():
            raise SelectlikError("The simulated outcomes are not finite. Check the parameters.")
        if isinstance(model.response, Ignorable):
            return Draw(values, self.recorded.seen if self.recorded.seen.any() else due, {})
        complete = replace(self.recorded, values=values, seen=due)
        history = History(
            complete, values, due, dict(zip(outcome.effect_names, effects, strict=True))
        )
        response: Any = bind_response(model, self.covariates, history, self.like)
        psi = self.values_of(Parameters(response.names, (Real(len(response.names)),)))
        return Draw(
            values, *model.response.draw(response, psi, history, response_key, self.recorded.seen)
        )

    def draw_appearing(self, key: jax.Array) -> Draw:
        draw = self.draw(key)
        for attempt in range(_MOST_DRAWS):
            if not (self.model.conditions_on_appearing and (never := ~draw.seen.any(0)).any()):
                return draw
            again = self.draw(jax.random.fold_in(key, attempt))
            draw = Draw(
                np.where(never, again.values, draw.values),
                np.where(never, again.seen, draw.seen),
                {},
            )
        raise SelectlikError("Under these parameters, some participants are almost never seen.")


def predicted_never_seen(bound: BoundModel, theta: np.ndarray) -> float:
    """How many would miss every visit, by simulation. NaN if covariates to say so are lacking."""
    try:
        generator, draws = Generator.of(bound, theta), int(np.clip(20_000 // bound.count, 1, 20))
        patterns = (generator.draw(jax.random.key(k)).seen for k in range(draws))
        return float(
            np.mean([bound.panel.tally(~seen.any(0) & bound.panel.due[0]) for seen in patterns])
        )
    except SelectlikError:
        return np.nan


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
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**63):
        raise SelectlikError(f"seed= must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
    if params is not None and not hasattr(params, "items"):
        raise SelectlikError("params maps each parameter's name to its value.")
    named = dict({} if params is None else params)
    taken: list[str] = []

    def values_of(own: Parameters) -> np.ndarray:
        taken.extend(own.names)
        given = {name: named[name] for name in own.names if name in named}
        return (
            _from_fit(source, own, given) if isinstance(source, Fitted) else own.from_named(given)
        )

    generator = _generator(source, data, values_of)
    draw = generator.draw_appearing(jax.random.key(seed))
    for name in named:
        if name not in taken:
            raise unknown("parameter", name, dict.fromkeys(taken))
    variable = generator.model.outcome.variable
    shown = generator.covariates.panel.due if complete else draw.seen
    frame, visits, participants = long_frame(generator.covariates)
    outcomes = np.where(shown, draw.values, np.nan)[visits, participants]
    columns = {name: own.to_numpy()[participants] for name, own in draw.own_columns.items()}
    columns[variable.variables[0]] = to_recorded(variable, generator.recorded.levels, outcomes)
    return frame.assign(**columns)


def _generator(source: Any, data: Any, values_of: Callable[[Parameters], np.ndarray]) -> Generator:
    bound = source.bound if isinstance(source, Fitted) else None
    model = bound.model if bound else source
    if not isinstance(model, SelectionModel):
        raise SelectlikError(f"Simulate from a model or a fit, not a {type(source).__name__}.")
    if bound is None and data is None:
        raise SelectlikError("Simulating from a model needs data (the covariates) and params.")
    if bound and data is None:
        data = bound.panel.frame if bound.panel.weights is None else one_row_per_person(bound.panel)
    scheduled = bound and model.visit is not None and bound.panel.scheduled
    panel = (
        replace(model, visits=bound.panel.visits.tolist()) if bound and scheduled else model
    ).arrange(data)
    if bound and len(panel.visits) != len(bound.panel.visits):
        raise SelectlikError("These data do not have the fit's visits. Simulate from its model.")

    name = model.outcome.variable.variables[0]
    present = (
        panel.series(name).notna() if name in panel.frame else np.zeros(len(panel.frame), bool)
    )
    seen = np.append(present, False)[panel.rows] & panel.due
    if bound is None and seen.any():
        # The data then choose the modelled visits and the levels, just as they would for a fit.
        bound = bind(model, data)
    covariates, needed = Covariates(panel, seen), model.outcome.needs(panel.due)
    if bound is None:
        recorded = model.outcome.read(panel, required=False)
        return Generator(
            model,
            covariates,
            recorded,
            model.outcome.bind(covariates, recorded, needed),
            None,
            values_of,
        )
    recorded = replace(bound.outcomes, values=np.zeros(seen.shape), seen=seen)
    return Generator(
        model, covariates, recorded, bound.outcome.on(covariates, needed), bound.response, values_of
    )


def _from_fit(fit: Fitted, own: Parameters, given: Mapping[str, float]) -> np.ndarray:
    estimates = fit.params[list(own.names)].drop(list(given))
    if given and len(lacking := estimates.index[~np.isfinite(estimates)]):
        raise SelectlikError(
            f"The fit has no finite estimate of {listing(lacking)}. Set it in params too."
        )
    if given:
        return own.from_named({**estimates, **given})
    if len(lacking := estimates.index[estimates.isna()]):
        message = f"{listing(lacking)} was not identified, so draws that use it are arbitrary."
        warnings.warn(message, SelectlikWarning, stacklevel=2)
    return fit.theta[np.isin(fit.params.index, own.names)]
