"""Special functions that stay accurate, with their derivatives, far into the tails."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from selectlik.numerics.precision import by_precision

LOG_2PI = math.log(2 * math.pi)
#: A sum of no more terms is written out, because a reduction does not fuse with its neighbours.
_FEW_TERMS = 4
_TAIL_SERIES = [(-1.0) ** k * math.prod(range(1, 2 * k + 2, 2)) for k in range(9)]


def impossible() -> float:
    """The log of a probability of 0: finite, but so far down that nothing real comes near it."""
    return by_precision(-1e200, -1e30)


def normal_tail() -> float:
    """Below this point, nine terms of the normal tail's asymptotic series are exact."""
    return by_precision(-20.0, -8.0)


def polynomial(coefficients: Sequence, x: jax.Array) -> jax.Array:
    """Horner's rule, unrolled so that it fuses. The constant comes first."""
    result = jnp.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


def ndtr(x: jax.Array) -> jax.Array:
    return 0.5 * jax.lax.erfc(-math.sqrt(0.5) * x)


def _tail_deficit(x: jax.Array) -> jax.Array:
    """1 - |x| Phi(x) / phi(x), for x below normal_tail()."""
    inverse_square = 1 / (x * x)
    return inverse_square * polynomial(_TAIL_SERIES, inverse_square)


def normal_tail_ratio(x: jax.Array) -> jax.Array:
    """Phi(x) / phi(x), for x below normal_tail()."""
    return (_tail_deficit(x) - 1) / x


def scaled_ndtr(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Phi(x) as a factor that cannot underflow, and the log of the other."""
    tail = x < normal_tail()
    return (
        jnp.where(tail, normal_tail_ratio(x), ndtr(x)),
        jnp.where(tail, -0.5 * (x * x + LOG_2PI), 0),
    )


@jax.custom_jvp
def log_ndtr(x: jax.Array) -> jax.Array:
    """log Phi(x). JAX's own is several times slower, and its second derivative drifts."""
    scaled, log_scale = scaled_ndtr(x)
    return jnp.log(scaled) + log_scale


@log_ndtr.defjvp
def _log_ndtr_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple:
    return log_ndtr(*primals), _inverse_mills(*primals)[0] * tangents[0]


@jax.custom_jvp
def _inverse_mills(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """phi(x) / Phi(x), and that plus x, which would cancel in the tail if it were a plain sum."""
    tail, deficit = x < normal_tail(), _tail_deficit(x)
    ratio = jnp.where(tail, x / (deficit - 1), jnp.exp(-0.5 * (x * x + LOG_2PI)) / ndtr(x))
    return ratio, jnp.where(tail, ratio * deficit, ratio + x)


@_inverse_mills.defjvp
def _inverse_mills_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple:
    ratio, excess = _inverse_mills(*primals)
    return (ratio, excess), (-ratio * excess * tangents[0], (1 - ratio * excess) * tangents[0])


@jax.custom_jvp
def log_expit(x: jax.Array) -> jax.Array:
    """-log(1 + exp(-x)).

    log(1 + e) = 2 atanh(e / (2 + e)) is summed as a series, because XLA's own log1p takes a fifth
    longer on the CPU, and this is the innermost loop of a large fit.
    """
    small = jnp.exp(-jnp.abs(x))
    z = small / (2 + small)
    return jnp.minimum(x, 0) - z * polynomial([2 / k for k in range(1, 34, 2)], z * z)


@log_expit.defjvp
def _log_expit_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple:
    return log_expit(*primals), _expit_pair(*primals)[1] * tangents[0]


@jax.custom_jvp
def _expit_pair(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """expit(x) and expit(-x), from the one exponential that log_expit also needs."""
    small = jnp.exp(-jnp.abs(x))
    return jnp.where(x > 0, 1, small) / (1 + small), jnp.where(x > 0, small, 1) / (1 + small)


@_expit_pair.defjvp
def _expit_pair_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple:
    lower, upper = _expit_pair(*primals)
    change = lower * upper * tangents[0]
    return (lower, upper), (change, -change)


def log1mexp(x: jax.Array) -> jax.Array:
    """log(1 - exp(x)), for negative x."""
    return jnp.log(-jnp.expm1(x))


@jax.custom_jvp
def log_add_exp(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.maximum(a, b) - log_expit(jnp.abs(a - b))


@log_add_exp.defjvp
def _log_add_exp_jvp(primals: tuple[jax.Array, jax.Array], tangents: tuple) -> tuple:
    first, second = _expit_pair(primals[0] - primals[1])
    return log_add_exp(*primals), first * tangents[0] + second * tangents[1]


def log_sum_exp(values: jax.Array, axis: int = 0) -> jax.Array:
    """For finite values; impossible() stands in for -inf, whose gradient is NaN."""
    if values.shape[axis] <= _FEW_TERMS:
        terms = jnp.unstack(values, axis=axis)
        if len(terms) <= 2:
            return functools.reduce(log_add_exp, terms)
        top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, terms))
        return jnp.log(sum(jnp.exp(each - top) for each in terms)) + top
    top = jax.lax.stop_gradient(values.max(axis, keepdims=True))
    return jnp.log(jnp.exp(values - top).sum(axis)) + top.squeeze(axis)


def log_rising_ratio(a: jax.Array, k: jax.Array) -> jax.Array:
    """log(Gamma(a + k) / (Gamma(a) a^k)), which tends to 0 as the two log gammas cancel."""
    large = a > 100
    small, big = jnp.where(large, 1, a), jnp.where(large, a, 100)
    direct = jax.lax.lgamma(small + k) - jax.lax.lgamma(small) - k * jnp.log(small)

    def stirling(x: jax.Array) -> jax.Array:
        return polynomial([1 / 12, -1 / 360, 1 / 1260], 1 / (x * x)) / x

    series = (big + k - 0.5) * jnp.log1p(k / big) - k + stirling(big + k) - stirling(big)
    return jnp.where(large, series, direct)
