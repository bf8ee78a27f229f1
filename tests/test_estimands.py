import formulaic
import numpy as np
import pytest
from scipy import stats

import selectlik as sl
from tests.cohorts import fit_with_problems, model, trial

TERMS = "arm * (base + C(visit)) + site + I(base**2)"


@pytest.fixture(scope="module")
def frame():
    frame = trial(400, seed=3)
    return frame.assign(site=np.array(["a", "b", "c"])[frame["id"] % 3])


@pytest.fixture(scope="module")
def fit(frame):
    return fit_with_problems(model(f"y ~ {TERMS}"), frame.dropna())


def by_hand(fit, frame, *signed_settings):
    spec = formulaic.model_matrix(TERMS, frame).model_spec
    last = frame[frame["visit"] == 4]
    rows = sum(
        sign * spec.get_model_matrix(last.assign(**values)) for sign, values in signed_settings
    )
    names = [f"outcome:{name}" for name in rows.columns]
    each, weights = rows.to_numpy() @ fit.params[names], rows.mean().to_numpy()
    variance = weights @ fit.cov_params().loc[names, names] @ weights + each.var(ddof=1) / len(each)
    return pytest.approx([each.mean(), np.sqrt(variance)])


def numbers(table):
    (row,) = table[["estimate", "std_error"]].to_numpy().tolist()
    return row


def test_means_average_over_everybody_and_include_that_sampling_error(fit, frame):
    assert numbers(sl.means(fit, at={"visit": 4})) == by_hand(fit, frame, (1, {}))
    table = sl.means(fit, ["arm", "site"])
    assert len(table) == 2 * 3 * 4
    row = table.query("arm == 1 and site == 'b' and visit == 4")
    assert numbers(row) == by_hand(fit, frame, (1, {"arm": 1, "site": "b"}))


def test_contrasts_and_their_labels(fit, frame):
    table = sl.contrast(fit, "arm", at={"visit": 4}, level=0.9)
    assert numbers(table) == by_hand(fit, frame, (1, {"arm": 1}), (-1, {"arm": 0}))
    assert table["contrast"].tolist() == ["1 - 0"]
    assert (table.conf_high - table.estimate).item() == pytest.approx(
        stats.t.ppf(0.95, table.df.item()) * table.std_error.item()
    )
    assert sl.contrast(fit, "site", at={"visit": 4}, reference="b")["contrast"].tolist() == [
        "a - b",
        "c - b",
    ]
    chosen = sl.contrast(fit, "base", at={"visit": 4, "base": [0, 1.5]})
    assert numbers(chosen) == by_hand(fit, frame, (1, {"base": 1.5}), (-1, {"base": 0}))
    change = sl.contrast(fit, "visit").iloc[[-1]]
    assert numbers(change) == by_hand(fit, frame, (1, {}), (-1, {"visit": 1}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variable": "base"}, "Say which values"),
        ({"variable": "id"}, "Unknown column of the outcome formula"),
        ({"variable": "arm", "at": {"visit": 9}}, "Unknown visit 9"),
        ({"variable": "arm", "at": {"site": "z"}}, "Unknown level of 'site'"),
        ({"variable": "site", "reference": "z"}, "Unknown level of 'site'"),
        ({"variable": "arm", "level": 95}, "between 0 and 1"),
    ],
)
def test_bad_requests_are_named(fit, arguments, message):
    with pytest.raises(sl.SelectlikError, match=message):
        sl.contrast(fit, **arguments)
