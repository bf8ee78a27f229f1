"""The quadrature rule, checked at the maximum against a finer one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from selectlik.inference.climbing import Climber
from selectlik.inference.surface import Point
from selectlik.model.integrals import FEW_PARTICIPANTS
from selectlik.model.totals import Totals
from selectlik.model.unresolved import unresolved_errors

#: The most that a finer rule may move any estimate, in standard errors.
TOLERATED_SHIFT = 0.01
#: For each 500 participants. It is asked only where product rules make it cheap to reach.
_TOLERATED_ERROR, _CHEAP_DIMENSIONS = 5e-6, 3
#: An error in the log-likelihood for each participant, and how many are enough to show it.
_PLAINLY_WRONG, _CHECKED_AT_START = 1e-4, 2000


@dataclass(frozen=True)
class Integration:
    """The rule's estimated error in `llf`, and in any estimate in standard errors.

    It is what one more step of `refinement` changes, or what a search for other modes and steps
    finds, if that is more.
    """

    refinement: int
    llf_error: float
    estimate_shift: float


def checked_at_start(
    climber_for: Callable[[Totals, int | None], Climber], totals: Totals, theta: np.ndarray
) -> Totals:
    """A provisional rule that is plainly wrong is given up before any search is made under it."""
    if not totals.is_provisional:
        return totals
    size = _CHECKED_AT_START if totals.bound.count > 2 * _CHECKED_AT_START else None
    quick, sure = (climber_for(rule, size).surface for rule in (totals, totals.finer))
    error = abs(quick.probe(theta).value - sure.probe(theta).value)
    return totals if error < _PLAINLY_WRONG * sure.count else totals.finer


def misled(totals: Totals, searched: Point, refined: Point) -> bool:
    """Whether a provisional rule proved so wrong that the search must be repeated."""
    error = abs(refined.value - searched.value)
    return totals.is_provisional and not error < _PLAINLY_WRONG * totals.bound.people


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
    count, people = totals.bound.count, totals.bound.people
    cheap = totals.dimensions <= _CHEAP_DIMENSIONS and count <= FEW_PARTICIPANTS
    tolerated = _TOLERATED_ERROR * max(1, count / 500) if cheap else np.inf
    value, gradient, climbed = point.value, point.gradient, totals
    while True:
        check = climber_for(totals.finer).surface.probe(point.theta)
        shift = float(np.linalg.norm((check.gradient - gradient) @ point.whitener))
        error = abs(check.value - value)
        # Between its nodes a step has no gradient, so it shows in the value alone. Errors e in the
        # contributions can move an estimate by sqrt(sum(e^2)), which is at least this.
        shift = float(
            np.nan_to_num(np.max([shift, error / np.sqrt(people)]), nan=np.inf, posinf=np.inf)
        )
        good = shift < TOLERATED_SHIFT and error < tolerated
        spent = point.steps >= climber_for(totals).most_steps
        worthwhile = totals.is_provisional or not hopeless(point)
        if not (good or spent) and worthwhile and totals.finer.can_refine:
            totals, value, gradient = totals.finer, check.value, check.gradient
        elif totals is climbed:
            unseen_error, unseen_shift = unresolved_errors(totals, point.theta)
            found = Integration(
                totals.refinement, max(error, unseen_error), max(shift, unseen_shift)
            )
            return point, totals, found
        else:
            point, climbed = climber_for(totals).climb(point.theta, point.steps), totals
            value, gradient = point.value, point.gradient


def integration_problem(integration: Integration) -> str | None:
    if integration.estimate_shift < TOLERATED_SHIFT:
        return None
    return (
        "The integral over the unseen values is not resolved: its error is about "
        f"{integration.llf_error:.2g} in the log-likelihood, and could move the estimates by "
        f"{integration.estimate_shift:.2g} standard errors. Hold steep slopes at gentler values, "
        "or model fewer visits. A custom component with a step or several modes is integrated "
        "accurately only for participants who missed one visit."
    )
