"""A dependence on unseen outcomes, in terms that people can judge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from selectlik.engine.chunks import in_chunks
from selectlik.errors import SelectlikError, listing
from selectlik.inference import Fit
from selectlik.model.binding import BoundModel
from selectlik.model.regimes import regime_means, regimes
from selectlik.model.unseen_means import UnseenMeans
from selectlik.numerics.links import Link
from selectlik.outcomes import Categorical
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.bound_threshold import BoundThreshold

#: The implied difference is averaged over at most this many of those who were missed.
_MOST_MISSED = 5000
_MOST_ARMS = 12


def unseen_slopes(bound: BoundModel) -> list[str]:
    """The parameters through which being seen depends on the unseen value itself."""
    response, names = bound.response, bound.parameters.names
    places = list(bound.dependence)
    if isinstance(response, BoundEvents):
        places = [each for each in places if response.uses_present[each - bound.split]] or places
    if not places or not isinstance(response, BoundEvents | BoundThreshold):
        raise SelectlikError(
            "Name the parameters to vary, since a custom response does not say which they are."
            if places
            else "Nothing in this model depends on an unseen outcome. Put the outcome in the "
            "response, as in Dropout('~ lag(y) + y')."
        )
    return [names[place] for place in places]


def default_values(bound: BoundModel, name: str, steps: int) -> np.ndarray:
    """Round values about 0, out to a correlation of about 0.7 with the propensity to be missed."""
    (place,) = bound.parameters.locate({name: 0})
    if isinstance(bound.response, BoundThreshold) and name in bound.response.correlations:
        return np.linspace(-0.9, 0.9, 19 if steps > 5 else 7).round(12)
    if place not in bound.dependence or not isinstance(bound.response, BoundEvents):
        slopes = listing(bound.parameters.names[each] for each in bound.dependence)
        raise SelectlikError(
            f"Give the values for {name}. They are chosen only for "
            f"{slopes or 'slopes on unseen outcomes'}."
        )
    step = bound.dependence[place] / steps
    unit = 10 ** np.floor(np.log10(step))
    step = (
        min((1, 1.5, 2, 2.5, 4, 5, 8, 10), key=lambda each: abs(np.log(each * unit / step))) * unit
    )
    return np.array([float(f"{k * step:.10g}") for k in range(-steps, steps + 1)])


@dataclass(frozen=True, eq=False)
class OddsRatio:
    """Of being missed, for the `step` that is given in words, at the overall rate of that."""

    step: str
    link: Link
    index: Any
    shift: Callable[[float], float]
    sign: int = 1

    @classmethod
    def of(cls, bound: BoundModel, name: str) -> OddsRatio | None:
        """None for a parameter that is not one slope on an unseen value, such as an interaction."""
        response, (place,) = bound.response, bound.parameters.locate({name: 0})
        if place not in bound.dependence or not isinstance(response, BoundEvents | BoundThreshold):
            return None
        if isinstance(response, BoundThreshold):
            own, step = response.regression, "one residual SD more of the outcome"
            # The index is that of being chosen, which hides only the untreated outcome.
            sign = -1 if name == response.correlations[-1] else 1
            return cls(
                step,
                own.link,
                own.link.quantile(own.rate),
                lambda rho: rho / np.sqrt(1 - rho**2),
                sign,
            )
        own, span = next(each for each in response.spans if place - bound.split < each[1].stop)
        column = place - bound.split - span.start
        if sum(not each.factor.text.startswith("by=") for each in own.design.columns[column]) > 1:
            return None
        size, term = own.link.spread / bound.dependence[place], own.coding.labels[column][1]
        step = f"one residual SD ({size:.3g}) more of {term}"
        if own.column_effects[column]:
            step = f"{size:.3g} more of {term}"
        elif bound.outcomes.levels:
            size, step = 1.0, f"one more of {term}"
        elif bound.outcomes.discrete:
            step = f"one SD ({size:.3g}) more of {term}"
        return cls(step, own.link, own.link.quantile(own.rate), lambda slope: slope * size)

    def __call__(self, value: float) -> float:
        with np.errstate(over="ignore"):
            before, after = map(self.link.log_odds, (self.index, self.index + self.shift(value)))
            return float(np.exp(self.sign * (after - before)))


@dataclass(frozen=True, eq=False)
class ImpliedDifference:
    """How far the outcomes that were missed at a visit lie from what the `mar` fit predicts."""

    bound: BoundModel
    mar: Fit
    visit: int
    arm: str | None

    @cached_property
    def _missed(self) -> np.ndarray:
        bound = self.bound
        members = np.flatnonzero((bound.panel.due & ~bound.outcomes.seen)[self.visit])
        return members[:: -(-len(members) // _MOST_MISSED) or 1]

    def _means_under(self, bound: BoundModel) -> Callable[[np.ndarray], np.ndarray]:
        """From parameters to each label's mean."""
        response, shares = bound.response, bound.panel.shares
        if not isinstance(response, BoundThreshold):
            unseen = UnseenMeans(bound, self.visit, self._missed, self.mar.refinement)
            return lambda theta: self._weights @ unseen(theta)
        each = regimes(bound.model, bound.outcome, response, bound.outcomes, bound.panel.due)
        hidden = [np.flatnonzero(response.chosen != own.chosen) for _, own in each]
        hidden = [own[:: -(-len(own) // _MOST_MISSED)] for own in hidden]
        items = [
            jax.tree.map(lambda leaf, at=at: leaf.take(at, -1), own)
            for (_, own), at in zip(each, hidden, strict=True)
        ]

        def means(theta: np.ndarray) -> np.ndarray:
            found = (
                in_chunks(regime_means, (kernel, theta), own)[:, 2]
                for (kernel, _), own in zip(each, items, strict=True)
            )
            return np.array(
                [np.average(own, weights=shares[at]) for own, at in zip(found, hidden, strict=True)]
            )

        return means

    @cached_property
    def _arms(self) -> tuple[list, np.ndarray]:
        bound = self.bound
        name = bound.model.treatment or (
            None if isinstance(bound.response, BoundThreshold) else self.arm
        )
        if name is not None and len(bound.covariates[name].values) == 1:
            levels, places = bound.covariates.factor(name, bound.panel.due)
            if len(levels) <= _MOST_ARMS:
                return levels, places[0]
        return [None], np.zeros(bound.count, int)

    @cached_property
    def _weights(self) -> np.ndarray:
        levels, places = self._arms
        weights = (
            np.equal.outer(range(len(levels)), places[self._missed])
            * self.bound.panel.shares[self._missed]
        )
        totals = weights.sum(1, keepdims=True)
        return weights / np.where(totals > 0, totals, np.nan)

    @cached_property
    def _means(self) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray] | None:
        """None if there is no mean to take, or the covariates for it are lacking."""
        bound = self.bound
        nothing_missed = not (len(self._missed) or bound.model.treatment)
        if bound.response is None or nothing_missed or isinstance(bound.model.outcome, Categorical):
            return None
        try:
            return self._means_under(bound), self._means_under(self.mar.bound)(self.mar.theta)
        except SelectlikError:
            return None

    @property
    def names(self) -> Sequence[str]:
        labels = self._arms[0] if self._means else []
        return ["delta" if label is None else f"delta[{label}]" for label in labels]

    def __call__(self, theta: np.ndarray) -> dict[str, float]:
        if self._means is None:
            return {}
        return dict(zip(self.names, self._means[0](theta) - self._means[1], strict=True))
