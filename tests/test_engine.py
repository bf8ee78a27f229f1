"""JAX's transformations of the likelihood: their results, their memory and their compilations."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import selectlik as sl
from selectlik.engine.blocks import map_items, pack
from selectlik.engine.compilation import compile_ahead
from selectlik.engine.programs import jit
from selectlik.engine.summation import Part, Total
from selectlik.numerics.pytrees import pytree
from tests.cohorts import fit_with_problems, model, perturbed, trial


@pytree
class Cubic:
    def __call__(self, theta, item):
        return (theta @ item) ** 3


@pytest.mark.parametrize(("width", "block_size"), [(3, 1), (3, 16), (70, 16)])
def test_blocked_derivatives_equal_plain_autodiff(x64, width, block_size):
    rng = np.random.default_rng(0)
    items, theta = rng.normal(size=(width, 101)), rng.normal(size=width)
    dealt = pack(items, block_size, spread=False)
    total = Total((Part(Cubic(), dealt, 0, width),))

    def plain(theta):
        return ((theta @ items) ** 3).sum()

    np.testing.assert_allclose(map_items(Cubic(), theta, dealt, 101)[1], (theta @ items) ** 3)
    transforms = [lambda f: f, jax.grad, jax.hessian, lambda f: jax.jacrev(jax.jacrev(f))]
    for transform in transforms + [lambda f: jax.jacfwd(jax.hessian(f))] * (width < 10):
        chex.assert_trees_all_close(transform(total)(theta), transform(plain)(theta), atol=1e-8)


def test_vmap_and_gradients_of_contributions(x64):
    loglik = sl.log_likelihood(model(), trial())
    thetas = np.array([perturbed(loglik, seed) for seed in range(3)])
    values, gradients = jax.vmap(jax.value_and_grad(loglik))(thetas)
    summed = jax.value_and_grad(lambda theta: loglik.contributions(theta).sum())
    chex.assert_trees_all_close((values, gradients), jax.vmap(summed)(thetas), atol=1e-8)
    chex.assert_trees_all_close(jax.grad(lambda at: jax.vmap(loglik)(at).sum())(thetas), gradients)


def test_the_likelihood_is_an_argument_so_new_data_do_not_retrace(x64):
    @jax.jit
    @chex.assert_max_traces(n=1)
    def evaluate(loglik, theta):
        return loglik(theta), loglik

    for seed in range(2):
        frame = trial(seed=seed)
        loglik = sl.log_likelihood(model(), frame.assign(id=frame["id"] + 1000 * seed))
        value, returned = evaluate(loglik, loglik.start)
        assert value == pytest.approx(loglik(loglik.start))
    with pytest.raises(sl.SelectlikError, match="ids do not pass through jit"):
        _ = returned.ids


def test_refits_of_about_the_same_size_do_not_recompile(compiled):
    fit_with_problems(model(), trial(300), robust=True)
    compiled.clear()
    for seed, size in enumerate([250, 290, 310, 400]):
        fit_with_problems(model(), trial(size, seed=seed), fixed={"response:y": 0.1 * seed})
    sl.identification(fit_with_problems(model(), trial(310), robust=True))
    costly = {"jit(compiled_ascent)", "jit(compiled_derivatives)", "jit(map_items)"}
    assert not costly & {name for name, _ in compiled}


@pytest.mark.parametrize("random", [None, "~ 1 + time"])
def test_working_memory_does_not_grow_with_the_cohort(x64, random):
    def scratch_bytes(size):
        frame = trial(size)
        frame["time"] = frame["visit"] + frame["id"] / size
        loglik = sl.log_likelihood(model(sl.Gaussian("y ~ base + time", random=random)), frame)
        derivatives = jax.jit(lambda own, at: (jax.grad(own)(at), jax.hessian(own)(at)))
        return (
            derivatives.lower(loglik, loglik.start).compile().memory_analysis().temp_size_in_bytes
        )

    assert scratch_bytes(300_000) < scratch_bytes(70_000) + 100_000


def test_derivatives_in_the_data_are_refused_and_not_zero(x64):
    loglik = sl.log_likelihood(model(), trial())
    with pytest.raises(sl.SelectlikError, match="not in its data"):
        jax.grad(lambda own: own(loglik.start), allow_int=True)(loglik)


def test_float32_is_refused():
    with pytest.raises(sl.SelectlikError, match="float64"):
        sl.log_likelihood(model(), trial())
    with jax.enable_x64(True):
        loglik = sl.log_likelihood(model(), trial())
        with pytest.raises(sl.SelectlikError, match="float32"):
            loglik(loglik.start.astype(jnp.float32))
    with pytest.raises(sl.SelectlikError, match="float64"):
        jax.jit(loglik)(loglik.start)


SCRIPT = """
import json, jax, selectlik as sl
from tests.cohorts import model, perturbed, trial
assert not jax.config.jax_enable_x64
frame = trial(25_000)
fit = sl.fit(model(), frame)
with jax.enable_x64(True):
    loglik = sl.log_likelihood(model(), frame)
    theta = perturbed(loglik)
    arrays = fit.params, fit.bse, jax.grad(loglik)(theta), loglik.contributions(theta)
    used = len(loglik._total.parts[0].blocks.weights.devices())
    print(json.dumps([used, *(each.tolist() for each in arrays)]))
"""


@pytest.mark.slow
def test_fresh_processes_give_the_same_bytes_and_more_devices_the_same_answer():
    def run(devices, hash_seed):
        settings = {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONHASHSEED": str(hash_seed)}
        environment = os.environ | settings | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""}
        root = Path(__file__).parents[1]
        return json.loads(
            subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, cwd=root)
        )

    one, again, three = run(1, 1), run(1, 2), run(3, 1)
    assert one == again
    assert (one[0], three[0]) == (1, 3)
    for single, spread in zip(one[1:], three[1:], strict=True):
        np.testing.assert_allclose(spread, single, rtol=1e-9, atol=1e-7)


def test_a_program_compiled_ahead_is_not_compiled_again(x64, compiled):
    program, before = jit(lambda x, scale: scale * x.sum()), set(threading.enumerate())
    for _ in range(2):
        compile_ahead(program, np.zeros(3), 0.0)
    for worker in set(threading.enumerate()) - before:
        worker.join()
    assert float(program(np.ones(3), 2.0)) == 6
    assert [thread in before for _, thread in compiled] == [False]
