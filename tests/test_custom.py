"""The research interface: a user's own log f and log g."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats
from scipy import special

import selectlik as sl
from docs import brd
from tests.cohorts import fit_with_problems, long_frame, model, trial
from validation.reference.cases import CASES


def first_likelihood(log_f, log_g, support, record):
    outcome = sl.CustomOutcome("y", lambda _, y, x: log_f(y), {}, support=support)
    response = sl.CustomResponse(lambda _, seen, y, x: log_g(y), {})
    loglik = sl.log_likelihood(
        model(outcome, response), long_frame(np.array([record, [1.0] * len(record)]))
    )
    return np.exp(loglik.contributions(loglik.start)[0])


def table(*probabilities):
    return lambda y: jnp.log(jnp.array(probabilities).reshape([2] * len(y))[tuple(y)])


def test_a_column_that_the_component_did_not_list(x64):
    def log_g(params, seen, y, x):
        return x["base"].sum()

    custom = model("y ~ base", sl.CustomResponse(log_g, {}))
    with pytest.raises(sl.SelectlikError, match=r"log_g looked up 'base'.*which lists none"):
        loglik = sl.log_likelihood(custom, trial(20, 2))
        loglik(loglik.start)


def test_four_exact_values(x64):
    nan = np.nan
    assert first_likelihood(
        table(0.3, 0.2, 0.1, 0.4), table(0.8, 0.6, 0.5, 0.3), [0, 1], [0, nan]
    ) == pytest.approx(0.36)
    assert first_likelihood(
        table(0.3, 0.1, 0.2, 0.4), table(0.25, 0.25, 0.5, 0.5), [0, 1], [1, nan]
    ) == pytest.approx(0.30)
    assert first_likelihood(table(0.7, 0.3), table(0.2, 0.6), [0, 1], [nan]) == pytest.approx(0.32)
    normal = first_likelihood(
        stats.norm.logpdf, lambda y: stats.norm.logcdf(-0.5 - y), "real", [nan]
    )
    assert normal == pytest.approx(1 - special.ndtr(0.5 / np.sqrt(2)), abs=1e-10)


@pytest.mark.parametrize("number", brd.MODELS)
def test_baker_rosenberger_dersimonian(number):
    for survey in ("slovenia", "crime"):
        case = CASES[f"brd_{survey}_{number}"]
        fit, peer = case.fit(fit_with_problems), case.peer
        assert fit.converged
        assert fit.llf == pytest.approx(peer["loglik"], abs=1e-5)
        assert ("boundary" in fit.problems) == peer["boundary"]
        cells, errors = case.read(fit)
        assert cells == pytest.approx(peer["estimates"], abs=2e-5)
        if not peer["boundary"]:
            assert errors == pytest.approx(peer["std_errors"], rel=1e-3)


def log_normal(params, y, x):
    return stats.norm.logpdf(
        y, params["beta"][0] + params["beta"][1] * x["base"], jnp.exp(params["log_sd"])
    ).sum()


def log_logistic(params, seen, y, x):
    return jax.nn.log_sigmoid(jnp.where(seen, -1, 1) * (params[0] + params[1] * y)).sum()


@pytest.mark.slow
def test_custom_and_built_in_components_give_the_same_fit():
    frame = trial(600, 2).query("visit == 2")
    outcomes = [
        sl.Gaussian("y ~ base"),
        sl.CustomOutcome(
            "y", log_normal, {"beta": np.zeros(2), "log_sd": 0.0}, support="real", columns=["base"]
        ),
    ]
    responses = [sl.Nonresponse("~ y"), sl.CustomResponse(log_logistic, np.zeros(2))]
    built_in, *others = (
        sl.fit(sl.SelectionModel(f, g), frame, information="observed")
        for f in outcomes
        for g in responses
    )
    for fit in others:
        assert fit.llf == pytest.approx(built_in.llf, abs=1e-6)
        np.testing.assert_allclose(
            fit.bse.iloc[[0, 1, 3, 4]], built_in.bse.iloc[[0, 1, 3, 4]], rtol=1e-4
        )
    assert others[-1].params.index.tolist()[1:4] == [
        "outcome:beta[1]",
        "outcome:log_sd",
        "response:params[0]",
    ]
    pd.testing.assert_frame_equal(sl.means(others[-1]), sl.means(built_in), atol=1e-5)


def log_chain(params, y, x):
    """From state 0, state 2 cannot be reached in one step."""
    weights = jnp.exp(params) * np.array([[1, 1, 0], [1, 1, 1], [1, 1, 1]])
    return jnp.log((weights / weights.sum(1, keepdims=True))[y[:-1], y[1:]]).sum() - np.log(3)


def test_an_unreachable_state_keeps_gradients_finite_and_an_impossible_record_is_named(x64):
    chain = model(sl.CustomOutcome("y", log_chain, np.zeros((3, 3)), support=range(3)), None)
    y = np.array([[0, np.nan, np.nan, 2], [1, 2, 0, np.nan], [0, 2, np.nan, 1]])
    loglik = sl.log_likelihood(chain, long_frame(y[:2]))
    transition = np.array([[1 / 2, 1 / 2, 0], [1 / 3] * 3, [1 / 3] * 3])
    expected = np.linalg.matrix_power(transition, 3)[0, 2] / 3
    assert np.exp(loglik.contributions(loglik.start)[0]) == pytest.approx(expected)
    assert np.isfinite(jax.hessian(loglik)(loglik.start)).all()
    with pytest.raises(sl.SelectlikError, match="participants 2 no probability"):
        sl.fit(chain, long_frame(y))


def test_the_check_finds_what_is_not_normalised():
    frame = trial(30, 2)
    good = sl.CustomOutcome(
        "y", log_normal, {"beta": np.zeros(2), "log_sd": 0.0}, support="real", columns=["base"]
    )
    totals = sl.check_normalisation(
        model(good, sl.CustomResponse(log_logistic, np.zeros(2))), frame
    )
    assert totals.columns.tolist() == ["outcome", "response", "total"]
    np.testing.assert_allclose(totals, 1, atol=1e-6)
    no_constant = sl.CustomOutcome(
        "y", lambda p, y, x: stats.norm.logpdf(y / jnp.exp(p)).sum(), 0.0, support="real"
    )
    with pytest.raises(sl.SelectlikError, match="outcome's density is not normalised"):
        sl.check_normalisation(model(no_constant, None), frame)
    missed_only = sl.CustomResponse(
        lambda p, seen, y, x: (~seen * jax.nn.log_sigmoid(p * y)).sum(), 0.0
    )
    with pytest.raises(sl.SelectlikError, match="response's probabilities are not normalised"):
        sl.check_normalisation(model("y ~ base", missed_only), frame)


def test_limits_name_the_participants():
    y = np.zeros((3, 40))
    y[1, 1:] = np.nan
    with pytest.raises(sl.SelectlikError, match=r"Participants 1 need a sum over more than 65,536"):
        sl.fit(
            model(sl.CustomOutcome("y", log_chain, np.zeros((3, 3)), support=range(3)), None),
            long_frame(y),
        )
    y += np.random.default_rng(0).normal(size=y.shape)
    with pytest.raises(
        sl.SelectlikError, match=r"Participants 1 need an integral over more than 30.*Dropout"
    ):
        sl.fit(model(sl.Gaussian("y ~ 1", covariance="ar1"), sl.Nonresponse("~ y")), long_frame(y))


def test_a_mean_that_the_rule_cannot_reach_and_draws_outside_the_support_are_refused():
    def log_gamma(params, y, x):
        return stats.gamma.logpdf(y, jnp.exp(params[0]), scale=jnp.exp(params[1])).sum()

    outcome = sl.CustomOutcome(
        "y", log_gamma, np.zeros(2), support="positive", sample=lambda *_: -jnp.ones(6)
    )
    y = np.random.default_rng(0).gamma(2, size=(60, 6))
    once = sl.fit(sl.SelectionModel(outcome, sl.Ignorable()), long_frame(y))
    assert sl.means(once)["estimate"].item() == pytest.approx(y.mean(), rel=1e-6)
    fit = sl.fit(model(outcome, None), long_frame(y))
    with pytest.raises(sl.SelectlikError, match="cannot be integrated accurately"):
        sl.means(fit)
    with pytest.raises(sl.SelectlikError, match="each in the support"):
        sl.simulate(fit)
