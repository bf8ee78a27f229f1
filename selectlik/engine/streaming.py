"""A sum that no one program can hold: its terms are on the host, in pieces, or in other processes.

The host adds up the same compiled sums that a fit in memory runs.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from selectlik.engine.compilation import compile_ahead
from selectlik.engine.hosts import summed
from selectlik.engine.programs import jit
from selectlik.engine.summation import Part, Total
from selectlik.numerics.pytrees import pytree, static


@jit(static_argnums=2)
def compiled_derivatives(
    total: Total, theta: jax.Array, order: int, directions: jax.Array | None
) -> tuple:
    return total.derivatives(theta, order, directions)


@pytree
class Streamed:
    """If `across_hosts`, the other processes' parts are added to these."""

    parts: tuple[Part, ...]
    across_hosts: bool = static()

    def __call__(self, theta: jax.Array) -> jax.Array:
        """It has a first derivative, outside `jit` only."""
        return _differentiable(self, theta)

    def _turns(self) -> Iterator[Total]:
        for part in self.parts:
            for slab in part.blocks.slabs():
                yield Total((replace(part, blocks=slab),))

    def sums(self, theta: np.ndarray, order: int, directions: np.ndarray | None) -> tuple:
        totals = [np.zeros((len(theta),) * k) for k in range(order + 1)]
        running: Any = [0] * len(totals)
        # A slab is sent while the one before it is summed, so two are on the device at once.
        for turn in self._turns():
            finished, running = running, compiled_derivatives(turn, theta, order, directions)
            totals = [a + np.asarray(b) for a, b in zip(totals, finished, strict=True)]
        totals = [a + np.asarray(b) for a, b in zip(totals, running, strict=True)]
        return summed(totals, theta) if self.across_hosts else tuple(totals)


Sum = Total | Streamed


def sum_of(parts: tuple[Part, ...]) -> Sum:
    return Streamed(parts, False) if any(each.blocks.slab for each in parts) else Total(parts)


def evaluate(
    total: Sum, theta: np.ndarray, order: int, directions: np.ndarray | None = None
) -> tuple[np.ndarray, ...]:
    """`Total.derivatives`, from the host."""
    if isinstance(total, Streamed):
        return total.sums(np.asarray(theta), order, directions)
    return tuple(map(np.asarray, compiled_derivatives(total, theta, order, directions)))


def compile_sum_ahead(total: Sum, theta: np.ndarray, order: int, directions: Any = None) -> None:
    """The programs that `evaluate` runs on these arguments."""
    turns = [total]
    if isinstance(total, Streamed):
        turns = [Total((replace(each, blocks=next(each.blocks.slabs())),)) for each in total.parts]
    for turn in turns:
        compile_ahead(compiled_derivatives, turn, theta, order, directions)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(total: Streamed, theta: Any) -> Any:
    return _value_and_gradient(total, theta)[0]


def _value_and_gradient(total: Streamed, theta: Any) -> tuple:
    return tuple(map(jax.numpy.asarray, evaluate(total, theta, 1)))


_differentiable.defvjp(_value_and_gradient, lambda _, gradient, weight: (weight * gradient,))
