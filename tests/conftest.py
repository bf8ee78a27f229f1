import os
from pathlib import Path

import jax
import pytest

_SHORT = ("not long and not slow", "slow")


def pytest_configure(config):
    """Compiling is most of the suite's time, and running is most of the long tests'.

    The test of fresh processes puts the defaults back.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if config.option.markexpr in _SHORT:
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_backend_optimization_level=0".strip()


@pytest.fixture(autouse=True)
def _few_programs():
    """Each compiled program maps memory, and Linux ends a process at 65,530 mappings."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()


@pytest.fixture
def x64():
    """Only tests of the raw likelihood ask for this, so the rest show that fits do not need it."""
    with jax.enable_x64(True):
        yield
