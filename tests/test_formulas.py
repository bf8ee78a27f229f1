"""What each function and operator of a formula computes, against independent values."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate

import selectlik as sl
from selectlik.model.binding import bind
from selectlik.model.reading import read_covariates

RNG = np.random.default_rng(4)
X, Z = RNG.uniform(1, 6, 60), RNG.integers(2, 6, 60)
ARM, FLAG = RNG.choice(["a", "b", "c"], 60), RNG.integers(0, 2, 60)
FRAME = pd.DataFrame({"x": X, "z": Z, "arm": ARM, "flag": FLAG, "y": RNG.uniform(1, 9, 60)})


def bound(formula, frame=FRAME, response=None):
    return bind(sl.SelectionModel(sl.Gaussian(formula), response or sl.Ignorable()), frame)


def columns(term, new=None, frame=FRAME):
    """(row, column) beside an intercept, for the fitted rows or for `new` ones."""
    fitted = bound(f"y ~ {term}", frame)
    fitted.units()
    outcome = fitted.outcome
    if new is not None:
        everywhere = np.ones((1, len(new)), bool)
        covariates = read_covariates(fitted.model, fitted.model.arrange(new), everywhere)
        outcome = outcome.on(covariates, everywhere)
    return outcome.design.dense()[1:, 0].T


def standard(values, ddof=1):
    return (values - values.mean()) / values.std(ddof=ddof)


ROW_BY_ROW = {
    "exp10(x)": lambda x, z, arm, flag: 10**x,
    "exp2(x)": lambda x, z, arm, flag: 2**x,
    "exp(x)": lambda x, z, arm, flag: math.exp(x),
    "log(x)": lambda x, z, arm, flag: math.log(x),
    "log2(x)": lambda x, z, arm, flag: math.log(x, 2),
    "log10(x)": lambda x, z, arm, flag: math.log(x, 10),
    "log(x, z)": lambda x, z, arm, flag: math.log(x, z),
    "log(x, base=3)": lambda x, z, arm, flag: math.log(x, 3),
    "np.log(x, 2)": lambda x, z, arm, flag: math.log(x, 2),
    "np.maximum(x, z)": lambda x, z, arm, flag: max(x, z),
    "np.reciprocal(z)": lambda x, z, arm, flag: 1 / z,
    "np.sin(x > 3)": lambda x, z, arm, flag: math.sin(x > 3),
    "np.clip(x, 2, z)": lambda x, z, arm, flag: min(max(x, 2), z),
    "np.clip(x, max=3)": lambda x, z, arm, flag: min(x, 3),
    "np.round(10 * x, -1)": lambda x, z, arm, flag: round(10 * x, -1),
    "np.where(arm == 'b', x, -z)": lambda x, z, arm, flag: x if arm == "b" else -z,
    "np.isin(arm, ['a', 'c'])": lambda x, z, arm, flag: arm != "b",
    "I(z not in [2, 5])": lambda x, z, arm, flag: z not in (2, 5),
    "I(2 < x <= 4)": lambda x, z, arm, flag: 2 < x <= 4,
    "I((x > 3) + (z > 3))": lambda x, z, arm, flag: (x > 3) + (z > 3),
    "I((x > 3) - (z > 3))": lambda x, z, arm, flag: (x > 3) - (z > 3),
    "I((x > 3) & (z**40 > 1e20))": lambda x, z, arm, flag: x > 3 and z**40 > 1e20,
    "I((x > 3) | flag)": lambda x, z, arm, flag: x > 3 or flag,
    "I((x > 3) ^ flag)": lambda x, z, arm, flag: (x > 3) != flag,
    "I(~flag)": lambda x, z, arm, flag: 1 - flag,
    "I(-x // 2 + -z % 3)": lambda x, z, arm, flag: -x // 2 + -z % 3,
}


@pytest.mark.parametrize("term", ROW_BY_ROW)
def test_a_function_of_one_row(term):
    rows = FRAME.drop(columns="y").itertuples(index=False)
    expected = [float(ROW_BY_ROW[term](*row)) for row in rows]
    np.testing.assert_allclose(columns(term)[:, 0], expected, rtol=1e-13)


def test_every_place_for_a_formula_uses_the_same_functions():
    np.testing.assert_allclose(bound("exp10(y) ~ x").outcomes.values[0], 10 ** FRAME["y"])
    np.testing.assert_allclose(bound("log(y, 2) ~ x").outcomes.values[0], np.log2(FRAME["y"]))
    selected = bound("y ~ x", response=sl.Heckman("I(exp10(z) > 5000) ~ log(x, 3)")).response
    np.testing.assert_array_equal(selected.chosen, Z > 3)
    np.testing.assert_allclose(selected.regression.design.dense()[1, 0], np.log(X) / np.log(3))
    frame = FRAME.assign(id=np.arange(60) // 3, visit=np.arange(60) % 3)
    outcome = sl.Gaussian("y ~ 1", random="~ exp10(visit)")
    mixed = bind(sl.SelectionModel(outcome, sl.Ignorable(), id="id", visit="visit"), frame)
    np.testing.assert_allclose(mixed.outcome.random_design.dense()[1, :, 0], [1, 10, 100])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("np.sqrt(x, z)", r"np.sqrt\(\) takes x\."),
        ("log10(x, z)", r"log10\(\) takes x\."),
        ("np.maximum(x, z, flag)", "takes x1, x2"),
        ("np.exp(x, where=flag)", r"takes x\."),
        ("np.clip(x, 2, 3, z)", r"np.clip\(\) takes"),
        ("np.round(x, 1, z)", "takes a, decimals"),
        ("np.where(flag)", "takes condition, x, y"),
        ("np.modf(x)", "not allowed"),
        ("I(x is None)", "not allowed"),
        ("np.isin(x, z)", "written out"),
        ("scale(x, z)", "written out"),
        ("C(arm, levels=arm)", "written out"),
        ("C(arm, 'b')", r"Treatment\("),
        ("I(z^2)", r"x\*\*2"),
        ("I(z^flag)", "true or false"),
        ("I(x > 1 & flag)", "in brackets"),
        ("I(C(z) * 2)", "needs numbers"),
        ("poly(flag, 2)", "3 distinct values"),
        ("bs(x, knots=[9])", "knots must lie"),
        ("C(np.round(log(x - 2)))", "not a finite number"),
    ],
)
def test_what_would_mean_something_else_is_refused(term, message):
    with pytest.raises(sl.SelectlikError, match=message):
        columns(term)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("center(x)", X - X.mean()),
        ("scale(x)", standard(X)),
        ("standardize(x)", standard(X, ddof=0)),
        ("scale(x, center=2, scale=4)", (X - 2) / 4),
        ("scale(x, center=False)", X / np.sqrt((X**2).sum() / 59)),
        ("I(center(x) + center(x)**2)", X - X.mean() + (X - X.mean()) ** 2),
        ("scale(center(x)**2)", standard((X - X.mean()) ** 2)),
        ("poly(x, 2, raw=True)", np.column_stack([X, X**2])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_learnt_is_kept_for_other_rows(term, expected):
    np.testing.assert_allclose(columns(term), expected.reshape(60, -1), atol=1e-12)
    np.testing.assert_allclose(columns(term, FRAME[:3]), expected.reshape(60, -1)[:3], atol=1e-12)


def test_orthogonal_polynomials_are_the_qr_of_the_powers():
    q, r = np.linalg.qr(np.vander(X, 4, increasing=True))
    expected = (q * np.sign(np.diag(r)))[:, 1:]
    np.testing.assert_allclose(columns("poly(x, 3)", FRAME[:3]), expected[:3], atol=1e-11)


NEW = pd.DataFrame({"x": [0.5, X.min(), 2.2, 4.0, X.max(), 7.0]})


@pytest.mark.parametrize(
    ("term", "inner", "degree"),
    [
        ("bs(x, df=5)", np.quantile(X, [1 / 3, 2 / 3]), 3),
        ("bs(x, knots=[4, 2], degree=2)", [2, 4], 2),
        ("bs(x, df=5, include_intercept=True)", [np.median(X)], 3),
    ],
)
def test_b_splines(term, inner, degree):
    knots = np.pad([X.min(), *inner, X.max()], degree, "edge")
    expected = interpolate.BSpline(knots, np.eye(len(knots) - degree - 1), degree)(NEW["x"])
    np.testing.assert_allclose(columns(term, NEW), expected[:, 1:], atol=1e-12)


def test_a_b_spline_of_a_column_that_is_mostly_zero_keeps_its_columns():
    assert columns("bs(x, df=5)", frame=FRAME.assign(x=np.maximum(X - 4, 0))).shape == (60, 5)


def assert_same_span(found, expected):
    found = np.column_stack([np.ones(len(found)), found])
    assert found.shape == expected.shape
    np.testing.assert_allclose(found @ np.linalg.lstsq(found, expected)[0], expected, atol=1e-9)


@pytest.mark.parametrize("term", ["cr(x, df=4)", "cs(x, 4)", "cr(x, df=3, constraints='center')"])
def test_a_natural_spline_beside_an_intercept_spans_the_truncated_powers(term):
    knots, x = np.quantile(X, np.linspace(0, 1, 4)), np.linspace(-1, 8, 30)
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    steps = (cubes[:, :3] - cubes[:, 3:]) / (knots[3] - knots[:3])
    expected = np.column_stack([np.ones(30), x, steps[:, :2] - steps[:, 2:]])
    assert_same_span(columns(term, pd.DataFrame({"x": x})), expected)


@pytest.mark.parametrize("df", [2, 5])
def test_a_cyclic_spline_beside_an_intercept_spans_the_wrapped_b_splines(df):
    knots, x = np.quantile(X, np.linspace(0, 1, df + 1)), np.linspace(X.min(), X.max(), 30)
    repeated = np.concatenate([knots[:-1] + k * np.ptp(X) for k in range(-2, 4)])
    wrapped = np.eye(df)[np.arange(len(repeated) - 4) % df]
    expected = interpolate.BSpline(repeated, wrapped, 3)(x)
    assert_same_span(columns(f"cc(x, df={df})", pd.DataFrame({"x": x + np.ptp(X)})), expected)


def test_splines_fit_beside_each_other_and_within_groups():
    assert columns("arm * cr(x, df=3) + cc(z, df=3)").shape == (60, 3 * 3 + 2 - 1)


@pytest.mark.parametrize(
    ("contrast", "rows"),
    [
        ("Treatment('b')", [[1, 0], [0, 0], [0, 1]]),
        ("contr.SAS", [[1, 0], [0, 1], [0, 0]]),
        ("Sum", [[1, 0], [0, 1], [-1, -1]]),
        ("contr.helmert", [[-1, -1], [1, -1], [0, 2]]),
        ("Diff", np.array([[-2, -1], [1, -1], [1, 2]]) / 3),
        ("Poly", np.array([[-1, 1], [0, -2], [1, 1]]) / np.sqrt([2, 6])),
        ("levels=['c', 'a', 'b']", [[1, 0], [0, 1], [0, 0]]),
        ("[[1, 0], [2, 1], [4, 0]]", [[1, 0], [2, 1], [4, 0]]),
    ],
)
def test_contrasts(contrast, rows):
    found = columns(f"C(arm, {contrast})", pd.DataFrame({"arm": ["a", "b", "c"]}))
    np.testing.assert_allclose(found, rows, atol=1e-14)


def test_true_and_one_are_the_same_level():
    found = columns("C(flag, levels=[0, 1])", frame=FRAME.astype({"flag": bool}))
    np.testing.assert_array_equal(found[:, 0], FLAG)
