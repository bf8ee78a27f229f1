import os
import threading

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


@pytest.fixture
def compiled():
    """The name and thread of each program that XLA compiles during the test."""
    for thread in threading.enumerate():
        if thread.name == "compile_ahead":
            thread.join()
    events = []

    def listener(event, _, **details):
        if "backend_compile" in event:
            events.append((details["fun_name"], threading.current_thread()))

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield events
    jax.monitoring.unregister_event_duration_listener(listener)


@pytest.fixture
def x64():
    """Only tests of the raw likelihood ask for this, so the rest show that fits do not need it."""
    with jax.enable_x64(True):
        yield
