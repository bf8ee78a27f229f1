"""The population behind a sample that people entered by their outcomes."""

from dataclasses import dataclass

import numpy as np

from selectlik.analysis.sources import Source, centre_of, spaced_draws
from selectlik.engine.blocks import Scores, mapped
from selectlik.inference import Fit
from selectlik.model.totals import Totals


@dataclass(frozen=True, eq=False)
class Reach:
    """Each participant stands for 1 / P(being in the sample) people with the same covariates.

    `slopes` are those of the log of that number, as (participant, parameter).
    """

    shares: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, totals: Totals, source: Source) -> Reach:
        theta, count = centre_of(source), totals.bound.count
        logs, slopes = np.zeros(count), np.zeros((count, len(theta)))
        for part, members in totals.entries:
            logs[members] = mapped(part.kernel, theta, part.blocks, len(members))[1]
            slopes[members] = mapped(Scores(part.kernel), theta, part.blocks, len(members))[1]
        shares = totals.bound.panel.shares * np.exp(logs - logs.max())
        return cls(shares / shares.sum(), slopes)

    def widened(self, source: Source, variation: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """An average's gradient or draws, with what comes from the shares being estimated."""
        gradient = (self.shares * excess) @ self.slopes
        if isinstance(source, Fit):
            return np.pad(variation, (0, len(gradient) - len(variation))) + gradient
        return variation + (spaced_draws(source, len(variation)) - centre_of(source)) @ gradient
