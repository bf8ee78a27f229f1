"""The bootstrap: one compiled fit under many sets of weights."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from selectlik.analysis.replicates import Replicate, Replicates, in_threads
from selectlik.analysis.targets import Target, Tracker
from selectlik.engine.machine import choose, using
from selectlik.engine.summation import Total
from selectlik.errors import SelectlikError, require_positive, require_seed
from selectlik.inference import Fit
from selectlik.inference.assembly import Method
from selectlik.inference.climbing import ACCEPTED, Climber, is_maximum
from selectlik.inference.estimates import describe
from selectlik.inference.progress import progress_bar
from selectlik.inference.refits import Refitter, fixed_values, require_likelihood
from selectlik.inference.summits import Expedition
from selectlik.inference.surface import Point
from selectlik.inference.uncertainty import Uncertainty
from selectlik.model.binding import BoundModel
from selectlik.model.reweighting import Reweighting
from selectlik.numerics.precision import in_float64

#: Participants, over all replicates, that are prepared at once.
_AT_ONCE = 50_000


@in_float64
def bootstrap(
    fit: Fit,
    replicates: int = 1000,
    *,
    seed: int = 0,
    device: str | None = None,
    progress: bool | None = None,
    **estimand: Any,
) -> Replicates:
    """Refit on participants drawn with replacement, or on sampling units within their strata.

    Args:
        estimand: One to follow beside the parameters, as for `sensitivity`.
    """
    require_likelihood(fit, "bootstrap").bound.require_whole("bootstrap")
    require_positive(replicates=replicates)
    require_seed(seed)
    if not fit.converged:
        raise SelectlikError("This fit did not converge, so it cannot be bootstrapped.")
    target = Target.split(estimand)[0]
    title = Tracker(target).title(fit) if estimand else ""
    # A parameter has its column already.
    tracker = Tracker(target) if estimand and not target.parameter else None
    chosen = choose(device)
    # Replicates take a core each, which is quicker than sharing every one among the cores.
    with (
        using(replace(chosen, devices=chosen.devices[:1], memory=np.inf)),
        progress_bar("Resampling", progress, replicates) as bar,
    ):
        resampler, found = _Resampler(fit, tracker, title), []
        for each in in_threads(resampler.climb, resampler.draws(replicates, seed)):
            found.append(resampler.replicate(*each))
            bar.update()
    return Replicates.of(found)


def resampled_weights(bound: BoundModel, rng: np.random.Generator) -> np.ndarray:
    """Under a design, Rao and Wu's (1988): one unit fewer from each stratum, rescaled."""
    panel, design = bound.panel, bound.design
    if design is None:
        return rng.multinomial(panel.people, panel.shares).astype(float)
    factors = np.ones(len(design.strata))
    order = np.argsort(design.strata, kind="stable")
    strata = np.split(order, np.bincount(design.strata).cumsum()[:-1])
    for units, fraction in zip(strata, design.fractions, strict=True):
        if (size := round((copies := design.copies[units]).sum())) > 1:
            drawn = rng.multinomial(size - 1, copies / copies.sum()) / copies
            factors[units] += np.sqrt(1 - fraction) * (drawn * size / (size - 1) - 1)
    return panel.shares * panel.people * factors[design.units]


@dataclass(frozen=True, eq=False)
class _Resampler:
    fit: Fit
    tracker: Tracker | None
    title: str

    @cached_property
    def _refitter(self) -> Refitter:
        return Refitter.like(self.fit, {})

    @cached_property
    def _climber(self) -> Climber:
        climber = Expedition(self._refitter.setup).climber(self._refitter.totals)
        return replace(climber, target=ACCEPTED)

    @cached_property
    def _guide(self) -> Point:
        return self._climber.surface.inspect(self.fit.theta)

    @property
    def _is_weighted_mean(self) -> bool:
        """Whether any estimand is the weighted mean of what the parameters give each person."""
        if self.tracker is None:
            return True
        target, model = self.tracker.target, self.fit.model
        entered = model.truncation or model.conditions_on_appearing
        return target.average == "cohort" and not (target.estimand or model.treatment or entered)

    def draws(self, count: int, seed: int) -> Iterator[tuple[np.ndarray, Total | None]]:
        """A plain maximum is followed from its own curvature. Any other needs the whole search."""
        fit, rng = self.fit, np.random.default_rng(seed)
        plain = not (fit.reml or fit.other_maxima or "not_identified" in fit.problems)
        plain &= "boundary" not in fit.problems and self._is_weighted_mean
        reweighting, size = Reweighting(self._refitter.totals), _AT_ONCE // fit.bound.count + 1
        for first in range(0, count, size):
            own = range(min(size, count - first))
            weights = np.array([resampled_weights(fit.bound, rng) for _ in own])
            totals = reweighting.under(weights) if plain else itertools.repeat(None)
            yield from zip(weights, totals, strict=False)

    def climb(self, draw: tuple[np.ndarray, Total | None]) -> tuple[np.ndarray, Point | None]:
        """With no point if it ends at another kind of maximum than the fit's."""
        weights, total = draw
        if total is None:
            return weights, None
        climber = replace(self._climber, surface=replace(self._climber.surface, total=total))
        point = climber.from_guide(self.fit.theta, self._guide, 1)
        alike = is_maximum(point) and point.flat.shape[1] == self._guide.flat.shape[1]
        return weights, point if alike else None

    def replicate(self, weights: np.ndarray, point: Point | None) -> Replicate:
        if point is not None:
            return self._with_estimand(self._described(point), point.theta, weights)
        try:
            return self._afresh(weights)
        except SelectlikError as error:
            return Replicate.refused(error)

    def _described(self, point: Point) -> Replicate:
        fit, chart = self.fit, self._refitter.setup.chart
        (jacobian, _), (natural, _) = describe(fit.bound, point.theta)
        errors = np.sqrt(np.diag(Uncertainty.at(point, chart).covariance(jacobian)))
        values, names = fit.params.to_numpy(), fit.bound.parameters.names
        natural = np.where(chart.free & np.isfinite(values), natural, values)
        errors = np.where(chart.free, errors, np.nan)
        params, bse = (dict(zip(names, own.tolist(), strict=True)) for own in (natural, errors))
        return Replicate(params, bse if self._has_errors else {}, point.value, True, "")

    @property
    def _has_errors(self) -> bool:
        """A replicate's own information does not give a design-based error."""
        return self.fit.bound.design is None

    def _afresh(self, weights: np.ndarray) -> Replicate:
        members, fit = np.flatnonzero(weights), self.fit
        bound = replace(fit.bound, design=None).select(members).with_weights(weights[members])
        method = Method("observed", fit.reml)
        own = Refitter.of(bound, fixed_values(fit), method, fit.refinement).afresh({}).fit
        found = Replicate.of(own)._replace(bse=own.bse.to_dict() if self._has_errors else {})
        if self.tracker is None:
            return found
        estimate = Tracker(self.tracker.target).estimates(own)[1].estimate.item()
        return found.with_estimand(self.title, estimate, np.nan)

    def _with_estimand(self, found: Replicate, theta: np.ndarray, weights: np.ndarray) -> Replicate:
        if self.tracker is None:
            return found
        average = self.tracker.average(replace(self.fit, theta=theta))[1]
        own = np.average(average.each, weights=weights) if len(average.each) > 1 else None
        return found.with_estimand(self.title, average.estimate if own is None else own, np.nan)
