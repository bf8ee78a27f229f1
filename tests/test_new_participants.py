"""`log_likelihood(fit, data)`: other participants under the coding of a fit."""

from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import selectlik as sl
from benchmarks.catalogue import WORKLOADS
from selectlik.model.binding import bind
from tests.cohorts import fit_with_problems, model, trial

pytestmark = pytest.mark.usefixtures("x64")


def as_if_fitted(selection, frame):
    """Any parameters will do to compare codings, and these cost no climb."""
    bound = bind(selection, frame)
    theta = bound.parameters.unconstrain(bound.starts[0])
    theta = theta + 0.05 * np.random.default_rng(0).normal(size=len(theta))
    params = pd.Series(theta, bound.parameters.names)
    return SimpleNamespace(bound=bound, theta=theta, params=params, refinement=0)


def by_id(loglik, theta):
    return pd.Series(np.asarray(loglik.contributions(theta)), loglik.ids)


def assert_as_in_the_cohort(selection, frame, *subsets):
    fit = as_if_fitted(selection, frame)
    expected = by_id(sl.log_likelihood(selection, frame), fit.theta)
    ids = frame.index if selection.id is None else frame[selection.id]
    for subset in subsets:
        loglik = sl.log_likelihood(fit, frame[ids.isin(subset)])
        assert loglik.names == fit.bound.parameters.names
        assert loglik(loglik.start) == pytest.approx(expected[list(subset)].sum(), abs=1e-7)


def visits_seen(frame):
    return frame.groupby("id")["y"].count()


def test_one_row_is_coded_as_it_was_in_the_cohort():
    """Alone, it shows no other level, centre or knot, and not that week belongs to the visit."""
    frame = trial(120, 3).dropna()
    site = pd.Categorical(np.array(["z", "a", "m"])[frame["id"] % 3], ["z", "m", "a"])
    frame = frame.assign(site=site, week=frame["visit"] ** 2)
    outcome = sl.Gaussian("scale(y) ~ bs(base, df=4) + site + center(week)", covariance="ar1")
    response = sl.Dropout("~ I(center(base) + center(base)**2) + week + scale(y)", by="arm")
    assert_as_in_the_cohort(model(outcome, response), frame, [visits_seen(frame).idxmin()])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("assignment", "tobit") else pytest.mark.long)
        for name in WORKLOADS
    ],
)
def test_every_family_down_to_one_participant(name):
    work = WORKLOADS[name]
    frame = work.cohort(150)
    ids = frame.index if work.model.id is None else frame["id"]
    ranked = frame["y"].fillna(-9).groupby(ids).sum().sort_values().index
    assert_as_in_the_cohort(work.model, frame, ranked[:1], ranked[-1:])


def test_the_modelled_visits_and_the_reasons_are_the_fits():
    frame = trial(90, 3)
    frame.loc[frame["id"] == 0, "y"] = np.nan
    frame["why"] = np.where(frame["id"] % 2, "moved", "worse")
    seen = visits_seen(frame)
    moved = seen.index[(seen == 1) & (seen.index % 2 == 1)][:2]
    response = sl.Dropout("~ base", reason="why", informative=["worse"])
    outcome = sl.Gaussian("y ~ base", covariance="independent", group="arm")
    assert_as_in_the_cohort(model(outcome, response), frame, moved, [0])


@pytest.fixture(scope="module")
def irregular():
    """A weighted fit with random slopes, to data that have no common schedule."""
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"id": np.arange(60).repeat(4), "visit": rng.uniform(0, 30, 240)})
    effects = rng.normal(size=(2, 60)).repeat(4, 1)
    frame["y"] = effects[0] + 0.2 * effects[1] * frame["visit"] + rng.normal(size=240)
    frame = frame.assign(w=1.0 + frame["id"] % 3, site=np.where(frame["id"] % 2, "a", "b"))
    selection = model(sl.Gaussian("y ~ site", random="~ visit"), None)
    return fit_with_problems(selection, frame, sampling_weights="w"), frame


def test_it_starts_at_the_estimates_with_the_fits_weights(irregular, tmp_path):
    fit, frame = irregular
    sl.save(fit, tmp_path / "fit")
    parts = [frame[frame["w"] == 1], frame[frame["w"] > 1]]
    first, second = (sl.log_likelihood(sl.load(tmp_path / "fit"), part) for part in parts)
    assert first(first.start) + second(second.start) == pytest.approx(fit.llf, abs=1e-8)
    natural = first.constrain(first.start)
    np.testing.assert_allclose(list(natural.values()), fit.params, rtol=1e-10)
    np.testing.assert_allclose(first.unconstrain(fit.params), fit.theta, atol=1e-9)
    traced = jax.jit(lambda loglik: loglik.unconstrain(dict(fit.params)))(first)
    np.testing.assert_allclose(traced, fit.theta, atol=1e-9)


def test_one_row_is_simulated_and_predicted_as_in_the_cohort():
    frame = trial(120, 3).dropna().assign(week=lambda table: table["visit"] ** 2)
    outcome = sl.Gaussian("y ~ scale(base) + week", covariance="independent")
    fit = fit_with_problems(model(outcome, "~ center(week)"), frame)
    row = frame[frame["id"] == visits_seen(frame).idxmin()]
    drawn = sl.simulate(fit, row, {"outcome:sigma": 1e-9}, complete=True)
    assert drawn["week"].tolist() == [1, 4, 9]
    np.testing.assert_allclose(np.diff(drawn["y"]) / [3, 5], fit.params["outcome:week"], atol=1e-7)
    expected = sl.predict(fit).loc[row.index, "population"]
    np.testing.assert_allclose(sl.predict(fit, row)["population"], expected)


def test_predictions_for_a_few_participants_without_a_schedule(irregular):
    fit, frame = irregular
    found, expected = sl.predict(fit, frame[:6]), sl.predict(fit)[:6]
    np.testing.assert_allclose(found["population"], expected["population"])


@pytest.mark.parametrize("count", [1, 7])
def test_a_participant_with_any_number_of_occasions(irregular, count):
    fit, times = irregular[0], np.linspace(1, 40, count)
    new = pd.DataFrame({"id": 0, "visit": times, "site": "b", "y": np.sin(times)})
    intercept, site, sigma, *spreads, rho = fit.params
    loadings = np.column_stack([np.ones(count), times]) * spreads
    covariance = loadings @ [[1, rho], [rho, 1]] @ loadings.T + sigma**2 * np.eye(count)
    expected = stats.multivariate_normal(np.full(count, intercept + site), covariance)
    loglik = sl.log_likelihood(fit, new)
    assert loglik(loglik.start) == pytest.approx(expected.logpdf(new["y"]), abs=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(site="east"), "'east' is not among its levels.*'a', 'b'"),
        (lambda frame: frame.assign(arm=2), r"'C\(arm\)': 2 is not among its levels"),
        (lambda frame: frame.assign(y="high"), "y is 'high' in these data.*'low', 'mid', 'top'"),
        (lambda frame: frame.assign(base="old"), "'base' was numeric in the fit"),
        (lambda frame: frame.assign(visit=frame["visit"] + 1), "holds 4"),
        (lambda frame: frame.drop(columns="y"), "Unknown column 'y'"),
    ],
)
def test_what_the_fit_has_not_met_is_named(change, message):
    frame = trial(60, 3)
    grades = pd.qcut(frame["y"], 3, ["low", "mid", "top"])
    frame = frame.assign(y=grades, site=np.where(frame["id"] % 2, "a", "b"))
    fit = as_if_fitted(model(sl.Ordinal("y ~ site + C(arm) + base", random="~ 1"), None), frame)
    with pytest.raises(sl.SelectlikError, match=message):
        sl.log_likelihood(fit, change(frame[:3]))
