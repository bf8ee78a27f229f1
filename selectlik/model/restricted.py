"""What REML adds to a Gaussian log-likelihood: -log det(X' V^-1 X) / 2, and a constant."""

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.data.regression import redundant
from selectlik.engine.blocks import Blocks, pack, power_of_two_below
from selectlik.engine.machine import machine
from selectlik.model.binding import BoundModel
from selectlik.model.pooling import strata_of
from selectlik.numerics.linalg import inverse_and_logdet, triangle
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.numerics.special import LOG_2PI
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.outcomes.gaussian_kernel import GaussianKernel, Layout

_ALIASED = 1e-9


@pytree
class Restriction:
    """Items are layouts, each with rows of X @ `directions` that have its stratum's products."""

    kernel: GaussianKernel
    blocks: Blocks
    directions: Array
    constant: Array
    used: int = static()
    #: The outcome's parameters, which come first.
    split: int = static()

    def information(self, theta: jax.Array) -> jax.Array:
        """X' V^-1 X, along the directions."""

        def product(theta: jax.Array, item: tuple[Layout, jax.Array]) -> jax.Array:
            return item[1].T @ self.kernel.solve(theta, *item)

        @jax.checkpoint
        def add_block(total: jax.Array, at: jax.Array) -> tuple[jax.Array, None]:
            block, weights = self.blocks.at(at)
            products = self.blocks.evaluate(product, theta[: self.split], block)
            return total + jnp.tensordot(weights, products, 1), None

        zeros = jnp.zeros((self.directions.shape[1],) * 2)
        return jax.lax.scan(add_block, zeros, jnp.arange(self.used))[0]

    def __call__(self, theta: jax.Array, _: object = None) -> jax.Array:
        return -0.5 * inverse_and_logdet(self.information(theta))[1] + self.constant


def restriction_of(
    bound: BoundModel, free: np.ndarray, like: Restriction | None = None
) -> Restriction:
    """A piece of a cohort takes the directions of its pilot's, so that their matrices add up."""
    outcome, seen = bound.outcome, bound.outcomes.seen
    assert isinstance(outcome, BoundGaussian)
    everybody, design = np.arange(bound.count), outcome.design
    layout = outcome.layout(seen, np.zeros((0, bound.count), int), everybody)
    strata = strata_of(jax.tree.leaves(layout), bound.count)
    assert strata is not None
    features = np.stack([design.cells(t, everybody) for t in range(len(seen))])
    if bound.panel.weights is not None:
        features = features * np.sqrt(bound.panel.weights)
    rows, owners = _compressed(features * seen[:, None], strata)
    x = np.stack([design.expand(t, own.T) for t, own in enumerate(rows)]).transpose(0, 2, 1)
    directions, log_volume = (like.directions, 0.0) if like else _independent(x, free[: x.shape[1]])
    size = power_of_two_below(min(machine().budget / (outcome.workspace + 2 * x[..., 0].size), 64))
    items = (
        jax.tree.map(lambda leaf: leaf.take(owners, -1), layout),
        np.einsum("tcn,cd->tdn", x, directions),
    )
    constant = np.array(directions.shape[1] / 2 * LOG_2PI + log_volume)
    return Restriction(
        outcome.kernel(),
        pack(items, size, spread=False),
        directions,
        constant,
        -(-len(owners) // size),
        bound.split,
    )


def _compressed(features: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(visit, feature, row) with the same cross-products in each stratum, and each row's member."""
    flat, counts = features.reshape(-1, features.shape[-1]), np.bincount(strata)
    large = counts > len(flat)
    owners = [np.flatnonzero(~large[strata])]
    rows, order, stops = [flat[:, owners[0]]], np.argsort(strata, kind="stable"), counts.cumsum()
    for stratum in np.flatnonzero(large):
        members = order[stops[stratum] - counts[stratum] : stops[stratum]]
        # Features that belong to the participant repeat at every visit, so few rows are needed.
        lengths = np.linalg.norm(factor := triangle(flat[:, members]), axis=0)
        _, values, vectors = np.linalg.svd(factor / np.where(lengths > 0, lengths, 1))
        kept = values > 1e-14 * values[0]
        rows.append((values[kept, None] * vectors[kept] * lengths).T)
        owners.append(members[:1].repeat(kept.sum()))
    return np.hstack(rows).reshape(*features.shape[:2], -1), np.concatenate(owners)


def _independent(x: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, float]:
    """Orthonormal directions for the free columns that earlier ones do not span, and their log
    determinant.
    """
    factor, kept = triangle(np.moveaxis(x, 1, 0).reshape(len(free), -1)), free.copy()
    kept[free] = ~redundant(factor[:, free], _ALIASED)
    own = triangle(factor[:, kept].T)
    directions = np.zeros((len(free), kept.sum()))
    directions[kept] = np.linalg.inv(own)
    return directions, -np.log(np.abs(np.diag(own))).sum()
