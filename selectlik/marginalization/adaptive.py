"""Integrals by a rule that is centred and scaled at the integrand's mode.

The nodes are placed with the parameters held still. A derivative is therefore the same rule applied
to the differentiated integrand, and it is as accurate as the integral itself.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from selectlik.marginalization.laws import Function
from selectlik.numerics.linalg import cholesky_and_inverse
from selectlik.numerics.precision import as_constant
from selectlik.numerics.quadrature import cubature
from selectlik.numerics.special import LOG_2PI, log_sum_exp

_MOST_STEPS = 60
#: Newton's method squares the error, so the step after one this short all but reaches the mode.
_LAST_STEP = 1e-3
#: The longest step, in the integrand's own standard deviations.
_LONGEST_STEP = 50.0


def log_normal_expectation(log_function: Function, dimensions: int, refinement: int) -> jax.Array:
    """log E exp(log_function(u)) for standard normal u, given as (dimension, node)."""

    def log_integrand(u: jax.Array) -> jax.Array:
        return log_function(u) - 0.5 * ((u * u).sum(0) + dimensions * LOG_2PI)

    return log_integral(log_integrand, dimensions, refinement)


def log_integral(log_integrand: Function, dimensions: int, refinement: int) -> jax.Array:
    """Over all of space, for an integrand whose mode is near 0 and whose spread is near 1."""
    if dimensions == 0:
        return log_integrand(jnp.zeros((0, 1)))[0]
    mode, root = mode_and_root(log_integrand, dimensions)
    return log_centred_integral(log_integrand, mode, root, refinement)


def log_centred_integral(
    log_integrand: Function, mode: jax.Array, root: jax.Array, refinement: int
) -> jax.Array:
    points, log_weights = map(as_constant, cubature(len(mode), refinement))
    log_weights = log_weights + 0.5 * ((points * points).sum(0) + len(mode) * LOG_2PI)
    terms = log_integrand(mode[:, None] + root @ points) + log_weights
    return log_sum_exp(terms) + jnp.log(jnp.diag(root)).sum()


class _Search(NamedTuple):
    position: jax.Array
    value: jax.Array
    step: jax.Array
    root: jax.Array
    length: jax.Array
    tries: jax.Array


def with_parameters_held(log_integrand: Function, dimensions: int) -> Function:
    """As a function of one point, through which no derivative in the parameters passes."""
    traced = jax.make_jaxpr(lambda u: log_integrand(u[:, None])[0])(jnp.zeros(dimensions))
    held = jax.lax.stop_gradient(traced.consts)
    return lambda u: jax.core.eval_jaxpr(traced.jaxpr, held, u)[0]


def mode_and_root(
    log_integrand: Function, dimensions: int, origin: jax.Array | float = 0.0
) -> tuple[jax.Array, jax.Array]:
    """Newton's method with step halving; `root @ root.T` is the inverse curvature at the mode."""
    zeros, identity = jnp.zeros(dimensions), jnp.eye(dimensions)
    value_and_gradient = jax.value_and_grad(with_parameters_held(log_integrand, dimensions))

    def attempt(search: _Search) -> _Search:
        trial = search.position + search.step
        along = jax.vmap(
            lambda direction: jax.jvp(value_and_gradient, (trial,), (direction,)),
            out_axes=(None, 0),
        )
        (value, gradient), (_, hessian) = along(identity)
        root = cholesky_and_inverse(-hessian)[1].T
        root = jnp.where(jnp.isfinite(root).all(), root, identity)
        whitened = gradient @ root
        length = jnp.sqrt((whitened * whitened).sum())
        step = root @ whitened / jnp.maximum(length / _LONGEST_STEP, 1)
        better = (value >= search.value) & jnp.isfinite(length)
        advanced = _Search(trial, value, step, root, length, search.tries + 1)
        halved = search._replace(step=search.step / 2, tries=search.tries + 1)
        return jax.tree.map(lambda a, b: jnp.where(better, a, b), advanced, halved)

    def unfinished(search: _Search) -> jax.Array:
        return (search.length > _LAST_STEP) & (search.tries < _MOST_STEPS)

    start = _Search(
        zeros + origin, jnp.array(-jnp.inf), zeros, identity, jnp.ones(()), jnp.array(0)
    )
    found = jax.lax.while_loop(unfinished, attempt, start)
    return found.position + found.step, found.root
