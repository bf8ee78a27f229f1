"""The marginaliser: a factor's expectation under a law, by a method chosen from their kinds."""

import jax
import jax.numpy as jnp

from selectlik.marginalization.factors import EventFactor
from selectlik.marginalization.laws import GaussianLaw
from selectlik.marginalization.smoothed_link import log_smoothed_link
from selectlik.numerics.links import ExponentialTailLink
from selectlik.numerics.quadrature import Rule
from selectlik.numerics.special import log_ndtr


def log_expectation(factor: EventFactor, law: GaussianLaw, rule: Rule | None) -> jax.Array:
    """log E F(index). The index is normal, so one dimension is left however many it touches."""
    loadings = factor.loadings
    mean = factor.offset + (loadings * law.mean).sum()
    variance = (loadings[:, None] * law.covariance * loadings).sum()
    if isinstance(factor.link, ExponentialTailLink):
        return log_smoothed_link(factor.link, rule, mean, variance)
    return log_ndtr(mean * jax.lax.rsqrt(1 + jnp.asarray(variance)))
