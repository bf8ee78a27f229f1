"""The marginaliser's second verb: a draw from a law, tilted by factors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.marginalization.adaptive import mode_and_root
from selectlik.marginalization.discrete import draw_codes, log_total
from selectlik.marginalization.expectation import FINE, Rule
from selectlik.marginalization.factors import EventFactor, Factors, Intervals, Product, log_binary
from selectlik.marginalization.intervals import Transport, log_chances, transport_for
from selectlik.marginalization.laws import (
    DensityLaw,
    DiscreteLaw,
    Function,
    GaussianLaw,
    Law,
    Opaque,
    StudentLaw,
    Table,
)
from selectlik.marginalization.modes import Modes, find_modes
from selectlik.marginalization.subdivision import draw_subdivided
from selectlik.marginalization.transports import density_transport
from selectlik.numerics.linalg import covariance_root
from selectlik.numerics.truncated_normal import far, squeezed, standardised

#: The proposal is a mixture of the normal at the mode, that one widened, and the untilted spread.
_SHARES, _WIDENING = np.array([0.7, 0.15, 0.15]), 3.0
_BATCH, _MOST_BATCHES = 24, 400
#: Proposals stop once their weights total this many times the largest. The chain has then
#: forgotten its start, but for a chance of about exp(-12).
_ENOUGH = 12.0


class Drawn(NamedTuple):
    """`widening` multiplies a t law's scale matrix. `cells` are the leaves, or discrete codes."""

    latents: jax.Array
    widening: jax.Array | float = 1.0
    cells: jax.Array | None = None


def draw_tilted(factors: Factors | None, law: Law, key: jax.Array, rule: Rule = FINE) -> Drawn:
    key, last_key = jax.random.split(key)
    if isinstance(law, DiscreteLaw):
        assert factors is None or isinstance(factors, Table | Opaque)
        chain = law
        z = _draw_weighted(lambda z: log_total(chain, factors, chain.root @ z), len(law.root), key)
        effects = law.root @ z
        return Drawn(effects[:, 0], cells=draw_codes(law, factors, effects, last_key))
    if rule.irregular or isinstance(law, DensityLaw):
        transport = density_transport(factors, law)
        z = _draw_irregular(lambda z: transport(z)[1], law.width, rule.refinement, key)
        return Drawn(transport(z)[0][:, 0])
    widening: jax.Array | float = 1.0
    if isinstance(law, StudentLaw):
        widening, z = _draw_with_scale(factors, law, key)
        law = law.shape.widened(widening)
    elif factors is None:
        z = jax.random.normal(key, (len(law.mean), 1))
    else:
        tilt = _transport(factors, law)
        z = _draw_weighted(lambda z: tilt(z)[1], len(law.mean), key)
    latents = _transport(factors, law)(z)[0]
    leaves = None
    if isinstance(factors, Intervals) and law.leaves is not None:
        leaves = _draw_leaves(factors, law.leaves.means(latents), law.leaves.variances, last_key)
    return Drawn(latents[:, 0], widening, leaves)


def _transport(factors: Factors | None, law: GaussianLaw) -> Transport:
    if isinstance(factors, Intervals):
        return transport_for(factors, law)
    root = covariance_root(law.covariance) if len(law.mean) else law.covariance

    def transport(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        latents = law.mean[:, None] + root @ z
        if isinstance(factors, EventFactor):
            index = factors.offset + (factors.loadings[:, None] * latents).sum(0)
            return latents, log_binary(factors.link, index, factors.present, jnp.array(True))
        return latents, factors.log_value(latents) if isinstance(factors, Product) else 0 * z.sum(0)

    return transport


def _draw_with_scale(
    factors: Factors | None, law: StudentLaw, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    half, dimensions = law.df / 2, len(law.shape.mean)
    if factors is None:
        first, second = jax.random.split(key)
        return half / jax.random.gamma(first, half), jax.random.normal(second, (dimensions, 1))

    def log_density(point: jax.Array) -> jax.Array:
        log_precision, z = point[0] * jax.lax.rsqrt(half), point[1:, None]
        tilt = _transport(factors, law.shape.widened(jnp.exp(-log_precision)))(z)[1][0]
        return tilt - 0.5 * (z * z).sum() + half * (log_precision - jnp.expm1(log_precision))

    point = _draw_density(jax.vmap(log_density, -1), dimensions + 1, key)
    return jnp.exp(-point[0, 0] * jax.lax.rsqrt(half)), point[1:]


def _draw_leaves(
    factors: Intervals, means: jax.Array, variances: jax.Array, key: jax.Array
) -> jax.Array:
    (first, second), means, scales = jax.random.split(key), means[:, 0], jnp.sqrt(variances)
    chances = log_chances(factors, means[:, None], variances[:, None])[..., 0]
    chosen = jax.random.categorical(first, chances, axis=0), jnp.arange(len(means))
    upper = standardised(factors.upper[chosen], means, 1 / scales)
    lower = jnp.full_like(upper, -far())
    if factors.lower is not None:
        lower = standardised(factors.lower[chosen], means, 1 / scales)
    return means + scales * squeezed(jax.random.normal(second, means.shape), lower, upper)[0]


def _draw_weighted(log_weight: Function, dimensions: int, key: jax.Array) -> jax.Array:
    """From a standard normal law times a weight."""
    return _draw_density(lambda z: log_weight(z) - 0.5 * (z * z).sum(0), dimensions, key)


def _draw_irregular(
    log_density: Function, dimensions: int, refinement: int, key: jax.Array
) -> jax.Array:
    """In several dimensions, a draw about the modes that are found is followed by a Gibbs sweep,
    which reaches the combinations of modes that were not.
    """
    if dimensions == 1:
        return draw_subdivided(log_density, refinement, key)

    def redraw(point: jax.Array, turn: tuple) -> tuple[jax.Array, None]:
        axis, key = turn[0][:, None], turn[1]
        value = draw_subdivided(lambda u: log_density(jnp.where(axis, u, point)), 1, key)
        return jnp.where(axis, value, point), None

    keys = jax.random.split(key, dimensions + 1)
    start = _draw_about(find_modes(log_density, dimensions), log_density, keys[0])
    return jax.lax.scan(redraw, start, (np.eye(dimensions, dtype=bool), keys[1:]))[0]


def _draw_density(log_density: Function, dimensions: int, key: jax.Array) -> jax.Array:
    """(dimension, 1), from a density with one mode."""
    if not dimensions:
        return jnp.zeros((0, 1))
    mode, root = mode_and_root(log_density, dimensions)
    return _draw_about(Modes(mode[None], root[None], jnp.zeros(1)), log_density, key)


def _draw_about(modes: Modes, log_density: Function, key: jax.Array) -> jax.Array:
    """(dimension, 1), by independence Metropolis-Hastings from a mixture about the modes."""
    count, dimensions = modes.centres.shape
    log_shares, log_volumes = (
        jax.nn.log_softmax(modes.log_masses)[:, None],
        modes.log_volumes[:, None],
    )
    volumes = log_volumes, log_volumes + dimensions * np.log(_WIDENING), 0

    def propose(state: tuple) -> tuple:
        held, batches, largest, total = state
        first, second = jax.random.split(jax.random.fold_in(key, batches))
        z = jax.random.normal(first, (dimensions, _BATCH))
        choice, test = jax.random.uniform(second, (2, _BATCH), jnp.float32)
        chosen = jnp.zeros(1, int)
        if count > 1:
            chosen = jax.random.categorical(
                jax.random.fold_in(second, 1), modes.log_masses, shape=(_BATCH,)
            )
        near = (modes.roots[chosen] * z.T[:, None]).sum(2).T
        near *= jnp.where(choice < _SHARES[0], 1, _WIDENING)
        points = modes.centres[chosen].T + jnp.where(choice < 1 - _SHARES[2], near, z)
        whitened = modes.squared_distances(points)
        squares = (
            whitened,
            whitened / _WIDENING**2,
            ((points - modes.centres[..., None]) ** 2).sum(1),
        )
        proposal = sum(
            _SHARES[k] * jnp.exp(log_shares - 0.5 * squares[k] - volumes[k]).sum(0)
            for k in range(3)
        )
        weights = log_density(points) - jnp.log(proposal)
        weights = jnp.where(jnp.isfinite(weights), weights, -jnp.inf)
        held = jax.lax.scan(_accept, held, (points.T, weights, jnp.log(test)))[0]
        top = jnp.maximum(largest, weights.max())
        return held, batches + 1, top, total * jnp.exp(largest - top) + jnp.exp(weights - top).sum()

    def unfinished(state: tuple) -> jax.Array:
        return (state[3] < _ENOUGH) & (state[1] < _MOST_BATCHES)

    lowest = jnp.array(-jnp.inf)
    start = (jnp.full(dimensions, jnp.nan), lowest), jnp.array(0), lowest, jnp.zeros(())
    return jax.lax.while_loop(unfinished, propose, start)[0][0][:, None]


def _accept(held: tuple, offer: tuple) -> tuple[tuple, None]:
    point, weight, test = offer
    moves = weight > held[1] + test
    return (jnp.where(moves, point, held[0]), jnp.where(moves, weight, held[1])), None
