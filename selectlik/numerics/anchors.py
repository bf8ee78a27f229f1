"""A few points that stand in for many."""

import functools

import numpy as np
from scipy.linalg import helmert

from selectlik.numerics.linalg import triangle

#: Directions in which the points vary less than this, relative to the widest, are rounding error.
_NEGLIGIBLE = 1e-13


@functools.cache
def _simplex(dimension: int) -> np.ndarray:
    """dimension + 1 points, as columns, with mean 0 and covariance I."""
    return np.sqrt(dimension + 1) * helmert(dimension + 1)


def anchors_of(points: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """d + 1 points with the mean and covariance of the columns of `points`, which has d rows.

    Any quadratic therefore has the same average over the anchors as over the points.
    """
    mean = np.average(points, axis=1, weights=weights, keepdims=True)
    shares = 1 / points.shape[1] if weights is None else weights / weights.sum()
    return mean + triangle((points - mean) * np.sqrt(shares)).T @ _simplex(len(points))


def positions_among(anchors: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(anchor, point): weights that sum to 1 and rebuild each point from its anchors.

    Any linear function of a point is the same weighted sum of its values at the anchors.
    """
    mean = anchors.mean(1, keepdims=True)
    # Rounding error in a row is proportional to its size, not to its spread.
    sizes = np.maximum(np.abs(anchors).max(1, keepdims=True), np.finfo(float).tiny)
    centred = np.concatenate([(anchors - mean) / sizes, np.ones((1, anchors.shape[1]))])
    solver = np.linalg.pinv(centred, rtol=_NEGLIGIBLE)
    return solver[:, :-1] @ ((points - mean) / sizes) + solver[:, -1:]
