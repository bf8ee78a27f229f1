"""Intervals from the profile likelihood."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from selectlik.analysis.ridges import Ridge
from selectlik.analysis.targets import Target, Tracker
from selectlik.errors import SelectlikError, SelectlikWarning
from selectlik.inference import Fit
from selectlik.inference.refits import Refit, Refitter, require_likelihood
from selectlik.inference.wald import critical_value
from selectlik.numerics.precision import in_float64

#: Steps are half a standard error at first, and grow by this factor after the first few.
_EVEN_STEPS, _GROWTH, _MOST_STEPS = 5, 1.5, 24
#: On a log or log-odds scale, this far from the estimate is the edge of the range.
_EDGE = 16.0
#: A long step that changes the log-likelihood this little has reached its limit.
_LEVEL = 1e-4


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
    _ridges: tuple[Ridge, ...] = field(repr=False)

    @in_float64
    def interval(self, **estimand: Any) -> pd.Series:
        """An estimand's interval that follows this profile, where Wald's takes it for a parabola.

        Args:
            estimand: As for `sensitivity`.
        """
        tracker, cut = Tracker(Target.split(estimand)[0]), _cut(self.llf, self.level)
        ends = np.array([each.reach(tracker, cut) for each in self._ridges])
        if tracker.target.parameter == self.parameter:
            ends[:] = self.conf_low, self.conf_high
        elif np.isnan([self.conf_low, self.conf_high]).any():
            ends[:] = np.nan
        labels, columns = tracker.columns(self._ridges[0].summit, self.level)
        found = {"conf_low": ends[:, 0].min(), "conf_high": ends[:, 1].max()}
        return pd.Series(labels | {"estimate": columns["estimate"]} | found)


def _cut(top: float, level: float) -> float:
    return top - critical_value(level) ** 2 / 2


@in_float64
def profile(fit: Fit, parameter: str, *, level: float = 0.95) -> Profile:
    """The values of a parameter that a likelihood-ratio test does not reject.

    If another maximum is not rejected either, the interval spans both.
    """
    (place,) = require_likelihood(fit, "profile").bound.parameters.locate({parameter: 0})
    _check(fit, parameter, place)
    summits = [(fit.llf, fit.working_params), *fit.other_maxima]
    top = max(value for value, _ in summits)
    refitter, (lower, upper) = (
        Refitter.like(fit, {parameter: fit.working_params[parameter]}),
        fit.bound.parameters.bounds[:, place],
    )
    walker = _Walker(refitter, parameter, lower, upper, _cut(top, level), [])
    ends, ridges = [], []
    for value, params in summits:
        if value > walker.cut:
            home = walker.home(params)
            error = fit.bse[parameter] if np.isfinite(fit.bse[parameter]) else None
            ridges.append(ridge := Ridge(home.fit, {}))
            ends.append([walker.walk(home, ridge, error, side) for side in (-1, 1)])
    table = pd.DataFrame(walker.tried, columns=["value", "llf", "converged"]).drop_duplicates(
        "value"
    )
    low, high = np.min(ends, 0)[0], np.max(ends, 0)[1]
    if np.isnan([low, high]).any():
        warnings.warn(
            f"A fit along the profile of {parameter} failed, so an end is NaN.",
            SelectlikWarning,
            stacklevel=3,
        )
    if table["llf"].max() > top + 0.01:
        warnings.warn(
            f"The profile of {parameter} rises above the fit, which is not the highest maximum.",
            SelectlikWarning,
            stacklevel=3,
        )
    return Profile(
        parameter,
        fit.params[parameter],
        low,
        high,
        level,
        top,
        table.sort_values("value", ignore_index=True),
        tuple(ridges),
    )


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


@dataclass(frozen=True, eq=False)
class _Walker:
    """It moves on the scale on which the parameter's range is the whole line."""

    refitter: Refitter
    name: str
    lower: float
    upper: float
    cut: float
    tried: list[tuple[float, float, bool]]

    def _free(self, value: float) -> tuple[float, float]:
        """And its slope."""
        if np.isfinite(self.upper):
            share = (value - self.lower) / (self.upper - self.lower)
            return special.logit(share), 1 / ((self.upper - self.lower) * share * (1 - share))
        return (np.log(value), 1 / value) if np.isfinite(self.lower) else (value, 1.0)

    def _value(self, free: float) -> float:
        if np.isfinite(self.upper):
            return self.lower + (self.upper - self.lower) * special.expit(free)
        return np.exp(free) if np.isfinite(self.lower) else free

    def home(self, params: pd.Series) -> Refit:
        own = self.refitter.holding({self.name: params[self.name]})
        return self._noted(params[self.name], own.from_theta(own.theta_of(params)))

    def _noted(self, value: float, found: Refit) -> Refit:
        converged = found.fit.converged
        self.tried.append((value, found.fit.llf if converged else np.nan, converged))
        return found

    def _at(self, free: float, near: Refit) -> Refit:
        return self._noted(
            self._value(free), self.refitter.near({self.name: self._value(free)}, near)
        )

    def walk(self, near: Refit, ridge: Ridge, error: float | None, side: int) -> float:
        """To one end of the interval. The `ridge` gains the fit at each step."""
        estimate = ridge.summit.working_params[self.name]
        (start, slope), bounded = self._free(estimate), np.isfinite(self.lower)
        natural = 1.0 if bounded else self.refitter.unit(self.name)
        step, here = min(error * slope, 2 * natural) / 2 if error else natural / 2, start
        for k in range(_MOST_STEPS):
            ahead = here + side * step * _GROWTH ** max(k - _EVEN_STEPS, 0)
            if bounded and side * (ahead - (0 if np.isfinite(self.upper) else start)) > _EDGE:
                break
            try:
                found = self._at(ahead, near)
            except SelectlikError:
                return np.nan
            if not found.fit.converged:
                return np.nan
            ridge.steps[ahead - start] = found.fit
            if found.fit.llf < self.cut:
                return self._root(here, ahead, near)
            if bounded and k > _EVEN_STEPS and abs(found.fit.llf - near.fit.llf) < _LEVEL:
                break
            here, near = ahead, found
        return self.lower if side < 0 else self.upper

    def _root(self, inside: float, outside: float, near: Refit) -> float:
        count = len(self.tried)
        root = optimize.brentq(
            lambda free: self._at(free, near).fit.llf - self.cut,
            inside,
            outside,
            xtol=1e-5 * abs(outside - inside),
        )
        return self._value(root) if all(each[2] for each in self.tried[count:]) else np.nan
