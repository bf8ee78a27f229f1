"""What least squares says about a Gaussian outcome: where to start, and in which units."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from selectlik.data.content_order import content_order
from selectlik.data.design import Design
from selectlik.data.outcome_values import OutcomeValues
from selectlik.data.regression import Regression
from selectlik.errors import SelectlikError, listing
from selectlik.outcomes.random_effects import unit_root

if TYPE_CHECKING:
    from selectlik.outcomes.bound_gaussian import BoundGaussian

#: Starting correlations need no more participants than this.
_SAMPLE = 5000
#: Residuals this small beside the outcomes are rounding error.
_EXACT_FIT = 1e-12
#: So are those this small beside the formula's terms, which cancel if a covariate is far from 0.
_CANCELLED = 1e-14


@dataclass(frozen=True, eq=False)
class GaussianCalibration:
    outcome: BoundGaussian
    outcomes: OutcomeValues
    #: The whole cohort's regressions on the mean's design and on the random effects'.
    pooled: tuple[Regression, ...] = ()
    #: The whole cohort's `products`, and its median time between visits.
    serial: tuple[np.ndarray, float] | None = None

    @cached_property
    def starts(self) -> list[np.ndarray]:
        """The variance is shared evenly among its sources. With several, which of them carries the
        correlation is a matter of several maxima, so weak and strong serial ones are tried too.
        """
        outcome, form, sample = self.outcome, self.outcome.form, self._correlations()
        gaps, identity = outcome.timing.gaps, np.eye(len(sample))
        spacing = float(np.median(gaps[gaps > 0])) if gaps is not None and gaps.any() else 1.0
        spacing = self.serial[1] if self.serial else spacing
        samples = [(sample + identity) / 2 if form.effect_count else sample]
        if form.sources > 1 and form.structure.constraint.size:
            apart = np.abs(np.subtract.outer(*[np.arange(len(sample))] * 2))
            samples += [0.9**apart, (-0.5) ** apart]
        spreads = self._spreads / np.sqrt(form.sources)
        root = np.linalg.solve(outcome.basis, self.effects_root)
        tails = [8.0] * outcome.heavy_tails
        return [
            np.concatenate([self._solution[0], form.start(spreads, each, spacing, root), tails])
            for each in samples
        ]

    @property
    def spread(self) -> float:
        return float(np.sqrt(np.mean(self._spreads**2)))

    @cached_property
    def effects_root(self) -> np.ndarray:
        outcome, seen = self.outcome, self.outcomes.seen
        root = unit_root(outcome.random_coding, outcome.random_design, seen, *self.pooled[-1:])
        return root * self.spread / np.sqrt(outcome.form.sources)

    @cached_property
    def _spreads(self) -> np.ndarray:
        """Each visit's residual SD, or the overall one where that visit cannot give its own."""
        squares, counts = self._solution[1], self._regression.counts
        overall = 1.0 if self._fits_exactly else squares.sum() / counts.sum()
        own = squares / np.maximum(counts, 1)
        return np.sqrt(np.where((counts > 3) & (own > _EXACT_FIT * overall), own, overall))

    def without_covariates(self, mean: float, variance: float) -> tuple[np.ndarray, float]:
        """The coefficients nearest to a constant mean, and the outcomes' spread about them."""
        coefficients, squares = self._regression.of_constant().solve()
        misfit = squares.sum() / self._regression.counts.sum()
        return mean * coefficients, float(np.sqrt(variance + mean**2 * misfit))

    def units(self) -> list[tuple[slice, np.ndarray]]:
        """Steps in the mean's coefficients that each move it by about one residual SD."""
        names = self.outcome.coding.names("outcome")
        units = self._regression.units(1 / self._spreads, names, "seen outcomes")
        if self._fits_exactly and not self.outcomes.exact.any():
            raise SelectlikError(
                "No outcome is exact, and the bounds do not vary beyond what the formula explains, "
                "so there is no scale to estimate. For the side of one limit, use Bernoulli."
            )
        if self._fits_exactly:
            raise SelectlikError(
                "The outcome formula fits the seen outcomes exactly, so there is no variance to "
                "estimate. Check that the outcome varies and that no covariate is a copy of it."
            )
        squares, counts = self._solution[1], self._regression.counts
        exact = (counts > 3) & (squares <= _EXACT_FIT * counts * squares.sum() / counts.sum())
        if self.outcome.form.heterogeneous and exact.any():
            raise SelectlikError(
                "The outcome formula fits the seen outcomes exactly at visit "
                f"{listing(self.outcome.covariates.panel.visits[exact])}, so that visit has no "
                "variance. If it is the baseline, and is also a covariate or the outcome is the "
                "change from it, remove its rows."
            )
        return [(slice(0, len(units)), units)]

    @property
    def attendance(self) -> np.ndarray:
        """(group, visit, visit): whether anybody was seen at both."""
        seen, count = self.outcomes.seen, len(self.outcome.groups) or 1
        by_group = (seen[:, self.outcome.group == k].astype(np.float32) for k in range(count))
        return np.array([cells @ cells.T > 0 for cells in by_group])

    def blind_spots(self, attendance: np.ndarray | None = None) -> list[str]:
        """Why some parameters may have no information, given the whole cohort's `attendance`."""
        visits = self.outcome.covariates.panel.visits
        attendance = self.attendance if attendance is None else attendance
        tags = [f" in group {group}" for group in self.outcome.groups] or [""]
        sentences = []
        for tag, never in zip(tags, attendance == 0, strict=True):
            empty = np.diag(never)
            pairs = np.argwhere(np.triu(never & ~empty & ~empty[:, None]))
            if empty.any():
                sentences.append(f"Nobody{tag} was seen at visit {listing(visits[empty])}.")
            if len(pairs):
                named = listing(f"({visits[i]}, {visits[j]})" for i, j in pairs)
                sentences.append(f"Nobody{tag} was seen at both visits of the pair {named}.")
        return sentences

    @cached_property
    def _regression(self) -> Regression:
        if self.pooled:
            return self.pooled[0]
        return Regression.over(self.outcome.design, self.outcomes.seen, self.outcomes.values)

    @cached_property
    def _solution(self) -> tuple[np.ndarray, np.ndarray]:
        return self._regression.solve()

    @property
    def _fits_exactly(self) -> bool:
        triangles, (coefficients, squares) = self._regression.triangles, self._solution
        columns = (self.outcome.design.expand(t, own) for t, own in enumerate(triangles))
        terms = [np.linalg.norm(own * coefficients) for own in columns]
        rounding = _EXACT_FIT * np.linalg.norm(triangles[:, :, -1])
        return bool(np.sqrt(squares.sum()) <= max(rounding, _CANCELLED * np.linalg.norm(terms)))

    def products(
        self, design: Design, outcomes: OutcomeValues, members: np.ndarray, frequencies: np.ndarray
    ) -> np.ndarray:
        """(2, visit, visit): the sum of the products of the members' residuals, and their count."""
        seen = outcomes.seen[:, members] * 1.0
        means = [design.predict(self._solution[0], t, members) for t in range(len(seen))]
        residuals = (outcomes.values[:, members] - means) * seen / self._spreads[:, None]
        return np.array([grid * frequencies @ grid.T for grid in (residuals, seen)])

    def _correlations(self) -> np.ndarray:
        """Pairwise correlations of the residuals, shrunk until safely positive definite."""
        sums, counts = self.serial[0] if self.serial else self._sample_products()
        sample = sums / (counts + 2)
        np.fill_diagonal(sample, 0)
        return np.eye(len(sample)) + sample * 0.9 / max(-np.linalg.eigvalsh(sample)[0], 0.9)

    def _sample_products(self) -> np.ndarray:
        count = self.outcomes.seen.shape[1]
        members = np.arange(0, count, -(-count // _SAMPLE))
        if count > _SAMPLE and self.outcome.form.sources > 1:
            # Here the start can choose among maxima, so the order of participants must not.
            grids = *self.outcomes.grids, *self.outcome.covariates.grids
            members = content_order(grids, count)[members]
        return self.products(self.outcome.design, self.outcomes, members, np.ones(len(members)))
