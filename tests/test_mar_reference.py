"""What `compare`, `sensitivity` and `isni` mean by MAR, and whom a delta describes."""

import numpy as np
import pandas as pd
import pytest

import selectlik as sl
from tests.cohorts import model, trial

FRAME, MODEL, MMRM = trial(450, seed=3), model(), model(response=None)
LAST_SEEN = FRAME["visit"].where(FRAME["y"].notna()).groupby(FRAME["id"]).transform("max")
RESULTS = ["estimate", "std_error", "conf_low", "conf_high", "p_value", "df"]


def last_contrast(fit):
    return sl.contrast(fit, "arm", at={"visit": 4}).iloc[0][RESULTS].tolist()


@pytest.mark.parametrize("options", [{}, {"reml": True}], ids=["ml", "reml"])
def test_the_zero_of_a_grid_is_the_primary_analysis(options):
    found = sl.sensitivity(MODEL, FRAME, {"response:y": [0, 0.5]}, contrast="arm", **options)
    primary = last_contrast(sl.fit(MMRM, FRAME, **options))
    assert found.table.loc[0, RESULTS].tolist() == pytest.approx(primary, rel=1e-3)
    assert [found.at_random[name] for name in RESULTS] == pytest.approx(primary, rel=1e-3)
    assert (found.primary, found.note) == (None, "")


@pytest.mark.slow
def test_gaps_leave_the_slope_on_the_previous_value_free_and_both_analyses_are_shown():
    gap = (LAST_SEEN == 4) & (FRAME["visit"] == 2) & (FRAME["id"] < 20)
    frame = FRAME.assign(y=FRAME["y"].mask(gap))
    held, free = sl.fit(MODEL, frame, fixed={"response:y": 0}), sl.fit(MODEL, frame)
    ignoring = last_contrast(sl.fit(MMRM, frame))

    comparison = sl.compare(MODEL, frame, contrast="arm")
    test = comparison.tests.set_index(["first", "second"]).loc["MAR", "MNAR"]
    assert (test["statistic"], test["df"]) == (pytest.approx(2 * (free.llf - held.llf)), 1)
    assert "cannot show" in test["note"]
    assert f"{ignoring[0]:.4g}" in comparison.note

    found = sl.sensitivity(MODEL, frame, {"response:y": [0]}, contrast="arm")
    assert found.table.loc[0, RESULTS].tolist() == pytest.approx(last_contrast(held), rel=1e-4)
    assert [found.primary[name] for name in RESULTS] == pytest.approx(ignoring, rel=1e-4)
    for phrase in (f"{ignoring[0]:.4g}", f"{found.at_random['estimate']:.4g}", "gaps", "lag(y)"):
        assert phrase in found.conclusion
    index = sl.isni(MODEL, frame, contrast="arm").iloc[-1]
    assert index[RESULTS[:2]].tolist() == pytest.approx(last_contrast(held)[:2], rel=1e-4)
    assert found.mar.llf == comparison.fits["MAR"].llf == pytest.approx(held.llf)
    with pytest.raises(sl.SelectlikError, match="same visit"):
        sl.compare(model(response="~ lag(y)"), frame)


def test_a_slope_that_the_grid_does_not_list_is_at_0():
    by_arm = model(response=sl.Dropout("~ lag(y) + y", by="arm"))
    found = sl.sensitivity(by_arm, FRAME, {"response[0]:y": [0]}, contrast="arm")
    primary = last_contrast(sl.fit(MMRM, FRAME))
    assert found.table.loc[0, RESULTS].tolist() == pytest.approx(primary, rel=1e-3)
    assert found.held == {"response[1]:y": 0}
    with pytest.raises(sl.SelectlikError, match="the grid holds"):
        sl.sensitivity(by_arm, FRAME, {"response[0]:y": [0]}, parameter="response[1]:y")


def test_a_delta_leaves_out_those_who_left_for_an_ignorable_reason():
    moved = (LAST_SEEN < 4) & (FRAME["id"] % 3 == 0)
    frame = FRAME.assign(
        why=pd.Series(np.where(moved, "moved", "ill")).where(LAST_SEEN < 4),
        due=LAST_SEEN.where(moved, 4).astype(int),
    )
    by_reason = model(response=sl.Dropout("~ lag(y) + y", reason="why", informative=["ill"]))
    first, second = (
        sl.sensitivity(selection, frame, {"response:y": [1]}, contrast="arm")
        for selection in (by_reason, model(until="due"))
    )
    deltas = [found.table.filter(like="delta").iloc[0].tolist() for found in (first, second)]
    assert deltas[0] == pytest.approx(deltas[1], rel=1e-4)
    assert second.estimand.endswith("(among everybody, including those past due)")


def test_an_estimand_function_is_never_quoted_at_another_level():
    def effect(fit, level=0.95):
        return sl.contrast(fit, "arm", at={"visit": 4}, level=level)

    options = {"grid": {"response:y": [0.5]}, "level": 0.8}
    named = sl.sensitivity(MODEL, FRAME, contrast="arm", **options).table
    found = sl.sensitivity(MODEL, FRAME, estimand=effect, **options).table
    pd.testing.assert_frame_equal(found[RESULTS], named[RESULTS])
    with pytest.raises(sl.SelectlikError, match="same level="):
        sl.sensitivity(MODEL, FRAME, estimand=lambda fit: effect(fit), **options)
