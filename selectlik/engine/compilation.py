"""How the programs of a fit are compiled."""

import threading
from typing import Any

import jax

from selectlik.engine.programs import Jitted


def compile_ahead(function: Jitted, *arguments: Any) -> None:
    """In another thread. The function's first call then finds its program compiled, or waits."""
    program = function.program_for(*arguments)
    if not program.claim.acquire(blocking=False):
        return
    # JAX files a program under these settings, which each thread has to itself.
    x64, device = jax.enable_x64.value, jax.default_device.value
    lowered = program.jitted.lower(*arguments)

    def work() -> None:
        with jax.enable_x64(x64), jax.default_device(device):
            lowered.compile()

    threading.Thread(target=work, name="compile_ahead").start()
