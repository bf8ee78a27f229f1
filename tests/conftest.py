import jax
import pytest


@pytest.fixture
def x64():
    """Only tests of the raw likelihood ask for this, so the rest show that fits do not need it."""
    with jax.enable_x64(True):
        yield
