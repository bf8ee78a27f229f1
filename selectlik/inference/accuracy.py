"""The quadrature rule, checked at the maximum against a finer one."""

from dataclasses import dataclass, replace

import numpy as np

from selectlik.inference.climbing import Climber
from selectlik.inference.surface import Point
from selectlik.model.totals import Totals
from selectlik.numerics.quadrature import MOST_NODES

#: The most that a finer rule may move any estimate, in standard errors.
TOLERATED_SHIFT = 0.01


@dataclass(frozen=True)
class Integration:
    """What doubling `nodes` changes: the log-likelihood, and any estimate in standard errors."""

    nodes: int
    llf_error: float
    estimate_shift: float


def refine(climber: Climber, totals: Totals, point: Point) -> tuple[Point, Integration | None]:
    """Refit under finer rules until the next one changes nothing. None if no rule was needed."""
    if totals.kernel.rule is None:
        return point, None
    nodes = totals.nodes
    while True:
        finer = replace(climber.surface, total=totals.with_nodes(2 * nodes))
        check = finer.probe(point.theta)
        shift = float(np.linalg.norm((check.gradient - point.gradient) @ point.whitener))
        if shift < TOLERATED_SHIFT or 4 * nodes > MOST_NODES or point.steps >= climber.most_steps:
            return point, Integration(nodes, abs(check.value - point.value), shift)
        point, nodes = replace(climber, surface=finer).climb(point.theta, point.steps), 2 * nodes
