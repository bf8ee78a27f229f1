"""The integrand of a custom model, as a function of latents that are roughly standardised."""

import jax
import jax.numpy as jnp

from selectlik.marginalization.factors import Factors, Product
from selectlik.marginalization.intervals import Transport
from selectlik.marginalization.laws import DensityLaw, DiscreteLaw, GaussianLaw, Law, StudentLaw
from selectlik.numerics.linalg import cholesky_and_inverse
from selectlik.numerics.special import LOG_2PI, log_rising_ratio


def density_transport(factors: Factors | None, law: Law) -> Transport:
    """Its log weight is the whole integrand, with no normal density to multiply it.

    The latents do not move with the parameters, so a derivative is right even across a step.
    """
    assert (factors is None or isinstance(factors, Product)) and not isinstance(law, DiscreteLaw)
    place = _of_density(law) if isinstance(law, DensityLaw) else _of_normal_or_t(law)

    def transport(u: jax.Array) -> tuple[jax.Array, jax.Array]:
        latents, log_weights = place(u)
        return latents, log_weights + (0 if factors is None else factors.log_value(latents))

    return transport


def _of_density(law: DensityLaw) -> Transport:
    def transport(u: jax.Array) -> tuple[jax.Array, jax.Array]:
        real, placed = law.real[:, None], law.centre + law.scale * u
        latents = jnp.where(real, jnp.exp(placed) if law.positive else placed, 0)
        measure = jnp.where(
            real, jnp.log(law.scale) + law.positive * placed, -0.5 * (u * u + LOG_2PI)
        )
        return latents, law.log_density(latents) + measure.sum(0)

    return transport


def _of_normal_or_t(law: GaussianLaw | StudentLaw) -> Transport:
    shape = law.shape if isinstance(law, StudentLaw) else law
    variances, half = jnp.diag(shape.covariance), law.width / 2
    jitter = jnp.where(variances > 0, 1e-13 * variances, 1)
    root, inverse = cholesky_and_inverse(shape.covariance + jnp.diag(jitter))
    held_mean, held_root = jax.lax.stop_gradient((shape.mean, root))
    constant = jnp.log(jnp.diag(held_root) / jnp.diag(root)).sum() - half * LOG_2PI

    def transport(u: jax.Array) -> tuple[jax.Array, jax.Array]:
        steps = held_root @ u
        residuals = steps + (held_mean - shape.mean)[:, None]
        square = ((inverse @ residuals) ** 2).sum(0)
        log_density = -square / 2
        if isinstance(law, StudentLaw):
            log_density = log_rising_ratio(law.df / 2, jnp.array(half))
            log_density -= (law.df / 2 + half) * jnp.log1p(square / law.df)
            log_density += 0 if law.tilt is None else law.tilt @ residuals
        return held_mean[:, None] + (variances > 0)[:, None] * steps, constant + log_density

    return transport
