"""What is wrong with a maximum, if anything, in sentences that give the cause and the remedy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from selectlik.errors import listing
from selectlik.inference.accuracy import TOLERATED_SHIFT, Integration
from selectlik.inference.climbing import is_maximum
from selectlik.inference.search import strengths
from selectlik.inference.starts import Setup
from selectlik.inference.surface import Point

#: How far from its start, on its log or tanh scale, a parameter has run to a boundary: if the
#: likelihood has gone flat there, and if it is still rising.
_DRIFTED, _RUNAWAY = 2.0, 6.0
#: A dependence this strong is a correlation of 0.9994 with the propensity to leave.
_DETERMINISTIC = 30.0


def deterministic(setup: Setup, point: Point) -> list[int]:
    """The dependence parameters that are on their way to infinity."""
    if is_maximum(point) and not point.flat.size:
        return []
    strong = np.abs(strengths(point.theta, setup.dependence)) > _DETERMINISTIC
    return [place for place, runs in zip(setup.dependence, strong, strict=True) if runs]


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Masks are over all parameters. `estimable` marks those that no flat direction moves."""

    setup: Setup
    point: Point
    estimable: np.ndarray

    @cached_property
    def _drift(self) -> np.ndarray:
        """How far each parameter has moved from its start along flat directions."""
        chart, flat = self.setup.chart, self.point.flat
        return chart.directions @ flat @ (flat.T @ chart.coordinates(self.point.theta))

    @cached_property
    def _covariance_boundary(self) -> np.ndarray:
        runaway = np.abs(self.point.theta - self.setup.chart.anchor) > _RUNAWAY
        far = (np.abs(self._drift) > _DRIFTED) | (runaway & (not is_maximum(self.point)))
        return far & np.isfinite(self.setup.bound.parameters.bounds[0])

    @cached_property
    def at_boundary(self) -> np.ndarray:
        parameters, split = self.setup.bound.parameters, self.setup.bound.split
        strong = deterministic(self.setup, self.point)
        # The response's other coefficients grow in proportion to a slope that runs away.
        carried = (np.arange(len(parameters.names)) >= split) & bool(strong)
        return self._covariance_boundary | (carried & self.setup.chart.free)

    @cached_property
    def infinite(self) -> np.ndarray:
        """The sign of each coefficient that separation sends to infinity, and 0 for the others."""
        signs, bound = np.sign(self.setup.separation.shift), self.setup.bound
        drift = self._drift[bound.split :]
        if bound.response and drift.any() and not self.at_boundary[bound.split :].any():
            spread = bound.response.link.spread
            if np.abs(bound.response.index(drift)).max() > _DRIFTED * spread:
                runs = (np.arange(len(signs)) >= bound.split) & ~self.estimable & (signs == 0)
                signs[runs] = np.sign(self._drift[runs])
        return signs

    @cached_property
    def unidentified(self) -> np.ndarray:
        return ~self.estimable & ~self.at_boundary & (self.infinite == 0)

    def problems(
        self, natural: np.ndarray, others: list[Point], integration: Integration | None
    ) -> dict[str, str]:
        sentences = {
            "not_converged": self._not_converged(),
            "boundary": self._boundary(natural),
            "separation": self._separation(),
            "not_identified": self._not_identified(),
            "multiple_maxima": self._multiple_maxima(others),
            "integration": integration and _integration(integration),
        }
        return {code: sentence for code, sentence in sentences.items() if sentence}

    def _named(self, mask: np.ndarray) -> str:
        return listing(np.array(self.setup.bound.parameters.names)[mask], limit=12)

    def _not_converged(self) -> str | None:
        point = self.point
        if is_maximum(point):
            return None
        state = f"{point.distance:.2g} standard errors short of a maximum"
        return (
            f"The optimiser stopped after {point.steps} iterations, "
            f"{state if point.concave else 'where the likelihood does not curve down'}. Do not use "
            "these estimates. Raise max_iterations=, give start=, or simplify the model."
        )

    def _boundary(self, natural: np.ndarray) -> str | None:
        names, sentences = self.setup.bound.parameters.names, []
        if len(places := np.flatnonzero(self._covariance_boundary)):
            values = listing(f"{names[place]} = {natural[place]:.4g}" for place in places)
            sentences.append(
                f"The covariance is at the edge of its range ({values}), where Wald intervals do "
                "not hold. Use a simpler covariance or fewer random effects."
            )
        if strong := deterministic(self.setup, self.point):
            sentences.append(
                f"The likelihood keeps rising as {listing(names[place] for place in strong)} grows "
                "without limit, so leaving is fitted as certain past a threshold of the outcome, "
                "which is censoring. A skewed outcome often causes this. Transform the outcome, or "
                "hold the slope at plausible values with fixed=."
            )
        return " ".join(sentences)

    def _separation(self) -> str | None:
        if not self.infinite.any():
            return None
        cells = list(self.setup.separation.cells)
        if (self.infinite != np.sign(self.setup.separation.shift)).any():
            cells.append("the response formula predicts perfectly who leaves in part of the data")
        return (
            f"In these data, {listing(cells, limit=12)}. The probability there is exactly 0 or 1, "
            f"which makes {self._named(self.infinite != 0)} infinite; the other estimates are "
            "valid. To avoid it, merge levels, drop the term, or leave the visit out of at=."
        )

    def _not_identified(self) -> str | None:
        if not self.unidentified.any():
            return None
        bound = self.setup.bound
        causes = bound.calibration.blind_spots() if self.unidentified[: bound.split].any() else []
        return " ".join(
            [
                f"The data do not identify {self._named(self.unidentified)}: each is not estimable "
                "and is given as NaN.",
                *causes,
                "Simplify the model, or hold one of them with fixed=.",
            ]
        )

    def _multiple_maxima(self, others: list[Point]) -> str | None:
        if not others:
            return None
        names = self.setup.bound.parameters.names

        def described(point: Point) -> str:
            slopes = (
                f"{names[place]} = {point.theta[place]:.4g}" for place in self.setup.dependence
            )
            edge = ", without limit" if deterministic(self.setup, point) else ""
            return f"{point.value:.3f} ({listing(slopes)}{edge})"

        higher = others[0].value > self.point.value + 1e-6
        return (
            f"The likelihood has more than one maximum. This fit is at {described(self.point)}, "
            f"{'which is NOT the highest' if higher else 'the highest found'}; also found: "
            f"{listing(map(described, others))}. Choose one with start=, and compare conclusions."
        )


def _integration(integration: Integration) -> str | None:
    if integration.estimate_shift < TOLERATED_SHIFT:
        return None
    return (
        f"A rule finer than {integration.nodes} nodes would move the estimates by up to "
        f"{integration.estimate_shift:.2g} standard errors. The probit link needs no quadrature."
    )
