"""Quadrature rules held as data, so that a finer rule runs in the same compiled program."""

import functools

import numpy as np

from selectlik.numerics.links import ExponentialTailLink, Link
from selectlik.numerics.pytrees import Array, pytree

DEFAULT_NODES = 20
MOST_NODES = 160


@pytree
class NodeTable:
    """A row of attributes for each node. Only the first `count` are in use."""

    rows: Array
    count: Array

    @classmethod
    def of(cls, *attributes: np.ndarray, capacity: int) -> "NodeTable":
        count = len(attributes[0])
        rows = np.pad(np.stack(attributes, axis=1), ((0, capacity - count), (0, 0)))
        return cls(rows, np.asarray(count))


@pytree
class Rule:
    """How to average a link over a normal law: Gauss-Hermite if gentle, a mixture if steep."""

    gentle: NodeTable
    steep: NodeTable
    #: The lowest location and the largest variance in the mixture.
    extremes: Array


@functools.cache
def rule_for(link: Link, nodes: int) -> Rule | None:
    """None where the average has a closed form."""
    if not isinstance(link, ExponentialTailLink):
        return None
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    mixture = link.mixture(nodes)
    return Rule(
        NodeTable.of(weights / weights.sum(), points, capacity=MOST_NODES),
        NodeTable.of(
            mixture.weights,
            mixture.reflected_weights,
            mixture.locations,
            mixture.variances,
            capacity=len(mixture.weights) // nodes * MOST_NODES,
        ),
        np.array([mixture.locations.min(), mixture.variances.max()]),
    )
