"""Predictions against the averages of a large simulated cohort, for every kind of design."""

import numpy as np
import pandas as pd
import pytest

import selectlik as sl
from tests.cohorts import model

LINE, PROBIT = sl.Gaussian("y ~ x"), sl.Bernoulli("y ~ x", link="probit")
ONE_ROW = {
    "heckman_t": (sl.StudentT("y ~ x"), sl.Heckman("s ~ z")),
    "heckman_probit": (PROBIT, sl.Heckman("s ~ z")),
    "assignment": (LINE, sl.Assignment("s ~ z")),
    "censored": (LINE, sl.Censored(-1, 1.5)),
    "nonresponse": (LINE, sl.Nonresponse("~ y")),
    "nonresponse_binary": (PROBIT, sl.Nonresponse("~ y")),
    "top_coded_count": (sl.Poisson("y ~ x"), sl.Censored(upper=3)),
}
REPEATED = model(
    sl.Gaussian("y ~ x", covariance="ar1"),
    sl.Dropout("~ last(y) + y", gaps=sl.Nonresponse("~ lag(missed)", at=[2, 3]), at=[2, 3]),
)
VALUES = {"df": 6, "sigma": 1.2, "rho": 0.6, "rho[0]": -0.4, "response:Intercept": -0.6}


def fitted_at_known_values(selection, frame):
    names = sl.log_likelihood(selection, frame).names
    return {name: VALUES.get(name, VALUES.get(name.split(":")[1], 0.5)) for name in names}


@pytest.mark.parametrize("name", [*ONE_ROW, "repeated"])
def test_predictions_are_the_averages_of_simulations(name, x64):
    rng, visits = np.random.default_rng(0), 3 if name == "repeated" else 1
    selection = REPEATED if visits > 1 else sl.SelectionModel(*ONE_ROW[name])

    def cohort(count, x, z):
        keys = {
            "id": np.arange(count).repeat(visits),
            "visit": np.tile(np.arange(visits) + 1, count),
        }
        return pd.DataFrame(keys).assign(
            x=np.resize(x, count).repeat(visits), z=np.resize(z, count).repeat(visits)
        )

    frame = cohort(60, *rng.normal(size=(2, 60))).assign(s=rng.integers(0, 2, 60 * visits))
    frame["y"] = pd.Series(rng.integers(0, 2, len(frame))).where(
        (frame["s"] == 1) | (frame["visit"] < visits - 1) | (name == "assignment")
    )
    params = fitted_at_known_values(selection, frame)
    fit = sl.fit(selection, frame, fixed=params)
    new = cohort(1, 0.7, 0.3).set_axis(list("abc")[:visits])
    predicted = sl.predict(fit, new.iloc[::-1], draws=5000).loc[new.index[-1]]

    large = cohort(40_000, 0.7, 0.3)
    drawn, true = (
        sl.simulate(fit, large, complete=each).iloc[visits - 1 :: visits] for each in (False, True)
    )
    seen = drawn["y"].notna() & (
        (drawn["y"] == true["y"]) & (drawn["y"] < 3)
        if name == "top_coded_count"
        else drawn["y"] == true["y"]
    )
    cases = [("", true["y"], seen)]
    if name == "assignment":
        cases = [(f"[{k}]", true[f"y[{k}]"], drawn["s"] == k) for k in (0, 1)]
        seen = drawn["s"] == 1
    assert predicted["propensity"] == pytest.approx(
        seen.mean(), abs=4 * np.hypot(seen.sem(), predicted.get("propensity_error", 0))
    )
    for tag, y, cells in cases:
        for column, own in (
            ("population", y),
            ("given_observed", y[cells]),
            ("given_missing", y[~cells]),
        ):
            error = np.hypot(own.sem(), predicted.get("mean_error", 0))
            assert predicted[column + tag] == pytest.approx(own.mean(), abs=4 * error), column


def test_overlap_finds_rows_with_no_counterpart():
    rng = np.random.default_rng(0)
    z = np.append(rng.normal(size=399), 6)
    frame = pd.DataFrame({"z": z, "x": rng.normal(size=400), "y": rng.normal(size=400)})
    frame["y"] = frame["y"].where(z + rng.normal(size=400) > 0)
    fit = sl.fit(sl.SelectionModel(LINE, sl.Heckman("~ z")), frame, fixed={"response:rho": 0.2})
    seen, predicted = frame["y"].notna(), sl.predict(fit)
    assert (predicted["in_overlap"] == frame["z"].between(z[seen].min(), z[~seen].max())).all()
    table = sl.overlap(fit).set_index("group")
    assert table.loc["observed", "outside"] == pytest.approx(
        1 - predicted["in_overlap"][seen].mean()
    )
    assert sl.predict(fit, pd.DataFrame({"x": 0, "z": [0, -8.5]}))["in_overlap"].tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("kind", ["sampling_weights", "freq_weights"])
def test_rows_of_weight_zero_keep_their_place(kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=60), "y": rng.normal(size=60)}, [7] * 60)
    frame = frame.assign(w=np.arange(60) % 3, site=np.arange(60) % 3)
    line = np.polyfit(frame["x"], frame["y"], 1, w=np.sqrt(frame["w"]))
    fit = sl.fit(sl.SelectionModel(LINE, sl.Ignorable()), frame, **{kind: "w"})
    np.testing.assert_allclose(
        sl.predict(fit)["population"], np.polyval(line, frame["x"]), atol=1e-6
    )

    by_site = sl.SelectionModel(sl.Gaussian("y ~ C(site)"), sl.Ignorable())
    with pytest.warns(sl.SelectlikWarning, match="Rows of weight 0 are left empty"):
        found = sl.predict(sl.fit(by_site, frame, **{kind: "w"}))
    means = frame.groupby("site")["y"].transform("mean").where(frame["w"] > 0)
    np.testing.assert_allclose(found["population"], means, atol=1e-6)
    assert found.index.equals(frame.index)


def test_counts_are_summed_and_unknown_rows_have_no_propensity():
    frame = pd.DataFrame({"x": np.arange(60) % 3, "y": np.arange(60) % 4})
    held = {"outcome:Intercept": 0, "outcome:x": 0.5}
    fit = sl.fit(sl.SelectionModel(sl.Poisson("y ~ x"), sl.Censored(upper=3)), frame, fixed=held)
    known, unknown = (
        row for _, row in sl.predict(fit, pd.DataFrame({"x": [0, np.nan]})).iterrows()
    )
    assert [known.propensity, known.given_observed] == pytest.approx([2.5 / np.e, 0.8])
    assert unknown.isna().all()
