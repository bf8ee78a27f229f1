"""What is wrong with a maximum, if anything, in sentences that give the cause and the remedy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from selectlik.errors import listing
from selectlik.inference.accuracy import Integration, integration_problem
from selectlik.inference.climbing import is_maximum
from selectlik.inference.cohort_calibration import blind_spots
from selectlik.inference.search import Stop, strengths
from selectlik.inference.starts import Setup
from selectlik.inference.surface import Point
from selectlik.model.cohort_sums import cohort_sum
from selectlik.model.generator import predicted_never_seen
from selectlik.model.totals import Totals
from selectlik.numerics.constraints import Increasing, JointCorrelations, spans
from selectlik.responses import Heaped, Nonresponse
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.bound_threshold import BoundThreshold

#: How far from its start, on its log or tanh scale, a parameter has run to a boundary: if the
#: likelihood has gone flat there, and if it is still rising.
_DRIFTED, _RUNAWAY = 2.0, 6.0
#: A dependence this strong is a correlation of 0.9994 with the propensity to leave.
_DETERMINISTIC = 30.0
#: This strong, it is within 1e-12 of 1, and any curvature that shows there is rounding error.
_ROUNDING = 1e6
#: The chance of finding none when this many are expected is 0.001.
_TOO_MANY_TO_MISS = 7.0


@dataclass(frozen=True, eq=False)
class Findings:
    """The maximum to report, the others, stops that belie its curvature, and the rule's error."""

    point: Point
    others: list[Point]
    doubts: list[Stop]
    integration: Integration | None
    #: Under the rule that the maximum was found with.
    totals: Totals


def drift(setup: Setup, point: Point) -> np.ndarray:
    """How far each parameter has moved from its start along flat directions."""
    chart, flat = setup.chart, point.flat
    return chart.directions @ flat @ (flat.T @ chart.coordinates(point.theta))


def deterministic(setup: Setup, point: Point) -> list[int]:
    """The dependence parameters that are on their way to infinity."""
    curved = is_maximum(point) and not point.flat.size
    limit = _ROUNDING if curved else _DETERMINISTIC
    strong = np.abs(strengths(point.theta, setup.dependence)) > limit
    if isinstance(setup.bound.response, BoundThreshold):
        strong = np.abs(point.theta[list(setup.dependence)]) > np.arcsinh(limit)
    if setup.bound.outcomes.discrete:
        # Between discrete values the probabilities saturate long before the slope is that steep.
        strong |= np.abs(strengths(drift(setup, point), setup.dependence)) > _DRIFTED / 2
    return [place for place, runs in zip(setup.dependence, strong, strict=True) if runs]


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Masks are over all parameters. `estimable` marks those that no flat direction moves."""

    setup: Setup
    point: Point
    estimable: np.ndarray

    @cached_property
    def _drift(self) -> np.ndarray:
        return drift(self.setup, self.point)

    @cached_property
    def _matrices(self) -> list[slice]:
        """Stretches of parameters that reach a boundary together, as a singular matrix."""
        parameters = self.setup.bound.parameters
        joint = [
            span
            for each, span in spans(parameters.constraints)
            if isinstance(each, JointCorrelations)
        ]
        stretches = [span for span, _ in parameters.bases] + joint
        return [span for span in stretches if span.stop - span.start > 1]

    @cached_property
    def _range_boundary(self) -> np.ndarray:
        runaway = np.abs(self.point.theta - self.setup.chart.anchor) > _RUNAWAY
        far = (np.abs(self._drift) > _DRIFTED) | (runaway & (not is_maximum(self.point)))
        parameters = self.setup.bound.parameters
        limited = np.isfinite(parameters.bounds[0])
        for each, span in spans(parameters.constraints):
            # A cutpoint's range ends at the one below it.
            limited[span][1:] |= isinstance(each, Increasing)
        far &= limited & ~(self._in_response & self._sorted_exactly)
        for span in self._matrices:
            far[span] = far[span].any()
        return far & self.setup.chart.free

    @cached_property
    def _saturated(self) -> np.ndarray:
        """The outcome's coefficients that take some probability to 0 or 1."""
        bound = self.setup.bound
        own = np.arange(len(self.estimable)) < bound.outcome.coefficient_count
        moved = self._drift[: bound.split].any() and bound.outcome.largest_move(
            self._drift[: bound.split]
        )
        return own & ~self.estimable & (moved > 2 * _DRIFTED)

    @cached_property
    def _in_response(self) -> np.ndarray:
        span = self.setup.bound.response_span
        return self.setup.bound.parameters.mask(range(span.start, span.stop))

    @cached_property
    def _sorted_exactly(self) -> bool:
        """Whether a selection equation's covariates alone put everybody on the right side."""
        response, split = self.setup.bound.response, self.setup.bound.split
        if not isinstance(response, BoundThreshold):
            return False
        if not (self.point.flat.size or deterministic(self.setup, self.point)):
            return False
        free = self.setup.chart.free[split : split + response.width].all()
        return bool(free) and response.is_separable()

    @cached_property
    def _strong(self) -> list[int]:
        return [] if self._sorted_exactly else deterministic(self.setup, self.point)

    @cached_property
    def at_boundary(self) -> np.ndarray:
        bound, strong = self.setup.bound, self._strong
        # The response's other coefficients grow in proportion to a slope that runs away.
        carried = self._in_response & bool(strong) & self.setup.chart.free
        if bound.outcomes.discrete:
            carried &= ~self.estimable
        return self._range_boundary | self._saturated | carried | bound.parameters.mask(strong)

    @cached_property
    def infinite(self) -> np.ndarray:
        """The sign of each coefficient that separation sends to infinity, and 0 for the others."""
        signs, bound = np.sign(self.setup.separation.shift), self.setup.bound
        moved = self._drift[bound.response_span]
        open_question = moved.any() and not self.at_boundary[bound.response_span].any()
        if self._sorted_exactly:
            own = (
                self._in_response & self.setup.chart.free & ~bound.parameters.mask(bound.dependence)
            )
            signs[own] = np.sign(self.point.theta[own])
        elif bound.response and open_question and bound.response.largest_move(moved) > _DRIFTED:
            runs = self._in_response & ~self.estimable & (signs == 0)
            signs[runs] = np.sign(self._drift[runs])
        return signs

    @cached_property
    def unidentified(self) -> np.ndarray:
        # Beside a step, rounding error in the curvature passes for flat directions.
        sound = is_maximum(self.point) or not self._strong
        # Where selection is certain, no correlation with it changes the likelihood.
        idle = self.setup.bound.parameters.mask(self.setup.dependence) & self._sorted_exactly
        return (~self.estimable & ~self.at_boundary & (self.infinite == 0) & sound) | idle

    def problems(self, natural: np.ndarray, findings: Findings, simulates: bool) -> dict[str, str]:
        others, integration = findings.others, findings.integration
        sentences = {
            "not_converged": self._not_converged(),
            "boundary": self._boundary(natural),
            "separation": self._separation(),
            "not_identified": self._not_identified() or self._barely_identified(findings),
            "multiple_maxima": self._multiple_maxima([] if self._sorted_exactly else others),
            "truncated_sample": self._truncated_sample() if simulates else None,
            "integration": integration and integration_problem(integration),
        }
        return {code: sentence for code, sentence in sentences.items() if sentence}

    def _named(self, mask: np.ndarray) -> str:
        return listing(np.array(self.setup.bound.parameters.names)[mask], limit=12)

    def _slope(self, theta: np.ndarray, place: int) -> float:
        """A dependence parameter on its natural scale."""
        is_correlation = isinstance(self.setup.bound.response, BoundThreshold)
        return np.tanh(theta[place]) if is_correlation else theta[place]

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
        bound, sentences, alone = self.setup.bound, [], self._range_boundary.copy()
        names, strong = bound.parameters.names, self._strong
        alone[strong] = False
        for span in self._matrices:
            if alone[span].any():
                sentences.append(f"The matrix of {listing(names[span])} is singular.")
                alone[span] = False
        edges, stop = (
            [(names[k], natural[k]) for k in np.flatnonzero(alone)],
            bound.response_span.stop,
        )
        if isinstance(heaping := bound.model.coarsening, Heaped) and alone[stop:].any():
            edges = edges[: alone[:stop].sum()] + heaping.unused(natural[stop:])
        if edges:
            values = listing(f"{name} = {value:.4g}" for name, value in edges)
            sentences.append(f"An estimate is at the edge of its range ({values}).")
        if sentences:
            remedy = "Use a simpler covariance or family, or fewer random effects."
            if alone[stop:].any():
                remedy = "Leave out the widths that are not needed."
            sentences.append(f"Wald intervals do not hold there. {remedy}")
        if self._saturated.any():
            sentences.append(
                "A probability or rate of the outcome is estimated at its limit, so "
                f"{self._named(self._saturated)} run to infinity and have no Wald interval. Merge "
                "levels, or drop a term."
            )
        if strong and isinstance(bound.response, BoundThreshold):
            values = listing(f"{names[place]} = {natural[place]:.0f}" for place in strong)
            sentences.append(
                f"The likelihood keeps rising towards {values}, where Wald intervals do not hold. "
                "The outcome and the covariates then decide selection for certain, which is "
                "censoring: if values are hidden past a limit, use Censored. Otherwise transform a "
                "skewed outcome, or hold rho at plausible values with fixed=."
            )
        elif strong:
            slopes = listing(names[place] for place in strong)
            rising = f"The likelihood keeps rising as {slopes} grows without limit"
            meaning = (
                "so some values of the outcome are fitted as never, or always, missed."
                if bound.outcomes.discrete
                else "so being missed is fitted as certain past a threshold of the outcome, which "
                "is censoring. A skewed outcome often causes this; try transforming it."
            )
            sentences.append(f"{rising}, {meaning} Hold the slope at plausible values with fixed=.")
        return " ".join(sentences)

    def _truncated_sample(self) -> str | None:
        bound, response = self.setup.bound, self.setup.bound.response
        if not (
            isinstance(bound.model.mechanism, Nonresponse) and isinstance(response, BoundEvents)
        ):
            return None
        everywhere = response.regressions[0].events.modelled.all() and len(bound.panel.visits) > 1
        if bound.model.conditions_on_appearing or not everywhere:
            return None
        if not bound.outcomes.seen.any(0).all():
            return None
        if cohort_sum(bound, lambda piece: (~piece.outcomes.seen.any(0)).sum()):
            return None
        theta = self.point.theta
        predicted = cohort_sum(bound, lambda piece: np.array(predicted_never_seen(piece, theta)))
        if not predicted > _TOO_MANY_TO_MISS:
            return None
        return (
            f"Nobody in the data missed every visit, but the fit predicts about {predicted:.0f} "
            "who did. If the data list only people seen at least once, use Nonresponse(..., "
            "given='any_seen')."
        )

    def _separation(self) -> str | None:
        if not self.infinite.any():
            return None
        cells = list(self.setup.separation.cells)
        if (self.infinite != np.sign(self.setup.separation.shift)).any():
            cells.append("the response formula predicts perfectly who is seen in part of the data")
        return (
            f"In these data, {listing(cells, limit=12)}. The probability there is exactly 0 or 1, "
            f"which makes {self._named(self.infinite != 0)} infinite; the other estimates are "
            "valid. To avoid it, merge levels, drop the term, or leave the visit out of at=."
        )

    def _not_identified(self) -> str | None:
        if not self.unidentified.any():
            return None
        bound = self.setup.bound
        causes = blind_spots(bound) if self.unidentified[: bound.split].any() else []
        return " ".join(
            [
                f"The data do not identify {self._named(self.unidentified)}: each is not estimable "
                "and is given as NaN.",
                *causes,
                "Simplify the model, or hold one of them with fixed=.",
            ]
        )

    def _barely_identified(self, findings: Findings) -> str | None:
        if findings.others or not findings.doubts:
            return None
        names = self.setup.bound.parameters.names
        rivals = (
            f"{names[each.place]} = {round(self._slope(each.theta, each.place), 12) + 0:.3g} "
            f"lowers the log-likelihood by only {self.point.value - each.value:.2f}"
            for each in findings.doubts
        )
        return (
            f"The data do not settle even the sign of the dependence: {listing(rivals)}. Standard "
            "errors mislead here. Compare fits that hold the slope with fixed=."
        )

    def _multiple_maxima(self, others: list[Point]) -> str | None:
        if not others:
            return None
        names = self.setup.bound.parameters.names

        def described(point: Point) -> str:
            slopes = (
                f"{names[place]} = {self._slope(point.theta, place):.4g}"
                for place in self.setup.dependence
            )
            edge = ", without limit" if deterministic(self.setup, point) else ""
            return f"{point.value:.3f} ({listing(slopes)}{edge})"

        higher = others[0].value > self.point.value + 1e-6
        return (
            f"The likelihood has more than one maximum. This fit is at {described(self.point)}, "
            f"{'which is NOT the highest' if higher else 'the highest found'}; also found: "
            f"{listing(map(described, others))}. Choose one with start=, and compare conclusions."
        )
