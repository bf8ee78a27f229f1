"""Other maxima, found by walking the profile likelihood of each dependence parameter."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from selectlik.inference.climbing import ACCEPTED, Climber, is_maximum
from selectlik.inference.surface import Point

#: Slopes per standard deviation, in the link's own spread. As a correlation between the outcome
#: and the propensity to leave, they are 0.37, 0.71, 0.91 and 0.98.
_STOPS = np.array([-5.0, -2.2, -1.0, -0.4, 0.0, 0.4, 1.0, 2.2, 5.0])
#: Maxima whose correlations are all this close are the same one.
_SAME = 0.02


def strengths(theta: np.ndarray, dependence: Mapping[int, float]) -> np.ndarray:
    """Each dependence parameter in its natural size."""
    return np.array([theta[place] / size for place, size in dependence.items()])


def merged(points: Sequence[Point], dependence: Mapping[int, float]) -> list[Point]:
    """Highest first, without repeats. Of two that tie, one that converged wins."""
    kept: list[tuple[Point, np.ndarray]] = []
    for point in sorted(points, key=lambda each: -each.value - ACCEPTED * is_maximum(each)):
        correlations = np.sin(np.arctan(strengths(point.theta, dependence)))
        if all(np.abs(correlations - other).max(initial=0) > _SAME for _, other in kept):
            kept.append((point, correlations))
    return [point for point, _ in kept]


def search(
    climber: Climber, first: Point, dependence: Mapping[int, float], advance: Callable[[], None]
) -> list[Point]:
    """Every summit found, `first` among them. `advance` is called after each walk."""
    found = [first]
    for place, size in dependence.items():
        home = merged(found, dependence)[0]
        for side in (-1, 1):
            found += map(climber.climb, _rises(climber, home, place, side * size))
            advance()
    return found


def _rises(climber: Climber, home: Point, place: int, size: float) -> Iterator[np.ndarray]:
    """Walking away from home in the direction of `size`, the last stop of each uphill stretch."""
    directions = climber.surface.chart.directions
    # The shortest move in natural units, so the intercept absorbs the change of slope.
    move = size * directions[place] / (directions[place] @ directions[place])
    hopeless = home.value - 10 - 0.05 * climber.surface.count
    theta, value, uphill = climber.inland(home), home.value, None
    for stop in _STOPS[theta[place] / size + 0.1 < _STOPS]:
        reached = climber.approach(
            theta + directions @ move * (stop - theta[place] / size), [place], home
        )
        if reached.value < hopeless:
            break
        if reached.gradient @ move > ACCEPTED or (
            uphill is None and reached.value > value + ACCEPTED
        ):
            uphill = reached.theta
        elif uphill is not None:
            yield uphill
            uphill = None
        theta, value = reached.theta, reached.value
    if uphill is not None:
        yield uphill
