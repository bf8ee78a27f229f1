"""How uncertain the variances of a REML fit's coefficients are."""

import jax
import numpy as np

from selectlik.engine.programs import jit
from selectlik.inference.uncertainty import Uncertainty
from selectlik.model.restricted import Restriction


@jit
def _changes(restriction: Restriction, theta: jax.Array, moves: jax.Array) -> tuple:
    def along(move: jax.Array) -> tuple:
        return jax.jvp(restriction.information, (theta,), (move,))

    return jax.lax.map(along, moves, batch_size=32)


def variance_moves(
    restriction: Restriction, theta: np.ndarray, uncertainty: Uncertainty
) -> np.ndarray:
    """(move, coefficient, coefficient): the change in their covariance for each independent move
    of one standard error in the covariance's parameters.
    """
    count, root = len(restriction.directions), uncertainty.directions @ uncertainty.root
    moves = np.pad(np.linalg.qr(root[count:].T, "r"), ((0, 0), (count, 0)))
    if not len(moves):
        return np.zeros((0, count, count))
    information, changes = map(np.asarray, _changes(restriction, theta, moves))
    factor = np.linalg.solve(information[0], np.asarray(restriction.directions).T)
    return -factor.T @ changes @ factor
