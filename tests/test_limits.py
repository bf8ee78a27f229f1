"""What would run code, or take hours or all the memory, is refused at once."""

import numpy as np
import pytest

import selectlik as sl
from selectlik.model.binding import bind
from tests.cohorts import model, trial

pytestmark = pytest.mark.timeout(60)
NAMES = [f"x{k}" for k in range(26)]
SMALL = trial(40).assign(label=lambda own: np.where(own["arm"], "Crohn's (mild)", '5"'))
LARGE = trial(1999).assign(site=lambda own: own["id"] % 150, x=lambda own: np.sin(own.index))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (f"({' + '.join(NAMES)})**10", "order from 1 to 8"),
        (f"({' + '.join(NAMES)})**5", "11,881,376 products"),
        (" * ".join(NAMES), "terms and the limit is 2,000"),
        (":".join(NAMES), "26 factors and the limit is 8"),
        ("base**9**9**9", "order from 1 to 8"),
        ("base + " * 3000 + "arm", "characters and the limit"),
        (f"I({'base + ' * 400}1)", "too long"),
        ("poly(base, 10**9)", "at most 100"),
        ("bs(base, df=1000000000)", "at most 100"),
        ("cr(base, knots=base)", "at most 100"),
        ("poly(poly(base, 9), 9)", "takes one column"),
        ("I(base + 9**9**9)", "Cannot evaluate"),
        ("I(base + (1 << 9999999999))", "not allowed"),
        ("I(label == 'a' * 9999999999)", "Cannot evaluate"),
        ("np.isin(base, [0] * 9999999999)", "not allowed"),
        ("I(label == 'a}b')", "not allowed"),
        ("I(label == 'a\\x7db')", "not allowed"),
        ("center(base, _state=1)", "not allowed"),
        ("I((lambda: base)())", "not allowed"),
        ("I([k for k in base])", "not allowed"),
        ("I(base.__class__)", "Unknown column"),
        ("I(f'{base}')", "not allowed"),
        ("eval('base')", "not allowed"),
    ],
    ids=lambda text: text[:24],
)
def test_formulas(terms, message):
    with pytest.raises(sl.SelectlikError, match=message):
        bind(model(f"y ~ {terms}", None), SMALL)


def test_ordinary_formulas_are_within_the_limits():
    assert len(sl.Gaussian(f"y ~ ({' + '.join(NAMES)})**2").terms) == 1 + 26 + 325
    terms = """0 + I(base * 2**-1 + 10**3 % 7) + I(label == "Crohn's (mild)"):base"""
    first = bind(model(f"y ~ {terms}", None), SMALL).outcome.design.dense()[0, 0]
    np.testing.assert_allclose(first, SMALL["base"][::4] / 2 + 6)
    assert len(bind(model("y ~ C(id % 7)", None), SMALL).outcome.coding.labels) == 7


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        (model("y ~ C(id)"), "a level for each participant: it has 1,999 levels"),
        (model(response="~ y + C(id)"), "a level for each participant"),
        (model("y ~ C(x * 2)"), "levels and the limit is 2,000"),
        (model(response=sl.Dropout("~ y", by="id")), "by='id' has 1,999 levels"),
        (model(sl.Gaussian("y ~ 1", group="id")), "group='id' has 1,999 levels"),
        (model(sl.Gaussian("y ~ 1", random="~ C(site)")), "11,325 parameters"),
    ],
    ids=range(6),
)
def test_an_id_as_a_factor(selection, message):
    with pytest.raises(sl.SelectlikError, match=message):
        bind(selection, LARGE)


@pytest.mark.parametrize(
    "term",
    [
        "C(id + 0)",
        "I(C(id))",
        "C(id + 0 * visit, Sum)",
        "name",
        "I(name)",
        "np.where(arm > 1, 'none', name)",
        f"C(arm, levels={list(range(1999))})",
    ],
    ids=lambda text: text[:24],
)
def test_an_id_is_a_factor_however_it_is_written(term):
    with pytest.raises(sl.SelectlikError, match="a level for each participant: it has 1,999"):
        bind(model(f"y ~ {term}"), LARGE.assign(name="p" + LARGE["id"].astype(str)))


def test_a_wide_design_on_many_rows():
    frame = trial(40_000).assign(site=lambda own: own["id"] % 1999, x=lambda own: own.index % 1999)
    with pytest.raises(sl.SelectlikError, match="values and the limit is 200,000,000"):
        bind(model("y ~ C(x)"), frame)


def test_parameters_of_all_components_count_together():
    frame = trial(300, 40).assign(site=lambda own: own["id"] % 10)
    with pytest.raises(sl.SelectlikError, match="8,201 parameters and the limit is 6,000"):
        bind(model(sl.Gaussian("y ~ 1", group="site"), None), frame)
