"""A standard normal variable between two bounds, accurate far into either tail."""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

from selectlik.numerics.precision import by_precision
from selectlik.numerics.special import LOG_2PI, log1mexp, log_add_exp, log_ndtr, scaled_ndtr

#: Below this log probability, the probability itself would underflow.
_UNDERFLOW = -600.0


def far() -> float:
    """Stands in for an infinite standardised bound, whose derivatives would not be finite."""
    return by_precision(1e30, 1e12)


def standardised(bound: jax.Array, mean: jax.Array, precision: jax.Array) -> jax.Array:
    finite = jnp.isfinite(bound)
    return jnp.where(
        finite, (jnp.where(finite, bound, 0) - mean) * precision, far() * jnp.sign(bound)
    )


def _density_over(x: jax.Array, log_divisor: jax.Array) -> jax.Array:
    return jnp.exp(-0.5 * (x * x + LOG_2PI) - log_divisor)


@jax.custom_jvp
def log_between(lower: jax.Array, upper: jax.Array) -> jax.Array:
    """log(Phi(upper) - Phi(lower)), taken in the tail where the difference does not cancel."""
    right = lower + upper > 0
    larger, log_scale = scaled_ndtr(jnp.where(right, -lower, upper))
    smaller, own_scale = scaled_ndtr(jnp.where(right, -upper, lower))
    return jnp.log(larger - smaller * jnp.exp(own_scale - log_scale)) + log_scale


@log_between.defjvp
def _log_between_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    value = log_between(*primals)
    return value, _change_between(value, *primals, *tangents)


def _change_between(
    value: jax.Array, lower: jax.Array, upper: jax.Array, *changes: jax.Array
) -> jax.Array:
    return _density_over(upper, value) * changes[1] - _density_over(lower, value) * changes[0]


def squeezed(z: jax.Array, lower: jax.Array, upper: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The value that has the same quantile between the bounds as `z` has on the whole line, and
    the log chance of lying between them.
    """
    x, log_chance, *_ = _squeezed(z, lower, upper)
    return x, log_chance


@jax.custom_jvp
def _squeezed(z: jax.Array, lower: jax.Array, upper: jax.Array) -> tuple[jax.Array, ...]:
    """Also log Phi(z) and log Phi(-z). Every derivative follows from these four, so however many
    are taken, the special functions are compiled once.
    """
    points = jnp.stack([z, lower, upper])
    (below, *left), (above, *right) = log_ndtr(jnp.stack([points, -points]))
    tails = log_add_exp(
        jnp.stack([left[0], right[0]]) + above, jnp.stack([left[1], right[1]]) + below
    )
    x = jnp.where(tails[0] < tails[1], 1, -1) * _left_quantile(jnp.minimum(*tails))
    larger, smaller = (jnp.where(lower + upper > 0, right[k], left[1 - k]) for k in (0, 1))
    return x, larger + log1mexp(smaller - larger), below, above


@_squeezed.defjvp
def _squeezed_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    results = x, log_chance, below, above = _squeezed(*primals)
    moves = [
        jnp.exp(share + 0.5 * (x - own) * (x + own)) * change
        for share, own, change in zip((log_chance, above, below), primals, tangents, strict=True)
    ]
    return results, (
        moves[0] + moves[1] + moves[2],
        _change_between(log_chance, *primals[1:], *tangents[1:]),
        _density_over(primals[0], below) * tangents[0],
        -_density_over(primals[0], above) * tangents[0],
    )


def _left_quantile(log_probability: jax.Array) -> jax.Array:
    depth = -2 * jnp.minimum(log_probability, _UNDERFLOW) - LOG_2PI
    square = depth - jnp.log(depth)
    for _ in range(3):
        square = depth - jnp.log(square) - (2 - (5 - 74 / 3 / square) / square) / square
    near = ndtri(jnp.exp(jnp.maximum(log_probability, _UNDERFLOW)))
    return jnp.where(log_probability > _UNDERFLOW, near, -jnp.sqrt(square))
