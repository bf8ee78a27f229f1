"""Custom densities with several modes, and custom responses with steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm
from scipy import optimize, special, stats

import selectlik as sl
from selectlik.inference.accuracy import checked_at_start
from selectlik.inference.starts import set_up
from selectlik.inference.summits import Expedition
from selectlik.model.binding import bind
from selectlik.model.totals import Totals
from selectlik.model.unresolved import unresolved_errors
from selectlik.model.unseen_means import missing_in_one_row
from tests.cohorts import fit_with_problems, long_frame, model

GAP, SDS = 30.0, np.array([1.0, 0.05])


def log_mixture(params, y, x):
    """Each participant is in one of two classes, at every visit."""
    shares = jax.nn.log_sigmoid(jnp.array([-1, 1]) * params["odds"])
    means = params["low"] + np.array([0, GAP])
    return jax.nn.logsumexp(shares + norm.logpdf(y[:, None], means, SDS).sum(0))


def log_step(params, seen, y, x):
    missed = jnp.where(y > 0.5, 0.6, 0.2)
    return jnp.log(jnp.where(seen, 1 - missed, missed)).sum()


def log_smooth(params, seen, y, x):
    return jax.nn.log_sigmoid(jnp.where(seen, -1, 1) * (y - 1)).sum()


MIXTURE = sl.CustomOutcome("y", log_mixture, {"low": 0.0, "odds": 0.0}, support="real")
STEP, SMOOTH = sl.CustomResponse(log_step, {}), sl.CustomResponse(log_smooth, {})


def mixed_outcomes(count, visits):
    rng = np.random.default_rng(0)
    high = rng.random((count, 1)) < 0.4
    y = GAP * high + SDS[high * 1] * rng.normal(size=(count, visits))
    return np.where(rng.random(y.shape) < np.where(y > 0.5, 0.6, 0.2), np.nan, y)


def chances_of_missing(low, odds):
    """Jointly with being in each class."""
    return special.expit([-odds, odds]) * (0.2 + 0.4 * stats.norm.sf(0.5, [low, low + GAP], SDS))


@pytest.fixture(scope="module")
def mixture_fit():
    return sl.fit(
        sl.SelectionModel(MIXTURE, STEP), pd.DataFrame({"y": mixed_outcomes(120, 1)[:, 0]})
    )


@pytest.mark.slow
def test_a_fit_integrates_over_both_modes_and_the_step(mixture_fit):
    y = mixed_outcomes(120, 1)[:, 0]
    seen = y[~np.isnan(y)]

    def loss(params):
        low, odds = params
        densities = stats.norm.pdf(seen[:, None], [low, low + GAP], SDS) @ special.expit(
            [-odds, odds]
        )
        missed = np.isnan(y).sum() * np.log(chances_of_missing(low, odds).sum())
        return -np.log(densities * np.where(seen > 0.5, 0.4, 0.8)).sum() - missed

    best = optimize.minimize(loss, [0, 0], method="Nelder-Mead", tol=1e-10)
    assert not mixture_fit.problems
    assert mixture_fit.llf == pytest.approx(-best.fun, abs=1e-6)
    np.testing.assert_allclose(mixture_fit.params, best.x, atol=1e-5)


@pytest.mark.slow
def test_means_and_imputations_come_from_both_modes(mixture_fit):
    low, odds = mixture_fit.params
    share, (estimate, error) = (
        special.expit(odds),
        sl.means(mixture_fit).iloc[0][["estimate", "std_error"]],
    )
    assert estimate == pytest.approx(low + GAP * share, abs=1e-6)
    gradient = np.array([1, GAP * share * (1 - share)])
    assert error == pytest.approx(np.sqrt(gradient @ mixture_fit.cov_params() @ gradient), rel=1e-5)

    missed = np.isnan(mixed_outcomes(120, 1)[:, 0])
    drawn = np.array([frame["y"][missed] for frame in sl.impute(mixture_fit, 40)])
    chances = chances_of_missing(low, odds)
    assert (drawn > GAP / 2).mean() == pytest.approx(chances[1] / chances.sum(), abs=0.04)
    assert drawn[drawn > GAP / 2].std() == pytest.approx(SDS[1], rel=0.1)


@pytest.mark.slow
def test_predictions_take_the_step(mixture_fit):
    low, odds = mixture_fit.params
    predicted = sl.predict(mixture_fit)
    np.testing.assert_allclose(predicted["propensity"], 1 - chances_of_missing(low, odds).sum())


def test_the_check_of_normalisation_takes_modes_and_steps():
    frame = pd.DataFrame({"y": mixed_outcomes(120, 1)[:, 0]})
    totals = sl.check_normalisation(sl.SelectionModel(MIXTURE, STEP), frame)
    np.testing.assert_allclose(totals, 1, atol=1e-3)


def test_modes_of_a_positive_outcome(x64):
    def log_f(params, y, x):
        return log_mixture(params, jnp.log(y), x) - jnp.log(y).sum()

    outcome = sl.CustomOutcome("y", log_f, MIXTURE.params, support="positive")
    frame = pd.DataFrame({"y": [np.nan, 0.5, 2.0, np.exp(GAP)]})
    loglik = sl.log_likelihood(sl.SelectionModel(outcome, STEP), frame)
    expected = 0.2 + 0.4 * stats.norm.sf(np.log(0.5), [0, GAP], SDS).mean()
    assert np.exp(loglik.contributions(loglik.start)[0]) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("outcome", [sl.Gaussian("y ~ 1"), sl.StudentT("y ~ 1")])
def test_a_step_under_a_built_in_outcome_has_the_right_value_and_slope(outcome, x64):
    frame = pd.DataFrame({"y": [np.nan, -1.0, 0.2, 0.9, 2.0, 0.0, 1.1]})
    loglik = sl.log_likelihood(sl.SelectionModel(outcome, STEP), frame)
    named = {name: float(value) for name, value in loglik.constrain(loglik.start).items()}
    law = stats.t(
        named.get("outcome:df", np.inf), named["outcome:Intercept"], named["outcome:sigma"]
    )
    value, gradient = jax.value_and_grad(lambda at: jnp.exp(loglik.contributions(at)[0]))(
        loglik.start
    )
    assert value == pytest.approx(0.2 + 0.4 * law.sf(0.5), rel=1e-8)
    assert gradient[0] == pytest.approx(0.4 * law.pdf(0.5), rel=1e-7)


def test_the_chance_and_mean_of_a_missing_value_take_both_modes(x64):
    frame = pd.DataFrame({"y": [np.nan, 0.3, -1.0, GAP]})
    unseen = bind(sl.SelectionModel(MIXTURE, STEP), frame).never_seen()
    chances, means = missing_in_one_row(unseen, np.zeros(2))
    low, high = chances_of_missing(0, 0)
    np.testing.assert_allclose(chances, low + high, rtol=1e-8)
    moment = 0.5 * 0.4 * stats.norm.pdf(0.5) + GAP * high
    np.testing.assert_allclose(means, moment / (low + high), rtol=1e-8)


def test_one_missed_visit_of_several_is_a_one_dimensional_integral(x64):
    y = np.array([[np.nan, 0.1], [np.nan, np.nan], [0.3, -1.0], [GAP, GAP]])
    loglik = sl.log_likelihood(model(MIXTURE, STEP), long_frame(y))
    expected = stats.norm.pdf(0.1) * 0.8 * chances_of_missing(0, 0)[0]
    assert np.exp(loglik.contributions(loglik.start)[0]) == pytest.approx(expected, rel=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("response", "error"), [(SMOOTH, (0, 1e-6)), (STEP, (0.01, 0.3))])
def test_the_search_in_two_dimensions_finds_a_step_and_nothing_else(response, error, x64):
    y = np.random.default_rng(0).normal(size=(20, 2))
    y[0] = np.nan
    bound = bind(model("y ~ 1", response), long_frame(y))
    found, _ = unresolved_errors(Totals.of(bound), bound.parameters.unconstrain(bound.starts[0]))
    assert error[0] <= found < error[1]


def test_the_search_in_two_dimensions_measures_a_missed_mode(x64):
    y = np.array([[np.nan, np.nan], [0.3, -1.0], [GAP, GAP]])
    totals = Totals.of(bind(model(MIXTURE, None), long_frame(y)))
    assert unresolved_errors(totals, np.zeros(2))[0] == pytest.approx(np.log(2), abs=1e-4)


@pytest.mark.slow
def test_a_missed_mode_in_two_dimensions_is_reported_and_drawn_from():
    y = mixed_outcomes(150, 2)
    fit = fit_with_problems(model(MIXTURE, None), long_frame(y))
    assert "integration" in fit.problems
    drawn = np.array([frame["y"].to_numpy().reshape(y.shape) for frame in sl.impute(fit, 30)])
    high = drawn[:, np.isnan(y).all(1)] > GAP / 2
    assert (high[..., 0] == high[..., 1]).all()
    assert high.mean() == pytest.approx(special.expit(fit.params["outcome:odds"]), abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize(("response", "kept"), [(SMOOTH, True), (STEP, False)])
def test_the_quick_rule_is_kept_only_for_a_smooth_integrand(response, kept, x64):
    y = np.random.default_rng(0).normal(size=60)
    y[:20] = np.nan
    setup = set_up(
        bind(sl.SelectionModel(sl.Gaussian("y ~ 1"), response), pd.DataFrame({"y": y})), {}, None
    )
    expedition, quick = Expedition(setup), Totals.of(setup.bound, provisional=True)
    assert (checked_at_start(expedition.climber, quick, setup.start) is quick) == kept
    found, sure = expedition.run(quick), expedition.run(Totals.of(setup.bound))
    assert found.totals.is_provisional == kept
    np.testing.assert_allclose(found.point.theta, sure.point.theta, atol=1e-5)
