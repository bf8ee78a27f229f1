"""Other maxima, found by walking the profile likelihood of each dependence parameter."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from selectlik.inference.ascent import Ascent
from selectlik.inference.climbing import ACCEPTED, ROUGH, Climber, is_maximum
from selectlik.inference.surface import Point
from selectlik.model.binding import BoundModel
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.bound_threshold import BoundThreshold

#: Slopes per standard deviation, in the link's own spread. As a correlation between the outcome
#: and the propensity to leave, they are 0.37, 0.71, 0.91 and 0.98.
_STOPS = np.array([-5.0, -2.2, -1.0, -0.4, 0.0, 0.4, 1.0, 2.2, 5.0])
#: A profile can turn and rise to a limit beyond the last stop. These go on towards it, to a
#: correlation of 0.99999 or so, while the fall in log-likelihood is less than `_WITHIN_REACH`.
_FAR_SLOPES, _FAR_CORRELATIONS = np.array([12.0, 40.0, 200.0]), np.array([6.5, 8.5, 12.0])
_WITHIN_REACH = 8.0
#: Maxima whose correlations are all this close are the same one.
_SAME = 0.02
#: A profile that is level this far out is at its limit, and not at an inflection.
_RUNAWAY = 30.0
#: The fall in log-likelihood at which a likelihood-ratio test rejects at the 1% level.
_PLAUSIBLE = 3.32


def strengths(theta: np.ndarray, dependence: Mapping[int, float]) -> np.ndarray:
    """Each dependence parameter in its natural size."""
    return np.array([theta[place] / size for place, size in dependence.items()])


def merged(points: Sequence[Point], dependence: Mapping[int, float]) -> list[Point]:
    """Highest first, without repeats. Of two that tie, one that converged wins."""
    kept: list[tuple[Point, np.ndarray]] = []
    for point in sorted(points, key=lambda each: -each.value - ACCEPTED * is_maximum(each)):
        sizes = strengths(point.theta, dependence)
        # A maximum at the boundary is apart from an interior one, however near 1 that is.
        correlations = np.sin(np.arctan(sizes)) * (1 + (np.abs(sizes) > _RUNAWAY))
        if all(np.abs(correlations - other).max(initial=0) > _SAME for _, other in kept):
            kept.append((point, correlations))
    return [point for point, _ in kept]


class Stop(NamedTuple):
    """A point on the profile likelihood of the parameter at `place`."""

    place: int
    theta: np.ndarray
    value: float


def search(
    climber: Climber,
    first: Point,
    dependence: Mapping[int, float],
    far_stops: np.ndarray,
    advance: Callable[[], object],
) -> tuple[list[Point], list[Stop]]:
    """Every summit, `first` among them, and every stop. `advance` is called after each walk."""
    found, stops = [first], []
    for place, size in dependence.items():
        home = merged(found, dependence)[0]
        for side in (-1, 1):
            walk, rises = _walk(climber, home, place, side * size)
            last = walk[-1].theta if walk else home.theta
            for summit in map(climber.climb, rises):
                finite = [k for k in dependence if abs(summit.theta[k] / dependence[k]) < _RUNAWAY]
                found.append(climber.past_inflection(summit, finite))
                last = max(last, summit.theta, key=lambda theta: side * theta[place])
            stops += walk
            # A walk that was given up as hopeless has not come this far.
            if last[place] / (side * size) > _STOPS[-1] - 0.2:
                best = max(point.value for point in found)
                found += _limit(climber, last, place, side * size, far_stops, best)
            advance()
    return found, stops


def far_stops_for(bound: BoundModel, adaptive: bool) -> np.ndarray:
    """None where steep slopes saturate earlier, or make a step that the rule cannot resolve."""
    if isinstance(bound.response, BoundThreshold):
        return _FAR_CORRELATIONS
    reachable = isinstance(bound.response, BoundEvents) and not (
        adaptive or bound.outcomes.discrete
    )
    return _FAR_SLOPES if reachable else np.zeros(0)


def _limit(
    climber: Climber, theta: np.ndarray, place: int, size: float, far_stops: np.ndarray, best: float
) -> list[Point]:
    """The maximum at the boundary beyond `theta`, if it is higher than the `best`.

    Nearly every profile ends on a slight rise. Intervals follow a lower one without this.
    """
    if not len(far_stops := far_stops[far_stops > theta[place] / size]):
        return []
    value, rising = climber.surface.probe(theta).value, False
    for stop in far_stops:
        if value < best - _WITHIN_REACH:
            return []
        reached = climber.steepened(theta, place, stop * size)
        theta, value, rising = reached.theta, reached.value, reached.value > value
    if not (rising and value > best - _PLAUSIBLE):
        return []
    return [limit] if (limit := climber.climb(theta)).value > best else []


def leaves_sign_open(stop: Stop, summit: Point) -> bool:
    """Whether a slope of 0, or of the other sign, fits nearly as well."""
    estimate = summit.theta[stop.place]
    return bool(
        estimate * stop.theta[stop.place] < 1e-9 * estimate**2
        and summit.value - stop.value < _PLAUSIBLE
    )


def belies_wald(climber: Climber, stop: Stop, summit: Point, size: float) -> bool:
    """Whether a plausible stop shows that the curvature at the summit misleads."""
    directions, place = climber.surface.chart.directions, stop.place
    if abs(stop.theta[place] / size) > 1e-9:
        error = np.linalg.norm(directions[place] @ summit.whitener)
        predicted = 0.5 * ((stop.theta[place] - summit.theta[place]) / error) ** 2
        return bool(predicted > 4.5 + 2 * (summit.value - stop.value))
    # A profile that is level at 0, away from its maximum, has singular information there.
    gradient = climber.approach(stop.theta, [place], summit, tolerance=1e-8).gradient
    level = np.linalg.norm(gradient) < 1e-6 * np.sqrt(climber.surface.count)
    return bool(level and abs(summit.theta[place] / size) > 1e-3)


def _walk(
    climber: Climber, home: Point, place: int, size: float
) -> tuple[list[Stop], list[np.ndarray]]:
    """Away from home in the direction of `size`: the stops, and the last of each uphill stretch."""
    stops, rises, value, uphill = [], [], home.value, None
    hopeless = home.value - 10 - 0.05 * climber.surface.count
    for reached, slope in _profile(climber, home, place, size):
        if reached.value < hopeless:
            break
        stops.append(Stop(place, reached.theta, reached.value))
        if slope > ACCEPTED or (uphill is None and reached.value > value + ACCEPTED):
            uphill = reached.theta
        elif uphill is not None:
            rises.append(uphill)
            uphill = None
        value = reached.value
    return stops, rises + ([] if uphill is None else [uphill])


def _profile(
    climber: Climber, home: Point, place: int, size: float
) -> Iterator[tuple[Ascent, float]]:
    """The profile and its slope at each stop.

    Ending d standard errors from the ridge puts the slope out by about d * `stiffness` at most. So
    on a steep descent a loose climb will do, from where the ridge was heading. It counts only if
    the descent plainly goes on: on a level stretch, such a start can lead to a lower ridge.
    """
    directions = climber.surface.chart.directions
    # The shortest move in natural units, so the intercept absorbs the change of slope.
    move = size * directions[place] / (directions[place] @ directions[place])
    stiffness = np.linalg.norm(np.linalg.solve(home.whitener, move))
    heading = shortest = directions @ move
    theta, value, slope = climber.inland(home), home.value, 0.0
    for stop in _STOPS[theta[place] / size + 0.1 * (_STOPS != 0) < _STOPS]:
        stride, reached = stop - theta[place] / size, None
        if (loose := -slope / stiffness / 4) > ROUGH and value < home.value - _PLAUSIBLE:
            quick = climber.approach(theta + stride * heading, [place], home, loose)
            if -np.inf < quick.value < value - loose**2 and quick.gradient @ move < slope / 2:
                reached = quick
        reached = reached or climber.approach(theta + stride * shortest, [place], home)
        # Over a short stride, or along a flat direction, the climb's own error would be magnified.
        if stride > 0.1 and not home.flat.size:
            heading = (reached.theta - theta) / stride
        theta, value, slope = reached.theta, reached.value, reached.gradient @ move
        yield reached, slope
