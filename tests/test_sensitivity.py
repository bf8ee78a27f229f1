"""Grids, tipping points, local indices, profiles and comparisons."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import selectlik as sl
from docs import brd
from selectlik.inference import refits
from tests.cohorts import fit_with_problems, long_frame, model, mroz, trial
from validation.reference.derived import local_sensitivity

FRAME, MODEL = trial(450, seed=3), model()
ONE_ROW = sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Nonresponse("~ y"))
Y = np.random.default_rng(0).normal(size=(2, 300))
SKIPPED = pd.DataFrame({"y": np.where(Y[0] + Y[1] < 0.7, Y[0], np.nan)})


def test_each_point_is_the_fit_with_that_value_fixed():
    found = sl.sensitivity(MODEL, FRAME, {"response:y": [1, -1, 0, 2]}, contrast="arm", null=-0.52)
    assert found.table["response:y"].tolist() == [-1, 0, 1, 2]
    for _, row in pd.concat([found.table, found.tipping]).iterrows():
        fit = sl.fit(MODEL, FRAME, fixed={"response:y": row["response:y"]})
        expected = sl.contrast(fit, "arm", at={"visit": 4}).iloc[0, 2:]
        assert row[expected.index].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
        assert row["llf"] == pytest.approx(fit.llf, abs=1e-7)
    assert found.interval_union == (found.table["conf_low"].min(), found.table["conf_high"].max())


def test_the_tipping_point_and_its_scales_by_brute_force():
    found = sl.sensitivity(ONE_ROW, SKIPPED, null=0)
    assert len(found.tipping) == 1
    assert found.tipping[["conf_low", "conf_high"]].abs().min(axis=1).max() < 1e-5
    row = found.tipping.iloc[-1]
    mean, sd, level, slope = sl.fit(
        ONE_ROW, SKIPPED, fixed={"response:y": row["response:y"]}
    ).params
    y = np.linspace(-10, 10, 4001)
    weights = stats.norm.pdf(y, mean, sd) * special.expit(level + slope * y)
    assert row["delta"] == pytest.approx(
        weights @ y / weights.sum() - SKIPPED["y"].mean(), abs=1e-5
    )
    assert row["odds_ratio"] == pytest.approx(np.exp(slope * SKIPPED["y"].std(ddof=0)))
    assert "tipping point nearest" in found.summary()


def test_the_ends_of_a_grid_are_accurate():
    found = sl.sensitivity(ONE_ROW, SKIPPED, {"response:y": [0, 12]}, refinement=-3)
    mean, sd, level, _ = sl.fit(ONE_ROW, SKIPPED, fixed={"response:y": 12}).params
    seen, y = SKIPPED["y"].dropna(), np.linspace(-10, 10, 20_001)
    exact = (stats.norm.logpdf(seen, mean, sd) + special.log_expit(-level - 12 * seen)).sum()
    missed = stats.norm.pdf(y, mean, sd) @ special.expit(level + 12 * y) / 1000
    exact += (300 - len(seen)) * np.log(missed)
    assert found.table["llf"].iloc[-1] == pytest.approx(exact, abs=1e-5)


def test_a_failed_point_is_marked_and_left_empty(monkeypatch):
    near = refits.Refitter.near

    def failing(self, values, neighbour):
        found = near(self, values, neighbour)
        if values["response:y"] == 0.5:
            vars(found.fit).update(converged=False, problems={"not_converged": ""})
        return found

    monkeypatch.setattr(refits.Refitter, "near", failing)
    with pytest.warns(sl.SelectlikWarning, match="At 1 of 3 points"):
        found = sl.sensitivity(ONE_ROW, SKIPPED, {"response:y": [0, 0.5, 1]})
    assert found.table["converged"].tolist() == found.table["estimate"].notna().tolist()
    assert found.table["converged"].tolist() == [True, False, True]
    assert not found.converged


def test_rho_is_the_default_for_heckman():
    heckman = sl.SelectionModel(sl.Gaussian("log(wage) ~ educ"), sl.Heckman("lfp ~ educ + age"))
    row = sl.sensitivity(heckman, mroz(), parameter="outcome:educ").table.iloc[-1]
    fit = sl.fit(heckman, mroz(), fixed={"response:rho": 0.9})
    assert row["estimate"] == pytest.approx(fit.params["outcome:educ"], abs=1e-6)
    assert row["delta"] < 0 < 1 - row["odds_ratio"]


@pytest.mark.parametrize("name", ["isni_glm_sos", "isni_lm_btheb"])
def test_isni(name):
    np.testing.assert_allclose(*local_sensitivity(name), rtol=5e-4)


def test_worst_case_bounds():
    pairs = np.array([[a, b] for a in (0, 1, np.nan) for b in (0, 1, np.nan)])
    frame = long_frame(pairs, n=np.ravel(brd.SLOVENIA), arm=np.arange(9) % 2)
    binary = model(sl.Bernoulli("y ~ 1", independent=True), None)
    both = sl.worst_case(binary, frame, jointly=[1, 2], freq_weights="n").iloc[0]
    assert [both.lower, both.upper] == pytest.approx([0.6938283510125361, 0.90549662487946])
    arms = sl.worst_case(binary, frame, contrast="arm").iloc[0]
    assert [arms.lower, arms.upper] == pytest.approx([2 / 4 - 3 / 5, 3 / 4 - 1 / 5])


def test_influence_against_real_deletion():
    fit = sl.fit(MODEL, FRAME)
    rough, table = (sl.influence(fit, contrast="arm", refits=each) for each in (0, 3))

    def followed(fit):
        return np.array([sl.contrast(fit, "arm")["estimate"].iloc[-1], fit.params["response:y"]])

    chosen = [*table.index[table["refitted"]], *range(12)]
    real = np.array([followed(sl.fit(MODEL, FRAME[FRAME["id"] != k])) for k in chosen])
    real -= followed(fit)
    np.testing.assert_allclose(table.loc[chosen[:3]].iloc[:, :2], real[:3], atol=1e-5)
    errors = np.abs(rough.loc[chosen].iloc[:, :2] - real).max()
    assert (errors < 0.15 * np.abs(real).max(0)).all()


@pytest.mark.parametrize("name", ["response:y", "outcome:sigma[4]"])
def test_a_profile_interval_ends_where_the_test_rejects(name):
    fit = sl.fit(MODEL, FRAME)
    found = sl.profile(fit, name, level=0.9)
    for end in (found.conf_low, found.conf_high):
        held = fit_with_problems(MODEL, FRAME, fixed={name: end})
        assert 2 * (fit.llf - held.llf) == pytest.approx(stats.chi2.ppf(0.9, 1), abs=1e-3)


def test_an_interval_along_the_slopes_profile_is_the_estimands_own_profile():
    fit, name = sl.fit(MODEL, FRAME, information="observed"), "outcome:C(visit)[T.4]"
    along, own = sl.profile(fit, "response:y"), sl.profile(fit, name)
    found, wald = along.interval(parameter=name), fit.conf_int().loc[name]
    exact = np.array([own.conf_low, own.conf_high])
    error = np.abs(found[["conf_low", "conf_high"]].to_numpy(float) - exact).max()
    assert error < 0.02 * fit.bse[name] < 0.2 * np.abs(wald - exact).max()
    assert along.interval(parameter="response:y").conf_low == along.conf_low
    effect = along.interval(contrast="arm")
    assert effect.estimate == pytest.approx(sl.contrast(fit, "arm")["estimate"].iloc[-1], abs=1e-5)
    assert effect.conf_low < effect.estimate < effect.conf_high


def test_identification_names_what_trades_off():
    table = pd.DataFrame({"y": [0, 1, np.nan], "n": [30, 50, 20]})
    binary = sl.SelectionModel(sl.Bernoulli("y ~ 1"), sl.Nonresponse("~ y"))
    weakest = sl.identification(fit_with_problems(binary, table, freq_weights="n")).iloc[0]
    assert weakest["verdict"] == "not identified"
    assert "response:y" in weakest["combination"]
    assert "outcome:Intercept" in weakest["combination"]


def test_only_comparable_likelihoods_are_tested():
    found = sl.compare(MODEL, FRAME, contrast="arm")
    stayed = FRAME[FRAME.groupby("id")["y"].transform("count") == 4]
    fits = [sl.fit(model(response=None), stayed), sl.fit(model(response="~ lag(y)"), FRAME)]
    fits.append(sl.fit(MODEL, FRAME))
    expected = [sl.contrast(each, "arm")["estimate"].iloc[-1] for each in fits]
    assert found.table["estimate"].tolist() == pytest.approx(expected, abs=1e-5)
    ratio = 2 * (fits[2].llf - fits[1].llf)
    assert found.tests["statistic"].tolist() == pytest.approx([np.nan, np.nan, ratio], nan_ok=True)
    assert "cannot show" in found.tests["note"].iloc[-1]
    others = {"a": sl.fit(model(response=None), FRAME), "b": fits[2]}
    assert sl.compare(others).tests["p_value"].isna().all()


def test_missingness():
    y = np.array([[1, 1, 1], [1, np.nan, 1], [1, np.nan, np.nan], [1, 1, 1]])
    found = sl.missingness(model(), long_frame(y, arm=[0, 0, 1, 1]).dropna(), "arm")
    assert found.patterns.iloc[:, :3].to_numpy().tolist() == [
        ["OOO", "complete", 2],
        ["O.O", "gaps", 1],
        ["O..", "dropout", 1],
    ]
    assert found.rates["rate"].tolist() == [1, 0.5, 1, 1, 0.5, 0.5]
    assert found.rates["retained"].tolist() == [1, 1, 1, 1, 0.5, 0.5]


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"response:z": [0]}, {}, "Did you mean 'response:y'"),
        ({"response:y": [np.nan]}, {}, "finite numbers"),
        ({"response:y": range(30_000)}, {}, "limit is 20,000"),
        ({"response:y": [0]}, {"fixed": {"response:y": 1}}, "both in the grid"),
        (None, {"contrsat": "arm"}, "Did you mean 'contrast'"),
    ],
    ids=range(5),
)
def test_bad_grids_are_named(grid, options, message):
    with pytest.raises(sl.SelectlikError, match=message):
        sl.sensitivity(MODEL, FRAME, grid, **options)


def test_scales_follow_the_estimands_visit_and_other_slopes_are_disclosed():
    frame = FRAME.assign(y=(FRAME["y"] > 0).astype(float).where(FRAME["y"].notna()))
    binary = model(sl.Bernoulli("y ~ arm + lag(y)", initial=0), sl.Dropout("~ y", by="arm"))
    options = {"contrast": "arm", "fixed": {"response[0]:y": 1}}
    plain, listed = (
        sl.sensitivity(binary, frame, {"response[1]:y": [2]}, at={"visit": at}, **options)
        for at in (2, [2])
    )
    pd.testing.assert_frame_equal(plain.table, listed.table)
    assert listed.worst_case["visit"].item() == 2
    assert listed.table["odds_ratio"].item() == pytest.approx(np.exp(2))
    assert "also holds response[0]:y = 1" in listed.conclusion
    unlisted = sl.sensitivity(binary, frame, {"response[1]:y": [0]}, contrast="arm")
    assert "also holds response[0]:y = 0" in unlisted.conclusion
    index = sl.isni(binary, frame, contrast="arm").iloc[-1]
    assert index["isni"] == pytest.approx(index.filter(like="isni[").abs().sum())


@pytest.mark.slow
def test_nested_covariances_are_tested_under_reml():
    fits = {
        name: sl.fit(model(sl.Gaussian("y ~ arm", covariance=name), None), FRAME, reml=True)
        for name in ("ar1", "compound_symmetry", "unstructured")
    }
    assert sl.compare(fits).tests["df"].tolist() == pytest.approx([np.nan, 8, 8], nan_ok=True)


def test_a_profile_that_never_falls_ends_at_infinity():
    frame = pd.DataFrame({"y": np.random.default_rng(3).standard_t(12, 150)})
    fit = fit_with_problems(sl.SelectionModel(sl.StudentT("y ~ 1"), sl.Ignorable()), frame)
    assert sl.profile(fit, "outcome:df").conf_high == np.inf
