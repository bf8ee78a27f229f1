"""The chance that normal values lie in intervals, times any smooth factors."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.marginalization.adaptive import log_normal_expectation
from selectlik.marginalization.factors import Intervals
from selectlik.marginalization.laws import GaussianLaw
from selectlik.numerics.linalg import covariance_root
from selectlik.numerics.special import log_ndtr, log_sum_exp
from selectlik.numerics.truncated_normal import log_between, squeezed, standardised

#: Standard normal (dimension, node) to the latents there and their log weights.
Transport = Callable[[jax.Array], tuple[jax.Array, jax.Array]]


def log_within(factors: Intervals, law: GaussianLaw, refinement: int) -> jax.Array:
    if law.leaves is None and factors.others is None and len(law.mean) == 1:
        return log_chances(factors, law.mean[:, None], law.covariance)[0, 0, 0]
    transport = transport_for(factors, law)
    # With nothing but intervals, the last latent's is the last factor, so it needs no nodes.
    spare = int(law.leaves is None and factors.others is None)
    return log_normal_expectation(
        lambda z: transport(jnp.pad(z, ((0, spare), (0, 0))))[1], len(law.mean) - spare, refinement
    )


def transport_for(factors: Intervals, law: GaussianLaw) -> Transport:
    root = covariance_root(law.covariance) if len(law.mean) else law.covariance

    def transport(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        if law.leaves is None:
            latents, log_weights = _in_turn(factors, law.mean, root, z)
        else:
            latents = law.mean[:, None] + root @ z
            chances = log_chances(factors, law.leaves.means(latents), law.leaves.variances[:, None])
            log_weights = log_sum_exp(chances).sum(0)
        others = factors.others
        return latents, log_weights if others is None else log_weights + others.log_value(latents)

    return transport


def log_chances(factors: Intervals, means: jax.Array, variances: jax.Array) -> jax.Array:
    """(option, value, node), for independent values."""
    precision = jax.lax.rsqrt(jnp.where(variances > 0, variances, 1))
    upper = standardised(factors.upper[..., None], means, precision)
    if factors.lower is None:
        return log_ndtr(upper)
    chances = log_between(standardised(factors.lower[..., None], means, precision), upper)
    return chances if factors.log_weights is None else chances + factors.log_weights[..., None]


def _in_turn(
    factors: Intervals, mean: jax.Array, root: jax.Array, z: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each latent is squeezed into its interval given those before it, and weighted by that
    interval's chance (Genz 1992). So the integrand is smooth, though the factors are steps.
    """
    upper, scales = factors.upper[0], jnp.diag(root)
    lower = np.full(len(upper), -np.inf) if factors.lower is None else factors.lower[0]

    def step(latents: jax.Array, own: tuple) -> tuple[jax.Array, jax.Array]:
        here, column, precision, z, *bounds = own
        bounds = [standardised(each, here @ latents, precision) for each in bounds]
        shock, log_chance = squeezed(z, *bounds)
        return latents + column[:, None] * shock, log_chance

    each = np.eye(len(mean)), root.T, 1 / jnp.where(scales > 0, scales, 1), z, lower, upper
    latents, log_weights = jax.lax.scan(step, jnp.broadcast_to(mean[:, None], z.shape), each)
    return latents, log_weights.sum(0)


def squared_distance(factors: Intervals, law: GaussianLaw) -> jax.Array:
    """About how far the intervals are from the law's mean, in its own metric."""
    mean, variances = law.mean, jnp.diag(law.covariance)
    if (leaves := law.leaves) is not None:
        mean = leaves.means(mean[:, None])[:, 0]
        variances = leaves.variances + (leaves.loadings @ law.covariance * leaves.loadings).sum(1)
    gaps = jnp.maximum(mean - factors.upper[0], 0)
    if factors.lower is not None:
        gaps += jnp.maximum(factors.lower[0] - mean, 0)
    return (gaps * gaps / jnp.where(variances > 0, variances, 1)).max()
