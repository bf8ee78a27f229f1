"""Items dealt into fixed-size blocks, in shapes that few data sets tell apart."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from selectlik.numerics.pytrees import Array, pytree, static

DEVICE_AXIS = "participants"
#: Spare blocks cost memory but no time, so small data sets all share one capacity.
_SMALLEST_CAPACITY = 32


class Kernel(Protocol):
    """A pytree that maps parameters and one item to a scalar."""

    def __call__(self, theta: jax.Array, item: Any) -> jax.Array: ...


@pytree
class Blocks:
    """Every leaf of `items` is (device, block, ..., item). Padding repeats a real item."""

    items: Any
    present: Array
    filled: Array
    mesh: Mesh | None = static()

    @property
    def capacity(self) -> int:
        return self.present.shape[1]

    @property
    def size(self) -> int:
        return self.present.shape[2]


def bucket(count: int) -> int:
    """`count` rounded up to one of four values per doubling."""
    step = 1 << max(0, (count - 1).bit_length() - 3)
    return -(-count // step) * step


def power_of_two_below(limit: float) -> int:
    return 1 << max(0, int(limit).bit_length() - 1)


def pack(items: Any, block_size: int, *, spread: bool, capacity: int | None = None) -> Blocks:
    """Deal host arrays, whose last axis counts items, onto one device or, if `spread`, all.

    Passing the `capacity` of other blocks lets these reuse the programs compiled for those.
    """
    count = jax.tree.leaves(items)[0].shape[-1]
    devices = jax.local_devices() if spread else jax.local_devices()[:1]
    needed = -(-count // block_size)
    capacity = capacity or bucket(max(_SMALLEST_CAPACITY, -(-needed // len(devices))))
    order = np.arange(capacity * len(devices) * block_size).reshape(capacity, len(devices), -1)
    order = order.swapaxes(0, 1)
    present = order < count
    order = np.where(present, order, 0)

    def deal(leaf: np.ndarray) -> np.ndarray:
        return np.moveaxis(np.moveaxis(leaf, -1, 0)[order], 2, -1)

    mesh = Mesh(np.array(devices), (DEVICE_AXIS,)) if len(devices) > 1 else None
    placement = mesh and NamedSharding(mesh, PartitionSpec(DEVICE_AXIS))
    arrays = (jax.tree.map(deal, items), present, present.any(2).sum(1))
    return Blocks(*jax.device_put(arrays, placement), mesh)


def on_each_device(function: Any, shared: Any, blocks: Blocks) -> Any:
    """function(shared, items, present, filled) on each device's blocks, stacked by device."""

    def local(shared: Any, *own: Any) -> Any:
        result = function(shared, *jax.tree.map(lambda leaf: leaf[0], own))
        return jax.tree.map(lambda leaf: leaf[None], result)

    if blocks.mesh is not None:
        dealt = PartitionSpec(DEVICE_AXIS)
        # Unchecked, a gradient taken inside stays local, and the caller adds devices up once.
        local = jax.shard_map(
            local,
            mesh=blocks.mesh,
            in_specs=(PartitionSpec(), dealt, dealt, dealt),
            out_specs=dealt,
            check_vma=False,
        )
    return local(shared, blocks.items, blocks.present, blocks.filled)


def over_block(kernel: Kernel, theta: jax.Array, block: Any) -> jax.Array:
    return jax.vmap(kernel, in_axes=(None, -1))(theta, block)


def map_items(kernel: Kernel, theta: jax.Array, blocks: Blocks, count: int) -> jax.Array:
    """The kernel's value for each of the `count` items, in the order in which they were packed."""
    used = -(-count // (blocks.size * len(blocks.present)))

    def on_device(shared: tuple[Kernel, jax.Array], items: Any, *_: jax.Array) -> jax.Array:
        # Recomputing a block keeps reverse mode from storing every block's intermediates.
        @jax.checkpoint
        def one_block(position: jax.Array) -> jax.Array:
            return over_block(*shared, jax.tree.map(lambda leaf: leaf[position], items))

        return jax.lax.map(one_block, jnp.arange(used))

    return on_each_device(on_device, (kernel, theta), blocks).swapaxes(0, 1).ravel()[:count]
