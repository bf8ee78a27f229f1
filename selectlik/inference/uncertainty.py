"""The covariance of estimates, and which functions of them the data can estimate at all."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from selectlik.inference.surface import Chart, Point
from selectlik.numerics.linalg import triangle

#: A function is not estimable if more than this share of its gradient lies along flat directions.
_LEAK = 1e-5


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """In the chart's coordinates, the covariance is root @ root.T.

    If it is design-based, `deviations` are the sampling units' shares in the estimates' error.
    """

    directions: np.ndarray
    root: np.ndarray
    flat: np.ndarray
    deviations: np.ndarray | None = None
    #: In small samples: how the coefficients' covariance changes with each error in its inputs.
    variance_moves: np.ndarray | None = None
    #: If design-based: the inverse information, which turns a score into an error.
    bread: np.ndarray | None = None
    #: With `variance_moves`: (X' V^-1 X)^-1, which is the covariance that they move.
    gls_covariance: np.ndarray | None = None
    #: For draws: a root in which the mean's errors are correlated with the covariance's.
    joint_root: np.ndarray | None = None

    @classmethod
    def at(cls, point: Point, chart: Chart, separate: int = 0) -> Uncertainty:
        root = covariance_root(point, separate)
        return cls(
            chart.directions, root if point.concave else np.full((len(root), 1), np.nan), point.flat
        )

    def sandwiched(self, scores: np.ndarray) -> Uncertainty:
        """From the sampling units' deviations in the score."""
        deviations = scores @ (bread := self.root @ self.root.T)
        root = triangle(deviations.T).T if np.isfinite(self.root).all() else self.root
        return replace(self, root=root, deviations=deviations, bread=bread)

    def satterthwaite(
        self, gradients: np.ndarray, added: Any = 0.0, added_df: float = np.inf
    ) -> np.ndarray:
        """Degrees of freedom of each row's variance, plus an independent one that is `added`."""
        assert self.variance_moves is not None
        weights = gradients[:, : self.variance_moves.shape[1]]
        noise = (((weights @ self.variance_moves) * weights).sum(-1) ** 2).sum(0) / 2
        variance = ((gradients @ self.directions @ self.root) ** 2).sum(1)
        if self.gls_covariance is not None:
            # Under MNAR the variance is not that of least squares, but it grows in step with it.
            gls = (weights @ self.gls_covariance * weights).sum(1)
            noise *= (variance / np.where(gls > 0, gls, np.inf)) ** 2
        variance, noise = variance + added, noise + added**2 / added_df
        return np.where(noise > 0, variance**2 / np.where(noise > 0, noise, 1), np.inf)

    def estimable(self, gradients: np.ndarray) -> np.ndarray:
        """For each row of derivatives in the unconstrained parameters."""
        along = gradients @ self.directions
        return np.linalg.norm(along @ self.flat, axis=1) <= _LEAK * np.linalg.norm(along, axis=1)

    def without_drift(self, gradients: np.ndarray) -> np.ndarray:
        """With 0 for a function that is as good as constant in every direction."""
        return gradients * (np.linalg.norm(gradients @ self.directions, axis=1) > _LEAK)[:, None]

    def covariance(self, gradients: np.ndarray) -> np.ndarray:
        """By the delta method; NaN for a function that is not estimable."""
        factor = gradients @ self.directions @ self.root
        factor[~self.estimable(gradients)] = np.nan
        return factor @ factor.T


def covariance_root(point: Point, separate: int = 0) -> np.ndarray:
    """Of the inverse information. The first `separate` coordinates are taken as independent of
    the rest, which for a Gaussian mean gives (X' V^-1 X)^-1, the expected information.
    """
    root = _root(*point.spectrum, point.floor)
    if not separate:
        return root
    values, vectors = np.linalg.eigh(point.information[:separate, :separate])
    root[:separate] = 0
    leading = np.pad(_root(values, vectors, point.floor), ((0, len(root) - separate), (0, 0)))
    return np.hstack([leading, root])


def _root(values: np.ndarray, vectors: np.ndarray, floor: float) -> np.ndarray:
    return vectors / np.sqrt(np.where(values > floor, values, np.inf))
