"""One draw of outcomes, of who is seen, and of what is recorded."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from selectlik.data.bounds import Scale
from selectlik.data.covariates import Covariates
from selectlik.data.outcome_values import OutcomeValues, to_recorded
from selectlik.data.panel import Panel
from selectlik.data.references import History
from selectlik.errors import SelectlikError
from selectlik.model.binding import BoundModel, bind_response, coarsening_parameters
from selectlik.model.parameters import Parameters
from selectlik.model.regimes import draw_regimes, regimes
from selectlik.model.selection import SelectionModel
from selectlik.numerics.constraints import Shares
from selectlik.outcomes.protocols import BoundOutcome
from selectlik.responses import Ignorable
from selectlik.responses.coarsening import Recording
from selectlik.responses.threshold import Threshold

#: Those who must appear in the data are redrawn until they do, this many times at most.
_MOST_DRAWS = 1000
_FEWEST_CANDIDATES = 20_000


@dataclass(frozen=True, eq=False)
class Draw:
    """`own_columns` have a value for each participant. `potential` holds both outcomes of each."""

    values: np.ndarray
    seen: np.ndarray
    own_columns: dict[str, pd.Series] = field(default_factory=dict)
    recording: Recording | None = None
    chosen: np.ndarray | None = None
    potential: np.ndarray | None = None
    #: The modelled values that stand for a coarse recording.
    stand_ins: np.ndarray | None = None

    @property
    def shown(self) -> np.ndarray:
        return self.values if self.stand_ins is None else self.stand_ins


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
    def of(cls, bound: BoundModel, theta: np.ndarray) -> Generator:
        values_of = values_at(bound, theta)
        outcome = bound.outcome.on(bound.covariates, bound.model.outcome.needs(bound.panel.due))
        return cls(
            bound.model, bound.covariates, bound.outcomes, outcome, bound.response, values_of
        )

    def draw(self, key: jax.Array) -> Draw:
        model, outcome, due = self.model, self.outcome, self.covariates.panel.due
        own = Parameters(outcome.names, tuple(outcome.constraints), tuple(outcome.effect_bases))
        beta, (outcome_key, response_key) = self.values_of(own), jax.random.split(key)
        if isinstance(model.mechanism, Threshold):
            return self._draw_threshold(beta, key)
        values, effects = self._draw_admitted(beta, outcome_key)
        if not np.isfinite(values := np.where(due, values, 0)).all():
            raise SelectlikError("The simulated outcomes are not finite. Check the parameters.")
        shares, panel = self.values_of(coarsening_parameters(model)), self.covariates.panel
        recording, shown = as_recorded(
            model, panel, values, shares, jax.random.fold_in(response_key, 1)
        )
        if isinstance(model.mechanism, Ignorable):
            return Draw(
                values,
                self.recorded.seen if self.recorded.seen.any() else due,
                {},
                recording,
                stand_ins=shown,
            )
        complete = replace(self.recorded, values=shown, seen=due, coarse=None)
        history = History(
            complete, values, due, dict(zip(outcome.effect_names, effects, strict=True))
        )
        response, psi = self._response(history)
        drawn = model.mechanism.draw(response, psi, history, response_key, self.recorded.seen)
        return Draw(values, *drawn, recording, stand_ins=shown)

    def draw_appearing(self, key: jax.Array) -> Draw:
        draw = self.draw(key)
        for attempt in range(_MOST_DRAWS):
            if not (self.model.conditions_on_appearing and (never := ~draw.seen.any(0)).any()):
                return draw
            again = self.draw(jax.random.fold_in(key, attempt))
            draw = Draw(
                np.where(never, again.values, draw.values), np.where(never, again.seen, draw.seen)
            )
        raise SelectlikError("Under these parameters, some participants are almost never seen.")

    def _response(self, history: History) -> tuple[Any, np.ndarray]:
        response: Any = bind_response(self.model, self.covariates, history, self.like)
        return response, self.values_of(Parameters(response.names, tuple(response.constraints)))

    def _in_column_units(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(to_recorded(self.model.outcome.variable, None, values))

    def _draw_admitted(self, beta: np.ndarray, key: jax.Array) -> tuple[np.ndarray, np.ndarray]:
        """Those whom truncation would exclude are redrawn, in more copies the fewer are left."""
        values, effects = map(np.array, self.outcome.draw(beta, key))
        if (truncation := self.model.truncation) is None:
            return values, effects
        outside = truncation.outside(self.covariates.panel, self._in_column_units(values))
        left = np.asarray(outside.any(0))
        for attempt in range(_MOST_DRAWS // 10):
            if not left.any():
                return values, effects
            members = np.resize(np.flatnonzero(left), max(len(left), _FEWEST_CANDIDATES))
            covariates = self.covariates.select(members)
            outcome = self.outcome.on(covariates, self.outcome.needed[:, members])
            again = outcome.draw(beta, jax.random.fold_in(key, attempt + 1))
            kept = ~truncation.outside(covariates.panel, self._in_column_units(again[0])).any(0)
            found, first = np.unique(members[kept], return_index=True)
            values[:, found], effects[:, found] = (each[:, kept][:, first] for each in again)
            left[found] = False
        raise SelectlikError("Under these parameters, some outcomes are almost never in bounds.")

    def _draw_threshold(self, beta: np.ndarray, key: jax.Array) -> Draw:
        recorded, due = self.recorded, self.covariates.panel.due
        response, psi = self._response(History(recorded, recorded.values, recorded.seen, {}))
        each = regimes(self.model, self.outcome, response, recorded, due)
        chosen, potential = map(np.asarray, draw_regimes(each, np.append(beta, psi), key))
        if self.model.treatment is None:
            return Draw(potential, chosen[None], chosen=chosen)
        values, seen = np.where(chosen, *potential[::-1])[None], recorded.seen
        return Draw(values, seen if seen.any() else due, chosen=chosen, potential=potential)


def values_at(bound: BoundModel, theta: np.ndarray) -> Callable[[Parameters], np.ndarray]:
    return lambda own: theta[np.isin(bound.parameters.names, own.names)]


def as_recorded(
    model: SelectionModel,
    panel: Panel,
    values: np.ndarray,
    free_shares: np.ndarray,
    key: jax.Array,
    scale: Scale | None = None,
) -> tuple[Recording | None, np.ndarray]:
    """What a coarsening would record of true values, and the modelled values that stand for it."""
    if (coarsening := model.coarsening) is None:
        return None, values
    shares, variable = coarsening.known_shares, model.outcome.variable
    log_shares = np.zeros(1) if shares is None else np.log(shares)
    if len(free_shares):
        log_shares = np.asarray(Shares(len(free_shares)).log_all(jnp.asarray(free_shares)))
    options = np.asarray(jax.random.categorical(key, log_shares, shape=values.shape))
    true = np.asarray(to_recorded(variable, None, np.where(panel.due, values, np.nan)))
    recording = coarsening.record(panel, true, options, model.outcome.discrete)
    shown = (scale or Scale.of(variable, False, recording.shown))(recording.shown)
    return recording, np.where(np.isfinite(shown), shown, values)


def predicted_never_seen(bound: BoundModel, theta: np.ndarray) -> float:
    """How many would miss every visit, by simulation. NaN if covariates to say so are lacking."""
    try:
        bound = bound.select(bound.order)
        generator, draws = Generator.of(bound, theta), int(np.clip(20_000 // bound.count, 1, 20))
        patterns = (generator.draw(jax.random.key(k)).seen for k in range(draws))
        return float(
            np.mean([bound.panel.tally(~seen.any(0) & bound.panel.due[0]) for seen in patterns])
        )
    except SelectlikError:
        return np.nan
