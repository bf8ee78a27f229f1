"""The log-likelihood over the free parameters, in units that do not depend on the data's."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from selectlik.engine.checkpoints import key_of, open_checkpoint
from selectlik.engine.streaming import Sum, compile_sum_ahead, evaluate
from selectlik.inference.ascent import Ascent, Route, ascend, compile_ascent_ahead

#: A direction is flat if each participant adds less curvature than this, in natural units.
FLAT = 1e-8
#: float32 climbs to about this many standard errors from a maximum, and its values are this rough.
_FLOAT32_TOLERANCE, _FLOAT32_SLACK = 0.02, 1.0


@dataclass(frozen=True, eq=False)
class Chart:
    """theta = anchor + directions @ z over the free parameters, with z in natural units.

    `anchor` is the default start. `measure` is the inverse of `directions`.
    """

    anchor: np.ndarray
    free: np.ndarray
    directions: np.ndarray
    measure: np.ndarray

    @classmethod
    def of(
        cls, anchor: np.ndarray, free: np.ndarray, units: Sequence[tuple[slice, np.ndarray]]
    ) -> Chart:
        """Parameters that `units` leaves out are in natural units already."""
        measure = np.eye(len(anchor))
        for span, steps in units:
            own = np.arange(len(anchor))[span][free[span]]
            if len(own):
                measure[np.ix_(own, own)] = np.linalg.qr(np.linalg.inv(steps)[:, free[span]], "r")
        return cls(anchor, free, np.linalg.inv(measure)[:, free], measure[free])

    def coordinates(self, theta: np.ndarray) -> np.ndarray:
        return self.measure @ (theta - self.anchor)


@dataclass(frozen=True, eq=False)
class Point:
    """The gradient and information (minus the Hessian) are in the chart's coordinates."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    information: np.ndarray
    floor: float
    steps: int

    @functools.cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(self.information)
        return values, vectors

    @functools.cached_property
    def flat(self) -> np.ndarray:
        """Columns that span the directions about which the data say nothing."""
        values, vectors = self.spectrum
        return vectors[:, np.abs(values) <= self.floor]

    @functools.cached_property
    def whitener(self) -> np.ndarray:
        return whiten(*self.spectrum, self.floor)

    @property
    def distance(self) -> float:
        """To the nearest stationary point, in standard errors."""
        return float(np.linalg.norm(self.gradient @ self.whitener))

    @property
    def concave(self) -> bool:
        return bool((self.spectrum[0] >= -self.floor).all())


def whiten(values: np.ndarray, vectors: np.ndarray, floor: float) -> np.ndarray:
    return vectors / np.sqrt(np.maximum(np.abs(values), floor))


@dataclass(frozen=True, eq=False)
class Surface:
    """Compiled programs always see square matrices, so fixing a parameter does not recompile.

    `rough` is the total in float32, if climbs are to begin with that.
    """

    total: Sum
    count: int
    chart: Chart
    slack: float
    rough: Sum | None = None

    def _once(self, step: Callable[[], Sequence], theta: np.ndarray, *inputs: object) -> Sequence:
        if (checkpoint := open_checkpoint()) is None:
            return step()
        key = key_of(theta, *self.probe(theta), *inputs)
        if (result := checkpoint.recall(key)) is None:
            checkpoint.keep(key, result := list(step()))
        return result

    def compile_ahead(self) -> None:
        """Side by side, and not one after another as a climb comes to need them."""
        theta = self.chart.anchor
        for total in filter(None, (self.rough, self.total)):
            compile_ascent_ahead(total, theta)
        compile_sum_ahead(self.total, theta, 2, np.zeros((len(theta),) * 2))

    def inspect(self, theta: np.ndarray, steps: int = 0) -> Point:
        free, directions = self.chart.free, self.chart.directions
        square = np.zeros((len(theta),) * 2)
        square[:, free] = directions
        value, gradient, hessian = self._once(
            lambda: evaluate(self.total, theta, 2, square), theta, square
        )
        floor = FLAT * self.count
        if not np.isfinite(value + hessian.sum()):
            # Unit curvature lets a climb go on, and its negative sign fails every verdict.
            unit = self.count * np.eye(free.sum())
            return Point(
                theta, float(value), np.nan_to_num(gradient) @ directions, -unit, floor, steps
            )
        information = -directions.T @ hessian[:, free]
        information = (information + information.T) / 2
        return Point(theta, float(value), gradient @ directions, information, floor, steps)

    def ascend(
        self,
        theta: np.ndarray,
        whitener: np.ndarray,
        most_steps: int,
        tolerance: float,
        newton: bool = False,
    ) -> Ascent:
        """Over the columns of `whitener`. Steps are short near the default start, so that they do
        not leap onto a plateau, and long far from it, so that they can come back.
        """
        chart, size = self.chart, len(theta)
        basis, reach = np.zeros((2, size, size))
        basis[:, : whitener.shape[1]] = chart.directions @ whitener
        limits = 1 + np.abs(chart.coordinates(theta))
        reach[: len(whitener), : whitener.shape[1]] = whitener / limits[:, None]
        # A NumPy number in place of a Python one would compile the climb a second time.
        scalars = int(most_steps), float(tolerance), float(self.slack), bool(newton)
        route = Route(theta, basis, reach, *scalars)
        found = (
            self._once(lambda: self._follow(route), *route) if most_steps else self._follow(route)
        )
        theta, value, gradient, steps = found
        return Ascent(theta, float(value), gradient @ chart.directions, max(int(steps), 0))

    def _follow(self, route: Route) -> Ascent:
        if self.rough is None or not route.most_steps:
            return ascend(self.total, route)
        tolerance = max(route.tolerance, _FLOAT32_TOLERANCE)
        first = ascend(self.rough, route._replace(tolerance=tolerance, slack=_FLOAT32_SLACK))
        last = ascend(self.total, route._replace(origin=first.theta))
        if not (np.isfinite(last.value) and last.value > self.probe(route.origin).value):
            return ascend(self.total, route)
        return last._replace(steps=last.steps + max(first.steps, 0))

    def probe(self, theta: np.ndarray) -> Ascent:
        """The value and gradient, without moving."""
        return self.ascend(theta, np.zeros((len(self.chart.measure), 0)), 0, 0.0)
