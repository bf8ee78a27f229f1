"""The likelihood against the oracle, and identities that any likelihood satisfies."""

import jax
import numpy as np
import pytest
from scipy import special

import selectlik as sl
from tests import oracle
from tests.cohorts import long_frame, model, named, perturbed, trial

pytestmark = pytest.mark.usefixtures("x64")


def assert_matches_oracle(selection, frame, index=oracle.diggle_kenward, changes=None, **options):
    """Both the contributions and their sum, which may take a shortcut."""
    loglik = sl.log_likelihood(selection, frame)
    params = named(loglik, perturbed(loglik)) | (changes or {})
    theta = loglik.unconstrain(params)
    due = frame if selection.until is None else frame[frame["visit"] <= frame[selection.until]]
    expected = oracle.contributions(selection, due, params, index and index(params), **options)
    np.testing.assert_allclose(loglik.contributions(theta), expected, rtol=1e-13, atol=1e-8)
    assert loglik(theta) == pytest.approx(expected.sum(), rel=1e-13, abs=1e-8)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_links_at_gentle_and_steep_slopes(link):
    for slope in (0, 0.5, 1, 2, 5, 10, -10, 15):
        selection = model(response=sl.Dropout("~ lag(y) + y", link=link))
        assert_matches_oracle(selection, trial(60), changes={"response:y": slope})


def irregular(frame):
    rng = np.random.default_rng(1)
    return frame.assign(time=frame["visit"] + rng.uniform(-0.4, 0.4, len(frame)))


OPTIONS = [
    {"covariance": "independent", "heterogeneous": True},
    {"covariance": "ar1", "heterogeneous": True, "measurement_error": True},
    {"covariance": "compound_symmetry", "heterogeneous": True, "group": "arm"},
    {"covariance": "toeplitz", "random": "~ 0 + time"},
    {"covariance": "antedependence"},
    {"covariance": "exponential"},
    {"covariance": "exponential", "time": "time", "measurement_error": True, "random": "~ 1"},
    {"random": "~ 1 + visit", "group": "arm"},
    {"random": "~ 1 + time + I(time**2)"},
    {"group": "arm"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_covariances_under_dropout(options):
    outcome = sl.Gaussian("y ~ base + arm * time", **options)
    assert_matches_oracle(model(outcome), irregular(trial(50, 5)))


@pytest.mark.parametrize("options", [{}, OPTIONS[1], OPTIONS[6]], ids=str)
def test_ignorable_takes_any_pattern(options):
    frame = irregular(trial(80, 5))
    frame["y"] = frame["y"].mask(np.random.default_rng(0).random(len(frame)) < 0.4)
    frame.loc[frame["id"] == 3, "y"] = np.nan
    assert_matches_oracle(model(sl.Gaussian("y ~ base + arm * time", **options), None), frame, None)


def test_by_gives_each_arm_its_own_coefficients():
    def index(params):
        return lambda rows, y, t: np.dot(
            [params[f"response[{rows['arm'].iloc[0]}]:{n}"] for n in ("Intercept", "lag(y)", "y")],
            [1, y[t - 1], y[t]],
        )

    frame = trial(80).assign(arm=lambda f: f["arm"].map({0: "PLACEBO", 1: "DRUG"}))
    assert_matches_oracle(model(response=sl.Dropout("~ lag(y) + y", by="arm")), frame, index)


def test_differences_interactions_and_functions_of_seen_values():
    formula = "~ C(visit) + base * diff(y) + I(lag(y)**2) + lag(y, 2, initial=base) + time + time:y"

    def index(params):
        def at(rows, y, t):
            base, time = rows["base"].iloc[0], rows["time"].iloc[t]
            terms = {
                "Intercept": 1,
                **({f"C(visit)[T.{t + 1}]": 1} if t > 1 else {}),
                "base": base,
                "diff(y)": y[t] - y[t - 1],
                "base:diff(y)": base * (y[t] - y[t - 1]),
                "I(lag(y) ** 2)": rows["y"].iloc[t - 1] ** 2,
                "lag(y, 2, initial=base)": y[t - 2] if t > 1 else base,
                "time": time,
                "time:y": time * y[t],
            }
            return sum(params[f"response:{name}"] * value for name, value in terms.items())

        return at

    assert_matches_oracle(model(response=formula), irregular(trial(80)), index)


def test_at_integrates_an_unseen_lag_with_the_current_outcome():
    selection = model(response=sl.Dropout("~ lag(y) + y", at=[3, 5]))
    assert_matches_oracle(selection, trial(100, 5), at=[2, 4])


def test_somebody_never_seen_brings_in_the_first_visit():
    frame = trial(60)
    frame.loc[frame["id"] < 4, "y"] = np.nan
    with pytest.raises(sl.SelectlikError, match=r"lag\(y, initial=base\)"):
        sl.log_likelihood(model(), frame)

    def index(params):
        psi = [params[f"response:{n}"] for n in ("Intercept", "lag(y, initial=base)", "y")]
        return lambda rows, y, t: np.dot(psi, [1, y[t - 1] if t else rows["base"].iloc[0], y[t]])

    assert_matches_oracle(model(response="~ lag(y, initial=base) + y"), frame, index, at=range(4))


def test_until_and_other_reasons_censor():
    frame = trial(120)
    frame["last"] = np.where(frame["id"] % 3 == 0, 1 + frame["id"] % 4, 4)
    frame["y"] = frame["y"].mask(frame["visit"] > frame["last"])
    why = np.where(frame["id"] % 2, "moved", "unwell")
    frame["why"] = np.where(frame["y"].isna(), why, None)
    response = sl.Dropout("~ lag(y) + y", reason="why", informative=["unwell"])
    assert_matches_oracle(model(response=response, until="last"), frame, censored=range(1, 120, 2))


def test_a_gap_that_no_factor_touches_is_fine():
    frame = trial(60)
    frame.loc[(frame["id"] % 5 == 0) & (frame["visit"] == 2), "y"] = np.nan

    def index(params):
        psi = [params[f"response:{n}"] for n in ("Intercept", "last(y)", "lag(missed)")]

        def at(rows, _, t):
            past = rows["y"].iloc[:t]
            return np.dot(psi, [1, past.dropna().iloc[-1], np.isnan(past.iloc[-1])])

        return at

    assert_matches_oracle(model(response="~ last(y) + lag(missed)"), frame, index)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_total_probability_is_one(link):
    step, grid = 0.25, np.arange(-8, 8.1, 0.25)
    patterns = [np.full((1, 3), np.nan)]
    for seen in (1, 2, 3):
        values = np.stack(np.meshgrid(*[grid] * seen), -1).reshape(-1, seen)
        patterns.append(np.pad(values, ((0, 0), (0, 3 - seen)), constant_values=np.nan))
    y = np.concatenate(patterns)
    response = sl.Dropout("~ lag(y, initial=0) + y", link=link)
    loglik = sl.log_likelihood(
        model(sl.Gaussian("y ~ 1", covariance="ar1"), response), long_frame(y)
    )
    theta = loglik.unconstrain(dict(zip(loglik.names, [0.2, 1.1, 0.5, -1, -0.4, 0.9], strict=True)))
    masses = np.exp(loglik.contributions(theta)) * step ** np.isfinite(y).sum(1)
    assert masses.sum() == pytest.approx(1, abs=1e-9)


def test_one_row_each_and_no_clipping_in_the_tail():
    frame = long_frame(
        np.array([[0.3], [-1.0], [np.nan], [np.nan], [np.nan]]), x=[0, 0, 0, -10, -40]
    )
    selection = sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Dropout("~ x + y", link="probit"))
    loglik = sl.log_likelihood(selection, frame)

    def at(*values):
        return loglik.contributions(
            loglik.unconstrain(dict(zip(loglik.names, values, strict=True)))
        )

    assert at(0, 1, 0, 1, 0)[3:].tolist() == pytest.approx([-53.2313, -804.6084], abs=1e-4)
    assert np.exp(at(0, 1, -0.5, 0, -1)[2]) == pytest.approx(1 - special.ndtr(0.5 / np.sqrt(2)))


@pytest.mark.parametrize(
    ("outcome", "link", "slope"),
    [
        (sl.Gaussian("y ~ base + arm * visit"), "logit", 0.0),
        (sl.Gaussian("y ~ base + arm * visit"), "logit", 4.0),
        (sl.Gaussian("y ~ time", covariance="toeplitz", group="arm"), "cloglog", 1.5),
        (sl.Gaussian("y ~ time", **OPTIONS[6]), "probit", 0.8),
    ],
)
def test_derivatives_match_finite_differences(outcome, link, slope):
    selection = model(outcome, sl.Dropout("~ lag(y) + y", link=link))
    loglik = sl.log_likelihood(selection, irregular(trial(80)))
    theta = np.append(perturbed(loglik)[:-1], slope)
    steps = 1e-5 * np.eye(len(theta))
    gradient = jax.grad(loglik)
    for function, derivative in [(loglik, gradient), (gradient, jax.hessian(loglik))]:
        central = np.array([function(theta + h) - function(theta - h) for h in steps]) / 2e-5
        np.testing.assert_allclose(derivative(theta), central, atol=1e-7 * np.abs(central).max())


@pytest.mark.parametrize("filler", [np.nan, np.inf, -999.0, 0.0])
def test_fillers_after_dropout_change_nothing(filler):
    clean = irregular(trial(80))
    gone = clean["y"].isna()
    later = gone & gone.groupby(clean["id"]).shift(fill_value=False)
    filled = clean.assign(
        base=clean["base"].mask(later, filler), time=clean["time"].mask(later, filler)
    )
    selection = model(
        sl.Gaussian("y ~ base + log(time)", random="~ 1 + time"), "~ time + lag(y) + y"
    )
    results = []
    for frame in (clean, filled, clean[~later]):
        loglik = sl.log_likelihood(selection, frame)
        theta = perturbed(loglik)
        results.append((loglik(theta), jax.grad(loglik)(theta), jax.hessian(loglik)(theta)))
    for expected, *others in zip(*results, strict=True):
        assert np.isfinite(expected).all()
        for other in others:
            np.testing.assert_array_equal(other, expected)


def test_fractional_frequencies_are_pointed_out():
    with pytest.warns(sl.SelectlikWarning, match="fractional_weights") as caught:
        sl.log_likelihood(model(), trial(60).assign(n=1.5), freq_weights="n")
    assert caught[0].filename == __file__
