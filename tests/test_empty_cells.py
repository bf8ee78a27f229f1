"""An interaction with an empty cell fits, and only what that cell decides is NaN."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import selectlik as sl
from selectlik.model.binding import bind
from tests.cohorts import fit_with_problems

LAST = "arm[T.b]:site[T.z]"


def cohort(empty="bz", n=240):
    rng = np.random.default_rng(8)
    frame = pd.DataFrame({"arm": rng.choice(["a", "b"], n), "site": rng.choice(list("xyz"), n)})
    frame = frame.assign(cell=frame["arm"] + frame["site"], x=rng.normal(size=n))
    frame = frame.assign(y=rng.normal(size=n) + (frame["arm"] == "b"), r=rng.integers(0, 2, n))
    return frame[frame["cell"] != empty]


def one_row(outcome, response=None):
    return sl.SelectionModel(outcome, response or sl.Ignorable())


def lacking(fit):
    return fit.params.index[fit.params.isna()].tolist()


@pytest.mark.parametrize("empty", ["bz", "ax"])
def test_the_cells_that_have_data_keep_their_means(empty):
    frame = cohort(empty)
    fit = fit_with_problems(one_row(sl.Gaussian("y ~ arm * site")), frame)
    cells = frame.groupby("cell")["y"]
    residuals = frame["y"] - cells.transform("mean")
    assert fit.llf == pytest.approx(stats.norm.logpdf(residuals, 0, residuals.std(ddof=0)).sum())
    assert (list(fit.problems), fit.parameter_count) == (["not_identified"], 6)
    assert LAST in fit.problems["not_identified"]
    assert (lacking(fit) == [f"outcome:{LAST}"]) == (empty == "bz")
    with pytest.warns(sl.SelectlikWarning, match="Not estimable"):
        means = sl.means(fit, ["arm", "site"])
    expected = cells.mean().reindex(means["arm"] + means["site"])
    np.testing.assert_allclose(means["estimate"], expected, atol=1e-6)


@pytest.mark.slow
def test_reml_counts_only_the_cells_that_have_data():
    frame = cohort()
    fit = fit_with_problems(one_row(sl.Gaussian("y ~ arm * site")), frame, reml=True)
    squares = ((frame["y"] - frame.groupby("cell")["y"].transform("mean")) ** 2).sum()
    assert fit.params["outcome:sigma"] == pytest.approx(np.sqrt(squares / (len(frame) - 5)), 1e-5)
    assert lacking(fit) == [f"outcome:{LAST}"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "response"),
    [
        (sl.Bernoulli("r ~ arm * site"), None),
        (sl.Gaussian("y ~ x"), sl.Nonresponse("~ arm * site")),
        (sl.Gaussian("y ~ x"), sl.Heckman("~ arm * site")),
    ],
    ids=["binary", "nonresponse", "heckman"],
)
def test_a_binary_regression_fits_the_share_in_each_cell(outcome, response):
    frame = cohort().assign(y=lambda table: table["y"].where(table["r"] == 1))
    fixed = {"response:rho": 0} if isinstance(response, sl.Heckman) else {}
    fit = fit_with_problems(one_row(outcome, response), frame, fixed=fixed)
    component, share = "response" if response else "outcome", frame.groupby("cell")["r"].mean()
    assert (lacking(fit), list(fit.problems)) == ([f"{component}:{LAST}"], ["not_identified"])
    link = special.ndtri if fixed else special.logit
    expected = link(1 - share["ax"] if isinstance(response, sl.Nonresponse) else share["ax"])
    assert fit.params[f"{component}:Intercept"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "terms", ["0 + arm:site", "arm * site * x", "arm * I(site == 'z')", "arm * dose", "arm / cell"]
)
def test_other_ways_to_lack_a_cell_are_accepted(terms):
    frame = cohort().assign(dose=lambda table: (1 + table["x"] ** 2) * (table["arm"] == "b"))
    ((_, steps),) = bind(one_row(sl.Gaussian(f"y ~ {terms}")), frame).units()
    assert np.linalg.cond(steps) < 1e3


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        ("arm + cell", r"cell\[T.by\]"),
        ("arm * site + x + I(2 * x)", r"I\(2 \* x\)"),
        ("arm:x + arm:I(2 * x)", r"arm\[a\]:I\(2 \* x\)"),
        ("x:r + I(x * r)", "x:r"),
    ],
)
def test_columns_that_say_the_same_are_still_refused(terms, name):
    with pytest.raises(sl.SelectlikError, match=f"outcome:{name} is aliased"):
        bind(one_row(sl.Gaussian(f"y ~ {terms}")), cohort()).units()
