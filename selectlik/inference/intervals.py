"""The default interval and test of any quantity: Wald's, or the profile likelihood's where a
dependence on unseen values is estimated and the two differ.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special
lazy from scipy.interpolate import PchipInterpolator

from selectlik.errors import SelectlikWarning, listing
from selectlik.inference.profile_walk import FAILED, FELL, OPEN, Branch, ProfileWalk
from selectlik.inference.result import Fit
from selectlik.inference.wald import Estimates, critical_value, two_sided_p, wald_columns
from selectlik.numerics.precision import in_float64

PROFILE = "profile likelihood"
#: Wald's interval serves if each end is within this share of its margin from the profile's.
_AGREEMENT = 0.01
_POINTS_A_STEP = 150
#: Normal quantiles at which intervals are made, to find the one that just reaches 0.
_QUANTILES = np.concatenate([np.linspace(0.01, 4, 60), np.geomspace(4.1, 37, 20)])

#: The same rows from any fit of the cohort.
Quantities = Callable[[Fit], Estimates]


@in_float64
def interval_columns(fit: Fit, quantities: Quantities, level: float) -> dict[str, Any]:
    """The columns of an estimand table."""
    estimates = quantities(fit)
    columns = wald_columns(estimates, level)
    centre, spread = estimates.stretched()
    usable = np.isfinite(centre) & np.isfinite(spread) & (spread > 0)
    if not (fit.profiled and usable.any()):
        return columns
    walks = [fit.profile_walk(name, level) for name in fit.profiled]
    for walk in walks:
        walk.warn_if_higher()
    low, high, p_value = along_profiles(walks, quantities, estimates, level)
    return _preferred(columns, usable, low, high, p_value, fit.profiled)


def with_dependence_rows(fit: Fit, columns: dict[str, Any], level: float) -> dict[str, Any]:
    """A table of the parameters, in which those that are profiled have their own profile's ends."""
    found, rows = np.full((3, len(fit.params)), np.nan), fit.params.index.isin(fit.profiled)
    for name in fit.profiled:
        walk = fit.profile_walk(name, level)
        p_value = two_sided_p(walk.distance_to_zero)
        found[:, fit.params.index.get_loc(name)] = *walk.ends(level), p_value
    low, high, p_value = found
    return _preferred(columns, rows, low, high, p_value, fit.profiled)


@np.errstate(invalid="ignore")
def _preferred(
    wald: dict[str, Any],
    rows: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    p_value: np.ndarray,
    names: Sequence[str],
) -> dict[str, Any]:
    tolerance = _AGREEMENT * (wald["conf_high"] - wald["conf_low"]) / 2
    agree = (abs(low - wald["conf_low"]) <= tolerance) & (
        abs(high - wald["conf_high"]) <= tolerance
    )
    if (np.isnan(low) | np.isnan(high))[rows].any():
        message = (
            f"A fit along the profile of {listing(names)} failed, so an interval's end is NaN."
        )
        warnings.warn(message, SelectlikWarning, stacklevel=2)
    profile: dict[str, Any] = {
        "method": PROFILE,
        "conf_low": low,
        "conf_high": high,
        "p_value": p_value,
    }
    return wald | {k: np.where(rows & ~agree, column, wald[k]) for k, column in profile.items()}


@np.errstate(all="ignore")
def along_profiles(
    walks: Sequence[ProfileWalk], quantities: Quantities, estimates: Estimates, level: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ends of each row's interval, and the p-value at which it would just reach 0.

    Each walk takes the likelihood to be quadratic in all but its own parameter. With several, an
    end is the furthest of theirs, or what their departures from Wald's add up to.
    """
    cut = critical_value(level)
    quantiles = np.unique(np.append(_QUANTILES, cut))
    # As (side, quantile, row), on the stretched scale and with the lower end negated.
    reaches = np.array([_reach(walk, quantities, quantiles) for walk in walks])
    centre, spread = estimates.stretched()
    signs = np.array([-1, 1])[:, None, None]
    wald = signs * centre + spread * _t_quantiles(quantiles, estimates.df)
    reach = reaches.max(0)
    if len(walks) > 1:
        reach = np.where(np.isnan(reach), np.nan, np.fmax(reach, wald + (reaches - wald).sum(0)))
    low, high = estimates.range.shrink(signs[:, 0] * reach[:, np.searchsorted(quantiles, cut)])

    null = np.broadcast_to(estimates.range.stretch(0.0), centre.shape)
    distances = np.full(len(centre), np.nan)
    for row in np.flatnonzero(np.isfinite(null) & np.isfinite(centre)):
        side = int(null[row] > centre[row])
        curve = np.append(signs[side] * centre[row], reach[side, :, row])
        # Past a failed fit nothing is known, so the p-value is the last that could be shown.
        curve = np.maximum.accumulate(np.clip(curve[~np.isnan(curve)], -1e300, 1e300))
        target = signs[side].item() * null[row]
        distances[row] = np.interp(target, curve, np.append(0, quantiles)[: len(curve)])
    distances[np.isnan(low) | np.isnan(high)] = np.nan
    return low, high, two_sided_p(distances)


def _t_quantiles(quantiles: np.ndarray, df: Any) -> np.ndarray:
    """(quantile, row): those of t with the same tails as the normal `quantiles`."""
    if df is None:
        return quantiles[:, None]
    return np.abs(special.stdtrit(df, special.ndtr(-quantiles)[:, None]))


def _reach(walk: ProfileWalk, quantities: Quantities, quantiles: np.ndarray) -> np.ndarray:
    """With the parameter held, the log-likelihood is taken to be quadratic in each quantity. So
    what the profile has not used of the allowed fall is worth that many standard errors.
    """
    held, widening = quantities(walk.branches[0].maximum.fit), np.ones((len(quantiles), 1))
    if walk.small_sample:
        small = quantities(walk.small_sample_maximum)
        ratio = np.where(held.error > 0, small.error / held.error, 1)
        widening = np.nan_to_num(ratio, nan=1) * _t_quantiles(quantiles, small.df)
        widening /= quantiles[:, None]
    widening = np.broadcast_to(widening, (len(quantiles), len(held.estimate)))
    found = [_branch_reach(walk, b, quantities, quantiles, widening) for b in walk.branches]
    return np.max(found, axis=0)


def _branch_reach(
    walk: ProfileWalk,
    branch: Branch,
    quantities: Quantities,
    quantiles: np.ndarray,
    widening: np.ndarray,
) -> np.ndarray:
    places = np.array(sorted(branch.fits))
    fits, summit = [branch.fits[place].fit for place in places], branch.maximum.fit.llf
    # The signed root of the fall is nearly straight, so it interpolates well.
    falls = np.maximum(summit - np.array([fit.llf for fit in fits]), 0)
    roots = np.sign(places - branch.centre) * np.sqrt(2 * falls)
    stretched = np.array([quantities(fit).stretched() for fit in fits])
    centres, spreads = stretched[:, 0], stretched[:, 1]
    # A quantity that is at its edge in some fit has no error there.
    spreads, rows = np.nan_to_num(spreads, posinf=0), centres.shape[1]
    lost = np.isnan(centres).any(axis=0)
    centres = np.nan_to_num(centres, posinf=1e100, neginf=-1e100)
    nodes = np.column_stack([roots, centres, spreads])
    points = [nodes]
    if len(places) > 1:
        between = np.linspace(places[:-1], places[1:], _POINTS_A_STEP).ravel()
        points.append(PchipInterpolator(places, nodes)(between))
    for side, (last, before) in {-1: (0, 1), 1: (-1, -2)}.items():
        if branch.stops[side] == FELL and len(branch.outwards(side)) > 1:
            points.append(_continued(nodes[last], nodes[before], rows))
    root, *columns = np.vstack(points).T
    left = quantiles[:, None] ** 2 - root**2 - walk.distance(summit) ** 2
    margins, reach = np.sqrt(np.maximum(left, 0)), np.empty((2, *widening.shape))
    for row, (centre, spread) in enumerate(zip(columns, columns[rows:], strict=False)):
        margin = np.where(left >= 0, margins * spread * widening[:, row, None], -np.inf)
        reach[:, :, row] = (margin - centre).max(1), (margin + centre).max(1)
    for side in (-1, 1):
        outer = np.searchsorted(places, branch.outwards(side)[-3:])
        beyond = quantiles > walk.distance(fits[outer[-1]].llf)
        if branch.stops[side] == FAILED:
            reach[:, beyond] = np.nan
        elif branch.stops[side] == OPEN and len(outer) == 3:
            # What still gathers pace at the parameter's limit has none of its own.
            earlier, last = np.diff(centres[outer], axis=0)
            runs = abs(last) > np.maximum(abs(earlier), 0.1 * spreads[outer[0]])
            for k, direction in enumerate((last < 0, last > 0)):
                reach[k][np.ix_(beyond, runs & direction)] = np.inf
    reach[:, :, lost] = np.nan
    return reach


def _continued(last: np.ndarray, before: np.ndarray, rows: int) -> np.ndarray:
    """The profile past its last fit: a straight line, with the standard errors as they were."""
    direction = (last - before) / max(abs(last[0] - before[0]), 0.1)
    direction[1 + rows :] = 0
    return last + np.geomspace(0.01, _QUANTILES[-1], _POINTS_A_STEP)[:, None] * direction
