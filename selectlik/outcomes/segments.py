"""A discrete outcome's formula, cut into stretches of visits that have their own coefficients.

With no baseline, a transition model lacks its lags at the first visits. Each is then a segment.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from selectlik.data.coding import Coding, code
from selectlik.data.covariates import Covariates
from selectlik.data.design import Design
from selectlik.data.expressions import Expression
from selectlik.data.outcome_values import OutcomeValues
from selectlik.data.references import History, ReferringFormula


@dataclass(frozen=True, eq=False)
class Segment:
    """`filled` is the design with stand-ins for unseen lags."""

    tag: str
    visits: np.ndarray
    formula: ReferringFormula
    coding: Coding
    filled: Design

    @property
    def lagged(self) -> list[Expression]:
        return [factor for factor in self.formula.factors if self.formula.used_by(factor)]

    @cached_property
    def design(self) -> Design:
        """Without the lags, and 0 at other segments' visits."""
        design = self.filled.without(self.lagged)
        return replace(design, visit_part=design.visit_part * self.visits[:, None])

    def multipliers(self, outcomes: OutcomeValues, by_lag: Mapping[int, np.ndarray]) -> np.ndarray:
        """(history, coefficient): what the lags contribute."""
        states = self.formula.states(self.lagged, outcomes, by_lag if self.lagged else {})
        return self.coding.tabulate(self.lagged, states)

    def on(self, covariates: Covariates, outcomes: OutcomeValues, needed: np.ndarray) -> Segment:
        # Without a common schedule, other participants may have more occasions.
        visits = np.pad(self.visits, (0, len(needed) - len(self.visits)), "edge")
        needed = needed & visits[:, None]
        if not needed.any():
            needed = np.broadcast_to(visits[:, None], needed.shape)
        resolved = _resolve(self.formula, covariates, outcomes, needed, self.coding.variables)
        return replace(self, visits=visits, filled=self.coding.design(resolved, needed))


def _resolve(
    formula: ReferringFormula,
    covariates: Covariates,
    outcomes: OutcomeValues,
    needed: np.ndarray,
    others: Iterable[str | None],
) -> Covariates:
    if not formula.references:
        return covariates
    history = formula.standing_in(covariates, History.recorded(outcomes), needed, others)
    return formula.resolve(covariates, history, needed)


def segments_of(
    formula: ReferringFormula,
    covariates: Covariates,
    outcomes: OutcomeValues,
    needed: np.ndarray,
    by: str | None,
) -> tuple[Segment, ...]:
    lacking = [each for each in formula.references.values() if each.initial is None]
    early = min(max((lag for each in lacking for lag in each.weights), default=0), len(needed))
    places, labels = np.arange(len(needed)), covariates.panel.visits
    plans = [(f"[{labels[t]}]", places == t, _early(formula, covariates, t)) for t in range(early)]
    segments = []
    for tag, visits, own in [*plans, ("", places >= early, formula)]:
        if (cells := needed & visits[:, None]).any():
            resolved = _resolve(own, covariates, outcomes, cells, [by])
            coded = code(own.terms, resolved, cells, visits, by=by)
            segments.append(Segment(tag, visits, own, *coded))
    return tuple(segments)


def _early(formula: ReferringFormula, covariates: Covariates, visit: int) -> ReferringFormula:
    """Without the lags that do not exist yet, and the factors that one visit makes constant."""

    def available(factor: Expression) -> bool:
        return all(max(each.weights) <= visit for each in formula.used_by(factor))

    def varies(factor: Expression) -> bool:
        shapes = (covariates[name].values.shape for name in factor.variables)
        return bool(formula.used_by(factor)) or any(shape[1] > 1 for shape in shapes)

    terms = [tuple(filter(varies, term)) for term in formula.terms if all(map(available, term))]
    distinct = {frozenset(term): term for term in [(), *terms]}
    return replace(formula, terms=tuple(sorted(distinct.values(), key=len)))
