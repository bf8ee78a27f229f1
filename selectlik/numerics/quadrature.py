"""Quadrature rules. Each step of `refinement` makes every rule finer."""

import functools
import itertools

import numpy as np
from scipy import special

from selectlik.numerics.links import ExponentialTailLink, Link
from selectlik.numerics.pytrees import Array, pytree

COARSEST, FINEST = -3, 4
MOST_DIMENSIONS = 30

#: Gauss-Hermite nodes for each axis in 1 to 4 dimensions, and their growth with each refinement.
_TENSOR = ((12, 2.0), (6, 1.7), (5, 1.5), (4, 1.4))
LINK_NODES = 20


@pytree
class NodeTable:
    """A row of attributes for each node, in groups that are summed together. Only the first
    `count` groups are in use.
    """

    rows: Array
    count: Array

    @classmethod
    def of(cls, *attributes: np.ndarray, capacity: int, together: int) -> NodeTable:
        count = len(attributes[0])
        rows = np.pad(np.stack(attributes, axis=1), ((0, capacity - count), (0, 0)))
        return cls(rows.reshape(-1, together, len(attributes)), np.asarray(count // together))


@pytree
class LinkRule:
    """How to average a link over a normal law: Gauss-Hermite if gentle, a mixture if steep.

    It is data, so that a finer one runs in the same compiled program.
    """

    gentle: NodeTable
    steep: NodeTable
    #: The lowest location and the largest variance in the mixture.
    extremes: Array


def _gauss_hermite(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    points, weights = special.roots_hermitenorm(nodes)
    return points, weights / weights.sum()


@functools.cache
def link_rule(link: Link, refinement: int, grouped: bool = False) -> LinkRule | None:
    """None where the average has a closed form. Nodes are `grouped` for an accelerator, where each
    turn of a loop is a launch.
    """
    if not isinstance(link, ExponentialTailLink):
        return None
    nodes, most = round(LINK_NODES * 2.0**refinement), LINK_NODES * 2**FINEST
    (points, weights), mixture = _gauss_hermite(nodes), link.mixture(nodes)
    together = min(nodes, LINK_NODES) if grouped else 1
    return LinkRule(
        NodeTable.of(weights, points, capacity=most, together=together),
        NodeTable.of(
            mixture.weights,
            mixture.reflected_weights,
            mixture.locations,
            mixture.variances,
            capacity=len(mixture.weights) // nodes * most,
            together=together,
        ),
        np.array([mixture.locations.min(), mixture.variances.max()]),
    )


@functools.cache
def cubature(dimensions: int, refinement: int) -> tuple[np.ndarray, np.ndarray]:
    """Points (dimension, node) and log weights for a standard normal law."""
    if dimensions == 0:
        return np.zeros((0, 1)), np.zeros(1)
    if dimensions > len(_TENSOR):
        return _quasi_random(
            dimensions, (9 if dimensions < 7 else 10) + 2 * min(refinement, FINEST)
        )
    nodes, growth = _TENSOR[dimensions - 1]
    points, weights = _gauss_hermite(max(2, round(nodes * growth**refinement)))
    grid = np.array(list(itertools.product(np.flatnonzero(weights > 1e-200), repeat=dimensions))).T
    return points[grid], np.log(weights[grid]).sum(0)


def _quasi_random(dimensions: int, log2_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """Scrambled Sobol points, mirrored and whitened so that every cubic is exact."""
    from scipy.stats import qmc  # Slow to import, and most models never need it.

    uniform = qmc.Sobol(dimensions, seed=0).random_base2(max(log2_pairs, 6))
    half = special.ndtri(uniform + 2.0**-31).T
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return np.hstack([half, -half]), np.full(2 * half.shape[1], -np.log(2 * half.shape[1]))


def scale_nodes(refinement: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and log weights of a trapezoid rule for the standardised log of a gamma variable.

    A sinh stretches it to cover the long left tail.
    """
    steps = np.linspace(-3.2, 2.2, max(6, round(28 * 1.5**refinement)))
    return 2 * np.sinh(steps), np.log(np.cosh(steps))
