"""How the programs of a fit are compiled."""

import functools
import threading
from typing import Any

import jax
import numpy as np


def compile_ahead(program: Any, *arguments: Any) -> None:
    """In another thread. The jitted program's first call then finds it compiled, or waits."""
    leaves, structure = jax.tree.flatten(arguments)
    # JAX files a program under these settings, which each thread has to itself.
    x64, device = jax.enable_x64.value, jax.default_device.value
    kinds = tuple(
        (np.shape(each), each.dtype) if hasattr(each, "dtype") else each for each in leaves
    )
    claim = _claim(program, structure, kinds, x64, device)
    if not claim.acquire(blocking=False):
        return
    lowered = program.lower(*arguments)

    def work() -> None:
        with jax.enable_x64(x64), jax.default_device(device):
            lowered.compile()

    threading.Thread(target=work).start()


@functools.lru_cache(maxsize=256)
def _claim(*signature: object) -> threading.Lock:
    return threading.Lock()
