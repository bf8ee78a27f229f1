"""What a missed visit's row gives is used, and a filler there matters only if it is needed."""

import numpy as np
import pytest

import selectlik as sl
from selectlik.data.sampling import Sampling
from selectlik.model.binding import bind
from selectlik.storage.encoding import decode, encode
from selectlik.storage.version_1 import bind_version_1
from tests.cohorts import model, trial

FRAME = trial(120, 3).assign(
    base=lambda f: f["base"] + 50, treated=lambda f: (f["arm"] == f["arm"].max()) * 1
)
MISSED = FRAME["y"].isna()
ON_DRUG = FRAME.assign(on_drug=FRAME["treated"].mask(MISSED, 0))


def design(bound):
    return bound.outcome.design.dense()


def test_the_likelihood_uses_a_covariate_that_changes_on_leaving():
    bound = bind(model("y ~ on_drug"), ON_DRUG)
    needed = bound.panel.by_row(bound.outcome.needed)
    assert (needed & MISSED & (FRAME["treated"] == 1)).any()
    used = bound.panel.by_row(np.broadcast_to(design(bound)[1], bound.panel.rows.shape))
    np.testing.assert_array_equal(used[needed], ON_DRUG["on_drug"][needed])
    assert bound.problems == {}


def test_every_analysis_uses_a_covariate_that_changes_on_leaving():
    y = FRAME["y"] + 1000 * FRAME["treated"]
    outcome = sl.Gaussian("y ~ on_drug", covariance="independent")
    fit = sl.fit(model(outcome, None), ON_DRUG.assign(y=y))
    mean = fit.params["outcome:Intercept"] + fit.params["outcome:on_drug"] * ON_DRUG["on_drug"]
    np.testing.assert_allclose(sl.predict(fit)["population"], mean)
    np.testing.assert_allclose(sl.means(fit)["estimate"], mean.groupby(FRAME["visit"]).mean())
    for drawn in (sl.impute(fit, 1)[0], sl.simulate(fit, complete=True)):
        assert (drawn["y"] - mean).abs().max() < 6 * fit.params["outcome:sigma"]


def test_a_covariate_that_changes_is_not_carried_over_to_a_row_that_lacks_it():
    leaver = ON_DRUG.index[MISSED & (FRAME["visit"] == 2)][0]
    with pytest.raises(sl.SelectlikError, match="'on_drug' is needed, but is missing"):
        bind(model("y ~ on_drug"), ON_DRUG.drop(leaver))


@pytest.mark.parametrize(
    ("column", "filler"),
    [("base", -999), ("base", 99), ("base", -1), ("base", 0), ("treated", -1), ("arm", ".")],
)
def test_a_filler_is_an_error_only_where_it_is_needed(column, filler):
    clean = FRAME.astype({"arm": str})
    filled = clean.assign(**{column: clean[column].mask(MISSED, filler)})
    formula = f"y ~ {column}"
    np.testing.assert_array_equal(
        *(design(bind(model(formula, None), frame)) for frame in (clean, filled))
    )
    with pytest.raises(sl.SelectlikError, match=f"'{column}' holds '?{filler}'?,.*missing="):
        bind(model(formula), filled)


def test_cells_that_are_not_needed_do_not_move_anybody_to_another_group():
    grouped = model(sl.Gaussian("y ~ 1", group="on_drug"), None)
    np.testing.assert_array_equal(
        bind(grouped, ON_DRUG).outcome.group, FRAME.groupby("id")["treated"].first()
    )


def test_a_file_in_format_1_keeps_the_values_that_it_was_fitted_with():
    clean = FRAME.assign(on_drug=FRAME["treated"], base=FRAME["base"].mask(FRAME["id"] == 1, 999))
    saved = clean.assign(on_drug=ON_DRUG["on_drug"], base=clean["base"].mask(MISSED, -999))
    formula = "y ~ base + C(on_drug)"
    encoded = encode(model(formula), {})
    found, _ = bind_version_1(encoded, lambda part: decode(part, {}, None), saved, Sampling())
    right = bind(model(formula, real_values="base"), clean)
    assert found.parameters.names == right.parameters.names
    np.testing.assert_array_equal(design(found), design(right))
