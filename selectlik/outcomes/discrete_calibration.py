"""Where to start a discrete outcome's fit, and in which units."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import block_diag

from selectlik.data.outcome_values import OutcomeValues
from selectlik.data.regression import Regression
from selectlik.errors import SelectlikError, listing
from selectlik.numerics.constraints import spans
from selectlik.numerics.effects import from_root
from selectlik.outcomes.random_effects import unit_root

if TYPE_CHECKING:
    from selectlik.outcomes.bound_discrete import BoundDiscrete


@dataclass(frozen=True, eq=False)
class DiscreteCalibration:
    outcome: BoundDiscrete
    outcomes: OutcomeValues
    #: The whole cohort's regressions on each segment's design, and then on the random effects'.
    pooled: tuple[Regression, ...] = ()
    #: The whole cohort's `counts`, and its mean exposure.
    totals: tuple[np.ndarray, float] | None = None

    spread = 1.0

    @cached_property
    def counts(self) -> np.ndarray:
        """Of each value among the seen outcomes."""
        if self.totals:
            return self.totals[0]
        codes = self.outcomes.encode(self.outcomes.values[self.outcomes.seen])
        levels = self.outcomes.levels
        return np.bincount(codes, minlength=len(levels.labels) if levels else 2)

    @cached_property
    def _marginal(self) -> tuple[np.ndarray, float]:
        counts = self.counts + 0.5 / len(self.counts)
        return self.outcome.form.family.start(counts / counts.sum())

    @cached_property
    def _regressions(self) -> list[Regression]:
        """Of the constant, over the cells that were seen or, failing those, needed."""
        if self.pooled:
            return list(self.pooled[:-1])
        regressions = []
        for segment in self.outcome.segments:
            needed = self.outcome.needed & segment.visits[:, None]
            cells = needed & self.outcomes.seen if (needed & self.outcomes.seen).any() else needed
            regressions.append(Regression.over(segment.filled, cells))
        return regressions

    @cached_property
    def effects_root(self) -> np.ndarray:
        outcome, seen = self.outcome, self.outcomes.seen
        root = unit_root(outcome.random_coding, outcome.random_design, seen, *self.pooled[-1:])
        return np.kron(np.eye(len(outcome.tags)), 0.6 * self._marginal[1] * root)

    @cached_property
    def starts(self) -> list[np.ndarray]:
        outcome, intercepts = self.outcome, self._marginal[0]
        values: list[np.ndarray] = []
        exposure = np.exp(outcome.offset[self.outcomes.seen]).mean()
        intercepts = intercepts - np.log(self.totals[1] if self.totals else exposure)
        for regression in self._regressions:
            constant = regression.solve()[0]
            cumulative = outcome.form.family.cutpoints
            values += (
                [0 * constant[1:], intercepts] if cumulative else [np.kron(intercepts, constant)]
            )
        effects = from_root(np.linalg.solve(outcome.basis, self.effects_root))
        dispersions = np.full(outcome.form.family.dispersions, 0.5)
        return [np.concatenate([*values, dispersions, effects])]

    def units(self) -> list[tuple[slice, np.ndarray]]:
        outcome, family, levels = self.outcome, self.outcome.form.family, self.outcomes.levels
        if family.cutpoints and levels and not self.counts.all():
            raise SelectlikError(
                f"Nobody has the level {listing(levels.labels[self.counts == 0])}, so its "
                "cutpoint cannot be estimated. Leave it out of levels=."
            )
        starts, units = [span.start for _, span in spans(outcome.constraints)][::2], []
        for segment, regression, first in zip(
            outcome.segments, self._regressions, starts, strict=False
        ):
            weights = segment.visits / self._marginal[1]
            names = segment.coding.names(f"outcome{segment.tag}")
            steps = regression.units(weights, names, "seen outcomes")
            # The first cutpoint is minus the intercept, and follows the other coefficients.
            steps = np.vstack([steps[1:], -steps[:1]]) if family.cutpoints else steps
            steps = block_diag(*[steps] * family.predictors)
            units.append((slice(first, first + len(steps)), steps))
        return units

    @property
    def attendance(self) -> np.ndarray:
        """Whether anybody was seen at each visit."""
        return self.outcomes.seen.any(1)

    def blind_spots(self, attendance: np.ndarray | None = None) -> list[str]:
        attendance = self.attendance if attendance is None else attendance
        empty = self.outcome.covariates.panel.visits[attendance == 0]
        return [f"Nobody was seen at visit {listing(empty)}."] if len(empty) else []
