"""The quadrature rule, checked at the maximum against a finer one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from selectlik.inference.climbing import Climber
from selectlik.inference.surface import Point
from selectlik.model.integrals import FEW_PARTICIPANTS
from selectlik.model.totals import Totals

#: The most that a finer rule may move any estimate, in standard errors.
TOLERATED_SHIFT = 0.01
#: For each 500 participants. It is asked only where product rules make it cheap to reach.
_TOLERATED_ERROR, _CHEAP_DIMENSIONS = 5e-6, 3


@dataclass(frozen=True)
class Integration:
    """What one more step of `refinement` changes: `llf`, and any estimate in standard errors."""

    refinement: int
    llf_error: float
    estimate_shift: float


def refine(
    climber_for: Callable[[Totals], Climber],
    totals: Totals,
    point: Point,
    hopeless: Callable[[Point], bool],
) -> tuple[Point, Totals, Integration | None]:
    """Refit under finer rules until the next one changes nothing, or refining is `hopeless`.

    The error is None if no rule was needed.
    """
    if totals.is_exact:
        return point, totals, None
    count = totals.bound.count
    cheap = totals.dimensions <= _CHEAP_DIMENSIONS and count <= FEW_PARTICIPANTS
    tolerated = _TOLERATED_ERROR * max(1, count / 500) if cheap else np.inf
    value, gradient, climbed = point.value, point.gradient, totals
    while True:
        check = climber_for(totals.finer).surface.probe(point.theta)
        shift = float(np.linalg.norm((check.gradient - gradient) @ point.whitener))
        found = Integration(totals.refinement, abs(check.value - value), shift)
        good = shift < TOLERATED_SHIFT and found.llf_error < tolerated
        spent = point.steps >= climber_for(totals).most_steps
        if not (good or spent or hopeless(point)) and totals.finer.can_refine:
            totals, value, gradient = totals.finer, check.value, check.gradient
        elif totals is climbed:
            return point, totals, found
        else:
            point, climbed = climber_for(totals).climb(point.theta, point.steps), totals
            value, gradient = point.value, point.gradient
