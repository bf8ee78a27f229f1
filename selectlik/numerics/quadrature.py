"""Quadrature rules held as data, so that a finer rule runs in the same compiled program."""

import functools

import numpy as np

from selectlik.numerics.links import ExponentialTailLink, Link
from selectlik.numerics.pytrees import Array, pytree

DEFAULT_NODES = 20
MOST_NODES = 160
#: Nodes summed in one pass of a loop; enough to hide the loop's overhead.
STRIDE = 4


@pytree
class NodeTable:
    """Rows of node attributes, cut into strides. Only the first `strides` are in use."""

    rows: Array
    strides: Array

    @classmethod
    def of(cls, *attributes: np.ndarray, capacity: int) -> "NodeTable":
        """The first attribute is the weight, so that zero padding adds nothing."""
        nodes = len(attributes[0])
        padded = np.pad(np.stack(attributes, axis=1), ((0, capacity - nodes), (0, 0)))
        return cls(padded.reshape(-1, STRIDE, len(attributes)), np.asarray(-(-nodes // STRIDE)))


@pytree
class Rule:
    """How to average a link over a normal law: Gauss-Hermite if gentle, a mixture if steep."""

    gentle: NodeTable
    steep: NodeTable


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
    )
