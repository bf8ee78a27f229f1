"""Default standard errors and intervals: small-sample, profile, and within range."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import selectlik as sl
from tests.cohorts import fit_with_problems, model, trial

FRAME, DROPOUT, MMRM = trial(450, seed=3), model(), model(response=None)
LINE = sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Ignorable())
HECKMAN = sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Heckman("~ x + z"))
ENDS, CUTOFF = ["conf_low", "conf_high"], stats.chi2.ppf(0.95, 1) / 2


def line(n, seed=0):
    x, e = np.random.default_rng(seed).normal(size=(2, n))
    return pd.DataFrame({"x": x, "y": 1 + x + e})


def selected(seed, n=80):
    x, z, u, e = np.random.default_rng([7, seed]).normal(size=(4, n))
    y = np.where(0.2 + 0.6 * x + z + u > 0, x + 0.85 * u + 0.5 * e, np.nan)
    return pd.DataFrame({"x": x, "z": z, "y": y})


def last_contrast(fit):
    return sl.contrast(fit, "arm", at={"visit": 4}).iloc[0]


def test_a_regression_has_the_errors_of_least_squares_and_the_estimates_of_ml():
    frame = line(12)
    fit, ols = sl.fit(LINE, frame), stats.linregress(frame["x"], frame["y"])
    row = fit.tidy().set_index("term").loc["outcome:x"]
    assert [row.std_error, row.df, row.p_value] == pytest.approx([ols.stderr, 10, ols.pvalue], 1e-4)
    assert (row.method, fit.information) == ("t", "small-sample")
    residuals = frame["y"] - ols.intercept - ols.slope * frame["x"]
    assert fit.params["outcome:sigma"] == pytest.approx(residuals.std(ddof=0))

    large = sl.fit(LINE, frame, information="observed").tidy().set_index("term").loc["outcome:x"]
    assert large.std_error == pytest.approx(ols.stderr * np.sqrt(10 / 12))
    assert large.conf_high - large.estimate == pytest.approx(
        stats.norm.ppf(0.975) * large.std_error
    )
    assert large.method == "Wald"


def test_in_a_large_cohort_the_errors_are_still_those_of_least_squares():
    frame = line(30_000)
    error = stats.linregress(frame["x"], frame["y"]).stderr
    assert sl.fit(LINE, frame).bse["outcome:x"] == pytest.approx(error, rel=5e-4)


def test_under_mar_every_model_has_the_errors_of_the_mmrm():
    primary = last_contrast(sl.fit(MMRM, FRAME, reml=True))
    for fit in (sl.fit(MMRM, FRAME), sl.fit(DROPOUT, FRAME, fixed={"response:y": 0})):
        found = last_contrast(fit)
        assert [found.std_error, found.df] == pytest.approx([primary.std_error, primary.df], 1e-3)


def test_reml_beside_a_response_is_the_mmrm_at_a_slope_of_0():
    primary = last_contrast(sl.fit(MMRM, FRAME, reml=True))
    found = last_contrast(sl.fit(DROPOUT, FRAME, reml=True, fixed={"response:y": 0}))
    assert found["estimate":].tolist() == pytest.approx(primary["estimate":].tolist(), rel=1e-4)


def test_errors_change_smoothly_from_the_mmrms_to_the_observed_informations():
    def error(slope, **options):
        fit = sl.fit(DROPOUT, FRAME, fixed={"response:y": slope}, **options)
        return sl.means(fit, at={"visit": 4, "arm": 0})["std_error"].item()

    assert error(1e-3) == pytest.approx(error(0), rel=2e-4)
    assert 1 < error(1.5) / error(1.5, information="observed") < 1.01


def test_a_variance_that_ml_puts_at_0_still_gets_remls_errors():
    """The mean square between people is 1.1 times that within, which ML takes to be less."""
    rng, people = np.random.default_rng(0), 6
    within, between = rng.normal(size=(people, 3)), rng.normal(size=people)
    within -= within.mean(1, keepdims=True)
    square = (within**2).sum() / (2 * people)
    between *= np.sqrt(1.1 * square / 3) / between.std(ddof=1)
    frame = pd.DataFrame({"y": (between[:, None] + within).ravel()})
    frame = frame.assign(id=frame.index // 3, visit=frame.index % 3)
    fit = fit_with_problems(model(sl.Gaussian("y ~ 1", random="~ 1"), None), frame)
    assert "boundary" in fit.problems
    row = fit.tidy().iloc[0]
    assert [row.std_error, row.df] == pytest.approx([stats.sem(between), people - 1], rel=1e-3)


def test_an_estimated_dependence_gets_profile_intervals_and_tests():
    fit = sl.fit(DROPOUT, FRAME)
    table = fit.tidy().set_index("term")
    slope, profile = table.loc["response:y"], sl.profile(fit, "response:y")
    assert slope.method == "profile likelihood"
    assert slope[ENDS].tolist() == [profile.conf_low, profile.conf_high]
    ratio = 2 * (fit.llf - sl.fit(DROPOUT, FRAME, fixed={"response:y": 0}).llf)
    assert slope.p_value == pytest.approx(stats.chi2.sf(ratio, 1), rel=1e-4)
    # Nobody is missed at the first visit, so the slope has no bearing on it.
    assert table.loc["outcome:Intercept", "method"] == "t"

    at = {"visit": 4, "arm": 0}
    mean = sl.means(fit, at=at).iloc[0]
    assert mean.method == "profile likelihood"
    assert mean[ENDS].tolist() == pytest.approx(profile.interval(at=at)[ENDS].tolist())
    at_its_p = sl.means(fit, at=at, level=1 - mean.p_value).iloc[0]
    assert at_its_p[ENDS].abs().min() < 0.02 * mean.std_error


def test_a_named_information_gives_wald_intervals():
    table = sl.fit(DROPOUT, FRAME, information="observed").tidy()
    assert table["method"].str.startswith("Wald").all()


def test_the_search_reaches_a_correlation_of_1_past_a_valley():
    for seed in range(12):
        frame = selected(seed)
        fit = fit_with_problems(HECKMAN, frame)
        assert fit.converged
        for rho in (0.9999, 0.999999):
            assert (
                fit.llf > fit_with_problems(HECKMAN, frame, fixed={"response:rho": rho}).llf - 1e-3
            )


def test_a_correlation_at_its_boundary_has_a_profile_interval():
    fits = ((frame, fit_with_problems(HECKMAN, frame)) for frame in map(selected, range(12)))
    frame, fit = next(pair for pair in fits if "boundary" in pair[1].problems)
    low, high = fit.conf_int().loc["response:rho"]
    end = fit_with_problems(HECKMAN, frame, fixed={"response:rho": low})
    assert (fit.llf - end.llf, high) == (pytest.approx(CUTOFF, abs=0.005), 1)
    assert np.isfinite(fit.conf_int().filter(like="outcome", axis=0)).all(axis=None)
    slope = sl.profile(fit, "outcome:x")
    for value in (slope.conf_low, slope.conf_high):
        end = fit_with_problems(HECKMAN, frame, fixed={"outcome:x": value})
        assert fit.llf - end.llf == pytest.approx(CUTOFF, abs=0.01)


def test_a_correlations_test_is_on_the_scale_of_its_interval():
    fit = sl.fit(HECKMAN, selected(0, n=400), robust=True)
    assert fit.tidy()["p_value"].iloc[-1] == pytest.approx(fit.rho_test.p_value)


def test_a_slope_that_runs_away_has_one_finite_end():
    frame = line(70, seed=4).pipe(lambda table: table.assign(y=table["y"].mask(table["y"] > 1.7)))
    hidden = sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Nonresponse("~ y", link="probit"))
    fit = fit_with_problems(hidden, frame)
    found = sl.profile(fit, "response:y")
    end = fit_with_problems(hidden, frame, fixed={"response:y": found.conf_low})
    assert (fit.llf - end.llf, found.conf_high) == (pytest.approx(CUTOFF, abs=0.005), np.inf)


def events(first, second):
    """Of 25 in each arm."""
    arm = np.arange(50) // 25
    return pd.DataFrame({"arm": arm, "y": 1 * (np.arange(50) % 25 < np.where(arm, second, first))})


def test_a_probability_has_its_interval_on_the_logit_scale():
    binary = sl.SelectionModel(sl.Bernoulli("y ~ arm"), sl.Ignorable())
    fit = sl.fit(binary, events(1, 24))
    row, margin = sl.means(fit, "arm").iloc[0], stats.norm.ppf(0.975) * np.sqrt(1 + 1 / 24)
    expected = special.expit(special.logit(1 / 25) + np.array([-margin, margin]))
    assert row[ENDS].tolist() == pytest.approx(expected, rel=1e-4)
    assert row.method == "Wald, logit scale"
    assert sl.contrast(fit, "arm")["conf_high"].item() == 1
    pooled = sl.pool([sl.means(fit, "arm")] * 3).iloc[0]
    assert pooled[ENDS].tolist() == pytest.approx(expected, rel=1e-4)

    none = sl.means(fit_with_problems(binary, events(0, 10)), "arm").iloc[0]
    assert (none.estimate, none.conf_low) == (0, 0)
    assert none.conf_high > 0.1


def test_a_rate_has_its_interval_on_the_log_scale():
    fit = sl.fit(sl.SelectionModel(sl.Poisson("y ~ arm"), sl.Ignorable()), events(2, 20))
    expected = 2 / 25 * np.exp(stats.norm.ppf([0.025, 0.975]) / np.sqrt(2))
    assert sl.means(fit, "arm").iloc[0][ENDS].tolist() == pytest.approx(expected, rel=1e-4)


def test_a_survey_domain_has_its_own_degrees_of_freedom_and_a_proportion_stays_in_range():
    frame = events(1, 12).assign(site=np.arange(50) // 5, region=np.arange(50) // 15 % 2)
    table = sl.survey_mean(frame, "y", by="arm", cluster="site", strata="region")
    assert table["df"].tolist() == [5 - 2, 5 - 2]
    assert 0 < table["conf_low"].min() < table["conf_high"].max() < 1


def test_pooled_fits_keep_their_degrees_of_freedom():
    fits = [sl.fit(LINE, line(12))] * 4
    assert sl.pool(fits).set_index("term").loc["outcome:x", "df"] == pytest.approx(
        10 * 11 / 13, rel=1e-4
    )
