"""float64, or float32 on request, without touching JAX's global state."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from selectlik.errors import SelectlikError
from selectlik.numerics.warning_filters import keeping_filters


def in_float64[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Enable float64 in the calling thread for the duration of a call that returns no JAX array."""

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.enable_x64(True), keeping_filters():
            return function(*args, **kwargs)

    return wrapped


def require_float64() -> None:
    if not jax.enable_x64.value:
        raise SelectlikError(
            "The likelihood needs float64, and JAX has it switched off. Call "
            "jax.config.update('jax_enable_x64', True) first, or put `with jax.enable_x64(True):` "
            "around every jit, grad and call."
        )


@contextlib.contextmanager
def working_in(dtype: Any) -> Iterator[None]:
    """For tracing a kernel. Left alone, a GPU multiplies float32 with only ten bits."""
    if dtype == np.float64:
        yield
        return
    with jax.enable_x64(False), jax.default_matmul_precision("highest"):
        yield


def in_float32[Tree](tree: Tree) -> Tree:
    narrower = {np.dtype(np.float64): np.float32, np.dtype(np.int64): np.int32}
    with jax.enable_x64(True):
        return jax.tree.map(lambda leaf: leaf.astype(narrower.get(leaf.dtype, leaf.dtype)), tree)


def by_precision(float64: float, float32: float) -> float:
    """A constant for the precision that is being traced."""
    return float64 if jax.enable_x64.value else float32


def as_constant(array: np.ndarray) -> np.ndarray:
    """For an array that outlives a trace. JAX remembers the precision in which it first saw one."""
    return array.copy()
