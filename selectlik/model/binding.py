"""A model tied to validated data: the one step from frames to arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from selectlik.data.covariates import Covariates
from selectlik.data.outcome_values import OutcomeValues
from selectlik.data.panel import Panel, frequencies
from selectlik.data.references import History
from selectlik.errors import SelectlikError
from selectlik.model.parameters import Parameters
from selectlik.model.selection import SelectionModel
from selectlik.numerics.constraints import Real
from selectlik.outcomes.protocols import BoundOutcome, Calibration
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.custom import BoundCustomResponse

BoundResponse = BoundEvents | BoundCustomResponse


@dataclass(frozen=True, eq=False)
class BoundModel:
    """The outcome's parameters come first, then the response's."""

    model: SelectionModel
    covariates: Covariates
    outcomes: OutcomeValues
    outcome: BoundOutcome
    response: BoundResponse | None

    @property
    def panel(self) -> Panel:
        return self.covariates.panel

    @property
    def count(self) -> int:
        return len(self.panel.ids)

    @property
    def split(self) -> int:
        """The number of outcome parameters."""
        return len(self.outcome.names)

    @cached_property
    def parameters(self) -> Parameters:
        names = self.response.names if self.response else ()
        constraints = (*self.outcome.constraints, Real(len(names)))
        return Parameters(self.outcome.names + names, constraints, tuple(self.outcome.effect_bases))

    @cached_property
    def calibration(self) -> Calibration:
        return self.outcome.calibration(self.outcomes)

    @cached_property
    def starts(self) -> list[np.ndarray]:
        """Data-based natural values, the most promising first."""
        psi = self.response.start if self.response else np.zeros(0)
        return [np.append(own, psi) for own in self.calibration.starts]

    @cached_property
    def _effect_spreads(self) -> dict[str, float]:
        spreads = np.linalg.norm(self.calibration.effects_root, axis=1)
        return dict(zip(self.outcome.effect_names, spreads, strict=True))

    def units(self) -> list[tuple[slice, np.ndarray]]:
        """For each set of regression coefficients, steps of a natural size."""
        own = self.calibration.units()
        response = self.response.units(self._effect_spreads) if self.response else []
        return own + [
            (slice(self.split + s.start, self.split + s.stop), steps) for s, steps in response
        ]

    @cached_property
    def dependence(self) -> dict[int, float]:
        """The parameters that make the data missing not at random, each with its natural size."""
        if self.response is None:
            return {}
        scales = self.response.dependence(self.calibration.spread, self._effect_spreads)
        return {self.split + column: scale for column, scale in scales.items()}

    def on(self, covariates: Covariates, outcomes: OutcomeValues) -> "BoundModel":
        """The same parameters for other participants or outcomes."""
        response = bind_response(
            self.model, covariates, _stand_ins(outcomes, self.outcome.effect_names), self.response
        )
        outcome = self.outcome.on(covariates, _needed(self.model, outcomes, response))
        return BoundModel(self.model, covariates, outcomes, outcome, response)

    def never_seen(self) -> "BoundModel":
        """The same participants, had none of them been seen."""
        return self.on(self.covariates, self.outcomes.hidden())


def bind_response(
    model: SelectionModel, covariates: Covariates, history: History, like: Any
) -> BoundResponse | None:
    return model.response.bind(covariates, model.outcome.variable, history, like)


def _stand_ins(outcomes: OutcomeValues, effect_names: list[str]) -> History:
    effects = np.random.default_rng(0).normal(size=(len(effect_names), outcomes.seen.shape[1]))
    return History(
        outcomes, outcomes.filled, outcomes.seen, dict(zip(effect_names, effects, strict=True))
    )


def _needed(
    model: SelectionModel, outcomes: OutcomeValues, response: BoundResponse | None
) -> np.ndarray:
    return model.outcome.needs(outcomes.seen | response.touched if response else outcomes.seen)


def arrange_weighted(model: SelectionModel, data: Any, freq_weights: str | None) -> Panel:
    panel = model.arrange(data)
    if freq_weights is None:
        return panel
    weights = frequencies(panel, freq_weights)
    if not weights.all():
        # A weight of 0 is deletion, so such rows must not bring levels or patterns of their own.
        rows = panel.rows[:, weights > 0]
        return arrange_weighted(model, panel.frame.iloc[np.sort(rows[rows >= 0])], freq_weights)
    return replace(panel, weights=weights, weights_column=freq_weights)


def bind(model: SelectionModel, data: Any, freq_weights: str | None = None) -> BoundModel:
    if not isinstance(model, SelectionModel):
        raise SelectlikError(
            f"The first argument is a SelectionModel, not a {type(model).__name__}."
        )
    panel = arrange_weighted(model, data, freq_weights)
    outcomes = model.outcome.read(panel)
    if model.conditions_on_appearing and (never := ~outcomes.seen.any(0)).any():
        raise SelectlikError(
            "given='any_seen' is for data that list only those seen at least once, but these have "
            f"{panel.locate(never & (panel.rows >= 0))}. Leave out given=, or remove them."
        )
    covariates = Covariates(panel, outcomes.seen)
    history = _stand_ins(outcomes, model.outcome.effect_names(covariates, outcomes))
    response = bind_response(model, covariates, history, None)
    outcome = model.outcome.bind(covariates, outcomes, _needed(model, outcomes, response))
    return BoundModel(model, covariates, outcomes, outcome, response)
