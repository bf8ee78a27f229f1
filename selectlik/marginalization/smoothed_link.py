"""I(c, v) = E F(c + sqrt(v) u) for standard normal u, at any slope, with all its derivatives.

I solves the heat equation dI/dv = I''/2, where primes are derivatives in c. So every derivative
follows from the ratios I', I'', ... to I, which the rule sums beside I itself. Autodiff never
enters the loops over nodes, and v = 0 (missing at random) is an ordinary point.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial.hermite_e import herme2poly

from selectlik.numerics.links import SATURATION, ExponentialTailLink
from selectlik.numerics.quadrature import LinkRule, NodeTable
from selectlik.numerics.special import LOG_2PI, ndtr, normal_tail, normal_tail_ratio, polynomial

Sums = list[jax.Array]


def log_smoothed_link(
    link: ExponentialTailLink, rule: LinkRule | None, mean: jax.Array, variance: jax.Array
) -> jax.Array:
    return _log_and_ratios(link, 0, rule, mean, variance)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _log_and_ratios(
    link: ExponentialTailLink, order: int, rule: LinkRule, mean: jax.Array, variance: jax.Array
) -> Sums:
    """log I, then its first `order` derivatives in c, each divided by I."""
    variance = jnp.maximum(variance, 0)
    gentle = variance <= link.gentle_slope**2
    gentle_scale, gentle_sums = _gauss_hermite(link, order, rule.gentle, gentle, mean, variance)
    steep_scale, steep_sums = _mixture(order, rule, ~gentle, mean, variance)
    value, *derivatives = _select(gentle, gentle_sums, steep_sums)
    log_value = jnp.where(gentle, gentle_scale, steep_scale) + jnp.log(value)
    return [log_value, *(derivative / value for derivative in derivatives)]


@_log_and_ratios.defjvp
def _log_and_ratios_jvp(
    link: ExponentialTailLink, order: int, primals: tuple, tangents: tuple
) -> tuple[Sums, Sums]:
    results = _log_and_ratios(link, order + 2, *primals)
    _, mean_change, variance_change = tangents
    changes = [
        results[k + 1] * mean_change + 0.5 * results[k + 2] * variance_change
        for k in range(order + 1)
    ]
    ratio_changes = [changes[k] - results[k] * changes[0] for k in range(1, order + 1)]
    return results[: order + 1], [changes[0], *ratio_changes]


def _select(condition: jax.Array, if_true: list, if_false: Sums) -> Sums:
    return [jnp.where(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]


def _sum_over(table: NodeTable, needed: jax.Array, terms: Callable[..., Sums], zeros: Sums) -> Sums:
    """The loop is skipped, not masked, when no participant in a batch needs it."""

    def add(sums: Sums, more: Sums) -> Sums:
        return list(map(jnp.add, sums, more, strict=True))

    def add_group(group: jax.Array, sums: Sums) -> Sums:
        rows = jnp.asarray(table.rows)[group]
        if len(rows) == 1:
            return add(sums, terms(*rows[0]))
        # One reduction of them all, or XLA would store the work that they share.
        each = jax.vmap(terms)(*rows.T)
        return add(sums, jax.lax.reduce(each, [np.zeros((), own.dtype) for own in each], add, [0]))

    return jax.lax.fori_loop(0, jnp.where(_any_in_batch(needed), table.count, 0), add_group, zeros)


@jax.custom_batching.custom_vmap
def _any_in_batch(flag: jax.Array) -> jax.Array:
    """One flag for a whole vmapped batch, so that a loop's length is not batched."""
    return flag


@_any_in_batch.def_vmap
def _any_in_batch_vmap(size: int, batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return _any_in_batch(flags.any()), False


def _gauss_hermite(
    link: ExponentialTailLink,
    order: int,
    table: NodeTable,
    needed: jax.Array,
    mean: jax.Array,
    variance: jax.Array,
) -> tuple[jax.Array, Sums]:
    """A log scale and scaled sums. log F has slope at most 1, so the mode is within 1 of u = 0."""
    exp_mean, slope = jnp.exp(jnp.clip(mean, -SATURATION, SATURATION)), jnp.sqrt(variance)

    def terms(weight: jax.Array, point: jax.Array) -> Sums:
        return [
            weight * term for term in link.derivatives(exp_mean * jnp.exp(slope * point), order)
        ]

    sums = _sum_over(table, needed, terms, [0 * exp_mean] * (order + 1))
    return jnp.minimum(mean + SATURATION, 0), sums


def _mixture(
    order: int, rule: LinkRule, needed: jax.Array, mean: jax.Array, variance: jax.Array
) -> tuple[jax.Array, Sums]:
    """A log scale and scaled sums. Each normal in the link's mixture averages in closed form.

    Left of c = -v/2, I(c) = exp(c + v/2) E H(-c - v + sqrt(v) u), with H the reflected mixture.
    """
    reflected = mean < -0.5 * variance
    centre = jnp.where(reflected, -mean - variance, mean)
    highest = (centre - rule.extremes[0]) * jax.lax.rsqrt(rule.extremes[1] + variance)
    log_scale = -0.5 * jnp.where(highest < 0, highest, 0) ** 2
    rescale = jnp.exp(jnp.minimum(-log_scale, 0.5 * normal_tail() ** 2))
    hermite = [herme2poly([0] * k + [(-1) ** k]).tolist() for k in range(order)]

    def terms(weight: jax.Array, other: jax.Array, location: jax.Array, spread: jax.Array) -> Sums:
        weight = jnp.where(reflected, other, weight)
        precision = jax.lax.rsqrt(spread + variance)
        z = (centre - location) * precision
        density = jnp.exp(-0.5 * (z * z + LOG_2PI) - log_scale)
        value = jnp.where(z < normal_tail(), density * normal_tail_ratio(z), ndtr(z) * rescale)
        slopes = [
            density * polynomial(he, z) * precision ** (k + 1) for k, he in enumerate(hermite)
        ]
        return [weight * term for term in (value, *slopes)]

    sums = _sum_over(rule.steep, needed, terms, [0 * centre] * (order + 1))
    leibniz = [
        sum((-1) ** j * math.comb(k, j) * sums[j] for j in range(k + 1)) for k in range(order + 1)
    ]
    log_scale += jnp.where(reflected, mean + 0.5 * variance, 0)
    return log_scale, _select(reflected, leibniz, sums)
