"""What least squares says about a Gaussian outcome: where to start, and in which units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from selectlik.data.design import Design
from selectlik.data.outcome_values import OutcomeValues
from selectlik.data.regression import Regression
from selectlik.errors import SelectlikError, listing
from selectlik.outcomes.bound_gaussian import BoundGaussian

#: Starting correlations need no more participants than this.
_SAMPLE = 5000
#: Residuals this small beside the outcomes are rounding error.
_EXACT_FIT = 1e-12


@dataclass(frozen=True, eq=False)
class Calibration:
    outcome: BoundGaussian
    outcomes: OutcomeValues

    @cached_property
    def start(self) -> np.ndarray:
        """On the natural scale."""
        outcome = self.outcome
        gaps = outcome.timing.gaps
        spacing = float(np.median(gaps[gaps > 0])) if gaps is not None and gaps.any() else 1.0
        effects_root = np.zeros((0, 0))
        if outcome.form.effect_count:
            names = [f"the random effect {term}" for _, term in outcome.random_coding.labels]
            effects_root = self._regress(outcome.random_design).units(
                np.ones(len(self.spread)), names, "seen outcomes"
            )
        covariance = outcome.form.start(self.spread, self._correlations(), spacing, effects_root)
        return np.concatenate([self._solution[0], covariance])

    @cached_property
    def spread(self) -> np.ndarray:
        """Each visit's residual SD, or the overall one where that visit cannot give its own."""
        squares, counts = self._solution[1], self._regression.counts
        overall = 1.0 if self._fits_exactly else squares.sum() / counts.sum()
        own = squares / np.maximum(counts, 1)
        return np.sqrt(np.where((counts > 3) & (own > _EXACT_FIT * overall), own, overall))

    def units(self) -> np.ndarray:
        """Steps in the mean's coefficients that each move it by about one residual SD."""
        names = self.outcome.coding.names("outcome")
        units = self._regression.units(1 / self.spread, names, "seen outcomes")
        if self._fits_exactly:
            raise SelectlikError(
                "The outcome formula fits the seen outcomes exactly, so there is no variance to "
                "estimate. Check that the outcome varies and that no covariate is a copy of it."
            )
        return units

    def blind_spots(self) -> list[str]:
        """Why some parameters may have no information."""
        visits, seen = self.outcome.covariates.panel.visits, self.outcomes.seen
        tags = [f" in group {group}" for group in self.outcome.groups] or [""]
        sentences = []
        for group, tag in enumerate(tags):
            own = seen[:, self.outcome.group == group].astype(np.float32)
            never = own @ own.T == 0
            empty = np.diag(never)
            pairs = np.argwhere(np.triu(never & ~empty & ~empty[:, None]))
            if empty.any():
                sentences.append(f"Nobody{tag} was seen at visit {listing(visits[empty])}.")
            if len(pairs):
                named = listing(f"({visits[i]}, {visits[j]})" for i, j in pairs)
                sentences.append(f"Nobody{tag} was seen at both visits of the pair {named}.")
        return sentences

    def _regress(self, design: Design) -> Regression:
        members = map(np.flatnonzero, self.outcomes.seen)
        return Regression.of(
            design,
            ((design.cells(t, own), self.outcomes.values[t, own]) for t, own in enumerate(members)),
        )

    @cached_property
    def _regression(self) -> Regression:
        return self._regress(self.outcome.design)

    @cached_property
    def _solution(self) -> tuple[np.ndarray, np.ndarray]:
        return self._regression.solve()

    @property
    def _fits_exactly(self) -> bool:
        total = (self._regression.triangles[:, :, -1] ** 2).sum()
        return self._solution[1].sum() <= _EXACT_FIT**2 * total

    def _correlations(self) -> np.ndarray:
        """Pairwise correlations of the residuals, shrunk until safely positive definite."""
        visits, count = self.outcomes.seen.shape
        members = np.arange(0, count, -(-count // _SAMPLE))
        design, seen = self.outcome.design, self.outcomes.seen[:, members] * 1.0
        means = [design.predict(self._solution[0], t, members) for t in range(visits)]
        residuals = (self.outcomes.values[:, members] - means) * seen / self.spread[:, None]
        sample = residuals @ residuals.T / (seen @ seen.T + 2)
        np.fill_diagonal(sample, 0)
        return np.eye(visits) + sample * 0.9 / max(-np.linalg.eigvalsh(sample)[0], 0.9)
