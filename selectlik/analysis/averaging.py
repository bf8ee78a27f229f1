"""The outcome's mean with some columns set, averaged over the others."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from selectlik.data.covariates import Column, Covariates
from selectlik.data.design import Design
from selectlik.engine.blocks import bucket
from selectlik.errors import SelectlikError, listing
from selectlik.inference.result import Fit
from selectlik.model.totals import plan_for
from selectlik.numerics.precision import in_float64
from selectlik.outcomes import Categorical, Ordinal
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.outcomes.protocols import BoundOutcome

_CHUNK = 3200
_LARGEST_GRID = 1_000_000


@dataclass(frozen=True, eq=False)
class Average:
    """`gradient` is in the outcome's part of theta, and `each` are the participants' means."""

    estimate: float
    gradient: np.ndarray
    each: np.ndarray

    def __sub__(self, other: "Average") -> "Average":
        return Average(
            self.estimate - other.estimate, self.gradient - other.gradient, self.each - other.each
        )

    def sampling_variance(self, fit: Fit) -> float:
        """From the cohort's covariates being a sample. It is uncorrelated with the estimates'."""
        if len(self.each) < 2:
            return 0.0
        squares = np.average((self.each - self.estimate) ** 2, weights=fit.bound.panel.weights)
        return float(squares / (fit.nobs - 1))


#: For each visit asked for, the average of each level's indicator, or of the outcome under None.
Averages = list[dict[Any, Average]]


def over_cohort(fit: Fit, settings: Mapping[str, Any], visits: list[int]) -> Averages:
    """Over every participant, seen there or not."""
    outcome, covariates = fit.bound.outcome, _with_settings(fit.bound.covariates, settings)
    needed = np.zeros_like(covariates.seen)
    needed[visits] = True
    try:
        if isinstance(outcome, BoundGaussian):
            return _linear(fit, outcome.coding.design(covariates, needed), visits, True)
        averages = _on_response_scale(
            fit, outcome.on(covariates, fit.model.outcome.needs(needed)), visits
        )
    except SelectlikError as error:
        hint = " To average over the cohort, a column can be set with at=." * (
            "is needed" in str(error)
        )
        raise SelectlikError(f"{error}{hint}") from None
    if any(np.isnan(own.estimate) for by_level in averages for own in by_level.values()):
        raise SelectlikError(
            "The mean of this outcome cannot be integrated accurately over all its visits. Work it "
            "out from the parameters, or average sl.simulate(fit, complete=True)."
        )
    return averages


def _linear(fit: Fit, design: Design, visits: list[int], sampled: bool) -> Averages:
    beta, members = fit.theta[: len(design.columns)], np.arange(design.shape[1])
    averages: Averages = []
    for visit in visits:
        features = np.average(
            design.cells(visit, members), 1, fit.bound.panel.weights if sampled else None
        )
        gradient = design.expand(visit, features)
        each = design.predict(beta, visit, members) if sampled else np.zeros(1)
        averages.append({None: Average(gradient @ beta, gradient, each)})
    return averages


@jax.jit
def _means_and_gradient(kernel: Any, theta: jax.Array, records: Any, shares: jax.Array) -> tuple:
    def averaged(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        each = jax.vmap(kernel.means, in_axes=(None, -1), out_axes=-1)(theta, records)
        return each @ shares, each

    return jax.jacfwd(averaged, has_aux=True)(theta)


@in_float64
def _on_response_scale(fit: Fit, outcome: BoundOutcome, visits: list[int]) -> Averages:
    bound, model = fit.bound, fit.model.outcome
    nothing, depth = bound.outcomes.hidden(), len(bound.outcomes.seen)
    if model.opaque:
        plan_for(replace(bound, outcomes=nothing, response=None)).check_limits()
    shares = (
        np.ones(bound.count) if bound.panel.weights is None else bound.panel.weights
    ) / fit.nobs
    size = min(_CHUNK // (50 if model.has_effects or model.opaque else 1), bucket(bound.count))
    unseen = np.arange(depth * model.opaque)[:, None].repeat(bound.count, 1)
    records, kernel = outcome.records(nothing, np.arange(bound.count), unseen), outcome.kernel()
    gradient, chunks = np.zeros(()), []
    for first in range(0, bound.count, size):
        places = np.arange(first, first + size)
        own = jax.tree.map(lambda leaf, at=places: leaf.take(at, -1, mode="clip"), records)
        weights = shares.take(places, mode="clip") * (places < bound.count)
        slopes, each = _means_and_gradient(kernel, fit.theta[: bound.split], own, weights)
        gradient = gradient + np.asarray(slopes)
        chunks.append(np.asarray(each))
    each, levels = np.concatenate(chunks, -1)[..., : bound.count], bound.outcomes.levels
    rows: dict[int, Any] = {len(each) - 1: None}
    if levels and isinstance(model, Ordinal | Categorical):
        rows = dict(enumerate(levels.labels.tolist()))
    elif levels and levels.is_factor:
        rows = {1: levels.labels.tolist()[1]}
    return [
        {
            label: Average(each[row, t] @ shares, gradient[row, t], each[row, t])
            for row, label in rows.items()
        }
        for t in visits
    ]


def over_grid(fit: Fit, settings: Mapping[str, Any], visits: list[int]) -> Averages:
    """As emmeans does: numbers at their mean over the seen outcomes, factors' levels alike."""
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
    return _linear(fit, coding.design(covariates.with_columns(columns), needed), visits, False)


def _with_settings(covariates: Covariates, settings: Mapping[str, Any]) -> Covariates:
    return covariates.with_columns(
        {name: covariates[name].constant(name, value) for name, value in settings.items()}
    )
