"""float64 without touching JAX's global state."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

from selectlik.errors import SelectlikError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def in_float64(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Enable float64 in the calling thread for the duration of a call that returns no JAX array."""

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapped


def require_float64() -> None:
    if not jax.enable_x64.value:
        raise SelectlikError(
            "The likelihood needs float64, and JAX has it switched off. Call "
            "jax.config.update('jax_enable_x64', True) first, or put `with jax.enable_x64(True):` "
            "around every jit, grad and call."
        )
