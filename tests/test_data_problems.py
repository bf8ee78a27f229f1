"""Floors, ceilings, visits without variation and other doubts about the data."""

import numpy as np
import pandas as pd
import pytest

import selectlik as sl
from selectlik.data import tails
from selectlik.data.sampling import Sampling
from selectlik.model.binding import bind
from selectlik.model.pieces import bind_cohort
from tests.cohorts import beat_the_blues, model

VISITS = ["Week 0", "Week 4", "Week 8"]


def scores(n=300, seed=0):
    """They fall from 20 to 4, with a standard deviation of 5."""
    y = np.random.default_rng(seed).normal([20, 14, 4], 5, (n, 3))
    columns = {"id": np.arange(n).repeat(3), "visit": VISITS * n, "y": y.ravel()}
    return pd.DataFrame(columns).assign(arm=lambda f: np.where(f["id"] % 2, "drug", "control"))


FRAME = scores()


def problems(frame, outcome="y ~ 1", response=None, **weights):
    return bind(model(outcome, response), frame, Sampling(**weights)).problems


@pytest.mark.parametrize("decimals", [8, 0])
@pytest.mark.parametrize(
    ("sign", "code", "side"), [(1, "floor", "lower"), (-1, "ceiling", "upper")]
)
def test_a_heap_at_one_visit_is_named_unless_it_is_censored(decimals, sign, code, side):
    frame = FRAME.assign(y=40 + sign * FRAME["y"].clip(0).round(decimals))
    count = ((frame["y"] == 40) & (frame["visit"] == "Week 8")).sum()
    found = problems(frame)
    assert list(found) == [code]
    assert f": {count} of 300 are 40 at visit Week 8. " in found[code]
    assert problems(frame, response=[sl.Censored(**{side: 40})]) == {}
    assert list(problems(frame, response=[sl.Censored(**{side: 40 - 9 * sign})])) == [code]


def test_rounding_that_is_modelled_hides_no_floor_and_makes_none():
    rounded = [sl.Rounded(1)]
    assert list(problems(FRAME.assign(y=FRAME["y"].clip(0).round()), response=rounded)) == ["floor"]
    skewed = FRAME.assign(y=np.exp(FRAME["y"] / 5 - 1).round())
    assert problems(skewed, "log(y) ~ 1", rounded) == {}


def test_a_model_for_counts_has_no_floor():
    frame = FRAME.assign(y=FRAME["y"].clip(0).round())
    assert problems(frame, sl.NegativeBinomial("y ~ 1", random="~ 1")) == {}


def test_a_visit_without_variation_is_named():
    change = FRAME.assign(y=FRAME["y"] - FRAME.groupby("id")["y"].transform("first"))
    assert ": all 300 are 0 at visit Week 0. " in problems(change)["no_variation"]
    ill = FRAME.assign(y=(FRAME["y"] > 9) | (FRAME["visit"] == "Week 0"))
    found = problems(ill, sl.Bernoulli("y ~ 1", independent=True))
    assert "at visit Week 0" in found["no_variation"]


def test_a_covariance_group_without_variation_is_named():
    frame = FRAME.assign(y=FRAME["y"].mask(FRAME["visit"] + FRAME["arm"] == "Week 4drug", 14))
    assert problems(frame) == {}
    found = problems(frame, sl.Gaussian("y ~ 1", group="arm"))
    assert ": all 150 are 14 in arm drug at visit Week 4. " in found["no_variation"]


def test_two_who_happen_to_tie_are_no_problem():
    late = FRAME["visit"] == "Week 8"
    y = FRAME["y"].round().mask(late, 4).mask(late & (FRAME["id"] > 1))
    assert problems(FRAME.assign(y=y)) == {}


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.normal(0.3, 1.5, shape).round(),
        lambda rng, shape: rng.normal(0, 6, shape).round(),
        lambda rng, shape: rng.integers(1, 6, shape) * 1.0,
        lambda rng, shape: rng.gamma(2, 5, shape).round(),
    ],
)
def test_rounded_scores_seldom_raise_an_alarm(draw):
    rng, alarms = np.random.default_rng(0), []
    for n in np.repeat([6, 30, 300], 60):
        y, seen = draw(rng, (3, n)), np.full(3, n)
        table = tails.tails_of(y, np.ones(y.shape, bool), None, None)
        found = tails.heaps(table, seen, False), tails.heaps(table, seen, True)
        alarms.append(any(map(list, (*found, tails.constant(table, seen)))))
    assert np.mean(alarms) < 0.02


def test_the_public_trial_has_no_doubt():
    frame = beat_the_blues(["pre", "2m", "4m", "6m", "8m"])
    assert bind(model("y ~ 1", None, visits=frame["visit"].unique().tolist()), frame).problems == {}


def test_a_table_of_counts_has_the_problems_of_the_people_in_it():
    people = pd.DataFrame({"y": FRAME["y"].clip(0).round()[2::3]})
    plain = sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Ignorable())
    counted = bind(plain, people.value_counts().reset_index(), Sampling("count"))
    assert "floor" in counted.problems
    assert counted.problems == bind(plain, people).problems


def test_files_are_judged_whole_and_not_by_their_pilot(tmp_path):
    frame = scores(3000).assign(y=lambda f: f["y"].clip(-6.5), n=lambda f: 1 + (f["id"] == 7) / 2)
    frame.to_parquet(tmp_path / "cohort.parquet")
    files, weighted = sl.Files(tmp_path, piece_rows=2000, pilot=30), Sampling("n")
    whole = bind(model("y ~ 1", None), frame, weighted).problems
    assert list(whole) == ["fractional_weights", "floor"]
    assert bind_cohort(model("y ~ 1", None), files, weighted).problems == whole


def test_a_resample_is_not_judged_by_its_repeats():
    bound = bind(model("y ~ 1", None), FRAME)
    lowest = bound.outcomes.values[0].argmin()
    assert bound.select(np.append(np.arange(300), [lowest] * 20)).problems == {}


def test_doubts_from_reading_count_for_the_columns_that_are_used():
    frame = FRAME.assign(site="north")
    frame.attrs["selectlik_problems"] = [
        ["labels", "arm", "About the arm."],
        ["labels", "site", "About the site."],
        ["labels", None, "About the file."],
    ]
    assert problems(frame, "y ~ arm") == {"labels": "About the arm. About the file."}


@pytest.mark.slow
def test_a_posterior_has_the_problems_of_its_data():
    frame = pd.DataFrame({"y": FRAME["y"].clip(0)[2::3]})
    plain = sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Ignorable())
    with pytest.warns(sl.SelectlikWarning) as caught:
        posterior = sl.sample(plain, frame, draws=8, warmup=20, chains=2)
    assert posterior.problems["floor"] == bind(plain, frame).problems["floor"]
    assert sum(str(warning.message).startswith("floor") for warning in caught) == 1
