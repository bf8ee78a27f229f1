"""A regression of response events on covariates and outcomes, tied to a cohort."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from selectlik.data.coding import Coding, code
from selectlik.data.covariates import Covariates
from selectlik.data.design import Design
from selectlik.data.outcome_values import OutcomeValues
from selectlik.data.regression import Regression
from selectlik.errors import SelectlikError
from selectlik.numerics.links import Link
from selectlik.responses.kernel import Integrand, KnownFactors, ResponseKernel
from selectlik.responses.references import ResponseFormula, lagged


@dataclass(frozen=True, eq=False)
class Events:
    """The cells that have a factor, and those where the event happened."""

    modelled: np.ndarray
    at_risk: np.ndarray
    happened: np.ndarray


@dataclass(frozen=True, eq=False)
class BoundResponse:
    """`unseen` marks, for each lag that matters, the cells whose factor lacks that outcome."""

    formula: ResponseFormula
    link: Link
    by: str | None
    covariates: Covariates
    outcomes: OutcomeValues
    events: Events
    coding: Coding
    design: Design
    unseen: dict[int, np.ndarray]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.coding.names("response")

    @cached_property
    def kernel(self) -> ResponseKernel:
        return ResponseKernel(self.design.map, self.link)

    @cached_property
    def integrated(self) -> np.ndarray:
        """The cells whose factor stays inside the integral."""
        return np.logical_or.reduce([np.zeros_like(self.events.at_risk), *self.unseen.values()])

    @cached_property
    def known(self) -> np.ndarray:
        return self.events.at_risk & ~self.integrated

    @cached_property
    def integrated_visit(self) -> np.ndarray:
        """For each participant, the visit of the factor to integrate, or -1."""
        return last_marked(self.integrated)

    @cached_property
    def latents(self) -> np.ndarray:
        """(latent, participant): the visits whose outcomes that factor lacks, or -1."""
        visits = [np.maximum(last_marked(cells) - lag, -1) for lag, cells in self.unseen.items()]
        return np.array(visits, np.int16).reshape(len(visits), self.integrated.shape[1])

    @property
    def has_common_loadings(self) -> bool:
        """Whether the slopes on unseen outcomes depend on the visit alone."""
        linear, features = self.formula.linear, self.design.features
        return all(len(own) == 1 for own in features if any(each.factor in linear for each in own))

    def known_factors(self, members: np.ndarray) -> KnownFactors:
        present, event = self.known[:, members], self.events.happened[:, members]
        return KnownFactors(self.design.participants(members), present, event)

    def integrand(self, members: np.ndarray) -> Integrand:
        visits = np.maximum(self.integrated_visit[members], 0)
        linear = self.formula.linear
        has_latent = [any(each.factor in linear for each in own) for own in self.design.features]
        loadings = np.zeros((len(self.unseen), len(has_latent), len(members)))
        for loading, (lag, cells) in zip(loadings, self.unseen.items(), strict=True):
            lacks = cells[visits, members]
            weights = {key: own.unseen_lags.get(lag, 0) * lacks for key, own in linear.items()}
            loading[has_latent] = self.design.cells(visits, members, weights)[has_latent]
        return Integrand(self.design.cells(visits, members), loadings)

    def regression(self, target: np.ndarray) -> Regression:
        """Of a grid of targets on the features at risk, an unseen outcome taken as typical."""
        seen = self.outcomes.seen
        typical = self.outcomes.values.sum() / seen.sum()

        def visit(t: int) -> tuple[np.ndarray, np.ndarray]:
            known, lacking = np.flatnonzero(self.known[t]), np.flatnonzero(self.integrated[t])
            integrand = self.integrand(lacking)
            filled = integrand.features + typical * integrand.loadings.sum(0)
            features = np.concatenate([self.design.cells(t, known), filled], axis=1)
            return features, target[t, np.concatenate([known, lacking])]

        return Regression.of(self.design, map(visit, range(len(seen))))

    @cached_property
    def _constant_regression(self) -> Regression:
        return self.regression(self.events.at_risk)

    @cached_property
    def uses_outcome(self) -> np.ndarray:
        """For each coefficient, whether its term holds an outcome or an earlier response."""
        uses = self.formula.used_by
        return np.array([any(uses(each.factor) for each in own) for own in self.design.columns])

    @cached_property
    def start(self) -> np.ndarray:
        """The same probability in every cell."""
        rate = (self.events.happened.sum() + 0.5) / (self.events.at_risk.sum() + 1)
        return self.link.quantile(rate) * self._constant_regression.solve(~self.uses_outcome)[0]

    def units(self) -> np.ndarray:
        """Steps in the coefficients that each move the index by about the link's own spread."""
        weights = self.events.modelled / self.link.spread
        return self._constant_regression.units(weights, self.names, "participants at risk")

    def dependence(self, spread: np.ndarray) -> dict[int, float]:
        """The coefficients of unseen outcomes, each with the size at which one SD of the outcome
        moves the index by the link's own spread.
        """
        members = np.flatnonzero(self.integrated_visit >= 0)
        per_sd = self.integrand(members).loadings * spread[self.latents[:, None, members]]
        sizes = np.abs(per_sd).sum(0)
        scales = {}
        for column in np.flatnonzero(self.uses_outcome):
            by_visit = self.design.visit_part[self.integrated_visit[members], column]
            moves = sizes[self.design.feature_of[column]] * by_visit
            if count := np.count_nonzero(moves):
                scales[int(column)] = self.link.spread / np.sqrt((moves**2).sum() / count)
        return scales

    def index(self, psi: np.ndarray) -> np.ndarray:
        """In every cell at risk, an unseen outcome counted as 0; elsewhere 0."""
        result = np.zeros(self.events.at_risk.shape)
        for t, members in enumerate(map(np.flatnonzero, self.events.at_risk)):
            result[t, members] = self.design.predict(psi, t, members)
        return result


def last_marked(cells: np.ndarray) -> np.ndarray:
    """For each participant, the last marked visit, or -1."""
    return (cells * np.arange(1, len(cells) + 1, dtype=np.int16)[:, None]).max(0) - 1


def bind_events(
    formula: ResponseFormula,
    link: Link,
    by: str | None,
    covariates: Covariates,
    outcomes: OutcomeValues,
    events: Events,
    coding: Coding | None,
) -> BoundResponse:
    """A given `coding` is applied, and otherwise one is learnt."""
    at_risk = events.at_risk

    def lacking(lag: int) -> np.ndarray:
        return at_risk & ~lagged(outcomes.seen, lag, True)

    for factor, reference in formula.must_be_seen:
        for lag in reference.unseen_lags:
            if (cells := lacking(lag)).any():
                raise SelectlikError(
                    f"{factor.text} needs {reference.name} to be seen, and it was not for "
                    f"{covariates.panel.locate(cells)}. Use last() for the last seen value."
                )
    lags = sorted({lag for each in formula.linear.values() for lag in each.unseen_lags})
    unseen = {lag: cells for lag in lags if (cells := lacking(lag)).any()}
    covariates = covariates.with_columns(
        {
            name: reference.column(covariates, outcomes, at_risk)
            for name, reference in formula.references.items()
        }
    )
    if coding is None:
        coding, design = code(formula.terms, covariates, at_risk, events.modelled, by=by)
    else:
        design = coding.design(covariates, at_risk)
    return BoundResponse(formula, link, by, covariates, outcomes, events, coding, design, unseen)
