"""The check of symmetry fires for a skewed outcome, and not for what a right model allows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import selectlik as sl
from selectlik.data.sampling import Sampling
from selectlik.inference.skewness import skewed_outcome
from selectlik.model.binding import bind
from tests.cohorts import fit_with_problems, long_frame, model
from validation.simulation import cohorts


def verdict(first, sampling=None, **columns):
    """For those values at the first visit, and a third missed at the second."""
    second = np.where(np.arange(len(first)) % 3, np.sin(first), np.nan)
    frame = long_frame(np.column_stack([first, second]), **columns)
    bound = bind(model("y ~ 1", "~ y"), frame, sampling)
    return skewed_outcome(bound, np.zeros(len(bound.parameters.names)))


def test_a_skewed_outcome_is_reported_if_a_slope_is_estimated():
    frame = cohorts.skewed(np.random.default_rng(0))
    fit, first = fit_with_problems(model(), frame), frame[frame["visit"] == 1]
    residuals = (
        first["y"] - first[["base", "arm"]] @ fit.params[["outcome:base", "outcome:arm"]].values
    )
    assert f"skewness of {stats.skew(residuals):.2f}" in fit.problems["skewed_outcome"]
    assert not fit_with_problems(model(), frame, fixed={"response:y": 0.5}).problems


@pytest.mark.parametrize("count", [1000, 50_000])
def test_heavy_tails_and_unequal_variances_are_not_skewness(count):
    rng = np.random.default_rng(0)
    assert verdict(rng.standard_t(3, count) * rng.choice([1, 4], count)) is None
    assert "skewness of -" in verdict(-rng.gamma(4, size=count))


def test_skewness_that_selection_explains_is_not_reported():
    y = np.random.default_rng(0).normal(size=2000)
    seen = pd.DataFrame({"y": np.where(y > 0, y, np.nan)})
    bound = bind(sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Nonresponse("~ y")), seen)
    assert skewed_outcome(bound, np.zeros(4)) is None


def test_frequencies_are_copies_and_a_cluster_of_copies_is_one():
    values, counts = np.random.default_rng(0).gamma(4, size=40), np.arange(40) + 10
    copies = verdict(values.repeat(counts))
    assert copies is not None
    assert verdict(values, Sampling("n"), n=counts) == copies
    sites = np.arange(40).repeat(counts)
    assert verdict(values.repeat(counts), Sampling(cluster="site"), site=sites) is None
