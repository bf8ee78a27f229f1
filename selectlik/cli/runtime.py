"""Settings for a process that the command owns."""

import io
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import jax

from selectlik.cli import compilation_cache
from selectlik.engine.machine import usable_cores

_MOST_CPU_DEVICES = 16
#: Seconds that a terminated run has to tidy up. SLURM allows 30 by default.
_GRACE = 10


def configure_jax() -> None:
    """A device for each core, and a compilation cache. JAX's own environment variables win."""
    flags = os.environ.get("XLA_FLAGS", "")
    if "JAX_NUM_CPU_DEVICES" not in os.environ and "device_count" not in flags:
        jax.config.update("jax_num_cpu_devices", min(usable_cores(), _MOST_CPU_DEVICES))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    named = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if named is not None and (not named or "://" in named):
        return
    parent = named or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = compilation_cache.prepare(Path(parent))
    jax.config.update("jax_compilation_cache_dir", folder and str(folder))


def configure_process() -> None:
    """A label that the terminal cannot show must not end a run, and a kill must tidy up."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    threading.Thread(target=_enforce_termination, args=(reader,), daemon=True).start()


def _enforce_termination(signals: socket.socket) -> None:
    """Python runs no handler while XLA computes, or while JAX waits for the other processes."""
    while signals.recv(1)[0] != signal.SIGTERM:
        pass
    time.sleep(_GRACE)
    os._exit(128 + signal.SIGTERM)
