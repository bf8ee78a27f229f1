"""A long-lived process releases its old programs, and nobody else's."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.backend import get_backend

import selectlik as sl
from selectlik.engine import programs
from selectlik.engine.programs import jit, mapping_count
from tests.cohorts import fit_with_problems, model, trial

linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits mappings")


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch):
    """The other tests' programs are set aside, so that they need not be compiled again."""
    cache = programs._Cache()
    monkeypatch.setattr(programs, "_CACHE", cache)
    jax.monitoring.register_event_duration_secs_listener(cache.count_compilation)
    yield
    jax.monitoring.unregister_event_duration_listener(cache.count_compilation)


def allow_mappings(monkeypatch, count):
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    monkeypatch.setattr(programs, "MAPPING_SHARE", count / limit)


def live_programs():
    gc.collect()
    return len(get_backend().live_executables())


def test_the_least_recently_used_program_is_released(monkeypatch, compiled):
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 3)
    scaled, before = jit(lambda x, scale: scale * x.sum(), static_argnums=1), live_programs()
    for size in range(2, 8):
        assert int(scaled(np.ones(1), 1)) == 1
        assert int(scaled(np.ones(size), 1)) == size
        assert int(scaled(np.ones(1), size)) == size
    assert len(compiled) == 1 + 2 * 6
    assert live_programs() == before + 3


def test_threads_may_release_what_others_are_running(monkeypatch):
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 2)
    total, sizes = jit(lambda x: x.sum()), [1, 2, 3, 4, 5] * 6
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda size: int(total(np.ones(size))), sizes)) == sizes


@linux
@pytest.mark.slow
def test_many_shapes_stay_within_the_mappings_allowed(monkeypatch, compiled):
    def analyse(visits):
        fit = fit_with_problems(model(), trial(100, visits), fixed={"response:y": 0.1})
        sl.simulate(fit, seed=0)
        return fit.llf

    users = jax.jit(lambda x: jnp.sin(x).sum())
    users(np.ones(3))
    first = analyse(3)
    monkeypatch.setattr(programs, "FEWEST_PROGRAMS", 6)
    # Each shape adds about 700.
    allow_mappings(monkeypatch, allowed := mapping_count() + 400)
    for visits in (4, 5):
        analyse(visits)
    compiled.clear()
    analyse(5)
    users(np.ones(3))
    assert not compiled
    assert mapping_count() < allowed + 400
    assert analyse(3) == first
    assert compiled


@linux
@pytest.mark.slow
def test_operations_outside_jit_are_released_and_a_users_functions_are_not(monkeypatch, compiled):
    def wave(x):
        return jax.random.normal(jax.random.key(0), x.shape) @ jnp.sin(x)

    users = jax.jit(wave), jax.jit(jax.grad(jax.tree_util.Partial(wave))), jax.grad(jax.jit(wave))
    ours, x = jit(lambda x: x.sum()), np.ones(3, np.float32)
    expected = [function(x) for function in (ours, *users)]
    before = live_programs()
    for size in range(1001, 1011):
        jax.random.split(jax.random.key(0), size)
    assert live_programs() >= before + 10
    monkeypatch.setattr(programs, "COMPILATIONS_BETWEEN_RELEASES", 10)
    allow_mappings(monkeypatch, 0)
    compiled.clear()
    for function, value in zip((ours, *users), expected, strict=True):
        np.testing.assert_array_equal(function(x), value)
    assert live_programs() <= before
    assert not [name for name, _ in compiled if "wave" in name or "lambda" in name]
