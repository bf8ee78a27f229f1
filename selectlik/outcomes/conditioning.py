"""Gaussian residuals, some of them seen: their log density, and the law of chosen unseen ones."""

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.marginalization.laws import GaussianLaw
from selectlik.numerics.linalg import inverse_and_logdet
from selectlik.numerics.special import LOG_2PI
from selectlik.outcomes.covariance import Covariance
from selectlik.outcomes.structures import Independent, MarkovStructure


def condition(
    covariance: Covariance, residuals: jax.Array, seen: jax.Array, wanted: jax.Array
) -> tuple[jax.Array, GaussianLaw]:
    """`wanted` is (latent, visit) and marks each latent's visit; a row of zeros is a constant 0."""
    markov = isinstance(covariance.structure, MarkovStructure)
    solve = by_filtering if markov else by_inversion
    return solve(covariance, jnp.where(seen, residuals, 0), seen, wanted)


def by_inversion(
    covariance: Covariance, residuals: jax.Array, seen: jax.Array, wanted: jax.Array
) -> tuple[jax.Array, GaussianLaw]:
    """For any covariance, in time cubic in the number of visits."""
    matrix = covariance.matrix()
    inverse, logdet = inverse_and_logdet(jnp.where(seen[:, None] & seen, matrix, np.eye(len(seen))))
    weighted = inverse @ residuals
    rows = wanted @ matrix
    across = jnp.where(seen, rows, 0)
    law = GaussianLaw(across @ weighted, rows @ wanted.T - across @ inverse @ across.T)
    return -0.5 * ((residuals * weighted).sum() + logdet + LOG_2PI * seen.sum()), law


def by_filtering(
    covariance: Covariance, residuals: jax.Array, seen: jax.Array, wanted: jax.Array
) -> tuple[jax.Array, GaussianLaw]:
    """A Kalman filter for Markov residuals, in time linear in the number of visits.

    The state is the standardised serial residual (if there is one), the random effects, and a
    slot for each latent, which takes a copy of its visit's residual and is updated from then on.
    """
    structure = covariance.structure
    assert isinstance(structure, MarkovStructure)
    serial, latents = int(not isinstance(structure, Independent)), len(wanted)
    loadings = jnp.concatenate([covariance.sigma[None][:serial], covariance.effects, 0 * wanted])
    size = len(loadings)
    is_serial = np.arange(size) < serial
    noise = covariance.error_variance + (1 - serial) * covariance.sigma**2
    slots = jnp.pad(wanted, ((size - latents, 0), (0, 0)))

    def step(state: tuple, visit: tuple) -> tuple[tuple, None]:
        mean, spread, log_density = state
        residual, is_seen, carry, loading, noise, slot = visit
        if serial:
            kept = jnp.where(is_serial, carry, 1)
            mean = kept * mean
            spread = kept[:, None] * spread * kept + np.diag(is_serial) * (1 - carry * carry)
        across = (spread * loading).sum(1)
        predicted, variance = (loading * mean).sum(), (loading * across).sum() + noise
        if latents:
            mean += slot * predicted
            spread += slot[:, None] * (across + variance * slot) + across[:, None] * slot
        divisor, surprise = jnp.where(is_seen, variance, 1), residual - predicted
        gain = jnp.where(is_seen, across / divisor, 0)
        term = jnp.where(is_seen, surprise * surprise / divisor + jnp.log(divisor) + LOG_2PI, 0)
        return (
            mean + gain * surprise,
            spread - gain[:, None] * across,
            log_density - term / 2,
        ), None

    prior = jnp.pad(covariance.effects_covariance, (serial, latents)) + np.diag(is_serial)
    carry = structure.carry(covariance.serial, covariance.gaps)
    visits = (residuals, seen, carry, loadings.T, noise, slots.T)
    (mean, spread, log_density), _ = jax.lax.scan(step, (jnp.zeros(size), prior, 0.0), visits)
    first = size - latents
    return log_density, GaussianLaw(mean[first:], spread[first:, first:])


def draw(covariance: Covariance, key: jax.Array) -> jax.Array:
    """One participant's residuals at every visit."""
    structure, count = covariance.structure, len(covariance.effects)
    normals = jax.random.normal(key, (2 * structure.visits + count,))
    shocks, errors, effects = jnp.split(normals, [structure.visits, 2 * structure.visits])
    if isinstance(structure, MarkovStructure):

        def step(previous: jax.Array, visit: tuple) -> tuple[jax.Array, jax.Array]:
            carry, shock = visit
            return (carry * previous + jnp.sqrt(1 - carry * carry) * shock,) * 2

        carry = structure.carry(covariance.serial, covariance.gaps).at[0].set(0)
        serial = jax.lax.scan(step, 0.0, (carry, shocks))[1]
    else:
        serial = _root(structure.matrix(covariance.serial, covariance.gaps)) @ shocks
    residuals = covariance.sigma * serial + jnp.sqrt(covariance.error_variance) * errors
    if count:
        residuals += _root(covariance.effects_covariance) @ effects @ covariance.effects
    return residuals


def _root(matrix: jax.Array) -> jax.Array:
    """The correlations' symmetric square root, rescaled. It exists on the boundary too."""
    scale = jnp.sqrt(jnp.diag(matrix))
    values, vectors = jnp.linalg.eigh(matrix / scale / scale[:, None])
    return scale[:, None] * (vectors * jnp.sqrt(jnp.maximum(values, 0))) @ vectors.T
