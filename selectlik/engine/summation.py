"""A sum over blocks whose derivatives are accumulated block by block too.

Each derivative rule asks the loop for one more order and contracts the result with the tangent.
Autodiff therefore never runs through the loop, and any transformation keeps bounded memory.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from selectlik.engine.blocks import Blocks, Kernel, on_each_device
from selectlik.errors import SelectlikError
from selectlik.numerics.linalg import weighted_sum
from selectlik.numerics.precision import working_in
from selectlik.numerics.pytrees import pytree, static

#: Second derivatives are taken along at most this many directions at once, to bound memory.
_DIRECTIONS_AT_ONCE = 64
#: A gradient has one direction, so an accelerator holds this many times as many blocks for it.
_MORE_FOR_A_GRADIENT = _DIRECTIONS_AT_ONCE // 2

Derivatives = tuple[jax.Array, ...]


@pytree
class Part:
    """The sum of a kernel over items. The kernel sees the parameters from `first` to `last`."""

    kernel: Kernel
    blocks: Blocks
    first: int = static()
    last: int = static()


@pytree
class Total:
    """A sum of parts, as a differentiable function of one flat parameter vector."""

    parts: tuple[Part, ...]

    def __call__(self, theta: jax.Array) -> jax.Array:
        return _differentiable(0, self, theta)[0]

    def derivatives(
        self, theta: jax.Array, order: int, directions: jax.Array | None = None
    ) -> Derivatives:
        """The value and every derivative up to `order`, in one pass over the data.

        Axes after a derivative's first count along the columns of `directions`, which must not
        mix a part's parameters with others. Well-scaled directions keep digits that the Hessian
        in raw coordinates loses.
        """
        directions = jnp.eye(len(theta)) if directions is None else directions
        totals = [jnp.zeros((len(theta),) * k) for k in range(order + 1)]
        for part in self.parts:
            span = slice(part.first, part.last)
            shared = (part.kernel, theta[span], directions[span, span])
            sums = on_each_device(functools.partial(_accumulate, order), shared, part.blocks)
            totals = [totals[k].at[(span,) * k].add(sums[k].sum(0)) for k in range(order + 1)]
        return tuple(totals)


def _accumulate(order: int, shared: tuple, blocks: Blocks) -> Derivatives:
    """A block is worked in the precision of its data, and added in that of the parameters."""
    kernel, dtype = shared[0], blocks.weights.dtype
    theta, directions = (each.astype(dtype) for each in shared[1:])

    count = blocks.filled[0]

    def of_block(theta: jax.Array, block: Any, weights: jax.Array) -> jax.Array:
        return weighted_sum(weights, blocks.evaluate(kernel, theta, block))

    def of_turn(theta: jax.Array, *own: Any) -> jax.Array:
        if not blocks.at_once:
            return of_block(theta, *own)
        return jax.vmap(of_block, (None, 0, 0))(theta, *own).sum()

    if blocks.at_once:
        blocks = blocks.in_turns(blocks.at_once * (_MORE_FOR_A_GRADIENT if order < 2 else 1))
        count = len(blocks.weights)

    def add_turn(position: jax.Array, sums: Derivatives) -> Derivatives:
        own = blocks.at(jnp.asarray(position, np.int32))
        with working_in(dtype):
            terms = _differentiate(lambda at: of_turn(at, *own), order, directions)(theta)
        return tuple(map(jnp.add, sums, terms, strict=True))

    zeros = tuple(jnp.zeros((len(theta),) * k) for k in range(order + 1))
    return jax.lax.fori_loop(0, count, add_turn, zeros)


def _differentiate(
    value: Callable[[jax.Array], jax.Array], order: int, directions: jax.Array
) -> Callable[[jax.Array], Derivatives]:
    if order == 0:
        return lambda theta: (value(theta),)
    if order == 1:
        return jax.value_and_grad(value)
    lower = _differentiate(value, order - 1, directions)

    def derivatives(theta: jax.Array) -> Derivatives:
        def along(direction: jax.Array) -> tuple[Derivatives, jax.Array]:
            results, changes = jax.jvp(lower, (theta,), (direction,))
            return results, changes[-1]

        batch = jax.vmap(along, out_axes=(None, 0))
        count = len(directions)
        if count <= _DIRECTIONS_AT_ONCE:
            results, highest = batch(directions.T)
            return *results, jnp.moveaxis(highest, 0, -1)
        passes = -(-count // _DIRECTIONS_AT_ONCE)
        padded = jnp.pad(directions.T, ((0, -count % passes), (0, 0)))
        results, highest = jax.lax.map(batch, padded.reshape(passes, -1, count))
        highest = highest.reshape(-1, *highest.shape[2:])[:count]
        return *(result[0] for result in results), jnp.moveaxis(highest, 0, -1)

    return derivatives


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(order: int, total: Total, theta: jax.Array) -> Derivatives:
    # Parameter vectors take turns: batching them inside a block would overflow the cache.
    in_turn = jax.custom_batching.sequential_vmap(lambda total, at: total.derivatives(at, order))
    return in_turn(total, theta)


@functools.partial(_differentiable.defjvp, symbolic_zeros=True)
def _differentiable_jvp(order: int, primals: tuple, tangents: tuple) -> tuple:
    if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents[0])):
        raise SelectlikError(
            "The summed likelihood is differentiable in its parameters, not in its data. "
            "Differentiate the sum of `contributions` instead."
        )
    results = _differentiable(order + 1, *primals)
    return results[:-1], tuple(result @ tangents[1] for result in results[1:])
