"""Sums over the whole cohort, whether it is in memory or in pieces."""

from collections.abc import Callable, Iterable

import numpy as np

from selectlik.engine.hosts import gather_arrays
from selectlik.model.binding import BoundModel


def for_each_piece[Result](
    bound: BoundModel, function: Callable[[BoundModel], Result]
) -> list[Result]:
    """Over this process's pieces. A cohort in memory is one piece."""
    return bound.pieces.map(bound, function) if bound.pieces else [function(bound)]


def added_over_pieces(bound: BoundModel, terms: Iterable[np.ndarray]) -> np.ndarray:
    """`terms` are those of this process's pieces."""
    return np.sum(gather_arrays(list(terms)) if bound.pieces else list(terms), axis=0)


def cohort_sum(bound: BoundModel, function: Callable[[BoundModel], np.ndarray]) -> np.ndarray:
    return added_over_pieces(bound, for_each_piece(bound, function))


def weights_of(bound: BoundModel) -> np.ndarray:
    """Each participant's, on a scale that all pieces share."""
    return np.ones(bound.count) if bound.panel.weights is None else bound.panel.weights
