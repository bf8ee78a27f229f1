"""Items dealt into fixed-size blocks, in shapes that few data sets tell apart."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from selectlik.engine.machine import machine
from selectlik.engine.programs import jit
from selectlik.numerics.pytrees import Array, pytree, static

DEVICE_AXIS = "participants"
#: On a CPU, spare blocks cost memory but no time, so small data sets all share one capacity.
_SMALLEST_CAPACITY = 32


class Kernel(Protocol):
    """A pytree that maps parameters and one item to a scalar or, if it `takes_blocks`, a block to
    a vector.
    """

    def __call__(self, theta: jax.Array, item: Any, /) -> jax.Array: ...


@pytree
class Blocks:
    """Leaves are (block, ..., item), each device's blocks in turn. Padding repeats a real item.

    A block of one item has no item axis: XLA would copy all the data to move an axis of length 1.
    """

    items: Any
    #: Each item's multiplier in a sum, and 0 for padding.
    weights: Array
    filled: Array
    mesh: Mesh | None = static()
    #: On an accelerator, how many blocks a Hessian takes at a time. On a CPU it is 0.
    at_once: int = static(default=0)
    #: If the leaves stay on the host, how many blocks go to each device at a time.
    slab: int = static(default=0)

    @property
    def capacity(self) -> int:
        """Blocks on each device, of which the first `filled` hold real items."""
        return len(self.weights) // len(self.filled)

    @property
    def size(self) -> int:
        return self.weights.shape[-1]

    def placed(self) -> Blocks:
        sharding = self.mesh and NamedSharding(self.mesh, PartitionSpec(DEVICE_AXIS))
        return jax.device_put(replace(self, slab=0), sharding)

    def slabs(self) -> Iterator[Blocks]:
        """On the devices, in the order of the items."""
        if not self.slab:
            yield self
            return

        def cut(leaf: Array, first: int) -> Array:
            own = leaf.reshape(len(self.filled), self.capacity, *leaf.shape[1:])
            return np.concatenate(own[:, first : first + self.slab])

        for first in range(0, self.filled.max(), self.slab):
            whole = self.items, self.weights
            items, weights = jax.tree.map(lambda leaf, first=first: cut(leaf, first), whole)
            filled = np.clip(self.filled - first, 0, self.slab)
            yield replace(self, items=items, weights=weights, filled=filled).placed()

    def in_turns(self, most: int) -> Blocks:
        """With leaves of (turn, block, ...), in as few equal turns as hold `most` blocks each."""
        capacity = len(self.weights)
        width = next(k for k in range(min(most, capacity), 0, -1) if not capacity % k)
        items, weights = jax.tree.map(
            lambda leaf: leaf.reshape(capacity // width, width, *leaf.shape[1:]),
            (self.items, self.weights),
        )
        return replace(self, items=items, weights=weights)

    def at(self, position: jax.Array) -> tuple[Any, jax.Array]:
        """One block's items and weights."""
        return jax.tree.map(lambda leaf: leaf[position], (self.items, self.weights))

    def evaluate(self, kernel: Callable[[Any, Any], Any], theta: Any, block: Any) -> Any:
        """The kernel's value for each item of one block, along the first axis."""
        if self.size == 1:
            return jax.tree.map(lambda leaf: leaf[None], kernel(theta, block))
        if getattr(kernel, "takes_blocks", False):
            return kernel(theta, block)
        return jax.vmap(kernel, in_axes=(None, -1))(theta, block)


def bucket(count: int) -> int:
    """`count` rounded up to one of four values per doubling."""
    step = 1 << max(0, (count - 1).bit_length() - 3)
    return -(-count // step) * step


def power_of_two_below(limit: float) -> int:
    return 1 << max(0, int(limit).bit_length() - 1)


def staggered(limit: float, count: int) -> int:
    """A block size near `limit`. On a CPU it is a cache line past a power of two, or the arrays of
    a fused loop would all fall on the same few cache sets.
    """
    size = power_of_two_below(limit)
    return min(size, bucket(count)) if machine().accelerator else size + 8 * (size >= 256)


def pack(
    items: Any,
    block_size: int,
    *,
    spread: bool,
    weights: np.ndarray | None = None,
    capacity: int | None = None,
    chunks: bool = False,
) -> Blocks:
    """Deal host arrays, whose last axis counts items, onto one device or, if `spread`, all.

    Passing the `capacity` of other blocks lets these reuse the programs compiled for those. What
    does not fit on the devices stays on the host. Items that are `chunks` of many participants
    stay whole on an accelerator, whose threads read neighbouring addresses.
    """
    count, chosen = jax.tree.leaves(items)[0].shape[-1], machine()
    at_once = int(chosen.accelerator)
    if chunks and chosen.accelerator:
        at_once, block_size = min(block_size, bucket(count)), 1
    devices = chosen.devices if spread else chosen.devices[:1]
    needed = -(-count // (block_size * len(devices)))
    if capacity is None or capacity < needed:
        capacity = bucket(max(1 if chosen.accelerator else _SMALLEST_CAPACITY, needed))
    capacity += -capacity % max(at_once, 1)
    item_bytes = 8 + sum(leaf[..., :1].nbytes for leaf in jax.tree.leaves(items))
    slabs = chosen.slab_count(item_bytes * block_size * capacity) if capacity > 1 else 0
    slab = -(-capacity // slabs) if slabs else 0
    slab += -slab % max(at_once, 1)
    capacity += -capacity % slab if slab else 0
    turns = np.arange(capacity * len(devices) * block_size).reshape(capacity, len(devices), -1)
    order = turns.swapaxes(0, 1).reshape(-1, block_size)
    present = order < count
    order = np.where(present, order, 0)

    def deal(leaf: np.ndarray) -> np.ndarray:
        dealt = np.moveaxis(leaf, -1, 0)[order]
        return dealt[:, 0] if block_size == 1 else np.moveaxis(dealt, 1, -1)

    mesh = Mesh(np.array(devices), (DEVICE_AXIS,)) if len(devices) > 1 else None
    filled = present[:, 0].reshape(len(devices), -1).sum(1)
    shares = present * (1.0 if weights is None else weights[..., order].astype(float))
    blocks = Blocks(jax.tree.map(deal, items), shares, filled, mesh, at_once, slab)
    return blocks if slab else blocks.placed()


def on_each_device(function: Callable[[Any, Blocks], Any], shared: Any, blocks: Blocks) -> Any:
    """function(shared, a device's own blocks), stacked by device."""

    def local(shared: Any, own: Blocks) -> Any:
        return jax.tree.map(lambda leaf: leaf[None], function(shared, own))

    if blocks.mesh is None:
        return local(shared, blocks)
    dealt = PartitionSpec(DEVICE_AXIS)
    # Unchecked, a gradient taken inside stays local, and the caller adds the devices up once.
    return jax.shard_map(
        local, mesh=blocks.mesh, in_specs=(PartitionSpec(), dealt), out_specs=dealt, check_vma=False
    )(shared, blocks)


def map_items(kernel: Callable[[Any, Any], Any], theta: Any, blocks: Blocks, count: int) -> Any:
    """Each of the `count` items' weight and value, in the order in which they were packed."""
    used = -(-count // (blocks.size * len(blocks.filled)))

    def on_device(shared: tuple[Any, Any], own: Blocks) -> Any:
        # Recomputing a block keeps reverse mode from storing every block's intermediates.
        @jax.checkpoint
        def one_block(position: jax.Array) -> tuple[jax.Array, Any]:
            block, weights = own.at(position)
            return weights, own.evaluate(*shared, block)

        return jax.lax.map(one_block, jnp.arange(used))

    def in_order(leaf: jax.Array) -> jax.Array:
        return leaf.swapaxes(0, 1).reshape(math.prod(leaf.shape[:3]), *leaf.shape[3:])[:count]

    return jax.tree.map(in_order, on_each_device(on_device, (kernel, theta), blocks))


_mapped = jit(map_items, static_argnums=3)


def mapped(
    kernel: Callable[[Any, Any], Any], theta: Any, blocks: Blocks, count: int
) -> list[np.ndarray]:
    """`map_items`, from the host."""
    turn = blocks.size * len(blocks.filled)
    # Whole blocks are asked for, so that another count does not mean another program.
    each = turn * (blocks.slab or min(bucket(-(-count // turn)), blocks.capacity))
    results = [jax.device_get(_mapped(kernel, theta, own, each)) for own in blocks.slabs()]
    return [np.concatenate(own)[:count] for own in zip(*results, strict=True)]


@pytree
class Scores:
    """A kernel's gradient for each item."""

    kernel: Kernel

    @property
    def takes_blocks(self) -> bool:
        return getattr(self.kernel, "takes_blocks", False)

    def __call__(self, theta: jax.Array, item: Any) -> jax.Array:
        return (jax.jacfwd if self.takes_blocks else jax.grad)(self.kernel)(theta, item)
