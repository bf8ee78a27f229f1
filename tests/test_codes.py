"""Codes for missing are never fitted as values, and real values are never taken for codes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import selectlik as sl
from selectlik.cli.config import read_config
from selectlik.data.codes import find_codes
from selectlik.data.sampling import Sampling
from selectlik.model.binding import bind
from selectlik.model.pieces import bind_cohort

RNG = np.random.default_rng(0)
SCORE = RNG.normal(22, 2, 150).round(1)
LIKERT = RNG.integers(1, 6, 150)
INCOME = RNG.lognormal(10, 1, 150).round()
FROM_ZERO = RNG.normal(20, 7, 150).round().clip(0)
MEAN = sl.Gaussian("y ~ 1")


def bound(outcome, y, response=None, **columns):
    frame = pd.DataFrame({"y": y, **columns})
    return bind(sl.SelectionModel(outcome, response or sl.Ignorable()), frame)


@pytest.mark.parametrize(
    ("outcome", "response", "y", "named"),
    [
        (MEAN, None, [*SCORE, -1], "-1"),
        (MEAN, None, [*SCORE, -1, -8, -8, -9, 99], "-9, -8, -1, 99"),
        (MEAN, None, [*LIKERT, -1], "-1"),
        (MEAN, None, [*LIKERT, 8, 8, *[9] * 6], "8, 9"),
        (MEAN, None, [*LIKERT - 1, -1, -1, *[-8] * 5], "-8, -1"),
        (MEAN, None, [*FROM_ZERO, *[-1] * 12], "-1"),
        (MEAN, None, [*INCOME, -9, -9], "-9"),
        (MEAN, None, [*INCOME, -999], "-999"),
        (MEAN, None, np.float32([*SCORE, 99.9]), "99.9"),
        (MEAN, sl.Rounded(1), [*LIKERT, 99], "99"),
        (MEAN, sl.Censored(lower=20), [*SCORE.clip(20), -999], "-999"),
        (MEAN, sl.Censored(lower=20), [*SCORE.clip(20), -9], "-9"),
        (sl.Gaussian("log(y) ~ 1"), None, [*SCORE, 9999], "9999"),
        (sl.Gaussian("log(y) ~ 1"), None, [*SCORE, -9], "-9"),
        (sl.Poisson("y ~ 1"), None, [*LIKERT, 999], "999"),
        (sl.Poisson("y ~ 1"), None, [*LIKERT, -8], "-8"),
        (sl.Bernoulli("y ~ 1"), None, [0, 1, 1, 9], "9"),
        (sl.Ordinal("y ~ 1"), None, [1, 2, 3, 9], "9"),
        (sl.Ordinal("y ~ 1"), None, [1, 2, 3, -1], "-1"),
        (sl.Categorical("y ~ 1"), None, ["yes", "no", "."], "'.'"),
    ],
)
def test_a_code_in_the_outcome_is_refused_by_name(outcome, response, y, named):
    with pytest.raises(sl.SelectlikError, match=f"(holds|it is) {named}[,.].*missing="):
        bound(outcome, y, response)


def test_a_code_in_both_bounds_of_an_interval_is_refused():
    lower = np.append(SCORE, [-9, -9])
    with pytest.raises(sl.SelectlikError, match="'low' holds -9"):
        bound(MEAN, np.nan, sl.Interval("low", "high"), low=lower, high=lower)


@pytest.mark.parametrize(
    ("outcome", "response", "y"),
    [
        (MEAN, None, [-1, 0, 0, 1, *LIKERT]),
        (MEAN, None, [-9, -7, *RNG.integers(-5, 15, 100)]),
        (MEAN, None, [*RNG.integers(40, 97, 100), 99]),
        (MEAN, sl.Censored(upper=999), [*SCORE, 999, 999]),
        (sl.NegativeBinomial("y ~ 1"), None, [*RNG.geometric(0.2, 90), 24, 31, 38, 52, 70, 99]),
        (sl.Ordinal("y ~ 1"), None, [-2, -1, 0, 1, 2]),
        (sl.Ordinal("y ~ 1"), None, [1, 2, 4, 8]),
        (sl.Ordinal("y ~ 1", levels=[1, 2, 9]), None, [1, 2, 9]),
    ],
)
def test_real_outcomes_pass(outcome, response, y):
    assert bound(outcome, y, response).problems == {}


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.normal(8, 4, n).round(),
        lambda rng, n: rng.normal(10, 4, n).round(1),
        lambda rng, n: rng.poisson(3, n) * 1.0,
        lambda rng, n: rng.negative_binomial(1, 0.06, n) * 1.0,
        lambda rng, n: (30 + 10 * rng.standard_t(3, n)).round(),
    ],
)
def test_real_values_are_seldom_doubted_and_hardly_ever_refused(draw):
    rng = np.random.default_rng(1)
    found = [find_codes(draw(rng, n)) for n in (20, 100, 500) for _ in range(200)]
    assert np.mean([bool(codes.certain) for codes in found]) < 0.004
    assert np.mean([bool(codes.possible) for codes in found]) < 0.02


def test_whatever_the_unselected_hold_is_not_judged():
    y, works = np.append(SCORE, [-999] * 20), np.arange(170) < 150
    assert bound(MEAN, y, sl.Heckman("works ~ 1"), works=works).problems == {}


def test_a_covariate_with_a_code_is_refused_unless_its_numbers_are_labels():
    site = np.append(LIKERT[3:], [999] * 3)
    with pytest.raises(sl.SelectlikError, match="'site' holds 999"):
        bound(sl.Gaussian("y ~ site"), SCORE, site=site)
    problems = bound(sl.Gaussian("y ~ C(site)"), SCORE, site=site).problems
    assert "'site' holds 999" in problems["possible_code"]
    assert bound(MEAN, SCORE, site=site).problems == {}


@pytest.mark.parametrize("levels", [[0, 1, 2, 8], [-1, 1], [-7, 0, 7, 14], [0, 25, 50, 100]])
def test_the_levels_of_a_design_are_not_codes(levels):
    assert bound(sl.Gaussian("y ~ x"), SCORE, x=np.resize(levels, 150)).problems == {}


def test_a_simulation_warns_of_a_possible_code_in_its_covariates():
    frame = pd.DataFrame({"site": [*LIKERT, 999]})
    model = sl.SelectionModel(sl.Gaussian("y ~ 0 + C(site)"), sl.Ignorable())
    params = {f"outcome:C(site)[{site}]": 0 for site in frame["site"]} | {"outcome:sigma": 1}
    with pytest.warns(sl.SelectlikWarning, match="possible_code: Column 'site' holds 999"):
        sl.simulate(model, frame, params)


def test_values_that_are_declared_real_are_used():
    frame = pd.DataFrame({"y": [*SCORE, -8], "x": [999, *SCORE]})
    model = sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Ignorable(), real_values="y")
    with pytest.raises(sl.SelectlikError, match=r'real_values=\["x"\]'):
        bind(model, frame)
    found = bind(replace(model, real_values=["y", "x"]), frame)
    assert found.problems == {}
    assert (found.outcomes.values[0, -1], found.covariates["x"].values[0, 0]) == (-8, 999)


def test_a_config_declares_real_values_in_either_way(tmp_path):
    (path := tmp_path / "config.toml").write_text(
        'real_values = ["x"]\n[data]\nmissing = { y = [], z = [9] }\n'
        '[outcome]\nfamily = "gaussian"\nformula = "y ~ x + z"\n'
        '[response]\nmechanism = "ignorable"\n'
    )
    assert read_config(path).model.real_values == ("x", "y")


def test_a_code_outside_the_pilot_is_refused(tmp_path):
    y = np.random.default_rng(2).normal(50, 2, 6000)
    y[[4000, 4500]] = -1
    frame = pd.DataFrame({"y": y})
    frame.to_parquet(tmp_path / "cohort.parquet", index=False)
    files = sl.Files(tmp_path, piece_rows=2000, pilot=50)
    with pytest.raises(sl.SelectlikError, match="'y' holds -1"):
        _ = bind_cohort(sl.SelectionModel(MEAN, sl.Ignorable()), files, Sampling()).problems
