"""A custom function is read afresh by each call that takes a model, and a result keeps it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm
from scipy import special, stats

import selectlik as sl
from selectlik.model.binding import bind
from selectlik.numerics.snapshots import Snapshot

FRAME = pd.DataFrame({"y": [0.0, 1.0, 1.0, np.nan, 1.0, 0.0, np.nan, 1.0]})
FACTOR = np.array([2.0])


@dataclass
class Scaling:
    factor: np.ndarray

    def __call__(self, y):
        return y * self.factor


@jax.jit
def jitted(y):
    return y * float(FACTOR[0])


def step(total, y):
    return total + y * FACTOR, None


@jax.custom_jvp
def with_its_derivative(y):
    return y * float(FACTOR[0])


with_its_derivative.defjvp(lambda y, dy: (with_its_derivative(*y), dy[0] * float(FACTOR[0])))

SCALINGS = {
    "number": lambda y: y * float(FACTOR[0]),
    "array": lambda y: y * FACTOR,
    "array_without_axes": lambda y: y * FACTOR.reshape(()),
    "attribute": Scaling(FACTOR),
    "jit": jitted,
    "scan": lambda y: jax.lax.scan(step, jnp.zeros(1), y)[0],
    "cond": lambda y: jax.lax.cond(y[0] > 0, lambda: y * FACTOR, lambda: y),
    "custom_jvp": with_its_derivative,
}


@pytest.mark.parametrize("scaling", SCALINGS.values(), ids=SCALINGS)
def test_a_snapshot_has_the_values_of_its_own_time(scaling, x64):
    y, snapshots = np.ones(1), []
    for factor in (2.0, 3.0, 2.0):
        FACTOR[0] = factor
        snapshots.append(Snapshot.of(lambda y: scaling(y).sum(), y))
    FACTOR[0] = 5.0
    for factor, snapshot in zip((2, 3, 2), snapshots, strict=True):
        value, gradient = jax.value_and_grad(snapshot)(y)
        assert value == gradient[0] == factor
    assert snapshots[0] == snapshots[2] != snapshots[1]


def test_snapshots_tell_callbacks_apart(x64):
    def through(callback):
        return Snapshot.of(lambda y: jax.pure_callback(callback, y, y), np.ones(1))

    assert through(lambda y: y) != through(lambda y: 2 * y)


def test_a_value_that_is_being_traced_is_refused(x64):
    with pytest.raises(sl.SelectlikError, match="one of its params"):
        jax.grad(lambda factor: Snapshot.of(lambda y: y * factor, 1.0)(1.0))(2.0)


def binary_model(settings):
    def log_f(params, y, x):
        return jax.nn.log_sigmoid((2 * y[0] - 1) * (params + settings["offset"]))

    def log_g(params, seen, y, x):
        return jax.nn.log_sigmoid(jnp.where(seen, -1, 1) * settings["slope"] * y).sum()

    return sl.SelectionModel(
        sl.CustomOutcome("y", log_f, 0.0, support=[0, 1]), sl.CustomResponse(log_g, {})
    )


def test_an_unchanged_function_is_not_compiled_again():
    first, second = (bind(binary_model({"offset": 1.0, "slope": 1.0}), FRAME) for _ in range(2))
    assert jax.tree.structure(first.outcome.kernel()) == jax.tree.structure(second.outcome.kernel())
    assert first.response.function == second.response.function


def test_each_likelihood_has_the_values_of_the_call_that_made_it(x64):
    settings, logliks = {}, {}
    model = binary_model(settings)
    for offset, slope in [(0.0, 1.0), (1.0, 1.0), (1.0, -2.0)]:
        settings.update(offset=offset, slope=slope)
        logliks[offset, slope] = sl.log_likelihood(model, FRAME)
    for (offset, slope), loglik in logliks.items():
        one, missed = special.expit([offset, slope])
        chances = [(1 - one) / 2, one * (1 - missed), (1 - one) / 2 + one * missed]
        assert loglik(loglik.start) == pytest.approx(np.log(chances) @ [2, 4, 2])


def test_a_fit_keeps_its_functions():
    settings = {"offset": 0.0, "slope": 1.0}
    fit = sl.fit(binary_model(settings), FRAME)
    simulated = sl.simulate(fit)
    settings.update(offset=3.0, slope=-9.0)
    assert sl.means(fit)["estimate"].item() == pytest.approx(special.expit(fit.params.item()))
    pd.testing.assert_frame_equal(sl.simulate(fit), simulated)


def test_simulation_has_the_present_sampler():
    outcome = sl.CustomOutcome(
        "y",
        lambda params, y, x: norm.logpdf(y, centre).sum(),
        {},
        support="real",
        sample=lambda params, key, x: centre + jax.random.normal(key),
    )
    model, frame = sl.SelectionModel(outcome, sl.Ignorable()), pd.DataFrame({"y": np.arange(200.0)})
    for centre in (0.0, 10.0):
        assert stats.kstest(sl.simulate(model, frame, {})["y"] - centre, "norm").pvalue > 0.001
