"""What a fit and a posterior have in common: a centre, draws, and the variation of a sum."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from selectlik.engine.chunks import sum_in_chunks
from selectlik.errors import SelectlikError
from selectlik.inference import Fit, Posterior
from selectlik.inference.surface import Chart, Surface
from selectlik.model.totals import Totals

Source = Fit | Posterior

#: Evaluations of a participant's mean that an estimand may spend, and the fewest draws it uses.
_EVALUATIONS, _FEWEST_DRAWS = 20_000_000, 400
_MOST_ATTEMPTS = 50


def require_source(source: Any, in_pieces: bool = False) -> None:
    """Only an analysis that goes through the pieces may take a cohort that was read so."""
    if not isinstance(source, Source):
        raise SelectlikError(
            f"The first argument is a fit or a posterior, not a {type(source).__name__}."
        )
    if not in_pieces:
        source.bound.require_whole("This analysis")


def all_draws(posterior: Posterior) -> np.ndarray:
    return posterior.thetas.reshape(-1, posterior.thetas.shape[-1])


def centre_of(source: Source) -> np.ndarray:
    return source.theta if isinstance(source, Fit) else all_draws(source).mean(0)


def spaced_draws(posterior: Posterior, count: int, offset: float = 0.5) -> np.ndarray:
    """Evenly through the chains, so that they are nearly independent."""
    draws = all_draws(posterior)
    return draws[((np.arange(count) + offset) * len(draws) / count).astype(int)]


def affordable_draws(posterior: Posterior, size: int) -> np.ndarray:
    """For a mean over the cohort, of which `size` participants are cheap to take at once."""
    count = (posterior.bound.pieces or posterior.bound).count
    affordable = max(_FEWEST_DRAWS, _EVALUATIONS * size // 2048 // count)
    return spaced_draws(posterior, min(len(all_draws(posterior)), affordable))


def parameter_draws(source: Source, count: int, seed: int) -> np.ndarray:
    """From the posterior, or from the normal law of a fit's estimates."""
    rng = np.random.default_rng(seed)
    if isinstance(source, Posterior):
        return spaced_draws(source, count, rng.uniform())
    errors = source.uncertainty
    root = errors.directions @ (errors.root if errors.joint_root is None else errors.joint_root)
    if not np.isfinite(root).all():
        raise SelectlikError("This fit is not at a maximum, so its parameters cannot be drawn.")
    if not root.any():
        return np.tile(source.theta, (count, 1))
    size, totals = len(source.theta), Totals.of(source.bound, source.refinement)
    surface = Surface(totals.cohort, 1, Chart.of(source.theta, np.ones(size, bool), []), 0)
    exact = source.bound.design is None and not source.priors
    draws = []
    for _ in range(_MOST_ATTEMPTS * count):
        z = rng.normal(size=root.shape[1])
        # Near a boundary the normal law reaches values that the likelihood rules out.
        fall = source.llf - surface.probe(theta := source.theta + root @ z).value
        if fall < (z @ z + 5 if exact else np.inf):
            draws.append(theta)
        if len(draws) == count:
            return np.array(draws)
    raise SelectlikError("This likelihood is too far from normal to draw from. Use sl.sample.")


def _slopes(function: Callable, kernel: Any, theta: jax.Array, item: Any) -> jax.Array:
    few_results = 2 * jax.eval_shape(function, kernel, theta, item).size < len(theta)
    jacobian: Callable = jax.jacrev if few_results else jax.jacfwd
    return jacobian(function, 1)(kernel, theta, item)


def _at_draws(function: Callable, kernel: Any, thetas: jax.Array, item: Any) -> jax.Array:
    values = jax.lax.map(lambda theta: function(kernel, theta, item), thetas, batch_size=50)
    return jax.numpy.moveaxis(values, 0, -1)


@functools.cache
def _applied(outer: Callable, function: Callable) -> Callable:
    """The same object each time, so that its compiled program is found again."""
    return functools.partial(outer, function)


def variation(
    source: Source, function: Callable, kernel: Any, items: Any, first: int, size: int
) -> np.ndarray:
    """Of the sum over items of function(kernel, theta[:first], item), along a last axis: its
    gradient under a fit, and its draws under a posterior. `size` items are cheap to take at once.
    """
    if isinstance(source, Fit):
        return sum_in_chunks(
            _applied(_slopes, function), (kernel, source.theta[:first]), items, size
        )
    thetas = affordable_draws(source, size)[:, :first]
    return sum_in_chunks(_applied(_at_draws, function), (kernel, thetas), items, max(size // 64, 2))
