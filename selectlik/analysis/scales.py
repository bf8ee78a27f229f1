"""A dependence on unseen outcomes, in terms that people can judge."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from selectlik.errors import SelectlikError, listing
from selectlik.inference import Fit
from selectlik.model.binding import BoundModel
from selectlik.model.cohort_sums import cohort_sum, weights_of
from selectlik.numerics.links import Link
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.bound_threshold import BoundThreshold
from selectlik.responses.regression import EventRegression


@dataclass(frozen=True, eq=False)
class OddsRatio:
    """Of being missed, for the `step` that is given in words, at the overall rate of that."""

    step: str
    link: Link
    index: Any
    shift: Callable[[float], float]
    sign: int = 1

    def __call__(self, value: float) -> float:
        with np.errstate(over="ignore"):
            before, after = map(self.link.log_odds, (self.index, self.index + self.shift(value)))
            return float(np.exp(self.sign * (after - before)))


@dataclass(frozen=True, eq=False)
class Scales:
    """Every spread and rate here is the whole cohort's, with its weights."""

    bound: BoundModel
    mar: Fit

    @cached_property
    def _residual_sd(self) -> float:
        """About the MAR fit's means, as a root mean square over visits."""

        def moments(piece: BoundModel) -> np.ndarray:
            residuals, outcome = piece.outcomes.values, piece.outcome
            if isinstance(outcome, BoundGaussian):
                beta = self.mar.theta[: outcome.coefficient_count]
                residuals = residuals - outcome.design.everywhere(beta)
            return _moments(piece, residuals, piece.outcomes.seen)

        variances = _variance(cohort_sum(self.bound, moments))
        return float(np.sqrt(variances[variances > 0].mean()))

    @cached_property
    def _effect_sds(self) -> dict[str, float]:
        """Under MAR, as a root mean square over any groups."""
        params, sds = self.mar.working_params, {}
        for name in self.bound.outcome.effect_names:
            found = params[params.index.str.endswith(f":sd[{name}]")]
            sd = float(np.sqrt((found**2).mean()))
            # An SD at its boundary of 0 gives no scale.
            sds[name] = sd if self.mar.bse[found.index].notna().any() else 1.0
        return sds

    def default_values(self, name: str, steps: int) -> np.ndarray:
        """Round values about 0, out to a correlation of about 0.7 with being missed."""
        bound, (place,) = self.bound, self.bound.parameters.locate({name: 0})
        if isinstance(bound.response, BoundThreshold) and name in bound.response.correlations:
            return np.linspace(-0.9, 0.9, 19 if steps > 5 else 7).round(12)
        if place not in bound.dependence or not isinstance(bound.response, BoundEvents):
            slopes = listing(bound.parameters.names[k] for k in bound.dependence)
            raise SelectlikError(
                f"Give the values for {name}. They are chosen only for "
                f"{slopes or 'slopes on unseen outcomes'}."
            )
        spread = 1.0 if bound.outcomes.discrete else self._residual_sd
        step = bound.response.dependence(spread, self._effect_sds)[place - bound.split] / steps
        unit = 10 ** np.floor(np.log10(step))
        step = unit * min((1, 1.5, 2, 2.5, 4, 5, 8, 10), key=lambda k: abs(np.log(k * unit / step)))
        return np.array([float(f"{k * step:.10g}") for k in range(-steps, steps + 1)])

    def odds_ratio(self, name: str) -> OddsRatio | None:
        """None for a parameter that is not one slope on an unseen value, such as an interaction."""
        bound = self.bound
        response, (place,) = bound.response, bound.parameters.locate({name: 0})
        if place not in bound.dependence or not isinstance(response, BoundEvents | BoundThreshold):
            return None
        if isinstance(response, BoundThreshold):
            # The index is that of being chosen, which hides only the untreated outcome.
            return OddsRatio(
                "one residual SD more of the outcome",
                response.regression.link,
                self._index(0),
                lambda rho: rho / np.sqrt(1 - rho**2),
                -1 if name == response.correlations[-1] else 1,
            )
        which, (regression, span) = next(
            (k, pair) for k, pair in enumerate(response.spans) if place - bound.split < pair[1].stop
        )
        column = place - bound.split - span.start
        terms = [
            t for t in regression.design.columns[column] if not t.factor.text.startswith("by=")
        ]
        if len(terms) > 1:
            return None
        label = regression.coding.labels[column][1]
        if effect := regression.column_effects[column]:
            size = self._effect_sds[effect]
            step = f"{size:.3g} more of {label}"
        elif bound.outcomes.levels:
            size, step = 1.0, f"one more of {label}"
        elif bound.outcomes.discrete:
            size = self._term_sd(which, terms[0])
            step = f"one SD ({size:.3g}) more of {label}"
        else:
            size = self._residual_sd
            step = f"one residual SD ({size:.3g}) more of {label}"
        return OddsRatio(step, regression.link, self._index(which), lambda slope: slope * size)

    def _index(self, which: int) -> float:
        """Of the overall rate of a regression's event, kept off 0 and 1."""

        def counts(piece: BoundModel) -> np.ndarray:
            events = _regression(piece, which).events
            return np.stack([events.happened, events.at_risk]).sum(1) @ weights_of(piece)

        happened, at_risk = cohort_sum(self.bound, counts)
        rate = (happened + 0.5) / (at_risk + 1)
        return float(_regression(self.bound, which).link.quantile(rate))

    def _term_sd(self, which: int, term: Any) -> float:
        """Over the cells where its outcome was seen."""

        def moments(piece: BoundModel) -> np.ndarray:
            regression = _regression(piece, which)
            return _moments(piece, regression.design.grids[term], regression.known).sum(1)

        return float(np.sqrt(_variance(cohort_sum(self.bound, moments))))


def _regression(bound: BoundModel, which: int) -> EventRegression:
    response: Any = bound.response
    return response.regressions[which] if isinstance(response, BoundEvents) else response.regression


def _moments(piece: BoundModel, values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(power, visit): weighted sums of the values' zeroth, first and second powers."""
    values, weights = np.where(cells, values, 0), weights_of(piece)
    return np.array([cells @ weights, values @ weights, values**2 @ weights])


@np.errstate(invalid="ignore")
def _variance(moments: np.ndarray) -> np.ndarray:
    return moments[2] / moments[0] - (moments[1] / moments[0]) ** 2
