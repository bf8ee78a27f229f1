"""A search for every mode of an integrand, and what a rule that is centred at one would miss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.marginalization.adaptive import log_centred_integral, mode_and_root
from selectlik.marginalization.laws import Function
from selectlik.marginalization.subdivision import log_subdivided_integral
from selectlik.numerics.linalg import cholesky_and_inverse
from selectlik.numerics.special import impossible, log_sum_exp

#: Scattered points have this SD. The first few, and the few most unexpected, start a search.
_SCATTERED, _REACH, _BLIND_STARTS, _UNEXPECTED_STARTS = 1024, 2.0, 10, 4
_LINE_POINTS, _PEAKS_ON_A_LINE = 384, 2
#: In one dimension this is 96 Gauss-Hermite nodes, which is more than any product rule has.
_FINER_THAN_ANY_AXIS = 3


class Modes(NamedTuple):
    """Laplace approximations, along the first axis. The first is the one nearest to 0.

    A mode that was found before has no mass.
    """

    centres: jax.Array
    roots: jax.Array
    log_masses: jax.Array

    def squared_distances(self, points: jax.Array) -> jax.Array:
        """(mode, point), from points of (dimension, point), each in the mode's own metric."""

        def from_one(centre: jax.Array, root: jax.Array) -> jax.Array:
            inverse = cholesky_and_inverse(root @ root.T)[1]
            return ((inverse @ (points - centre[:, None])) ** 2).sum(0)

        return jax.vmap(from_one)(self.centres, self.roots)

    @property
    def log_volumes(self) -> jax.Array:
        return jnp.log(jnp.diagonal(self.roots, axis1=1, axis2=2)).sum(1)


def find_modes(log_integrand: Function, dimensions: int) -> Modes:
    """By Newton's method from 0, and from wherever else a mode may be."""
    first = mode_and_root(log_integrand, dimensions)
    starts = _other_starts(log_integrand, Modes(first[0][None], first[1][None], jnp.zeros(1)))
    others = jax.vmap(lambda start: mode_and_root(log_integrand, dimensions, start))(starts)
    centres, roots = (jnp.vstack([a[None], b]) for a, b in zip(first, others, strict=True))
    modes = Modes(centres, roots, log_integrand(centres.T))
    log_masses = modes.log_masses + modes.log_volumes
    found = jnp.isfinite(log_masses)
    repeats = (
        (modes.squared_distances(centres.T) < 1)
        & found[:, None]
        & ~np.tri(len(centres), dtype=bool)
    )
    return modes._replace(log_masses=jnp.where(found & ~repeats.any(0), log_masses, impossible()))


def _other_starts(log_integrand: Function, first: Modes) -> jax.Array:
    """(start, dimension). A narrow mode has a narrow basin, which blind starts would miss."""
    (centre,), dimensions = first.centres, first.centres.shape[1]
    scattered = jnp.asarray(np.random.default_rng(0).normal(0, _REACH, (dimensions, _SCATTERED)))
    excess = log_integrand(scattered) + first.squared_distances(scattered)[0] / 2
    unexpected = jax.lax.top_k(
        jnp.where(jnp.isfinite(excess), excess, -jnp.inf), _UNEXPECTED_STARTS
    )[1]
    steps = _REACH * np.sinh(np.linspace(-3, 3, _LINE_POINTS))

    def peaks_along(direction: jax.Array) -> jax.Array:
        points = centre[:, None] + direction[:, None] * steps
        values = log_integrand(points)
        inner, beside_first = values[1:-1], np.abs(steps[1:-1]) < 2 * np.abs(steps).min()
        is_peak = (inner > values[:-2]) & (inner > values[2:]) & ~beside_first
        return points.T[1 + jax.lax.top_k(jnp.where(is_peak, inner, -jnp.inf), _PEAKS_ON_A_LINE)[1]]

    # A latent class tends to move one value, or all of them together.
    peaks = jax.lax.map(peaks_along, np.vstack([np.eye(dimensions), np.ones(dimensions)]))
    chosen = scattered.T[:_BLIND_STARTS], scattered.T[unexpected]
    return jnp.vstack([*chosen, peaks.reshape(-1, dimensions)])


def unresolved_error(log_integrand: Function, dimensions: int, refinement: int) -> jax.Array:
    """The error in the log of a centred rule that comparing it with a finer one could overlook."""
    modes = find_modes(log_integrand, dimensions)
    across = _of_steps(log_integrand, modes.centres[0], modes.roots[0])
    return across + _of_second_mode(log_integrand, modes, refinement)


def _of_steps(log_integrand: Function, centre: jax.Array, root: jax.Array) -> jax.Array:
    """Along each of the rule's axes, subdivision is compared with Gauss-Hermite."""

    def along(axis: jax.Array) -> jax.Array:
        def section(u: jax.Array) -> jax.Array:
            return log_integrand(centre[:, None] + axis[:, None] * u)

        smooth = log_centred_integral(section, jnp.zeros(1), jnp.eye(1), _FINER_THAN_ANY_AXIS)
        return jnp.abs(log_subdivided_integral(section, 1) - smooth)

    return jax.lax.map(along, root.T).sum()


def _of_second_mode(log_integrand: Function, modes: Modes, refinement: int) -> jax.Array:
    """The first mode and the largest other share the integrand, and each has a rule."""
    chosen = jnp.array([0, 1 + modes.log_masses[1:].argmax()])
    pair = Modes(*(field[chosen] for field in modes))

    def part(mode: jax.Array, shared: jax.Array) -> jax.Array:
        def log_part(points: jax.Array) -> jax.Array:
            heights = pair.log_masses - pair.log_volumes
            claims = heights[:, None] - pair.squared_distances(points) / 2
            return log_integrand(points) + jnp.where(shared, claims[mode] - log_sum_exp(claims), 0)

        return log_centred_integral(log_part, pair.centres[mode], pair.roots[mode], refinement)

    alone, *parts = jax.vmap(part)(jnp.array([0, 0, 1]), jnp.array([False, True, True]))
    error = jnp.abs(jnp.logaddexp(*parts) - alone)
    return jnp.where(pair.log_masses[1] > impossible(), error, 0)
