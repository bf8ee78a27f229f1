"""Censoring, intervals, rounding, heaping and truncation against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import selectlik as sl
from tests.cohorts import fit_with_problems, long_frame, model

NAN = np.nan
SHARED = {"outcome:Intercept": 0.4, "outcome:visit": -0.2, "outcome:sigma": 0.8}
MIXED = SHARED | {"outcome:sd[Intercept]": 1.1}


def contributions(selection, frame, params, refinement=0):
    loglik = sl.log_likelihood(selection, frame, refinement=refinement)
    return np.asarray(loglik.contributions(loglik.unconstrain(params)))


def one_row(outcome, response):
    return sl.SelectionModel(
        sl.Gaussian(outcome) if isinstance(outcome, str) else outcome, response
    )


def over_intercepts(given):
    """log of the integral over a random intercept, given each visit's normal law."""

    def integrand(b):
        return stats.norm.pdf(b, 0, 1.1) * given(lambda t: stats.norm(0.4 - 0.2 * (t + 1) + b, 0.8))

    return np.log(integrate.quad(integrand, -10, 10, epsabs=0, epsrel=1e-9)[0])


def test_detection_limits_that_vary_with_a_random_intercept(x64):
    y = np.array([[1.0, -3, 0.2, NAN, -1, 2.5], [-9] * 6, [0.5, 0.1, 0.9, 1.2, 0.3, 0.4]])
    limits = np.array([0, 0, -0.5, 0, -1, 0])

    def expected(own):
        def chance(law, value, limit):
            return law.cdf(limit) if value <= limit else law.sf(2) if value >= 2 else law.pdf(value)

        seen = np.flatnonzero(~np.isnan(own))
        return over_intercepts(lambda at: np.prod([chance(at(t), own[t], limits[t]) for t in seen]))

    selection = model(sl.Gaussian("y ~ visit", random="~ 1"), sl.Censored("limit", 2))
    frame = long_frame(y).assign(limit=np.tile(limits, 3))
    np.testing.assert_allclose(
        contributions(selection, frame, MIXED), list(map(expected, y)), atol=2e-6
    )


def test_heaping_with_a_random_intercept(x64):
    y, widths, shares = np.array([[0, 1.5, 2], [-1, NAN, 0.5]]), (0.5, 1, 2), (0.5, 0.3, 0.2)

    def chance(law, value):
        options = [(w, p) for w, p in zip(widths, shares, strict=True) if value % w == 0]
        return sum(p * (law.cdf(value + w / 2) - law.cdf(value - w / 2)) for w, p in options)

    expected = [
        over_intercepts(
            lambda at, own=own: np.prod([chance(at(t), v) for t, v in enumerate(own) if v == v])
        )
        for own in y
    ]
    outcome, frame = sl.Gaussian("y ~ visit", random="~ 1"), long_frame(y)
    known = contributions(model(outcome, sl.Heaped(widths, probabilities=shares)), frame, MIXED)
    named = {"response:probability[1]": 0.3, "response:probability[2]": 0.2}
    estimated = contributions(model(outcome, sl.Heaped(widths)), frame, MIXED | named)
    np.testing.assert_allclose([known, estimated], [expected] * 2, atol=1e-7)


def test_censoring_with_informative_dropout_and_serial_correlation(x64):
    y = np.array([[0, 0, 0], [0, 1, NAN], [1, 0, NAN], [0, NAN, NAN], [0.7, 0, 1.4], [0.3, 1, 2]])
    law = stats.multivariate_normal(
        [0.2, 0, -0.2], 0.64 * 0.6 ** np.abs(np.subtract.outer(*[range(3)] * 2))
    )
    points, weights = special.roots_legendre(40)

    def expected(own):
        ranges = [(-7, 7) if v != v else (-7, 0) if v == 0 else None for v in own]
        nodes = [
            [v] if r is None else np.mean(r) + np.ptp(r) / 2 * points
            for v, r in zip(own, ranges, strict=True)
        ]
        sizes = [[1] if r is None else np.ptp(r) / 2 * weights for r in ranges]
        grid = np.meshgrid(*nodes, indexing="ij")
        value = law.pdf(np.stack(grid, -1)).reshape(grid[0].shape) * np.einsum("i,j,k", *sizes)
        for t in (1, 2):
            leaves = special.expit(-1 - 0.4 * grid[t - 1] + 0.9 * grid[t])
            value *= 1 if own[t - 1] != own[t - 1] else leaves if own[t] != own[t] else 1 - leaves
        return np.log(value.sum())

    selection = model(
        sl.Gaussian("y ~ visit", covariance="ar1"), [sl.Censored(0), sl.Dropout("~ lag(y) + y")]
    )
    slopes = {
        "response:Intercept": -1,
        "response:lag(y)": -0.4,
        "response:y": 0.9,
        "outcome:rho": 0.6,
    }
    found = contributions(selection, long_frame(y), SHARED | slopes, 1)
    np.testing.assert_allclose(found, list(map(expected, y)), atol=2e-6)


def test_an_entry_criterion_and_rounding_of_correlated_visits(x64):
    frame = long_frame(np.array([[1.0, 0], [2, NAN], [0, -3]])).assign(entry=[0.2, NAN] * 3)
    selection = model(
        sl.Gaussian("y ~ visit", covariance="ar1"), [sl.Rounded(1), sl.Truncated("entry")]
    )
    law = stats.multivariate_normal([0.2, 0], 0.64 * np.array([[1, 0.6], [0.6, 1]]))
    boxes = [(0.5, 1.5, -0.5, 0.5), (1.5, 2.5, -8, 8), (0.2, 0.5, -3.5, -2.5)]
    chances = [
        integrate.dblquad(lambda b, a: law.pdf([a, b]), *box, epsabs=1e-13)[0] for box in boxes
    ]
    found = contributions(selection, frame, SHARED | {"outcome:rho": 0.6})
    np.testing.assert_allclose(found, np.log(chances) - np.log(0.5), atol=1e-7)


@pytest.mark.parametrize("df", [None, 2.5, 40])
def test_far_tails_are_not_clipped(df, x64):
    law = stats.norm() if df is None else stats.t(df)
    frame = pd.DataFrame({"low": [NAN, NAN, 40, 0, -41, 1], "high": [-10, -40, NAN, 1e-6, -40, 1]})
    outcome = sl.Gaussian("y ~ 1") if df is None else sl.StudentT("y ~ 1")
    params = {"outcome:Intercept": 0, "outcome:sigma": 1} | ({"outcome:df": df} if df else {})
    slab = law.logcdf(-40) + np.log1p(-np.exp(law.logcdf(-41) - law.logcdf(-40)))
    expected = [*law.logcdf([-10, -40, -40]), law.logpdf(0) + np.log(1e-6), slab, law.logpdf(1)]
    found = contributions(one_row(outcome, sl.Interval("low", "high")), frame, params)
    np.testing.assert_allclose(found, expected, atol=1e-6 if df else 1e-9)


def test_counts_that_are_top_coded_heaped_or_never_zero(x64):
    law, params = stats.poisson(4), {"outcome:Intercept": np.log(4)}
    heaped = sl.Heaped([1, 4], probabilities=[0.7, 0.3])
    cases = [
        (
            [sl.Censored(upper=6), sl.Truncated(lower=0)],
            [1, 6, 9],
            np.array([law.pmf(1), law.sf(5), law.sf(5)]) / law.sf(0),
        ),
        (
            heaped,
            [0, 3, 4],
            0.7 * law.pmf([0, 3, 4]) + 0.3 * np.array([law.cdf(1), 0, law.cdf(5) - law.cdf(1)]),
        ),
    ]
    for response, y, expected in cases:
        found = contributions(
            one_row(sl.Poisson("y ~ 1"), response), pd.DataFrame({"y": y}), params
        )
        np.testing.assert_allclose(found, np.log(expected), atol=1e-9)


def test_a_nonrespondent_in_a_truncated_sample_was_inside_too(x64):
    params = {"outcome:Intercept": 0, "outcome:sigma": 1, "response:Intercept": -1, "response:y": 1}
    selection = one_row("y ~ 1", [sl.Truncated(lower=0), sl.Nonresponse("~ y")])
    missed = integrate.quad(lambda y: 2 * stats.norm.pdf(y) * special.expit(y - 1), 0, 10)[0]
    found = contributions(selection, pd.DataFrame({"y": [1, NAN]}), params)
    np.testing.assert_allclose(np.exp(found), [stats.norm.pdf(1), missed], rtol=1e-7)


@pytest.mark.parametrize(("used", "unused"), [([5, 10], [1]), ([1, 5], [10]), ([10], [1, 5])])
def test_the_widths_that_nobody_used_are_named(used, unused):
    rng, x = np.random.default_rng(0), np.linspace(-2, 2, 3000)
    widths = rng.choice(used, 3000)
    y = widths * np.round(rng.normal(40 + 5 * x, 8) / widths)
    if 10 in unused:
        # Fewer multiples of 10 than chance gives, so that the estimate is 0 and not just near it.
        y[:300] += 5 * (y[:300] % 10 == 0)
    fit = fit_with_problems(one_row("y ~ x", sl.Heaped([1, 5, 10])), pd.DataFrame({"x": x, "y": y}))
    assert [k for k in (1, 5, 10) if f"probability[{k}]" in fit.problems["boundary"]] == unused


def test_heaping_probabilities_are_recovered():
    selection = one_row("y ~ x", sl.Heaped([1, 5, 10]))
    truth = {"outcome:Intercept": 40, "outcome:x": 5, "outcome:sigma": 8}
    truth |= {"response:probability[5]": 0.3, "response:probability[10]": 0.2}
    frame = sl.simulate(selection, pd.DataFrame({"x": np.linspace(-2, 2, 3000)}), truth)
    fit = sl.fit(selection, frame)
    assert (np.abs(fit.params - pd.Series(truth)) < 3 * fit.bse).all()
    rest = fit.derived().loc["response:probability[1]"]
    assert abs(rest["estimate"] - 0.5) < 3 * rest["std_error"]
    assert fit.assumptions.mechanism == "estimated"
    assert "boundary" in fit_with_problems(selection, frame.assign(y=frame["y"] // 5 * 5)).problems


def test_bounds_are_in_the_units_of_the_column(x64):
    frame = pd.DataFrame({"y": [0, 50, 80, 700.0]})
    params = {"outcome:Intercept": 4, "outcome:sigma": 1}
    found = contributions(one_row("log(y) ~ 1", sl.Censored(lower=50)), frame, params)
    law = stats.norm(4)
    np.testing.assert_allclose(
        found, [*law.logcdf(np.log([50, 50])), *law.logpdf(np.log([80, 700]))]
    )


BAD = pd.DataFrame({"y": [1, 2.5, 4, 0], "low": [0, 3, 1, 0], "high": [2, 4, 0.5, 1]}, list("abcd"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: one_row("y ~ 1", sl.Rounded(1)), "not a multiple of 1 for row b, where it is 2.5"),
        (lambda: one_row("y ~ 1", sl.Heaped([2, 2.5])), "any of 2, 2.5 for row a"),
        (lambda: one_row("y ~ 1", sl.Truncated(lower=0)), "is 0.0 for row d"),
        (lambda: one_row("y ~ 1", sl.Interval("low", "high")), "No value lies between.*row c"),
        (lambda: one_row("y ~ 1", sl.Interval("low", 9)), "not between.*row b"),
        (lambda: one_row("y ~ 1", sl.Censored("low", "high")), "not below.*row c"),
        (lambda: one_row("I(-y) ~ 1", sl.Censored(1)), "must increase"),
        (lambda: one_row(sl.Poisson("y ~ 1"), sl.Censored(1)), "not a count for row b"),
        (lambda: one_row(sl.Bernoulli("y ~ 1"), sl.Censored(1)), "takes a Gaussian"),
        (lambda: one_row("y ~ 1", [sl.Censored(1), sl.Rounded(1)]), "do the same job"),
        (lambda: one_row("y ~ 1", [sl.Censored(1), sl.Heckman("~ x")]), "does not combine"),
        (lambda: model(response=sl.Heaped([1, 5])), "independent given the random effects"),
        (lambda: sl.Heaped([1, 5], probabilities=[0.5, 0.6]), "sum to 1"),
        (lambda: sl.Censored(), "Give a bound"),
    ],
    ids=range(14),
)
def test_what_cannot_be_is_refused(build, message):
    with pytest.raises(sl.SelectlikError, match=message):
        sl.fit(build(), BAD)


def test_a_limit_in_single_precision_or_to_fewer_decimals():
    limit, y = np.log10(50), np.random.default_rng(0).normal(2, 1, 200)
    tobit = sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Censored(limit))
    frame = pd.DataFrame({"y": y.clip(limit)})
    assert sl.fit(tobit, frame.astype("float32")).llf == pytest.approx(sl.fit(tobit, frame).llf)
    with pytest.raises(sl.SelectlikError, match=r"are 1\.699\."):
        sl.fit(tobit, frame.round(3))
    with pytest.raises(sl.SelectlikError, match="No outcome is exact"):
        sl.fit(tobit, frame * 0)


def test_the_mean_after_truncation_is_the_populations():
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    frame = pd.DataFrame({"x": x, "y": 1 + 0.5 * x + noise}).query("y > 0")
    fit = sl.fit(sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Truncated(0)), frame)

    def weighted(a, b, sigma):
        means = a + b * frame["x"]
        return np.average(means, weights=1 / stats.norm.cdf(means / sigma))

    found = sl.means(fit).iloc[0]
    assert found.estimate == pytest.approx(weighted(*fit.params))
    assert found.conf_low < 1 < found.conf_high < weighted(*fit.params[:2], 1e9)
    slopes = [(weighted(*fit.params + h) - found.estimate) / 1e-6 for h in 1e-6 * np.eye(3)]
    assert 1 < found.std_error / np.sqrt(slopes @ fit.cov_params() @ slopes) < 1.1
