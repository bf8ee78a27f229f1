"""The outcome's mean with some columns set, averaged over the others."""

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from selectlik.analysis.reach import Reach
from selectlik.analysis.sources import Source, all_draws, centre_of, variation
from selectlik.data.covariates import Column, Covariates
from selectlik.data.design import Design
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, listing
from selectlik.inference.result import Fit
from selectlik.inference.wald import Range
from selectlik.model.binding import BoundModel
from selectlik.model.cell_means import blank_records, cell_means, reported_levels
from selectlik.model.totals import Totals
from selectlik.numerics.precision import in_float64
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.outcomes.protocols import BoundOutcome

_LARGEST_GRID = 1_000_000


@dataclass(frozen=True, eq=False)
class Average:
    """`variation` is a gradient in the leading parameters, or posterior draws. `each` are the
    participants' own means.

    Under the model, `each` is uncorrelated with the estimates if it depends on covariates alone.
    Otherwise `drift` is the variation of its expected average, through which the two covary.
    """

    estimate: float
    variation: np.ndarray
    each: np.ndarray
    drift: np.ndarray | None = None
    #: For a cohort in pieces, which has no `each`: what their sampling adds to the variance.
    from_covariates: float = 0.0

    def summarised(self, panel: Panel) -> np.ndarray:
        """Of one piece: its weight, the variance among them, the estimate and its variation."""
        spread = self.sampling_variance(panel) * max(panel.people - 1, 1)
        people = len(panel.ids) if panel.weights is None else panel.weights.sum()
        return np.concatenate([[people, spread, self.estimate], self.variation])

    @classmethod
    def joined(cls, pieces: np.ndarray) -> Average:
        people = pieces[:, 0]
        within, estimate, *variation = np.average(pieces[:, 1:], 0, people)
        spread = within + np.average((pieces[:, 2] - estimate) ** 2, 0, people)
        error = spread / max(people.sum() - 1, 1)
        return cls(estimate, np.array(variation), np.zeros(1), from_covariates=error)

    def __sub__(self, other: Average) -> Average:
        return Average(
            self.estimate - other.estimate, self.variation - other.variation, self.each - other.each
        )

    def sampling_variance(self, panel: Panel) -> float:
        """From the cohort's covariates being a sample."""
        if len(self.each) < 2:
            return self.from_covariates
        return float(panel.shares @ (self.each - self.estimate) ** 2 / max(panel.people - 1, 1))

    def variance(self, fit: Fit, gradient: np.ndarray) -> float:
        uncertainty, design, panel = fit.uncertainty, fit.bound.design, fit.bound.panel
        own = uncertainty.covariance(gradient[None]).item()
        if len(self.each) < 2 or np.isnan(own):
            return own + self.from_covariates
        if design is not None and uncertainty.deviations is not None:
            deviations = uncertainty.deviations @ (gradient @ uncertainty.directions)
            terms = panel.shares * (self.each - self.estimate)
            return float(((deviations + design.deviations(terms[:, None])[:, 0]) ** 2).sum())
        if self.drift is not None:
            own += 2 * uncertainty.covariance(np.stack([gradient, self.drift]))[0, 1]
        return own + self.sampling_variance(panel)

    def draws(self, panel: Panel, limits: Range) -> np.ndarray:
        """With the covariates' sampling error added as a normal term, on a scale without limits."""
        drift = np.zeros(1) if self.drift is None else self.drift - self.drift.mean()
        noise = np.random.default_rng(0).normal(size=len(self.variation))
        rest = max(self.sampling_variance(panel) - drift.var(), 0)
        errors = drift + np.sqrt(rest) * (noise - noise.mean())
        slope = np.nan_to_num(limits.slope(self.variation.mean()), posinf=0)
        inside = np.clip(self.variation, limits.lower, limits.upper)
        return limits.shrink(limits.stretch(inside) + slope * errors)


#: For each visit asked for, the average of each level's indicator, or of the outcome under None.
Averages = list[dict[Any, Average]]
#: Those for any fit of the cohort, in the coordinates, that it was prepared on.
Averager = Callable[[Source], Averages]


def over_cohort(fit: Source, settings: Mapping[str, Any], visits: list[int]) -> Averager:
    """Over every participant, seen there or not."""
    outcome, covariates = fit.bound.outcome, _with_settings(fit.bound.covariates, settings)
    needed = np.zeros_like(covariates.seen)
    needed[visits] = True
    under: Callable[[np.ndarray], Averager]
    try:
        if isinstance(outcome, BoundGaussian):
            under = _linear(outcome.coding.design(covariates, needed), visits)
        else:
            own = outcome.on(covariates, fit.model.outcome.needs(needed))
            under = _on_response_scale(fit.bound, own, visits)
    except SelectlikError as error:
        hint = " To average over the cohort, a column can be set with at=." * (
            "is needed" in str(error)
        )
        raise SelectlikError(f"{error}{hint}") from None
    if fit.bound.window is None and not fit.model.conditions_on_appearing:
        return under(fit.bound.panel.shares)
    return functools.partial(_over_population, Totals.of(fit.bound, fit.refinement), under)


@in_float64
def _over_population(
    totals: Totals, under: Callable[[np.ndarray], Averager], fit: Source
) -> Averages:
    reach = Reach.of(totals, fit)

    def widened(own: Average) -> Average:
        excess = own.each - own.estimate
        each = own.estimate + excess * reach.shares / fit.bound.panel.shares
        return Average(own.estimate, reach.widened(fit, own.variation, excess), each)

    found = under(reach.shares)(fit)
    return [{label: widened(own) for label, own in by_level.items()} for by_level in found]


def _linear(design: Design, visits: list[int]) -> Callable[[np.ndarray | None], Averager]:
    """From the participants' shares, or None for a grid that is not a sample."""
    members = np.arange(design.shape[1])

    def under(shares: np.ndarray | None) -> Averager:
        features = (np.average(design.cells(t, members), 1, shares) for t in visits)
        gradients = list(map(design.expand, visits, features, strict=True))

        def averages(fit: Source) -> Averages:
            beta, found = centre_of(fit)[: len(design.columns)], []
            for visit, own in zip(visits, gradients, strict=True):
                each = np.zeros(1) if shares is None else design.predict(beta, visit, members)
                spread = own if isinstance(fit, Fit) else all_draws(fit)[:, : len(beta)] @ own
                found.append({None: Average(own @ beta, spread, each)})
            return found

        return averages

    return under


def _weighted_means(kernel: Any, beta: jax.Array, item: tuple) -> jax.Array:
    record, share = item
    return share * kernel.means(beta, record)


def _on_response_scale(
    bound: BoundModel, outcome: BoundOutcome, visits: list[int]
) -> Callable[[np.ndarray], Averager]:
    records, size = blank_records(bound, outcome)

    @in_float64
    def averages(shares: np.ndarray, fit: Source) -> Averages:
        means = cell_means(bound, outcome, centre_of(fit)[: bound.split])
        slopes = variation(
            fit, _weighted_means, outcome.kernel(), (records, shares), bound.split, size
        )
        return [
            {
                label: Average(each[t] @ shares, slopes[row, t], each[t])
                for (row, label), each in zip(reported_levels(bound).items(), means, strict=True)
            }
            for t in visits
        ]

    return lambda shares: functools.partial(averages, shares)


def over_grid(fit: Source, settings: Mapping[str, Any], visits: list[int]) -> Averager:
    """As emmeans does: numbers at their mean over the seen outcomes, and equal weights for the
    levels of a factor or of a number with two values.
    """
    if not isinstance(fit.bound.outcome, BoundGaussian):
        raise SelectlikError("average='emmeans' is for Gaussian and StudentT outcomes.")
    coding, covariates = fit.bound.outcome.coding, _with_settings(fit.bound.covariates, settings)
    shapes = {name: covariates[name].values.shape for name in coding.variables}
    varying = [name for name, shape in shapes.items() if min(shape) > 1]
    if varying and not any(shape[0] > shape[1] == 1 for shape in shapes.values()):
        raise SelectlikError(
            f"Time enters the formula through {listing(varying)} alone. Set it with at=."
        )
    choices, people = {}, fit.bound.panel.weights
    weights = (
        None if people is None else np.broadcast_to(people, covariates.seen.shape)[covariates.seen]
    )
    for name in (name for name, shape in shapes.items() if shape[1] > 1):
        column = covariates[name]
        values = np.broadcast_to(column.values, covariates.seen.shape)[covariates.seen]
        discrete = name in coding.factors or column.dtype is bool or column.levels is not None
        discrete |= bool(((values == values.min()) | (values == values.max())).all())
        choices[name] = (
            np.unique(values) if discrete else np.average(values, weights=weights, keepdims=True)
        )
    if np.prod([float(len(each)) for each in choices.values()]) > _LARGEST_GRID:
        raise SelectlikError("The factors have too many combinations for average='emmeans'.")
    grid = np.array(list(itertools.product(*choices.values())))
    columns = {
        name: Column(
            values[None],
            covariates[name].levels,
            covariates[name].dtype if len(choices[name]) > 1 else float,
        )
        for name, values in zip(choices, grid.T, strict=True)
    }
    needed = np.zeros((len(covariates.seen), len(grid)), bool)
    needed[visits] = True
    return _linear(coding.design(covariates.with_columns(columns), needed), visits)(None)


def _with_settings(covariates: Covariates, settings: Mapping[str, Any]) -> Covariates:
    return covariates.with_columns(
        {name: covariates[name].constant(name, value) for name, value in settings.items()}
    )
