"""Intervals from the profile likelihood."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from selectlik.analysis.targets import Target, Tracker
from selectlik.errors import SelectlikError, SelectlikWarning
from selectlik.inference import Fit
from selectlik.inference.intervals import along_profiles
from selectlik.inference.refits import require_likelihood
from selectlik.numerics.precision import in_float64


@dataclass(frozen=True, eq=False)
class Profile:
    """An end is that of the parameter's range if the likelihood never falls far enough, and NaN
    if a fit on the way failed. `table` has each `value` tried, with `llf` and `converged`.
    """

    parameter: str
    estimate: float
    conf_low: float
    conf_high: float
    level: float
    llf: float
    table: pd.DataFrame
    _fit: Fit = field(repr=False)

    @in_float64
    def interval(self, **estimand: Any) -> pd.Series:
        """An estimand's interval that follows this profile, where Wald's takes it for a parabola.

        Args:
            estimand: As for `sensitivity`.
        """
        tracker, fit = Tracker(Target.split(estimand)[0]), self._fit
        labels, estimates = tracker.estimates(fit)
        low, high = self.conf_low, self.conf_high
        if tracker.target.parameter != self.parameter:
            walks = [fit.profile_walk(self.parameter, self.level)]
            (low,), (high,), _ = along_profiles(
                walks, lambda held: tracker.estimates(held)[1], estimates, self.level
            )
        ends = {"estimate": estimates.estimate.item(), "conf_low": low, "conf_high": high}
        return pd.Series(labels | ends)


@in_float64
def profile(fit: Fit, parameter: str, *, level: float = 0.95) -> Profile:
    """The values of a parameter that a likelihood-ratio test does not reject.

    If another maximum is not rejected either, the interval spans both.
    """
    (place,) = require_likelihood(fit, "profile").bound.parameters.locate({parameter: 0})
    _check(fit, parameter, place)
    walk = fit.profile_walk(parameter, level)
    low, high = walk.ends(level)
    table = pd.DataFrame(walk.tried, columns=["value", "llf", "converged"])
    table = table.drop_duplicates("value").sort_values("value", ignore_index=True)
    if np.isnan([low, high]).any():
        warnings.warn(
            f"A fit along the profile of {parameter} failed, so an end is NaN.",
            SelectlikWarning,
            stacklevel=3,
        )
    walk.warn_if_higher()
    return Profile(parameter, fit.params[parameter], low, high, level, walk.top, table, fit)


def _check(fit: Fit, parameter: str, place: int) -> None:
    if fit.bound.design is not None:
        raise SelectlikError(
            "A design-based fit has no chi-squared likelihood ratio. Use conf_int()."
        )
    if fit.reml and place < fit.bound.outcome.coefficient_count:
        raise SelectlikError(
            "REML does not compare values of a coefficient. Profile a fit without it."
        )
    if parameter in fit.fixed or np.isinf(fit.params[parameter]):
        raise SelectlikError(f"{parameter} is fixed or infinite in this fit, so it has no profile.")
