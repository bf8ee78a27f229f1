"""The outcome's mean with some columns set, averaged over the others."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from selectlik.data.covariates import Column, Covariates
from selectlik.errors import SelectlikError
from selectlik.inference.result import Fit

_LARGEST_GRID = 1_000_000


@dataclass(frozen=True, eq=False)
class Average:
    """`weights` @ coefficients is the average of `each`, the participants' own means."""

    weights: np.ndarray
    each: np.ndarray

    def __sub__(self, other: "Average") -> "Average":
        return Average(self.weights - other.weights, self.each - other.each)

    @property
    def sampling_variance(self) -> float:
        """From the cohort's covariates being a sample. It is uncorrelated with the estimates'."""
        return float(self.each.var(ddof=1) / len(self.each)) if len(self.each) > 1 else 0.0


def over_cohort(fit: Fit, settings: Mapping[str, Any], visits: list[int]) -> Iterator[Average]:
    """At each visit, over every participant, seen there or not."""
    coding, covariates = fit.bound.outcome.coding, _with_settings(fit.bound.covariates, settings)
    needed = np.zeros_like(covariates.seen)
    needed[visits] = True
    try:
        design = coding.design(covariates, needed)
    except SelectlikError as error:
        raise SelectlikError(
            f"{error} To average over the cohort, a column can be set with at=."
        ) from None
    beta = fit.working_params.to_numpy()[: len(coding.labels)]
    everybody = np.arange(fit.nobs)
    for visit in visits:
        weights = design.expand(visit, design.cells(visit, everybody).mean(1))
        yield Average(weights, design.predict(beta, visit, everybody))


def over_grid(fit: Fit, settings: Mapping[str, Any], visits: list[int]) -> Iterator[Average]:
    """As emmeans does: numbers at their mean over the seen outcomes, factors' levels alike."""
    coding, covariates = fit.bound.outcome.coding, _with_settings(fit.bound.covariates, settings)
    choices = {}
    for name in coding.variables:
        column = covariates[name]
        if column.values.shape[1] > 1:
            values = np.broadcast_to(column.values, covariates.seen.shape)[covariates.seen]
            discrete = name in coding.factors or column.dtype is bool
            choices[name] = np.unique(values) if discrete else values.mean(keepdims=True)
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
    design = coding.design(covariates.with_columns(columns), needed)
    for visit in visits:
        yield Average(
            design.expand(visit, design.cells(visit, np.arange(len(grid))).mean(1)), np.zeros(1)
        )


def _with_settings(covariates: Covariates, settings: Mapping[str, Any]) -> Covariates:
    return covariates.with_columns(
        {name: covariates[name].constant(name, value) for name, value in settings.items()}
    )
