"""Heckman selection and treatment choice: tails, boundaries, bad input and effects."""

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import selectlik as sl
from selectlik.inference.diagnosis import deterministic
from selectlik.inference.starts import set_up
from selectlik.inference.surface import Point
from selectlik.model.binding import bind
from selectlik.numerics.bivariate_normal import log_orthant
from tests.cohorts import fit_with_problems

RNG = np.random.default_rng(1)
X, Z, U, E = RNG.normal(size=(4, 800))
Y, CHOSEN = 1 + X + 2 * (0.5 * U + 0.75**0.5 * E), 0.3 + 0.5 * X + Z + U > 0
FRAME = pd.DataFrame({"x": X, "z": Z, "s": CHOSEN, "y": np.where(CHOSEN, Y, np.nan)})
HECKMAN = sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Heckman("~ x + z"))
INDICATED = sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Heckman("s ~ x + z"))
PARAMS = {"outcome:Intercept": 1, "outcome:x": 1, "outcome:sigma": 2, "response:rho": 0.5}
PARAMS |= {"response:Intercept": 0, "response:x": 0, "response:z": 1}


def test_a_nonrespondent_far_in_the_tail_is_not_clipped(x64):
    frame = pd.concat([pd.DataFrame({"x": 0, "z": [10, 40]}), FRAME], ignore_index=True)
    loglik = sl.log_likelihood(HECKMAN, frame)
    theta = loglik.unconstrain(PARAMS)
    assert loglik.contributions(theta)[:2].tolist() == pytest.approx(
        [-53.2313, -804.6084], abs=1e-4
    )
    assert np.isfinite(jax.hessian(loglik)(theta)).all()


def test_selection_with_t_errors_is_marchenko_and_gentons(x64):
    model = sl.SelectionModel(sl.StudentT("y ~ x"), HECKMAN.response)
    loglik = sl.log_likelihood(model, FRAME)
    r = (Y - 1 - X) / 2
    given = (Z + 0.5 * r) / 0.75**0.5 * np.sqrt(5 / (4 + r**2))
    seen = stats.t.logpdf(r, 4) - np.log(2) + stats.t.logcdf(given, 5)
    found = loglik.contributions(loglik.unconstrain(PARAMS | {"outcome:df": 4}))
    np.testing.assert_allclose(found, np.where(CHOSEN, seen, stats.t.logcdf(-Z, 4)), atol=1e-7)


@pytest.mark.parametrize(
    "point", [(0.3, -1, 0.5), (-9, -8, -0.6), (-30, 2, 0.9), (1, -1.001, -0.9999), (5, 6, -0.3)]
)
def test_bivariate_probabilities_keep_their_relative_accuracy(point, x64):
    h, k, rho = point
    edges = sorted({h - step for step in (0, 0.01, 0.03, 0.1, 0.3, 1, 2, 4, 6, 8, 10, 15)})
    scale = mpmath.npdf(h) * mpmath.ncdf((k - rho * h) / (1 - rho**2) ** 0.5)
    chance = mpmath.quad(
        lambda x: mpmath.npdf(x) * mpmath.ncdf((k - rho * x) / (1 - rho**2) ** 0.5) / scale, edges
    )
    assert log_orthant(*map(float, point)) == pytest.approx(
        float(mpmath.log(chance * scale)), abs=1e-9
    )


def test_selection_on_the_outcome_itself_is_a_boundary():
    y = X + E
    model = sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Heckman("~ x"))
    fit = fit_with_problems(model, FRAME.assign(y=np.where(y > 0, y, np.nan)))
    assert "censoring" in fit.problems["boundary"]
    assert "No variable" in fit.problems["no_exclusion"]
    assert fit.params["response:rho"] > 0.999
    assert np.isnan(fit.bse["response:rho"])
    assert fit.conf_int().loc["response:rho"].tolist() == [pytest.approx(1, abs=1e-3), 1]
    assert "boundary" in fit.summary()


def test_curvature_at_a_correlation_of_one_does_not_hide_the_boundary():
    setup = set_up(bind(HECKMAN, FRAME), None, None)
    size = len(setup.start)
    for coordinate, expected in (5, []), (28, [size - 1]):
        theta = np.append(setup.start[:-1], coordinate)
        assert deterministic(setup, Point(theta, 0, 0 * theta, np.eye(size), 1e-6, 0)) == expected


def test_what_the_unselected_hold_does_not_matter():
    expected = sl.fit(HECKMAN, FRAME)
    model = sl.SelectionModel(sl.Gaussian("y ~ w"), sl.Heckman("s ~ x + z", selected="in"))
    frame = FRAME.assign(w=FRAME["x"].where(CHOSEN), s=np.where(CHOSEN, "in", "out"))
    fit = sl.fit(model, frame.assign(y=frame["y"].astype(object).fillna("n/a")))
    np.testing.assert_allclose(fit.params, expected.params, atol=1e-8)
    predicted = sl.predict(fit)
    assert (predicted["population"].notna() == CHOSEN).all()
    np.testing.assert_allclose(predicted["propensity"], sl.predict(expected)["propensity"])


@pytest.mark.parametrize(
    ("model", "frame", "message"),
    [
        (INDICATED, FRAME.assign(s=np.arange(800) > 0), "is missing for row .*selected"),
        (INDICATED, FRAME[CHOSEN], "must take two values"),
        (INDICATED, FRAME.assign(s=np.arange(800) % 3), "s has 3 levels, but for Heckman"),
        (
            sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Heckman("C(s) ~ z")),
            FRAME.assign(s=np.arange(800) % 3),
            "has 3 levels, but for Heckman",
        ),
        (
            sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Assignment("s ~ z", treated="b")),
            FRAME.assign(s=np.resize(["a", "b", "c"], 800)),
            "s has 3 levels, but for Assignment.*'a', 'b', 'c'",
        ),
        (HECKMAN, FRAME.fillna(0), "rows for the unselected"),
        (INDICATED, FRAME.assign(s=np.where(CHOSEN, "in", "out")), "selected='in'"),
        (INDICATED, FRAME.assign(s=FRAME["s"].mask(FRAME.index == 7)), "missing for row 7"),
        (HECKMAN, FRAME.assign(z=FRAME["z"].mask(FRAME.index == 7)), "'z' is needed.*row 7"),
        (HECKMAN, FRAME.assign(z=2 * X), "response:z is aliased"),
        (HECKMAN, FRAME.assign(x=np.where(CHOSEN, np.where(X > 0, "a", "b"), "c")), r"x\[T.c\]"),
    ],
    ids=range(11),
)
def test_bad_data_are_named(model, frame, message):
    with pytest.raises(sl.SelectlikError, match=message):
        sl.fit(model, frame)


@pytest.mark.parametrize(
    ("outcome", "response", "options", "message"),
    [
        (sl.Bernoulli("y ~ x"), sl.Heckman("~ z"), {}, "link='probit'"),
        (sl.Gaussian("y ~ x"), sl.Heckman("~ z"), {"id": "id", "visit": "t"}, "cluster="),
        (sl.Gaussian("y ~ x"), sl.Heckman("~ z + y"), {}, "cannot be on the right"),
        (sl.Gaussian("y ~ x + s"), sl.Assignment("s ~ z"), {}, "its own copy"),
    ],
)
def test_pairs_that_lack_what_they_need_are_refused(outcome, response, options, message):
    with pytest.raises(sl.SelectlikError, match=message):
        sl.SelectionModel(outcome, response, **options)


TREATED = FRAME.assign(
    y=np.where(CHOSEN, Y, 0.5 * X - 0.6 * U + 0.8 * E), s=np.where(CHOSEN, "A", "B")
)
SWITCHING = sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Assignment("s ~ x + z", treated="A"))


def test_treatment_effects_by_the_textbook_formulas():
    fit = sl.fit(SWITCHING, TREATED)
    p, effects = fit.params, sl.treatment_effects(fit).set_index("estimand")
    gain = (
        p["outcome[A]:Intercept"]
        - p["outcome[B]:Intercept"]
        + (p["outcome[A]:x"] - p["outcome[B]:x"]) * X
    )
    index = p["response:Intercept"] + p["response:x"] * X + p["response:z"] * Z
    slope = fit.derived()["estimate"].diff().iloc[1]
    error = np.where(CHOSEN, 1 / special.ndtr(index), -1 / special.ndtr(-index)) * stats.norm.pdf(
        index
    )
    own = gain + slope * error
    np.testing.assert_allclose(
        effects["estimate"], [gain.mean(), own[CHOSEN].mean(), own[~CHOSEN].mean()]
    )
    contrast = sl.contrast(fit, "s").iloc[0]
    assert contrast["contrast"] == effects["contrast"].iloc[0] == "A - B"
    assert contrast["std_error"] == pytest.approx(effects.loc["ATE", "std_error"])
    robust = sl.treatment_effects(sl.fit(SWITCHING, TREATED, robust=True))
    np.testing.assert_allclose(robust["std_error"], effects["std_error"], rtol=0.1)
    two_step = fit.two_step.dropna()
    maximum = pd.concat([p, fit.derived()["estimate"]])[two_step.index]
    assert (np.abs(two_step["estimate"] - maximum) < two_step["std_error"]).all()


def test_without_correlations_it_is_regression_adjustment():
    fit = fit_with_problems(SWITCHING, TREATED, fixed={"response:rho[A]": 0, "response:rho[B]": 0})
    lines = [np.polyval(np.polyfit(X[own], TREATED["y"][own], 1), X) for own in (CHOSEN, ~CHOSEN)]
    gain = lines[0] - lines[1]
    expected = [gain.mean(), gain[CHOSEN].mean(), gain[~CHOSEN].mean()]
    np.testing.assert_allclose(sl.treatment_effects(fit)["estimate"], expected, atol=1e-6)
    assert "strongly ignorable" in fit.assumptions.statement


def test_complete_separation_and_a_step_keep_the_outcomes_estimates():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 500))
    heckman = sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Heckman("~ x + z"))
    frame = pd.DataFrame({"x": x, "z": z, "y": x + noise})
    fit = fit_with_problems(heckman, frame.assign(y=frame["y"].where(z > 0)))
    assert list(fit.problems) == ["separation", "not_identified"]
    assert (fit.params["response:z"], fit.two_step, fit.rho_test) == (np.inf, None, None)
    assert np.isnan([fit.params["response:rho"], *fit.bse.iloc[3:]]).all()
    assert fit.params.iloc[:2].tolist() == pytest.approx(
        np.polyfit(x[z > 0], frame["y"][z > 0], 1)[::-1], abs=1e-5
    )
    fit = fit_with_problems(heckman, frame.assign(y=frame["y"].where(frame["y"] > 0)), robust=True)
    assert fit.params.notna().all()
    assert "censoring" in fit.summary()
