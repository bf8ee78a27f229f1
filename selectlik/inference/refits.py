"""Fits that differ from one another only in the values that are held fixed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from selectlik.errors import SelectlikError
from selectlik.inference.accuracy import Integration
from selectlik.inference.assembly import Method, assemble
from selectlik.inference.climbing import is_maximum
from selectlik.inference.diagnosis import Findings
from selectlik.inference.result import Fit
from selectlik.inference.starts import Setup, set_up
from selectlik.inference.summits import Expedition
from selectlik.inference.surface import Point, Surface
from selectlik.model.binding import BoundModel
from selectlik.model.totals import Totals


@dataclass(frozen=True, eq=False)
class Refit:
    fit: Fit
    setup: Setup
    point: Point
    totals: Totals


def fixed_values(fit: Fit) -> dict[str, float]:
    return fit.working_params[list(fit.fixed)].to_dict()


def require_likelihood(fit: object, purpose: str) -> Fit:
    if not isinstance(fit, Fit):
        raise SelectlikError(f"{purpose} takes a fit, not a {type(fit).__name__}.")
    if fit.priors:
        raise SelectlikError(f"{purpose} takes a fit without priors.")
    return fit


@dataclass(frozen=True, eq=False)
class Refitter:
    """All its fits share one set of prepared data, and so one compilation."""

    setup: Setup
    totals: Totals
    method: Method
    #: If the next finer rule changes the log-likelihood by less, the rule is not refined.
    tolerated_error: float = 0.0

    @classmethod
    def of(
        cls, bound: BoundModel, fixed: Mapping[str, float], method: Method, refinement: int
    ) -> Refitter:
        setup = set_up(bound, fixed, None)
        return cls(setup, method.totals(setup, refinement), method)

    @classmethod
    def like(cls, fit: Fit, also: Mapping[str, float], bound: BoundModel | None = None) -> Refitter:
        """With the fit's likelihood and `also` held fixed. Its errors are the quickest kind."""
        method = Method("observed", fit.reml)
        return cls.of(bound or fit.bound, fixed_values(fit) | dict(also), method, fit.refinement)

    @property
    def surface(self) -> Surface:
        return Expedition(self.setup).climber(self.totals).surface

    def holding(self, values: Mapping[str, float]) -> Refitter:
        return replace(self, setup=self.setup.holding(values))

    def unit(self, name: str) -> float:
        """A change of a natural size in one coefficient."""
        bound, steps = self.setup.bound, np.ones(len(self.setup.start))
        for span, own in bound.units():
            steps[span] = np.linalg.norm(own, axis=1)
        return float(steps[bound.parameters.names.index(name)])

    def theta_of(self, params: Mapping[str, float]) -> np.ndarray:
        """In this refitter's own coordinates."""
        return self.setup.bound.parameters.from_named(params)

    def afresh(self, values: Mapping[str, float]) -> Refit:
        """With the search for other maxima."""
        setup = self.setup.holding(values)
        findings = Expedition(setup).run(self.totals)
        return Refit(assemble(setup, findings, self.method), setup, findings.point, findings.totals)

    def from_theta(self, theta: np.ndarray) -> Refit:
        """The maximum that is reached from `theta`."""
        expedition = Expedition(self.setup)
        return self._finished(expedition, self.totals, expedition.climber(self.totals).climb(theta))

    def near(self, values: Mapping[str, float], neighbour: Refit) -> Refit:
        """From a neighbour's maximum, curvature and rule, or afresh if that leads nowhere."""
        setup = self.setup.holding(values)
        theta = neighbour.point.theta + setup.chart.anchor - neighbour.setup.chart.anchor
        expedition = Expedition(setup)
        point = expedition.climber(neighbour.totals).from_guide(theta, neighbour.point, 1)
        if is_maximum(point) and point.flat.shape[1] <= neighbour.point.flat.shape[1]:
            return self._finished(expedition, neighbour.totals, point)
        return replace(self, totals=neighbour.totals).afresh(values)

    def _finished(self, expedition: Expedition, totals: Totals, point: Point) -> Refit:
        findings = None
        if self.tolerated_error and not totals.is_exact:
            error = abs(
                expedition.climber(totals.finer).surface.probe(point.theta).value - point.value
            )
            if error < self.tolerated_error:
                findings = Findings(point, [], [], Integration(totals.refinement, error, 0), totals)
        findings = findings or expedition.settle(totals, point)
        fit = assemble(expedition.setup, findings, self.method, checks_data=False)
        return Refit(fit, expedition.setup, findings.point, findings.totals)
