"""A function of one item, applied to host arrays a chunk at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from selectlik.engine.blocks import bucket
from selectlik.engine.programs import jit


@jit(static_argnums=0)
def _mapped(function: Callable[..., Any], shared: tuple, items: Any) -> Any:
    return jax.vmap(lambda item: function(*shared, item), in_axes=-1)(items)


def _chunks(function: Callable[..., Any], shared: tuple, items: Any, size: int) -> Iterator[Any]:
    count = jax.tree.leaves(items)[0].shape[-1]
    size, shared = min(size, bucket(max(count, 64))), jax.device_put(shared)
    for first in range(0, count, size):
        places = np.arange(first, first + size)
        own = jax.tree.map(lambda leaf, at=places: leaf.take(at, -1, mode="clip"), items)
        results = _mapped(function, shared, own)
        yield jax.tree.map(lambda leaf, real=count - first: np.asarray(leaf)[:real], results)


def in_chunks(function: Callable[..., Any], shared: tuple, items: Any, size: int = 2048) -> Any:
    """function(*shared, item) for items along the last axis, with results along the first."""
    chunks = _chunks(function, shared, items, size)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *chunks)


def sum_in_chunks(
    function: Callable[..., Any], shared: tuple, items: Any, size: int = 2048
) -> np.ndarray:
    return np.sum([chunk.sum(0) for chunk in _chunks(function, shared, items, size)], axis=0)
