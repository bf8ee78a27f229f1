"""One-dimensional integrals by adaptive subdivision, for integrands with several modes or steps.

The whole line is mapped to (-1, 1) and cut into panels. Each is scanned at equally spaced points,
and the one with the largest error is split, at its step or kink if it has one, until none matters.
A Gauss-Legendre rule then takes each panel. As in `adaptive`, the nodes are placed with the
parameters held still.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.marginalization.adaptive import with_parameters_held
from selectlik.marginalization.laws import Function
from selectlik.numerics.special import impossible, log_sum_exp

#: Scanning points in a panel, and Gauss-Legendre nodes.
_POINTS, _NODES = 17, 8
#: s maps to _STRETCH * s / (1 - s^2), which leaves a Cauchy density smooth up to _END.
_STRETCH, _END = 4.0, 1 - 1e-10
#: As shares of the integral: a panel's tolerated error, and a mass that can be left out.
_LOG_TOLERANCE, _LOG_NEGLIGIBLE = np.log(1e-8), np.log(1e-14)
#: The error is estimated by differences of this order, which are tiny for a smooth integrand.
_DIFFERENCES = np.diff(np.eye(_POINTS), 12)
#: Each zoom divides a bracket by 8. That divides second differences by 64 where the function is
#: smooth, by at most 16 at a kink, and by 1 at a step.
_SMOOTH_RATIO, _NARROWEST = 24.0, 1e-13
#: A draw is uniform within one of this many parts of its panel.
_PARTS = 128


class _Panels(NamedTuple):
    """A panel of no width is a free slot."""

    lower: jax.Array
    upper: jax.Array
    log_mass: jax.Array
    log_error: jax.Array


def _first_count(refinement: int) -> int:
    return round(24 * 2.0 ** max(refinement, -1))


def _slot_count(refinement: int) -> int:
    return _first_count(refinement) + 32 * max(refinement, 1)


def node_count(refinement: int) -> int:
    return _NODES * _slot_count(refinement)


def log_subdivided_integral(log_integrand: Function, refinement: int) -> jax.Array:
    """Over the line, for an integrand of (1, node) that lies roughly within 0 plus or minus 3."""
    points, log_weights = subdivided_rule(log_integrand, refinement)
    total = log_sum_exp(log_integrand(points[None]) + log_weights)
    return jnp.where(total > impossible() / 2, total, -jnp.inf)


def subdivided_rule(log_integrand: Function, refinement: int) -> tuple[jax.Array, jax.Array]:
    """Points and log weights. The integrand is finite at every point, if it is anywhere."""
    function = _on_interval(log_integrand)
    panels, (nodes, weights) = _subdivide(function, refinement), _gauss_legendre()
    widths = (panels.upper - panels.lower)[:, None]
    places = (panels.lower[:, None] + widths * nodes).ravel()
    log_weights = jnp.log(widths * weights).ravel()
    # Far out, a user's density can have a NaN gradient, so the largest term's point stands in.
    terms = function(places) + log_weights
    matters = terms > terms.max() + 3 * _LOG_NEGLIGIBLE
    points, log_jacobians = _to_line(jnp.where(matters, places, places[terms.argmax()]))
    return points, jnp.where(matters, log_weights + log_jacobians, impossible())


def draw_subdivided(log_density: Function, refinement: int, key: jax.Array) -> jax.Array:
    """(1, 1), from an unnormalised density. NaN if it is 0 everywhere."""
    function, keys = _on_interval(log_density), jax.random.split(key, 3)
    panels, (nodes, weights) = _subdivide(function, refinement), _gauss_legendre()
    widths = panels.upper - panels.lower
    terms = function(panels.lower[:, None] + widths[:, None] * nodes) + np.log(weights)
    log_masses = log_sum_exp(terms.T) + jnp.log(widths)
    panel = jax.random.categorical(keys[0], log_masses)
    shares = (np.arange(_PARTS) + jax.random.uniform(keys[1], (_PARTS,))) / _PARTS
    places = panels.lower[panel] + widths[panel] * shares
    point = _to_line(places[jax.random.categorical(keys[2], function(places))])[0]
    return jnp.where(log_masses.max() > impossible() / 2, point, jnp.nan).reshape(1, 1)


def _gauss_legendre() -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) / 2, weights / 2


def _to_line(places: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Points, and the log of the map's derivative."""
    inverse = 1 / ((1 - places) * (1 + places))
    return _STRETCH * places * inverse, jnp.log(_STRETCH * (1 + places**2) * inverse**2)


def _on_interval(log_integrand: Function) -> Function:
    """Of an array of any shape. What is not finite is outside the support, or has overflowed."""
    held = jax.vmap(with_parameters_held(log_integrand, 1))

    def function(places: jax.Array) -> jax.Array:
        points, log_jacobians = _to_line(places)
        values = held(points.reshape(-1, 1)).reshape(places.shape) + log_jacobians
        return jnp.where((values > impossible()) & (values < jnp.inf), values, impossible())

    return function


def _subdivide(function: Function, refinement: int) -> _Panels:
    count, slots = _first_count(refinement), _slot_count(refinement)
    edges = np.linspace(-_END, _END, count + 1)
    # No two refinements share an edge, so a comparison of them shares no scanning point.
    edges[1:-1] += (np.sqrt(2) * (refinement + 4) % 1 - 0.5) / count
    first = _scanned(function, jnp.asarray(edges[:-1]), jnp.asarray(edges[1:]))
    free = _Panels(*(jnp.full(slots - count, value) for value in (0.0, 0.0, -np.inf, -np.inf)))

    def choose(panels: _Panels) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The panel to split, the slot for its second part, and whether to go on."""
        total = log_sum_exp(panels.log_mass)
        # A panel with much of the mass is split though it looks smooth: it could hide a window.
        heavy = panels.log_mass > total + np.log(min(8 / count, 0.9))
        errors = jnp.where(heavy, jnp.maximum(panels.log_mass, panels.log_error), panels.log_error)
        bounds = jnp.maximum(panels.log_mass, panels.log_error)
        needed = (errors.max() > total + _LOG_TOLERANCE) & (total > impossible() / 2)
        return errors.argmax(), bounds.argmin(), needed & (bounds.min() < total + _LOG_NEGLIGIBLE)

    def split(state: tuple) -> tuple:
        panels, (worst, spare, _), splits = state
        lower, upper = panels.lower[worst], panels.upper[worst]
        before, after = _breakpoint(function, lower, upper)
        parts = _scanned(function, jnp.stack([lower, after]), jnp.stack([before, upper]))
        places = np.arange(slots)
        panels = jax.tree.map(
            lambda old, new: jnp.where(
                places == worst, new[0], jnp.where(places == spare, new[1], old)
            ),
            panels,
            parts,
        )
        return panels, choose(panels), splits + 1

    panels = jax.tree.map(jnp.append, first, free)
    start = panels, choose(panels), 0
    return jax.lax.while_loop(lambda state: state[1][2] & (state[2] < 4 * slots), split, start)[0]


def _scanned(function: Function, lower: jax.Array, upper: jax.Array) -> _Panels:
    spacing = (upper - lower) / (_POINTS - 1)
    logs = function(lower[:, None] + spacing[:, None] * np.arange(_POINTS))
    top = logs.max(1)
    values = jnp.exp(logs - top[:, None])
    mass = values.sum(1) - (values[:, 0] + values[:, -1]) / 2
    error = top + jnp.log(jnp.abs(values @ _DIFFERENCES).max(1))
    error = jnp.maximum(error, _hidden_peak(logs))
    return _Panels(lower, upper, top + jnp.log(mass * spacing), error + jnp.log(spacing))


def _hidden_peak(logs: jax.Array) -> jax.Array:
    """How high a mode between two scanning points could be, if that is well above both.

    Its tails show on the log scale however narrow it is, and lines through them bound it.
    """
    left, right = logs[:, :-1], logs[:, 1:]
    rises, unknown = right - left, jnp.full_like(left[:, :1], jnp.inf)
    from_left = left + jnp.maximum(jnp.hstack([unknown, rises[:, :-1]]), 0)
    from_right = right + jnp.maximum(jnp.hstack([-rises[:, 1:], unknown]), 0)
    bounds = jnp.minimum(from_left, from_right)
    between = jnp.where(bounds > jnp.maximum(left, right) + 1, bounds, -jnp.inf)
    # Where the tails have underflowed, one point may be all that shows.
    prominence = jnp.minimum(rises[:, :-1], -rises[:, 1:])
    alone = jnp.where(prominence > 1, logs[:, 1:-1] + prominence, -jnp.inf)
    return jnp.maximum(between.max(1), alone.max(1))


def _breakpoint(
    function: Function, lower: jax.Array, upper: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Where a panel's first part ends and its second begins: just either side of a step or kink."""

    def zoom(state: tuple) -> tuple:
        start, width, bend, zooms, _ = state
        spacing = width / (_POINTS - 1)
        bends = jnp.abs(jnp.diff(function(start + spacing * np.arange(_POINTS)), 2))
        rough = bends.max() * _SMOOTH_RATIO > bend
        return start + spacing * bends.argmax(), 2 * spacing, bends.max(), zooms + 1, rough

    whole = upper - lower
    start, width, _, zooms, rough = jax.lax.while_loop(
        lambda state: state[4] & (state[1] > _NARROWEST),
        zoom,
        (lower, whole, jnp.array(-1.0), 0, jnp.array(True)),
    )
    place = jnp.where(zooms > 2, start + width / 2, lower + whole / 2)
    # A singularity at an end is approached geometrically.
    at_end = jnp.minimum(place - lower, upper - place) < 2 * width
    place = jnp.where(at_end, jnp.clip(place, lower + whole / 8, upper - whole / 8), place)
    margin = jnp.where(rough & ~at_end, width, 0)
    return place - margin, place + margin
