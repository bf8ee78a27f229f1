"""A model tied to validated data: the one step from frames to arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from selectlik.data.covariates import Covariates
from selectlik.data.outcome_values import OutcomeValues, read_outcome
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError
from selectlik.model.parameters import Parameters
from selectlik.model.selection import SelectionModel
from selectlik.numerics.constraints import Real
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.outcomes.calibration import Calibration
from selectlik.responses.bound_response import BoundResponse


@dataclass(frozen=True, eq=False)
class BoundModel:
    """The outcome's parameters come first, then the response's."""

    model: SelectionModel
    covariates: Covariates
    outcomes: OutcomeValues
    outcome: BoundGaussian
    response: BoundResponse | None
    latents: np.ndarray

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
        return Parameters(self.outcome.names + names, constraints)

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration(self.outcome, self.outcomes)

    @cached_property
    def start(self) -> np.ndarray:
        """Data-based values on the natural scale."""
        return np.concatenate(
            [self.calibration.start, self.response.start if self.response else []]
        )

    def units(self) -> list[tuple[slice, np.ndarray]]:
        """For each set of regression coefficients, steps of a natural size."""
        mean = self.calibration.units()
        response = [(slice(self.split, None), self.response.units())] if self.response else []
        return [(slice(len(mean)), mean), *response]

    @cached_property
    def dependence(self) -> dict[int, float]:
        """The parameters that make the data missing not at random, each with its natural size."""
        scales = self.response.dependence(self.calibration.spread) if self.response else {}
        return {self.split + column: scale for column, scale in scales.items()}

    def with_direct_correlations(self) -> "BoundModel":
        return replace(
            self, outcome=replace(self.outcome, form=replace(self.outcome.form, direct=True))
        )


def bind(model: SelectionModel, data: Any) -> BoundModel:
    if not isinstance(model, SelectionModel):
        raise SelectlikError(
            f"The first argument is a SelectionModel, not a {type(model).__name__}."
        )
    panel, variable = model.arrange(data), model.outcome.variable
    outcomes = read_outcome(panel, variable)
    covariates = Covariates(panel, outcomes.seen)
    response = model.response.bind(covariates, variable, outcomes)
    latents = response.latents if response else np.zeros((0, len(panel.ids)), int)
    needed = outcomes.seen.copy()
    for visits in latents:
        members = np.flatnonzero(visits >= 0)
        needed[visits[members], members] = True
    outcome = model.outcome.bind(covariates, needed)
    return BoundModel(model, covariates, outcomes, outcome, response, latents)
