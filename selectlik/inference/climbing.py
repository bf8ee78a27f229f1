"""From a start to one local maximum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from selectlik.inference.ascent import Ascent
from selectlik.inference.surface import Chart, Point, Surface, whiten

#: Distances from the maximum in standard errors: aimed for, accepted, and good enough to explore.
TARGET, ACCEPTED, ROUGH = 1e-5, 1e-3, 0.05
#: With each participant's mean gradient this small, in natural units, a Hessian is worth taking.
_SETTLED = 0.03
#: Rounds in a row that may gain nothing before a climb gives up.
_PATIENCE = 2
_STEEP_ROUNDS = 6


def is_maximum(point: Point) -> bool:
    return point.concave and point.distance < ACCEPTED


def _resolving(point: Point) -> float:
    """A gradient small enough to tell the least curvature from none.

    Beside a curved ridge, the curvature along it is not 0 but about as large as the gradient.
    """
    return 0.05 * max(np.abs(point.spectrum[0]).min(initial=np.inf), point.floor)


@dataclass(frozen=True, eq=False)
class Climber:
    """`report` hears the iterations taken and the log-likelihood reached, after each round."""

    surface: Surface
    most_steps: int
    report: Callable[[int, float], None]
    target: float = TARGET

    @property
    def _round(self) -> int:
        """Steps between Hessians, which cost more the more parameters there are."""
        return max(30, len(self.surface.chart.anchor) // 2)

    def approach(
        self,
        theta: np.ndarray,
        held: Sequence[int] = (),
        guide: Point | None = None,
        tolerance: float = ROUGH,
    ) -> Ascent:
        """A rough climb with some parameters held, preconditioned by another point's curvature."""
        directions = self.surface.chart.directions
        across = np.linalg.qr(directions[list(held)].T, "complete")[0][:, len(held) :]
        if guide is None:
            whitener = across / np.sqrt(self.surface.count)
        else:
            values, vectors = np.linalg.eigh(across.T @ guide.information @ across)
            whitener = across @ whiten(values, vectors, guide.floor)
        return self._ascend(theta, whitener, min(self._round, self.most_steps), tolerance)

    def steepened(self, theta: np.ndarray, place: int, value: float) -> Ascent:
        """The profile at a `value` that makes the response nearly a step, from one that is less so.

        The curvature changes quickly there, so it is taken afresh for each round.
        """
        directions = self.surface.chart.directions
        move = directions @ directions[place] / (directions[place] @ directions[place])
        reached = self.surface.probe(theta + (value - theta[place]) * move)
        for _ in range(_STEEP_ROUNDS):
            before, guide = reached.value, self.surface.inspect(reached.theta)
            reached = self.approach(reached.theta, [place], guide)
            if not reached.value > before + ROUGH:
                break
        return reached

    def at_limit(self, point: Point, places: Sequence[int], limit: float) -> Point:
        """With those of the parameters that have run past `limit` held there, as flat directions.

        Each must have a coordinate of its own. Any further out, rounding error hides the maximum.
        """
        chart, theta = self.surface.chart, point.theta.copy()
        if not (past := [place for place in places if abs(theta[place]) > limit]):
            return point
        theta[past], free = np.sign(theta[past]) * limit, chart.free.copy()
        free[past] = False
        kept = free[chart.free]
        held = Chart(chart.anchor, free, chart.directions[:, kept], chart.measure[kept])
        found = replace(self, surface=replace(self.surface, chart=held)).climb(theta)
        embedding = np.eye(len(kept))[kept]
        return replace(
            found,
            gradient=found.gradient @ embedding,
            information=embedding.T @ found.information @ embedding,
            steps=point.steps + found.steps,
        )

    def climb(self, theta: np.ndarray, steps: int = 0) -> Point:
        """Alternate exact curvature with rounds of L-BFGS in the coordinates that it whitens."""
        point, idle = self.surface.inspect(theta, steps), 0
        while point.steps < self.most_steps and idle < _PATIENCE:
            theta = point.theta
            if point.distance < self.target and np.linalg.norm(point.gradient) < _resolving(point):
                if point.concave:
                    break
                theta = theta + 0.1 * self.surface.chart.directions @ point.spectrum[1][:, 0]
            most = min(self._round, self.most_steps - point.steps)
            steepest = np.abs(point.spectrum[0]).max(initial=point.floor)
            tolerance = min(self.target, _resolving(point) / np.sqrt(steepest))
            reached = self._ascend(theta, point.whitener, most, tolerance / 3)
            fall = ACCEPTED + self.surface.slack * min(point.distance, 1)
            if not reached.value > point.value - fall:
                break
            before = point
            point = self.surface.inspect(reached.theta, point.steps + max(reached.steps, 1))
            gained = (
                point.value > before.value + ACCEPTED**2 or point.distance < before.distance / 4
            )
            idle = 0 if gained else idle + 1
        return point

    def from_start(self, theta: np.ndarray, held: Sequence[int]) -> Point | None:
        """The held parameters are released once the others have adjusted to them.

        None if the likelihood is finite nowhere on the way back to the default start.
        """
        anchor, tolerance = self.surface.chart.anchor, _SETTLED * np.sqrt(self.surface.count)
        for share in (1, 0.3, 0.1, 1e-2, 1e-4, 0):
            rough = self.approach(anchor + share * (theta - anchor), held, tolerance=tolerance)
            if np.isfinite(rough.value):
                return self.off_plateau(self.climb(rough.theta, rough.steps))
        return None

    def past_inflection(self, point: Point, places: Sequence[int]) -> Point:
        """A profile can level off and rise again, as it often does at a slope of 0."""
        directions = self.surface.chart.directions
        weakest = point.spectrum[1][
            :, : int(is_maximum(point) and point.spectrum[0][:1].sum() < 1e3 * point.floor)
        ]
        if (
            np.abs(directions[list(places)] @ weakest).sum()
            <= 1e-3 * np.abs(directions[list(places)]).sum()
        ):
            return point
        for side in (-0.2, 0.2):
            beyond = self.climb(point.theta + side * directions @ weakest[:, 0], point.steps)
            if beyond.value > point.value + 1e-6:
                return beyond
        return point

    def from_guide(self, theta: np.ndarray, guide: Point, share: float) -> Point:
        """From a maximum of a `share` of the cohort, whose curvature saves the first Hessian."""
        most = min(self._round, self.most_steps)
        whitener = guide.whitener * np.sqrt(share)
        reached = self._ascend(theta, whitener, most, self.target / 3, newton=not guide.flat.size)
        return self.climb(reached.theta, reached.steps)

    def off_plateau(self, point: Point) -> Point:
        """A gradient also vanishes far out on a log or tanh scale, so such a stop is retried."""
        inland = self.inland(point)
        if (
            point.steps >= self.most_steps
            or np.abs(self.surface.chart.measure @ (inland - point.theta)).max(initial=0) < 1
        ):
            return point
        second = self.climb(inland, point.steps)
        return second if second.value > point.value + ACCEPTED else point

    def inland(self, point: Point) -> np.ndarray:
        """The point with its flat directions back at the default start."""
        chart = self.surface.chart
        drift = point.flat @ (point.flat.T @ chart.coordinates(point.theta))
        inland = point.theta - chart.directions @ drift
        return (
            inland
            if not drift.any() or np.isfinite(self.surface.probe(inland).value)
            else point.theta
        )

    def _ascend(
        self,
        theta: np.ndarray,
        whitener: np.ndarray,
        most: int,
        tolerance: float,
        newton: bool = False,
    ) -> Ascent:
        reached = self.surface.ascend(theta, whitener, most, tolerance, newton)
        self.report(reached.steps, reached.value)
        return reached
