"""Every maximum that can be found, under a rule that is fine enough, and which one to report."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from selectlik.errors import SelectlikError, listing
from selectlik.inference.accuracy import checked_at_start, misled, refine
from selectlik.inference.ascent import compile_ascent_ahead
from selectlik.inference.climbing import ACCEPTED, Climber, is_maximum
from selectlik.inference.diagnosis import Findings, deterministic
from selectlik.inference.search import (
    Stop,
    belies_wald,
    far_stops_for,
    leaves_sign_open,
    merged,
    search,
)
from selectlik.inference.starts import Setup
from selectlik.inference.surface import Point, Surface
from selectlik.model.likelihood import contributions_of
from selectlik.model.totals import Totals, roughened
from selectlik.responses.bound_threshold import BoundThreshold

#: A cohort more than twice this size is explored on a random subsample of it. Adaptive integrals
#: cost about a hundred times more each, so they are explored on fewer.
SUBSAMPLE, ADAPTIVE_SUBSAMPLE = 20_000, 4000
#: A subsample that leaves a sign open is followed by one this many times as large.
_GROWTH = 8
#: A summit this far below the subsample's best is far lower still in the whole cohort.
_OUT_OF_CONTENTION = 25.0
_ADAPTIVE_SLACK = 0.3
#: On Fisher's scale, a correlation within 1e-14 of 1.
_UNIT_CORRELATION = 17.0
MOST_STEPS = 1000


@dataclass(frozen=True, eq=False)
class Expedition:
    """`report` hears each round's log-likelihood, and `advance` each finished stage."""

    setup: Setup
    most_steps: int = MOST_STEPS
    report: Callable[[int, float], None] = lambda steps, value: None
    advance: Callable[[], object] = lambda: None

    def run(self, totals: Totals) -> Findings:
        totals = checked_at_start(self.climber, totals, self.setup.start)
        while True:
            (point, *others), doubts = self._summits(totals)
            point, others = self._trusted_first(totals, point, others)
            searched, before = self._counts(point), point
            point, finer, integration = refine(self.climber, totals, point, self._is_step)
            # A rule too coarse to converge under is too coarse to search under.
            if (searched and not misled(totals, before, point)) or finer is totals:
                break
            totals = finer
        if finer is not totals:
            climb = self.climber(finer).climb
            others = [each if self._is_step(each) else climb(each.theta) for each in others]
            if not self._chosen_by_user:
                point, *others = merged([point, *others], self.setup.dependence)
                point, others = self._trusted_first(finer, point, others)
        self.advance()
        return Findings(point, self._distinct(point, others), doubts, integration, finer)

    def settle(self, totals: Totals, point: Point) -> Findings:
        """A maximum that is already known, under a rule that is fine enough."""
        point, totals, integration = refine(self.climber, totals, point, self._is_step)
        return Findings(point, [], [], integration, totals)

    def _is_step(self, point: Point) -> bool:
        """Whether a response factor has become a step in a value that is integrated over."""
        discrete = self.setup.bound.outcomes.levels and not self.setup.bound.outcome.effect_names
        return not discrete and bool(deterministic(self.setup, point))

    def _trusted_first(
        self, totals: Totals, point: Point, others: list[Point]
    ) -> tuple[Point, list[Point]]:
        """A step's likelihood is too rough under an adaptive rule to win by a narrow margin."""
        interior = [each for each in others if not self._is_step(each)]
        if not (totals.compiles_rule and interior and self._is_step(point)):
            return point, others
        checked = self.climber(totals.finer).surface.probe(point.theta).value
        if checked - interior[0].value > max(1, 3 * abs(checked - point.value)):
            return point, others
        return interior[0], [point, *(each for each in others if each is not interior[0])]

    def climber(self, totals: Totals, size: int | None = None) -> Climber:
        if size:
            total, people = totals.subsample(size)
            rough = roughened(total)
        else:
            total, people, rough = totals.cohort, totals.bound.people, totals.rough
        slack = _ADAPTIVE_SLACK * totals.compiles_rule
        surface = Surface(total, people, self.setup.chart, slack, rough)
        return Climber(surface, self.most_steps, self.report)

    @property
    def _chosen_by_user(self) -> bool:
        return any(place in self.setup.dependence for place in self.setup.chosen)

    def _counts(self, point: Point) -> bool:
        return is_maximum(point) or bool(deterministic(self.setup, point))

    def _distinct(self, chosen: Point, others: list[Point]) -> list[Point]:
        apart = (each for each in others if len(merged([chosen, each], self.setup.dependence)) == 2)
        return list(filter(self._counts, apart))

    def _summits(self, totals: Totals) -> tuple[list[Point], list[Stop]]:
        """The one to report, then the others; and the stops that belie its standard errors."""
        dependence, climber = self.setup.dependence, self.climber(totals)
        size = ADAPTIVE_SUBSAMPLE if totals.compiles_rule else SUBSAMPLE
        count = (totals.bound.pieces or totals.bound).count
        explorer = self.climber(totals, size) if count > 2 * size else climber
        for each in dict.fromkeys((explorer, climber)):
            each.surface.compile_ahead()
        if totals.compiles_rule:
            compile_ascent_ahead(totals.finer.cohort, self.setup.start)
        first, keep_first = self._first(explorer, totals)
        self.advance()
        found, stops = self._search(explorer, first)
        while explorer is not climber:
            size *= _GROWTH
            grows = stops and not totals.bound.pieces and count > 2 * size
            larger = self.climber(totals, size) if grows else climber
            first = _carried(first, explorer, larger) if keep_first else first
            close = [each for each in found if each.value > found[0].value - _OUT_OF_CONTENTION]
            found = merged([_carried(each, explorer, larger) for each in close], dependence)
            if stops:
                # The subsample could not tell the signs apart, so it may have missed a summit.
                more, stops = self._search(larger, found[0])
                found = merged(found + more, dependence)
            explorer = larger
        self.advance()
        if isinstance(self.setup.bound.response, BoundThreshold):
            found = [
                climber.at_limit(point, list(dependence), _UNIT_CORRELATION) for point in found
            ]
            if keep_first:
                first = climber.at_limit(first, list(dependence), _UNIT_CORRELATION)
        chosen = first if keep_first else found[0]
        rising = sorted(stops, key=lambda each: each.value)
        doubts = {
            each.place: each
            for each in rising
            if belies_wald(climber, each, chosen, dependence[each.place])
        }
        return [chosen, *self._distinct(chosen, found)], list(doubts.values())

    def _search(self, climber: Climber, first: Point) -> tuple[list[Point], list[Stop]]:
        """The summits, highest first, and the stops that leave a slope's sign open."""
        dependence = self.setup.dependence
        if not self._counts(first):
            return [first], []
        far_stops = far_stops_for(self.setup.bound, bool(climber.surface.slack))
        found, stops = search(climber, first, dependence, far_stops, self.advance)
        found = merged(found, dependence)
        return found, [each for each in stops if leaves_sign_open(each, found[0])]

    def _first(self, explorer: Climber, totals: Totals) -> tuple[Point, bool]:
        """The best that the starts lead to, and whether the user's start chose it."""
        setup, held = self.setup, list(self.setup.dependence)
        first = explorer.from_start(setup.start, held)
        if first is None:
            raise _not_finite(totals, setup.chart.anchor)
        first = explorer.past_inflection(first, held)
        if setup.chosen and is_maximum(first) and not first.flat.size:
            return first, self._chosen_by_user
        # A poor start must not cost the answer that the default ones give.
        chosen = self._chosen_by_user and is_maximum(first)
        for theta in [setup.chart.anchor] * bool(setup.chosen) + setup.other_starts:
            other = explorer.from_start(theta, held)
            if other and (
                other.value > first.value + ACCEPTED
                or (is_maximum(other) > is_maximum(first) and other.value > first.value - ACCEPTED)
            ):
                first, chosen = explorer.past_inflection(other, held), False
        return first, chosen


def _carried(point: Point, explorer: Climber, larger: Climber) -> Point:
    """From a maximum of a subsample to that of more people."""
    share = explorer.surface.count / larger.surface.count
    return larger.from_guide(explorer.inland(point), point, share)


def _not_finite(totals: Totals, theta: np.ndarray) -> SelectlikError:
    ids = totals.bound.panel.ids[~np.isfinite(contributions_of(totals, theta))]
    if not len(ids) and totals.penalty is not None:
        return SelectlikError("The priors give the starting values no probability. Widen them.")
    if not len(ids):
        return SelectlikError("The likelihood's gradient is not finite at the starting values.")
    return SelectlikError(
        f"The model gives the records of participants {listing(ids, len(ids))} no probability at "
        "the starting values. Check those records, and any fixed values."
    )
