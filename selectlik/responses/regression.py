"""A binary regression of response events on covariates and outcomes, tied to a cohort."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from selectlik.data.coding import Coding, code
from selectlik.data.covariates import Covariates
from selectlik.data.design import Design
from selectlik.data.expressions import Expression
from selectlik.data.references import History, Reference, ReferringFormula, lagged
from selectlik.data.regression import Regression
from selectlik.errors import SelectlikError
from selectlik.numerics.links import Link


@dataclass(frozen=True, eq=False)
class Events:
    """The cells that have a factor, and those where the event happened.

    In an `uncertain` cell, both depend on when the participant left, which is not known.
    """

    leaving: bool
    modelled: np.ndarray
    at_risk: np.ndarray
    happened: np.ndarray
    uncertain: np.ndarray
    #: What is said of somebody to whom it happens.
    verb: str


@dataclass(frozen=True, eq=False)
class EventRegression:
    """The design holds `history`'s stand-ins wherever an outcome or effect is unseen."""

    component: str
    formula: ReferringFormula
    link: Link
    covariates: Covariates
    history: History
    events: Events
    coding: Coding
    design: Design
    #: The whole cohort's regression of the constant, and its `tallies`.
    pooled: tuple[Regression, np.ndarray] | None = None

    @classmethod
    def of(
        cls,
        component: str,
        formula: ReferringFormula,
        link: Link,
        by: str | None,
        covariates: Covariates,
        history: History,
        events: Events,
    ) -> EventRegression:
        history = formula.standing_in(covariates, history, events.at_risk, [by])
        resolved = formula.resolve(covariates, history, events.at_risk)
        coding, design = code(formula.terms, resolved, events.at_risk, events.modelled, by=by)
        return cls(component, formula, link, covariates, history, events, coding, design)

    def on(self, covariates: Covariates, history: History, events: Events) -> EventRegression:
        """The same coefficients for other participants, outcomes or events."""
        history = self.formula.standing_in(
            covariates, history, events.at_risk, self.coding.variables
        )
        resolved = self.formula.resolve(covariates, history, events.at_risk)
        design = self.coding.design(resolved, events.at_risk)
        return replace(
            self, covariates=covariates, history=history, events=events, design=design, pooled=None
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.coding.names(self.component)

    @cached_property
    def unseen(self) -> dict[int, np.ndarray]:
        """For each lag that is ever lacking, the cells whose factor lacks that outcome."""
        lags = sorted(
            {lag for each in self.formula.references.values() for lag in each.unseen_lags}
        )
        cells = {lag: self.events.at_risk & ~lagged(self.history.exact, lag, True) for lag in lags}
        return {lag: own for lag, own in cells.items() if own.any()}

    @cached_property
    def latent_factors(self) -> dict[Expression, list[Reference]]:
        """The formula's factors that are unseen in some cell, with the references that are."""
        factors = {
            factor: [
                each
                for each in self.formula.used_by(factor)
                if each.effect or self.unseen.keys() & each.unseen_lags
            ]
            for factor in self.formula.factors
        }
        return {factor: references for factor, references in factors.items() if references}

    @property
    def effects(self) -> list[str]:
        return [each.effect for each in self.formula.references.values() if each.effect]

    @cached_property
    def integrated(self) -> np.ndarray:
        """The cells whose factor stays inside the integral."""
        if self.effects:
            return self.events.at_risk
        return np.logical_or.reduce([self.events.uncertain, *self.unseen.values()])

    @cached_property
    def known(self) -> np.ndarray:
        return self.events.at_risk & ~self.integrated

    def require_linear(self) -> None:
        """A continuous outcome that is unseen must enter the index linearly."""
        for term in self.formula.terms:
            latent = [factor for factor in term if factor in self.latent_factors]
            if len(latent) > 1 or not all(factor.is_variable for factor in latent):
                lags = {
                    k for f in latent for each in self.latent_factors[f] for k in each.unseen_lags
                }
                cells = np.logical_or.reduce(
                    [self.unseen[k] for k in lags & self.unseen.keys() if k]
                )
                raise SelectlikError(
                    f"{':'.join(factor.text for factor in term)} needs the earlier outcome to be "
                    f"seen, and it was not for {self.covariates.panel.locate(cells)}. Use last() "
                    "for the last seen value, or a custom response component."
                )

    def largest_move(self, change: np.ndarray) -> float:
        """The most that a change of coefficients moves the index, in the link's own spread."""
        return np.abs(self.design.everywhere(change)[self.events.at_risk]).max() / self.link.spread

    def regress(self, target: np.ndarray) -> Regression:
        """Of a grid of targets on the features at risk."""
        return Regression.over(self.design, self.events.at_risk, target)

    @cached_property
    def _constant_regression(self) -> Regression:
        return self.pooled[0] if self.pooled else Regression.over(self.design, self.events.at_risk)

    @cached_property
    def uses_outcome(self) -> np.ndarray:
        """For each coefficient, whether its term holds an outcome, effect or earlier response."""
        uses = self.formula.used_by
        return np.array([any(uses(each.factor) for each in own) for own in self.design.columns])

    @cached_property
    def tallies(self) -> np.ndarray:
        """The people's cells in which the event happened, those at risk, and the uncertain."""
        if self.pooled:
            return self.pooled[1]
        events, tally = self.events, self.covariates.panel.tally
        marked = events.happened, events.at_risk, events.uncertain
        return np.array([tally(cells).sum() for cells in marked])

    @cached_property
    def rate(self) -> float:
        """Of the event over all cells, kept off 0 and 1."""
        return (self.tallies[0] + 0.5) / (self.tallies[1] + 1)

    @cached_property
    def start(self) -> np.ndarray:
        """The same probability in every cell."""
        rate = self.rate / (2 if self.tallies[2] else 1)
        return self.link.quantile(rate) * self._constant_regression.solve(~self.uses_outcome)[0]

    def units(self, effect_spreads: dict[str, float]) -> np.ndarray:
        """Steps in the coefficients that each move the index by about the link's own spread."""
        weights = self.events.modelled / self.link.spread
        steps = self._constant_regression.units(weights, self.names, "participants at risk")
        # The stand-ins for random effects have unit variance.
        sizes = [effect_spreads.get(effect or "", 1.0) for effect in self.column_effects]
        return steps / np.array(sizes)[:, None]

    @cached_property
    def column_effects(self) -> list[str | None]:
        """The random effect in each coefficient's term, if any."""
        uses = self.formula.used_by
        return [
            next((each.effect for piece in own for each in uses(piece.factor) if each.effect), None)
            for own in self.design.columns
        ]

    def dependence(self, spread: float, effect_spreads: dict[str, float]) -> dict[int, float]:
        """The coefficients of unseen values, each with the size at which one SD of that value
        moves the index by the link's own spread. `spread` is a continuous outcome's SD.
        """
        visits, members = np.nonzero(self.integrated)
        design, scales = self.design, {}
        for column, pieces in enumerate(design.columns):
            if not (latent := [each for each in pieces if each.factor in self.latent_factors]):
                continue
            moves = np.ones(len(members))
            for piece in (piece for piece in pieces if piece not in latent):
                moves *= np.broadcast_to(design.grids[piece], design.shape)[visits, members]
            for piece in latent:
                if effect := self.latent_factors[piece.factor][0].effect:
                    moves = moves * effect_spreads[effect]
                elif self.history.outcomes.discrete:
                    moves = moves * design.grids[piece][self.events.at_risk].std()
                else:
                    moves = moves * spread
            if count := np.count_nonzero(moves):
                scales[column] = float(self.link.spread / np.sqrt((moves**2).sum() / count))
        return scales
