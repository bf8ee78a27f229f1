"""The profile likelihood of one parameter, walked outwards from each maximum."""

import functools
import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import optimize

from selectlik.errors import SelectlikError, SelectlikWarning
from selectlik.inference.assembly import Method, assemble
from selectlik.inference.diagnosis import Findings
from selectlik.inference.estimates import describe, fitted_spreads
from selectlik.inference.mar import current_dependence
from selectlik.inference.refits import Refit, Refitter
from selectlik.inference.result import Fit
from selectlik.inference.wald import Range, critical_value
from selectlik.numerics.precision import in_float64
from selectlik.responses.bound_events import BoundEvents

#: Distances are square roots of twice the fall in log-likelihood. A walk goes as far as p = 0.0001.
DEPTH = 3.9
#: The distance that a step aims to cover: out to the end of a 95% interval, and beyond.
_NEAR_STEP, _FAR_STEP = 0.66, 1.0
_MOST_STEPS, _MOST_HALVINGS = 60, 3
#: On a log or logit scale, this far out is the edge of the range.
_EDGE = 16.0
#: In natural sizes, a slope that counts as infinite; under an adaptive rule; and a steep one.
_INFINITE, _INFINITE_IF_ADAPTIVE, _STEEP = 3000.0, 10.0, 5.0
#: A long step that changes the log-likelihood this little has reached its limit.
_LEVEL = 1e-4
#: With a standard error below this many natural sizes, a dependence's profile is first tried at
#: Wald's two ends. Those are enough if their distances are within this share of a parabola's.
_WELL_DETERMINED, _PARABOLIC = 0.05, 0.03
#: An interval's end is found to this distance.
_CLOSE = 1e-4
#: The error of the quadrature that a point on a profile may have.
_TOLERATED_ERROR = 1e-3

#: Why a walk stopped: it fell far enough, reached the edge of the range, or a fit failed.
FELL, OPEN, FAILED = "fell", "open", "failed"


@dataclass(frozen=True, eq=False)
class _Axis:
    """The coordinate in which steps are taken. A slope's natural `size` makes it an inverse
    hyperbolic sine, so that few steps reach a limit at infinity.
    """

    range: Range
    size: float | None
    edges: tuple[float, float]

    def position(self, value: float) -> float:
        return float(np.arcsinh(value / self.size) if self.size else self.range.stretch(value))

    def value(self, position: float) -> float:
        return float(self.size * np.sinh(position) if self.size else self.range.shrink(position))

    def slope(self, value: float) -> float:
        return float(1 / np.hypot(self.size, value) if self.size else self.range.slope(value))

    def longest_step(self, position: float) -> float:
        if self.size:
            return 0.3 + 0.3 * abs(position)
        return np.inf if np.isinf(self.range.lower) else 0.6 + 0.3 * min(abs(position), 5)


@dataclass(frozen=True, eq=False)
class Branch:
    """Fits with the parameter held, by position: at one local maximum and on both sides of it."""

    centre: float
    fits: dict[float, Refit]
    #: Why the walk stopped below the centre (-1) and above it (1).
    stops: dict[int, str] = field(default_factory=dict)

    @property
    def maximum(self) -> Refit:
        return self.fits[self.centre]

    def outwards(self, side: int) -> list[float]:
        return sorted(
            (place for place in self.fits if side * (place - self.centre) >= 0), reverse=side < 0
        )


@dataclass(frozen=True, eq=False)
class ProfileWalk:
    """`top` is the highest log-likelihood. `tried` has every value held, with what it gave."""

    name: str
    top: float
    refitter: Refitter
    axis: _Axis
    small_sample: bool
    #: Whether each point needs the search for other maxima, over a dependence that is left free.
    searches: bool
    branches: list[Branch] = field(default_factory=list)
    tried: list[tuple[float, float, bool]] = field(default_factory=list)
    _ends: dict[float, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    @in_float64
    def of(cls, fit: Fit, name: str, depth: float = DEPTH) -> ProfileWalk:
        maxima = [(fit.llf, fit.working_params), *fit.other_maxima]
        place = fit.params.index.get_loc(name)
        limits, value = Range(*fit.bound.parameters.bounds[:, place]), fit.working_params[name]
        inside = np.clip(value, *limits.shrink(np.array([-1, 1]) * _EDGE))
        refitter = Refitter.like(fit, {name: inside if np.isfinite(limits.upper) else value})
        refitter = replace(refitter, tolerated_error=_TOLERATED_ERROR)
        size = _natural_size(fit, place)
        axis = _axis_of(limits, size, value, refitter.totals.compiles_rule)
        top, small_sample = (
            max(llf for llf, _ in maxima),
            fit.uncertainty.variance_moves is not None,
        )
        free = current_dependence(fit.bound).keys() - refitter.setup.fixed.keys()
        irregular = bool(fit.other_maxima) or "boundary" in fit.problems
        searches = bool(free) and (irregular or name not in fit.profiled)
        walk = cls(name, top, refitter, axis, small_sample, searches)
        error = fit.bse[name] * axis.slope(value)
        for llf, params in maxima:
            if walk.distance(llf) < depth or params is fit.working_params:
                walk.branches.append(branch := walk._begin(params))
                narrow = len(maxima) == 1 and size and fit.bse[name] < _WELL_DETERMINED * size
                if not (narrow and walk._is_parabolic(branch, error)):
                    for side in (-1, 1):
                        branch.stops[side] = walk._walk(branch, side, error, depth)
        return walk

    def distance(self, llf: float) -> float:
        return float(np.sqrt(2 * max(self.top - llf, 0)))

    def warn_if_higher(self) -> None:
        if any(llf > self.top + 0.01 for _, llf, _ in self.tried):
            warnings.warn(
                f"The profile of {self.name} rises above the fit, so that is not the highest.",
                SelectlikWarning,
                stacklevel=3,
            )

    def _begin(self, params: pd.Series) -> Branch:
        """A maximum at the boundary is approached from within, since its own fit is a step."""
        position = self.axis.position(params[self.name])
        centre = float(np.clip(position, *self.axis.edges))
        held = self.refitter.holding({self.name: self.axis.value(centre)})
        if centre == position:
            found = held.from_theta(held.theta_of(params))
            if found.fit.converged:
                return Branch(centre, {centre: self._noted(centre, found)})
        found = self.refitter.afresh({self.name: self.axis.value(start := np.clip(centre, -2, 2))})
        branch = Branch(start, {start: self._noted(start, found)})
        for place in np.linspace(start, centre, int(abs(centre - start)) + 2)[1:]:
            if (steeper := self._at(place, branch.maximum)) is None:
                break
            branch = Branch(place, {place: steeper})
        return branch

    def _noted(self, position: float, found: Refit) -> Refit:
        converged = found.fit.converged
        self.tried.append(
            (self.axis.value(position), found.fit.llf if converged else np.nan, converged)
        )
        return found

    def _at(self, position: float, near: Refit) -> Refit | None:
        values = {self.name: self.axis.value(position)}
        try:
            found = self.refitter.near(values, near)
            if self.searches:
                other = replace(self.refitter, totals=near.totals).afresh(values)
                found = max(found, other, key=lambda refit: (refit.fit.converged, refit.fit.llf))
        except SelectlikError:
            return None
        return found if self._noted(position, found).fit.converged else None

    def _is_parabolic(self, branch: Branch, error: float) -> bool:
        reach, ends = 2.05, {}
        for position in (branch.centre - reach * error, branch.centre + reach * error):
            found = self._at(position, branch.maximum)
            if found is None or abs(self.distance(found.fit.llf) / reach - 1) > _PARABOLIC:
                return False
            ends[position] = found
        branch.fits.update(ends)
        branch.stops.update({-1: FELL, 1: FELL})
        return True

    def _walk(self, branch: Branch, side: int, error: float, depth: float) -> str:
        axis, here, near = self.axis, branch.centre, branch.maximum
        if not near.fit.converged:
            return FAILED
        natural = 1.0 if np.isfinite(axis.edges[0]) else self.refitter.unit(self.name)
        step, halvings = min(_NEAR_STEP * error, natural) if error > 0 else natural, 0
        for count in range(_MOST_STEPS):
            step = min(step, axis.longest_step(here))
            if (ahead := float(np.clip(here + side * step, *axis.edges))) == here:
                return OPEN
            found, before = self._at(ahead, near), self.distance(near.fit.llf)
            aim = _NEAR_STEP if before < 2.3 else _FAR_STEP
            covered = np.inf if found is None else abs(self.distance(found.fit.llf) - before)
            if covered > 1.6 * aim and halvings < _MOST_HALVINGS:
                step, halvings = step / 2, halvings + 1
                continue
            # Near a limit the response is a step, which is as far as any fit can go.
            far_out = np.isfinite(axis.edges[0]) and side * here > np.arcsinh(_STEEP)
            if found is None:
                return OPEN if far_out else FAILED
            branch.fits[ahead] = found
            if self.distance(found.fit.llf) > depth:
                return FELL
            if far_out and count > 5 and abs(found.fit.llf - near.fit.llf) < _LEVEL:
                return OPEN
            step *= np.clip(aim / max(covered, 1e-9), 0.5, 2)
            here, near, halvings = ahead, found, 0
        return OPEN

    @in_float64
    def ends(self, level: float) -> tuple[float, float]:
        """Of the values that a likelihood-ratio test does not reject. NaN if a fit failed."""
        if level not in self._ends:
            cut = float(critical_value(level))
            inside = [b for b in self.branches if not self.distance(b.maximum.fit.llf) >= cut]
            low, high = ([self._end(b, side, cut) for b in inside] or [np.nan] for side in (-1, 1))
            self._ends[level] = float(np.min(low)), float(np.max(high))
        return self._ends[level]

    def _end(self, branch: Branch, side: int, cut: float) -> float:
        places = branch.outwards(side)
        distances = {place: self.distance(branch.fits[place].fit.llf) for place in places}
        last = max(k for k, place in enumerate(places) if not k or distances[place] < cut)
        inner, near = places[last], branch.fits[places[last]]
        if last == len(places) - 1 and branch.stops[side] != FELL:
            edge = self.axis.range.lower if side < 0 else self.axis.range.upper
            return edge if branch.stops[side] == OPEN else np.nan

        def excess(position: float) -> float:
            if position not in distances:
                if (found := self._at(position, near)) is None:
                    raise SelectlikError("A fit along the profile failed.")
                distances[position] = self.distance(found.fit.llf)
            return 0 if abs(gap := distances[position] - cut) < _CLOSE else gap

        # A parabolic profile was not walked past a 95% interval.
        beyond = branch.centre + 1.5 * (inner - branch.centre) * cut / max(distances[inner], 1)
        outer = places[last + 1] if last + 1 < len(places) else beyond
        try:
            root = optimize.brentq(excess, inner, outer, xtol=1e-6 * abs(outer - inner))
        except ValueError:
            return np.nan
        return self.axis.value(root)

    @functools.cached_property
    @in_float64
    def distance_to_zero(self) -> float:
        """The square root of the likelihood-ratio statistic for a value of 0."""
        fits = {place: fit for branch in self.branches for place, fit in branch.fits.items()}
        found = self._at(0.0, fits[min(fits, key=abs)])
        return np.nan if found is None else self.distance(found.fit.llf)

    @functools.cached_property
    @in_float64
    def small_sample_maximum(self) -> Fit:
        """The first branch's maximum, with the kind of standard errors that the fit has."""
        found = self.branches[0].maximum
        if not self.small_sample:
            return found.fit
        findings = Findings(found.point, [], [], found.fit.integration, found.totals)
        method = Method(reml=found.fit.reml, as_mmrm=False)
        return assemble(found.setup, findings, method, checks_data=False)


def _natural_size(fit: Fit, place: int) -> float | None:
    """A slope's, by the fitted SD, since the starting one varies with how the data are given."""
    bound, size = fit.bound, fit.bound.dependence.get(place)
    if size is None or not isinstance(bound.response, BoundEvents):
        return size
    natural, matrices = describe(bound, fit.theta)[1]
    if matrices is None or not np.isfinite(matrices).all():
        return size
    return size * bound.calibration.spread / fitted_spreads(bound, natural, matrices)[0]


def _axis_of(limits: Range, size: float | None, estimate: float, adaptive: bool) -> _Axis:
    if np.isfinite(limits.upper):
        return _Axis(limits, None, (-_EDGE, _EDGE))
    if np.isfinite(limits.lower):
        centre = float(limits.stretch(estimate))
        return _Axis(limits, None, (centre - 2 * _EDGE, centre + 2 * _EDGE))
    edge = np.arcsinh(_INFINITE_IF_ADAPTIVE if adaptive else _INFINITE) if size else np.inf
    return _Axis(limits, size, (-edge, edge))
