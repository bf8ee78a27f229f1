"""Maximum likelihood on well-posed problems, however awkwardly they are put."""

import jax
import numpy as np
import pandas as pd
import pytest

import selectlik as sl
from selectlik.inference import summits
from tests.cohorts import fit_with_problems, long_frame, model, trial


@pytest.fixture(scope="module")
def frame():
    return trial(450, seed=3)


@pytest.fixture(scope="module")
def baseline(frame):
    return sl.fit(model(), frame)


def assert_same_fit(fit, other):
    assert fit.converged
    assert fit.llf == pytest.approx(other.llf, abs=1e-7)
    np.testing.assert_allclose((fit.params - other.params) / other.bse, 0, atol=1e-4)
    np.testing.assert_allclose(fit.bse, other.bse, rtol=1e-4)


def test_errors_are_the_inverse_hessian_of_the_public_likelihood(frame, x64):
    baseline = sl.fit(model(), frame, information="observed")
    loglik = sl.log_likelihood(model(), frame)
    theta = loglik.unconstrain(baseline.params)
    assert loglik(theta) == pytest.approx(baseline.llf, abs=1e-9)
    rows = jax.jacfwd(loglik.constrain)(theta)
    jacobian = np.array([rows[name] for name in loglik.names])
    expected = jacobian @ np.linalg.inv(-jax.hessian(loglik)(theta)) @ jacobian.T
    np.testing.assert_allclose(baseline.cov_params(), expected, atol=1e-10)
    assert baseline.aic == pytest.approx(2 * len(theta) - 2 * baseline.llf)
    assert baseline.bic == pytest.approx(np.log(450) * len(theta) - 2 * baseline.llf)


def test_the_same_call_gives_the_same_bytes(frame, baseline):
    for _ in range(4):
        again = sl.fit(model(), frame)
        assert again.tidy().equals(baseline.tidy())
        assert again.llf == baseline.llf


def test_order_labels_index_and_absent_rows_do_not_matter(frame, baseline):
    shuffled = frame.dropna().sample(frac=1, random_state=0)
    shuffled["id"] = "p" + (shuffled["id"] * 7919 % 1009).astype(str)
    assert_same_fit(sl.fit(model(), shuffled.set_axis(["same"] * len(shuffled))), baseline)


@pytest.mark.parametrize(
    "start",
    [
        {"outcome:Intercept": 1e8},
        {"outcome:sigma[1]": 1e-200},
        {"outcome:sigma[2]": 1e9, "outcome:corr[1,2]": -0.999999},
        {"response:Intercept": 1e4},
        {"response:y": -300.0},
        {"response:y": 1e200},
    ],
    ids=str,
)
def test_far_starts_come_back(frame, baseline, start):
    assert_same_fit(sl.fit(model(), frame, start=start), baseline)


def test_estimates_transform_with_the_units(frame, baseline):
    fit = sl.fit(model(), frame.assign(y=2000 + 300 * frame["y"], base=1e6 * frame["base"]))
    assert fit.converged
    assert fit.llf == pytest.approx(baseline.llf - frame["y"].count() * np.log(300), abs=1e-6)
    for name, factor in [
        ("outcome:base", 3e-4),
        ("outcome:sigma[3]", 300),
        ("response:y", 1 / 300),
    ]:
        assert fit.params[name] == pytest.approx(factor * baseline.params[name], rel=1e-5)
        assert fit.bse[name] == pytest.approx(factor * baseline.bse[name], rel=1e-5)


@pytest.mark.parametrize("varies", [0, 1])
def test_a_calendar_year_and_its_square(frame, varies):
    year = 2015 + frame["id"] % 5 + varies * frame["visit"]
    selection = model("y ~ base + year + I(year**2)", "~ year + I(year**2) + lag(y) + y")
    raw, centred = (fit_with_problems(selection, frame.assign(year=year - k)) for k in (0, 2017))
    assert raw.converged
    assert raw.llf == pytest.approx(centred.llf, abs=1e-6)
    same = ["outcome:I(year ** 2)", "response:I(year ** 2)", "response:y"]
    np.testing.assert_allclose((raw.params - centred.params)[same] / raw.bse[same], 0, atol=1e-3)
    np.testing.assert_allclose(raw.bse[same], centred.bse[same], rtol=1e-4)


def test_one_arms_fixed_slope_does_not_depend_on_the_origin(frame):
    frame = frame.assign(arm=frame["arm"].map({0: "PLACEBO", 1: "DRUG"}))
    selection = model(response=sl.Dropout("~ lag(y) + y", by="arm"))
    fixed = {"response[DRUG]:y": 0.8, "response[PLACEBO]:y": 0.0}
    fits = [sl.fit(selection, frame.assign(y=frame["y"] + k), fixed=fixed) for k in (0, 18)]
    pd.testing.assert_frame_equal(*(sl.contrast(fit, "arm") for fit in fits), atol=1e-6)
    assert fits[0].params["response[DRUG]:y"] == 0.8


def test_slope_zero_is_the_ignorable_fit(frame):
    options = {"information": "expected"}
    ignorable = sl.fit(model(response=None), frame, **options)
    at_zero = sl.fit(model(), frame, fixed={"response:y": 0}, **options)
    np.testing.assert_allclose(at_zero.params[ignorable.params.index], ignorable.params, atol=1e-6)
    np.testing.assert_allclose(at_zero.bse[ignorable.params.index], ignorable.bse, rtol=1e-5)
    assert "(MAR)" in at_zero.summary()
    with pytest.raises(sl.SelectlikError, match="observed"):
        sl.fit(model(), frame, **options)


def test_a_correlation_inside_a_matrix_can_be_fixed(frame, x64):
    selection, held = model(response=None), {"outcome:corr[2,3]": -0.2}
    fit = sl.fit(selection, frame, fixed=held)
    assert fit.converged
    loglik = sl.log_likelihood(selection, frame)
    theta = loglik.unconstrain(fit.params)
    assert loglik(theta) == pytest.approx(fit.llf, abs=1e-8)
    rows = jax.jacfwd(loglik.constrain)(theta)
    slopes = np.linalg.solve(np.array([rows[n] for n in loglik.names]).T, jax.grad(loglik)(theta))
    np.testing.assert_allclose((slopes * fit.bse).drop(list(held)), 0, atol=1e-4)


def test_negative_compound_symmetry():
    covariance = 1.25 * np.eye(4) - 0.25
    y = np.random.default_rng(0).multivariate_normal(np.zeros(4), covariance, 2000)
    fit = sl.fit(model(sl.Gaussian("y ~ 1", covariance="compound_symmetry"), None), long_frame(y))
    low, high = fit.conf_int().loc["outcome:rho"]
    assert -1 / 3 < low < -0.25 < high < -0.23


def test_twelve_unstructured_visits_converge_unless_capped():
    frame = trial(450, 12)
    assert fit_with_problems(model(), frame).converged
    capped = fit_with_problems(model(), frame, max_iterations=2)
    assert not capped.converged
    assert "after 2 iterations" in capped.problems["not_converged"]


def test_a_coarse_rule_is_refined(frame):
    held = {"response:y": 10.0}
    coarse, default = (sl.fit(model(), frame, fixed=held, **k) for k in ({"refinement": -3}, {}))
    assert coarse.integration.refinement > -3
    assert default.integration.llf_error < 1e-7
    assert np.abs((coarse.params - default.params) / default.bse).max() < 0.01


def test_late_entrants_are_not_dropouts_with_until():
    frame = trial(20_000)
    frame["last"] = np.where(frame["id"] % 5 < 2, 2 + frame["id"] % 2, 4)
    frame = frame[frame["visit"] <= frame["last"]]
    right, wrong = fit_with_problems(model(until="last"), frame), fit_with_problems(model(), frame)
    assert abs(right.params["response:y"] - 0.7) < 2.5 * right.bse["response:y"]
    assert abs(wrong.params["response:y"] - 0.7) > 0.4
    missed = frame["y"].isna().groupby(frame["id"]).cumsum() == 1
    assert f" {(missed & (frame['visit'] == 3)).sum():,} " in right.summary()


def test_a_subsample_start_does_not_change_the_answer(monkeypatch):
    frame = trial(20_000)
    whole = sl.fit(model(), frame)
    monkeypatch.setattr(summits, "SUBSAMPLE", 500)
    assert_same_fit(sl.fit(model(), frame), whole)


def test_a_subsample_that_leaves_the_sign_open_grows(monkeypatch):
    frame, walked, search = trial(20_000), [], summits.search
    whole = sl.fit(model(), frame)

    def noted(climber, *rest):
        walked.append(climber.surface.count)
        return search(climber, *rest)

    monkeypatch.setattr(summits, "SUBSAMPLE", 100)
    monkeypatch.setattr(summits, "search", noted)
    assert_same_fit(sl.fit(model(), frame), whole)
    assert walked in ([100, 800], [100, 800, 6400])


@pytest.mark.slow
def test_forty_five_irregular_visits_recover_the_truth():
    frame = long_frame(np.zeros((400, 45))).drop(columns="y")
    frame["time"] = frame["visit"] + np.random.default_rng(0).uniform(-0.45, 0.45, len(frame))
    options = {"covariance": "exponential", "time": "time", "measurement_error": True}
    outcome = sl.Gaussian("y ~ time", random="~ 1 + time", **options)
    truth = pd.Series(
        {
            **{"outcome:Intercept": 1, "outcome:time": -0.05, "outcome:sigma": 1},
            **{"outcome:range": 3, "outcome:sigma_error": 0.5, "outcome:sd[Intercept]": 1},
            **{"outcome:sd[time]": 0.04, "outcome:corr[Intercept,time]": -0.3},
            **{"response:Intercept": -4.5, "response:lag(y)": -0.3, "response:y": 0.7},
        }
    )
    fit = fit_with_problems(model(outcome), sl.simulate(model(outcome), frame, truth))
    assert fit.converged
    assert np.abs((fit.params - truth) / fit.bse).max(skipna=False) < 3


def test_individual_times_need_no_schedule():
    frame = trial(150, 6).dropna()
    frame["time"] = frame["visit"] + np.random.default_rng(0).uniform(-0.4, 0.4, len(frame))
    outcome = sl.Gaussian("y ~ arm * time", random="~ 1")
    by_time = sl.fit(sl.SelectionModel(outcome, sl.Ignorable(), id="id", visit="time"), frame)
    assert_same_fit(by_time, sl.fit(model(outcome, None), frame))
    effect = by_time.params["outcome:arm"] + 2.5 * by_time.params["outcome:arm:time"]
    assert sl.contrast(by_time, "arm", at={"time": 2.5})["estimate"].item() == pytest.approx(effect)


def test_progress_bar(frame, capsys):
    sl.fit(model(), frame)
    assert capsys.readouterr().err == ""
    sl.fit(model(), frame, progress=True)
    assert "Fitting" in capsys.readouterr().err


def test_summary_states_the_model_the_assumption_and_the_estimates(baseline):
    text = baseline.summary()
    for phrase in ("(MNAR)", "450 participants", "modelled at visits 2, 3, 4", "unstructured"):
        assert phrase in text
    assert f"{baseline.params['response:y']:.4f}" in text


@pytest.mark.parametrize(("origin", "step"), [(22_000, 1), (2020, 1 / 52)])
def test_random_slopes_do_not_depend_on_the_origin_of_time(frame, origin, step):
    selection = model(sl.Gaussian("y ~ base + arm + t", random="~ 1 + t"))
    near, far = (sl.fit(selection, frame.assign(t=k + step * frame["visit"])) for k in (0, origin))
    assert far.llf == pytest.approx(near.llf, abs=1e-6)
    same = ["outcome:t", "outcome:sigma", "outcome:sd[t]", "response:y"]
    np.testing.assert_allclose(far.params[same], near.params[same], rtol=1e-4)
    np.testing.assert_allclose(far.bse[same], near.bse[same], rtol=1e-4)


def test_random_effects_can_be_started_and_fixed(frame):
    selection = model(sl.Gaussian("y ~ base + visit", random="~ 1 + visit"), None)
    free = sl.fit(selection, frame)
    assert_same_fit(sl.fit(selection, frame, start={"outcome:sd[visit]": 2.0}), free)
    held = sl.fit(selection, frame, fixed=free.params[["outcome:sd[visit]"]])
    assert held.llf == pytest.approx(free.llf, abs=1e-7)
