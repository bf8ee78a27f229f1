"""Files of format 1 whose formulas or data would now be read otherwise, or refused.

The release that wrote the files also gave the numbers in saved/1_readings.json.
"""

import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import selectlik as sl
from selectlik.data.format_1 import marked
from selectlik.data.formulas import terms_of
from selectlik.model.binding import bind

SAVED = Path(__file__).parent / "saved"
EXPECTED = json.loads((SAVED / "1_readings.json").read_text())


def loaded(path, changed):
    expecting = pytest.warns(sl.SelectlikWarning, match="formula_changed")
    with expecting if changed else contextlib.nullcontext():
        return sl.load(path)


@pytest.mark.parametrize("name", EXPECTED)
def test_it_opens_with_its_numbers_and_names_a_changed_factor(name, tmp_path):
    expected = EXPECTED[name]
    first = loaded(SAVED / f"1_{name}.selectlik", changed := expected["changed"])
    sl.save(first, tmp_path / "again")
    for fit in (first, loaded(tmp_path / "again", changed)):
        assert fit.params.to_dict() == expected["params"]
        assert list(fit.problems) == ["formula_changed"] * bool(changed)
        assert not changed or f"compute {changed} as" in fit.problems["formula_changed"]
        assert repr(fit.model).count("format_1(") == bool(changed)
        found = {
            "means": sl.means(fit, "arm")["estimate"],
            "means_at": sl.means(fit, "arm", at=expected["at"])["estimate"],
            "contrast_errors": sl.contrast(fit, "arm")["std_error"],
        }
        for key, values in found.items():
            assert values.tolist() == pytest.approx(expected[key], rel=1e-8)
    assert f"{expected['llf']:.3f}" in first.summary()


def test_the_columns_are_those_that_were_fitted():
    fit = loaded(SAVED / "1_exp10.selectlik", changed=True)
    x = fit.bound.panel.frame.query("visit == 1")["x"]
    np.testing.assert_allclose(fit.bound.outcome.design.dense()[-1, 0], x**10)


def test_only_the_named_factors_are_marked_and_they_keep_their_names():
    formula = "log(y) ~ {x*z} + arm:exp10( x ) + np.sqrt(`t`)"
    assert marked(formula, ["x * z", "exp10(x)"]) == (
        "log(y) ~ {format_1(x*z)} + arm:format_1(exp10( x )) + np.sqrt(`t`)"
    )
    for text in (formula, marked(formula)):
        texts = [factor.text for term in terms_of(text, one_sided=False) for factor in term]
        assert texts == ["x * z", "np.sqrt(`t`)", "arm", "exp10(x)"]


@pytest.mark.parametrize("factor", ["open('name')", "x.sum()", "x[0]", "np.load(x)"])
def test_the_mark_lets_no_other_function_through(factor):
    frame = pd.DataFrame({"y": [1.0, 2, 4], "x": [1.0, 3, 2]})
    with pytest.raises(sl.SelectlikError, match="not allowed"):
        bind(sl.SelectionModel(sl.Gaussian(f"y ~ format_1({factor})"), sl.Ignorable()), frame)
