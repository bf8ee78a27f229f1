"""Sampling weights, clusters, strata and finite populations."""

import jax
import numpy as np
import pandas as pd
import pytest

import selectlik as sl
from tests.cohorts import fit_with_problems, model, trial

RNG = np.random.default_rng(0)
SAMPLE = pd.DataFrame({"stratum": np.repeat(["a", "b", "c"], 40), "psu": np.tile(np.arange(8), 15)})
SAMPLE = SAMPLE.assign(
    x=RNG.normal(size=120), w=RNG.uniform(5, 50, 120), size=np.repeat([10, 20, 400], 40)
)
SAMPLE["y"] = SAMPLE["x"] + SAMPLE["psu"] / 4 + RNG.normal(size=120)
DESIGN = {"sampling_weights": "w", "cluster": "psu", "strata": "stratum", "fpc": "size"}
LINE = sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Ignorable())


def variance_of_total(terms):
    """Cochran's, for clusters sampled without replacement within strata."""
    totals = pd.DataFrame(terms).groupby([SAMPLE["size"], SAMPLE["psu"]]).sum()
    return sum((1 - 8 / size) * 8 * own.cov().to_numpy() for size, own in totals.groupby(level=0))


def test_totals_means_and_domains():
    w, y = SAMPLE["w"], SAMPLE["y"]
    total = sl.survey_total(SAMPLE, "y", **DESIGN).iloc[0]
    assert [total.estimate, total.std_error**2, total.df] == pytest.approx(
        [w @ y, variance_of_total(w * y).item(), 21]
    )
    inside = w * (SAMPLE["x"] > 0)
    mean = inside @ y / inside.sum()
    domain = sl.survey_mean(SAMPLE.assign(up=SAMPLE["x"] > 0), "y", by="up", **DESIGN).iloc[1]
    variance = variance_of_total(inside * (y - mean) / inside.sum()).item()
    assert [domain.estimate, domain.std_error**2] == pytest.approx([mean, variance])


def test_regression_and_its_cohort_mean_are_design_based():
    fit = sl.fit(LINE, SAMPLE, **DESIGN)
    x, w = np.column_stack([np.ones(120), SAMPLE["x"]]), SAMPLE[["w"]].to_numpy()
    bread = np.linalg.inv(x.T @ (w * x))
    residuals = SAMPLE[["y"]].to_numpy() - x @ bread @ x.T @ (w * SAMPLE[["y"]].to_numpy())
    expected = bread @ variance_of_total(w * x * residuals) @ bread
    np.testing.assert_allclose(fit.cov_params().iloc[:2, :2], expected, rtol=1e-5)
    direct = sl.survey_mean(SAMPLE, "y", **DESIGN).drop(columns="variable")
    pd.testing.assert_frame_equal(sl.means(fit), direct, check_column_type=False)
    assert np.isnan(fit.aic)
    assert "24 clusters of psu" in fit.summary()


def test_the_unit_of_weights_and_weights_of_zero_do_not_matter():
    frame = SAMPLE.assign(w=SAMPLE["w"] * (SAMPLE["x"] < 1), n=1 + SAMPLE["psu"] % 2)
    expected = sl.fit(LINE, frame[frame["w"] > 0], sampling_weights="w")
    scaled = sl.fit(LINE, frame.assign(w=1000 * frame["w"]), sampling_weights="w")
    pd.testing.assert_frame_equal(scaled.tidy(), expected.tidy())
    for options in ({}, {"cluster": "psu"}):
        copies = sl.fit(
            LINE, frame.loc[frame.index.repeat(frame["n"])], sampling_weights="w", **options
        )
        counted = sl.fit(LINE, frame, sampling_weights="w", freq_weights="n", **options)
        pd.testing.assert_frame_equal(counted.tidy(), copies.tidy())


@pytest.mark.parametrize(
    "outcome", [sl.Gaussian("y ~ arm"), sl.Bernoulli("y ~ arm + lag(y)", initial=0)]
)
def test_the_sandwich_of_a_selection_model(outcome, x64):
    frame = trial(450, seed=3).assign(site=lambda f: f["id"] % 30)
    if outcome.discrete:
        frame["y"] = (frame["y"] > 0).astype(float).where(frame["y"].notna())
    selection = model(outcome, "~ lag(y)")
    plain, clustered = (
        sl.fit(selection, frame, cluster=each, information="observed") for each in (None, "site")
    )
    loglik = sl.log_likelihood(selection, frame)
    theta = loglik.unconstrain(plain.params)
    steps = (
        1e-5
        * np.linalg.inv(
            jax.jacfwd(lambda at: list(map(loglik.constrain(at).get, loglik.names)))(theta)
        ).T
    )
    scores = np.array(
        [loglik.contributions(theta + h) - loglik.contributions(theta - h) for h in steps]
    )
    meat = 30 * pd.DataFrame(scores.T / 2e-5).groupby(loglik.ids % 30).sum().cov().to_numpy()
    expected = plain.cov_params().to_numpy() @ meat @ plain.cov_params().to_numpy()
    np.testing.assert_allclose(clustered.bse, np.sqrt(np.diag(expected)), rtol=1e-5)


def test_a_stratum_or_a_driver_of_response_that_is_ignored_is_named():
    assert "stratum" in fit_with_problems(LINE, SAMPLE, strata="stratum").problems["design_ignored"]
    conditioned = sl.SelectionModel(sl.Gaussian("y ~ stratum"), sl.Ignorable())
    assert not sl.fit(conditioned, SAMPLE, strata="stratum").problems
    frame = SAMPLE.assign(y=SAMPLE["y"].where(SAMPLE["x"] + RNG.normal(size=120) < 0))
    marginal = sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Nonresponse("~ x"))
    assert "depends on x" in fit_with_problems(marginal, frame).problems["design_ignored"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"psu": np.minimum(np.arange(120), 80) // 10}, "only one cluster in stratum c"),
        ({"size": 5}, "smaller than the number sampled"),
        ({"size": np.arange(120) + 10}, "one value for each stratum"),
        ({"psu": SAMPLE["psu"].mask(SAMPLE.index == 3)}, "missing for row 3"),
        ({"w": SAMPLE["w"].mask(SAMPLE.index == 3)}, "sampling weight.*row 3"),
        ({"y": SAMPLE["y"].mask(SAMPLE.index == 3)}, "row 3.*sl.means"),
    ],
    ids=range(6),
)
def test_a_design_that_cannot_be_is_refused(changes, message):
    with pytest.raises(sl.SelectlikError, match=message):
        sl.survey_total(SAMPLE.assign(**changes), "y", **DESIGN)


def test_selection_with_rho_at_zero_ignores_its_drivers_too():
    frame = SAMPLE.assign(y=SAMPLE["y"].where(SAMPLE["x"] + RNG.normal(size=120) < 0))
    heckman = sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Heckman("~ x"))
    assert "design_ignored" in fit_with_problems(heckman, frame, fixed={"response:rho": 0}).problems
    assert "on 1 and 7 df" in fit_with_problems(heckman, frame, cluster="psu").summary()
    census = fit_with_problems(heckman, frame.assign(size=120), fpc="size")
    assert np.isnan(census.rho_test.p_value)


def test_a_domain_in_one_cluster_has_no_standard_error():
    assert sl.survey_mean(SAMPLE, "y", by="psu", cluster="psu")["std_error"].isna().all()
