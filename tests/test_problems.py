"""Data that cannot answer the question must say so, and leave the rest of the answer valid."""

import numpy as np
import pytest

import selectlik as sl
from benchmarks import workloads
from tests.cohorts import fit_with_problems, long_frame, model, trial


def complete(n, visits=4, seed=0):
    rng = np.random.default_rng(seed)
    y, base, arm = workloads.complete_trial(rng, n, visits)
    return long_frame(y, base=base, arm=arm)


@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize("level", ["a", "c"])
def test_a_level_where_nobody_leaves(level, link):
    frame = trial(400)
    stayers = frame.groupby("id")["y"].transform("count") == 4
    others = np.array(sorted({"a", "b", "c"} - {level}))[frame["id"] % 2]
    frame["site"] = np.where(stayers & (frame["id"] < 60), level, others)
    selection = model(response=sl.Dropout("~ site + lag(y)", link=link))
    fit = fit_with_problems(selection, frame)
    assert fit.converged
    assert list(fit.problems) == ["separation"]
    assert f"nobody leaves where site is {level}" in fit.problems["separation"]
    assert fit.params["response:Intercept" if level == "a" else "response:site[T.c]"] == -np.inf

    without = sl.fit(selection, frame[frame["site"] != level])
    for ours, theirs in [(fit.params, without.params), (fit.bse, without.bse)]:
        assert ours["response:lag(y)"] == pytest.approx(theirs["response:lag(y)"], rel=1e-5)
    assert sl.simulate(fit).query("site == @level")["y"].notna().all()


def test_a_visit_at_which_nobody_leaves():
    frame = trial(600)
    frame = frame[frame.groupby("id")["y"].transform("count") != 2]
    held = {"response:y": 0.5}
    fit = fit_with_problems(model(response="~ C(visit) + y"), frame, fixed=held)
    assert "nobody leaves where visit is 3" in fit.problems["separation"]
    skipped = sl.fit(model(response=sl.Dropout("~ C(visit) + y", at=[2, 4])), frame, fixed=held)
    assert fit.llf == pytest.approx(skipped.llf, abs=1e-8)
    np.testing.assert_allclose(fit.bse[skipped.bse.index], skipped.bse, rtol=1e-5)


def test_separation_by_a_continuous_covariate():
    frame = complete(200)
    frame.loc[(frame["base"] > 0.8) & (frame["visit"] > 1), "y"] = np.nan
    fit = fit_with_problems(model("y ~ base", "~ base"), frame)
    assert "response:base" in fit.problems["separation"]
    assert fit.params["response:base"] == np.inf
    assert fit.llf == pytest.approx(sl.fit(model("y ~ base", None), frame).llf, abs=1e-5)


def test_nobody_leaves_at_all():
    fit = fit_with_problems(model(), complete(100))
    assert "nobody leaves at any modelled visit" in fit.problems["separation"]
    assert np.isnan(fit.params["response:y"])
    assert fit.llf == pytest.approx(sl.fit(model(response=None), complete(100)).llf, abs=1e-7)


@pytest.mark.parametrize("declared", [False, True])
def test_a_visit_that_nobody_attended_keeps_its_place(declared):
    frame = complete(300)
    frame = (
        frame[frame["visit"] != 3]
        if declared
        else frame.assign(y=frame["y"].mask(frame["visit"] == 3))
    )
    outcome = sl.Gaussian("y ~ C(visit)", covariance="ar1")
    fit = fit_with_problems(model(outcome, None, visits=[1, 2, 3, 4] if declared else None), frame)
    assert fit.converged
    assert fit.covariance.loc[2, 4] / fit.covariance.loc[2, 2] == pytest.approx(
        fit.params["outcome:rho"] ** 2
    )
    assert "Nobody was seen at visit 3" in fit.problems["not_identified"]
    assert fit.params.index[fit.params.isna()].tolist() == ["outcome:C(visit)[T.3]"]
    with pytest.warns(sl.SelectlikWarning, match="Not estimable"):
        assert sl.means(fit)["estimate"].isna().tolist() == [False, False, True, False]


@pytest.mark.parametrize("pair", [(3, 4), (1, 3)])
def test_a_pair_of_visits_never_seen_together(pair):
    frame = complete(300)
    frame = frame[frame["visit"] != np.where(frame["arm"], *pair)]
    fit = fit_with_problems(model("y ~ base + C(visit)", None), frame)
    assert fit.converged
    assert str(pair) in fit.problems["not_identified"]
    assert fit.params.index[fit.bse.isna()].tolist() == ["outcome:corr[{},{}]".format(*pair)]
    assert np.isnan(fit.covariance.loc[pair])
    assert fit.covariance.isna().sum(axis=None) == 2
    assert fit.parameter_count == len(fit.params) - 1


def test_a_variance_at_zero_is_a_boundary():
    y = np.random.default_rng(0).multivariate_normal(np.zeros(4), 1.1 * np.eye(4) - 0.1, 300)
    fit = fit_with_problems(model(sl.Gaussian("y ~ 1", random="~ 1"), None), long_frame(y))
    assert fit.converged
    assert list(fit.problems) == ["boundary"]
    assert fit.params["outcome:sd[Intercept]"] < 1e-3
    assert fit.conf_int().loc["outcome:sd[Intercept]"].isna().all()
    assert fit.llf == pytest.approx(-y.size / 2 * (np.log(2 * np.pi * y.var()) + 1), abs=1e-6)


def test_two_parameters_with_one_effect_are_not_identified():
    outcome = sl.Gaussian("y ~ base", random="~ 1", covariance="compound_symmetry")
    fit = fit_with_problems(model(outcome, None), complete(200))
    assert "outcome:sd[Intercept]" in fit.problems["not_identified"]
    assert fit.covariance.notna().all(axis=None)
    assert np.isfinite(fit.bse["outcome:base"])


def test_an_unbounded_likelihood_is_not_called_converged():
    fit = fit_with_problems(model("y ~ C(visit)", None), complete(4))
    assert not fit.converged
    assert "boundary" in fit.problems
