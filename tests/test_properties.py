"""Any model and data give a finite, right answer, or name a problem, or raise SelectlikError."""

import numpy as np
import pandas as pd
import pytest

import selectlik as sl
from selectlik.inference import starts
from selectlik.inference.surface import Surface
from selectlik.model.binding import bind
from selectlik.model.totals import Totals
from tests.cohorts import fit_with_problems, long_frame, model, trial
from tests.random_models import KINDS, pick

#: These problems, and a parameter with no estimate, leave no regular maximum to compare.
IRREGULAR = {"not_converged", "boundary", "separation", "integration"}


def attempt(selection, frame, **options):
    try:
        return fit_with_problems(selection, frame, **options)
    except sl.SelectlikError:
        return None


def is_regular(fit):
    if fit is None or IRREGULAR & set(fit.problems):
        return False
    return "not_identified" not in fit.problems or fit.params.notna().all()


def assert_honest(fit):
    assert fit.converged == ("not_converged" not in fit.problems)
    if fit.converged:
        assert np.isfinite([fit.llf, *fit.working_params]).all()
        assert fit.params.notna().all() or "not_identified" in fit.problems
    if is_regular(fit):
        low, high = fit.conf_int().to_numpy().T
        assert ((low < fit.params) & (fit.params < high)).all()
        assert (fit.bse > 0).all()


def assert_is_the_oracles_maximum(fit, loglik, rng):
    """Along a direction one standard error long, the slope is 0 and the curvature is -1."""
    assert fit.llf == pytest.approx(at := loglik(fit.params), abs=1e-5)
    direction, h = rng.normal(size=len(fit.params)), 1e-3
    step = np.linalg.cholesky(fit.cov_params()) @ direction / np.linalg.norm(direction)
    ahead, behind = loglik(fit.params + h * step), loglik(fit.params - h * step)
    assert (ahead - behind) / (2 * h) == pytest.approx(0, abs=0.01)
    assert (ahead + behind - 2 * at) / h**2 == pytest.approx(-1, abs=0.02)


def disguised(frame, rng, y_has_unit):
    """The same data in other units, origins, labels and order. Also gives the units by column."""
    units = dict(zip("xzy", 10 ** rng.uniform(-6, 6, 3), strict=True))
    units["y"] = units["y"] if y_has_unit else 1
    frame = frame.copy()
    for name in "xzy" if y_has_unit else "xz":
        columns = frame.columns.intersection(["y", "lower", "upper"] if name == "y" else [name])
        frame[columns] = (frame[columns] + pick(rng, 0, 5, -2000)) * units[name]
    if "id" in frame:
        frame["id"] = [f"p{label}" for label in rng.permutation(len(frame))[frame["id"]]]
        frame = frame[frame["y"].notna() | (frame["visit"] == 1) | (rng.random(len(frame)) < 0.5)]
    return frame.sample(frac=1, random_state=rng), units


def assert_same(fit, other, units, densities):
    assert other.llf + densities * np.log(units["y"]) == pytest.approx(fit.llf, abs=1e-5)
    scale, error = units["x"] / units["y"], fit.bse["outcome:x"]
    slope = other.params["outcome:x"] * scale
    assert slope == pytest.approx(fit.params["outcome:x"], abs=0.01 * error)
    assert other.bse["outcome:x"] * scale == pytest.approx(error, rel=0.01)


def check(subject, seed, sizes):
    """Returns whether the fit was regular, and so was compared with the oracle."""
    rng = np.random.default_rng(seed)
    frame = subject.draw(rng, pick(rng, *sizes))
    twin, units = disguised(frame, rng, subject.densities is not None)
    fit, other = attempt(subject.model, frame), attempt(subject.model, twin)
    for each in filter(None, (fit, other)):
        assert_honest(each)
    assert (fit is None) == (other is None), (fit, other)
    assert is_regular(fit) == is_regular(other), (fit, other)
    if is_regular(fit):
        assert list(fit.problems) == list(other.problems), (fit, other)
        observed = attempt(subject.model, frame, information="observed")
        assert_is_the_oracles_maximum(observed, lambda params: subject.loglik(frame, params), rng)
        assert_same(fit, other, units, subject.densities(frame) if subject.densities else 0)
    return is_regular(fit)


def sweep(kind, number, data_sets, sizes):
    """A model is compiled once, so many data sets cost little more than one."""
    key = [*kind.encode(), number]
    subject, regular = KINDS[kind](np.random.default_rng(key)), 0
    for place in range(data_sets):
        try:
            regular += check(subject, [*key, place], sizes)
        except Exception as error:
            error.add_note(f"Data set {place} of {subject.model}")
            raise
    assert regular, "Nothing was compared with the oracle."


@pytest.mark.parametrize("kind", ["gaussian", "binary", "heckman"])
def test_a_few_random_models(kind):
    # Heckman's likelihood for 60 people is often highest at a correlation of 1.
    sweep(kind, 0, data_sets=5, sizes=[240 if kind == "heckman" else 60])


@pytest.mark.long
@pytest.mark.parametrize("number", range(1, 5))
@pytest.mark.parametrize("kind", KINDS)
def test_many_random_models(kind, number):
    sweep(kind, number, data_sets=20, sizes=[3, 8, 25, 60, 60, 120])


def relabelled(frame, seed):
    return frame.assign(id=np.random.default_rng(seed).permutation(len(frame))[frame["id"]])


def set_up(selection, frame):
    """What the search goes by, or why there is none."""
    try:
        bound = bind(selection, frame)
        steps = [np.ravel(own @ own.T) for _, own in bound.units()]
    except sl.SelectlikError as error:
        return str(error)
    return pytest.approx([*np.concatenate([*bound.starts, *steps]), *bound.dependence.values()])


@pytest.mark.parametrize(
    ("outcome", "response", "count"),
    [
        (sl.Bernoulli("y ~ x + lag(y)", initial=0), sl.Nonresponse("~ x * y"), 4),
        (sl.Bernoulli("y ~ x * lag(y)", initial=0), sl.Nonresponse("~ y", by="arm"), 40),
        (sl.Poisson("y ~ x", independent=True), sl.Nonresponse("~ x + center(y)"), 40),
        (
            sl.Gaussian("y ~ x", random="~ 1", covariance="ar1"),
            sl.Nonresponse("~ x:random(1)"),
            9000,
        ),
    ],
    ids=["tiny", "by", "counts", "effects"],
)
def test_a_model_is_set_up_alike_in_any_order_of_participants(outcome, response, count):
    for rng in map(np.random.default_rng, range(2 if count > 4 else 8)):
        y = np.where(rng.random((count, 3)) < 0.4, np.nan, rng.integers(2, size=(count, 3)))
        frame = long_frame(y, x=rng.normal(size=count).round(1), arm=np.arange(count) % 2)
        first, second = (set_up(model(outcome, response), relabelled(frame, k)) for k in (0, 1))
        assert first == getattr(second, "expected", second)
        assert count == 4 or not isinstance(first, str), first


def test_the_search_samples_the_same_participants_in_any_order(x64):
    frame, values = trial(600), []
    for bound in (bind(model(), relabelled(frame, k)) for k in (0, 1)):
        total, people = Totals.of(bound, 0).subsample(100)
        setup = starts.set_up(bound, None, None)
        values.append(Surface(total, people, setup.chart, 0).probe(setup.start).value)
    assert people < 110
    assert values[0] == pytest.approx(values[1], rel=1e-10)


@pytest.mark.parametrize("origin", [0, 1e5, 1.7e9])
def test_an_exact_fit_is_refused_wherever_a_covariate_has_its_origin(origin):
    x = np.random.default_rng(0).normal(size=60)
    line = sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Ignorable())
    with pytest.raises(sl.SelectlikError, match="fits the seen outcomes exactly"):
        sl.fit(line, pd.DataFrame({"x": origin + x, "y": 2 * x}))
