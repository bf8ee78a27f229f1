"""The devices that a computation may use, and how work is cut up to suit them."""

import contextlib
import contextvars
import functools
import math
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

from selectlik.errors import SelectlikError, is_number, unknown

#: Numbers that a block's kernel works on at once, chosen so that they stay in the CPU's cache.
CPU_BUDGET = 1 << 16
#: On an accelerator, enough to fill it. A Hessian needs about this many bytes for each of them.
_ACCELERATOR_BUDGET, _BYTES_A_NUMBER = 1 << 22, 10_000
#: The shares of a device's memory for data that stay there, and for each slab that streams through.
_RESIDENT_SHARE, _SLAB_SHARE = 0.5, 0.1
_DEVICES, _PRECISIONS = ("cpu", "gpu"), ("float64", "float32")


@dataclass(frozen=True)
class Machine:
    """An `accelerator` takes many wide blocks at a time, in a loop of fixed length: XLA reads the
    condition of any other loop back to the host at each turn. `memory` is each device's, in bytes.
    """

    devices: tuple[Any, ...]
    accelerator: bool
    memory: float
    precision: str = "float64"

    @classmethod
    def of(cls, platform: str | None) -> Machine:
        try:
            devices = tuple(jax.local_devices(backend=platform))
        except RuntimeError as error:
            raise SelectlikError(
                f"device={platform!r} was asked for, but JAX finds none here. A GPU needs its "
                f"driver and selectlik's cuda extra. JAX says: {error}"
            ) from None
        memory = (devices[0].memory_stats() or {}).get("bytes_limit", math.inf)
        return cls(devices, devices[0].platform != "cpu", memory)

    @property
    def budget(self) -> float:
        if not self.accelerator:
            return CPU_BUDGET
        return max(min(_ACCELERATOR_BUDGET, self.memory / _BYTES_A_NUMBER), CPU_BUDGET)

    def block_size(self, width: float, most_on_a_cpu: float) -> float:
        """For items that each work on `width` numbers at once."""
        return min(self.budget / width, math.inf if self.accelerator else most_on_a_cpu)

    def slab_count(self, size: float) -> int:
        """How many turns that many bytes take on each device, or 0 if they can stay there."""
        if math.isinf(self.memory):
            return 0
        held = sum(each.nbytes for each in jax.live_arrays(self.devices[0].platform))
        stays = held / len(self.devices) + size <= _RESIDENT_SHARE * self.memory
        return 0 if stays else math.ceil(size / (_SLAB_SHARE * self.memory))


_chosen: contextvars.ContextVar[Machine | None] = contextvars.ContextVar("machine", default=None)


_thread_pools, _thread_pools_lock = functools.cache(ThreadpoolController), threading.Lock()


def machine() -> Machine:
    """The one in use, which by default follows JAX's default device."""
    default = jax.default_device.value
    return _chosen.get() or Machine.of(getattr(default, "platform", default))


@contextlib.contextmanager
def using(chosen: Machine) -> Iterator[None]:
    """BLAS is held to one thread. Its matrices here are small, and on a busy machine its threads
    wait for each other: a 42 by 42 eigendecomposition then takes 20 ms in place of 0.2.
    """
    # Naming the device that is the default anyway would compile every program a second time.
    default = jax.default_device.value
    device = (
        default if chosen.devices[0] == (default or jax.local_devices()[0]) else chosen.devices[0]
    )
    token = _chosen.set(chosen)
    try:
        with jax.default_device(device), _one_blas_thread():
            yield
    finally:
        _chosen.reset(token)


def _one_blas_thread() -> contextlib.AbstractContextManager:
    """A pool that another thread holds to 1 is left alone, or 1 is what would be restored."""
    with _thread_pools_lock:
        blas = _thread_pools().select(user_api="blas")
        unlimited = [pool.filepath for pool in blas.lib_controllers if pool.num_threads != 1]
        return blas.select(filepath=unlimited).limit(limits=1)


def usable_cores() -> int:
    return os.process_cpu_count() or 1


def choose(
    device: str | None = None, precision: str = "float64", device_memory: float | None = None
) -> Machine:
    """From a user's options."""
    if device is not None and device not in _DEVICES:
        raise unknown("device", device, _DEVICES)
    if precision not in _PRECISIONS:
        raise unknown("precision", precision, _PRECISIONS)
    chosen = replace(machine() if device is None else Machine.of(device), precision=precision)
    if device_memory is None:
        return chosen
    if not (is_number(device_memory) and device_memory >= 1e5):
        raise SelectlikError(f"device_memory= is in bytes, such as 8e9, not {device_memory!r}.")
    return replace(chosen, memory=min(chosen.memory, device_memory))
