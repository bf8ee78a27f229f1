"""Default priors are the whole cohort's, whether it is a table, files in pieces, or counts."""

import numpy as np
import pandas as pd
import pytest

import selectlik as sl
from selectlik.data.sampling import Sampling
from selectlik.inference.cohort_calibration import blind_spots
from selectlik.inference.default_priors import default_priors
from selectlik.model.pieces import bind_cohort

pytestmark = pytest.mark.usefixtures("x64")
KEYS = {"id": "id", "visit": "visit"}


def cohort(people=4001):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"id": np.arange(people).repeat(3), "visit": np.tile([1, 2, 3], people)})
    frame["arm"], frame["n"] = frame["id"] % 2, 1 + frame["id"] % 3
    frame["x"] = rng.lognormal(size=people).repeat(3)
    frame["time"] = frame["visit"] + rng.uniform(-0.4, 0.4, len(frame))
    y = np.log(frame["x"]) + 1.5 * rng.normal(size=people).repeat(3) + rng.normal(size=len(frame))
    frame["y"] = y.where(frame["visit"] <= rng.choice([1, 2, 3, 3], people).repeat(3))
    frame["grade"] = frame["y"].round().clip(0, 2)
    frame["binary"], frame["count"] = frame["grade"].clip(0, 1), np.exp(frame["y"] / 3).round()
    return frame


def written(frame, folder):
    for number, part in frame.groupby(frame["id"] // 2000):
        part.to_parquet(folder / f"{number}.parquet", index=False)
    return sl.Files(folder, piece_rows=6000, pilot=40)


def described(model, data, weights=None, pilot=None):
    """The centre and scale of each prior."""
    priors = default_priors(bind_cohort(model, data, Sampling(weights)), pilot)
    whole = {name: getattr(prior, "base_dist", prior) for name, prior in priors.items()}
    return pd.DataFrame({name: [float(p.loc), float(p.scale)] for name, p in whole.items()})


MODELS = {
    "dropout": (sl.Gaussian("y ~ arm * C(visit) + x"), sl.Dropout("~ x + lag(y) + y")),
    "effects": (sl.Gaussian("y ~ x", random="~ time"), sl.Dropout("~ arm + random(Intercept)")),
    "range": (sl.Gaussian("y ~ x", covariance="exponential", time="time"), sl.Ignorable()),
    "transition": (sl.Bernoulli("binary ~ x + lag(binary)"), sl.Dropout("~ x + binary")),
    "ordinal": (sl.Ordinal("grade ~ x", random="~ 1"), sl.Dropout("~ C(grade)")),
    "counts": (sl.Poisson("count ~ arm", exposure="x", independent=True), sl.Dropout("~ count")),
}


@pytest.mark.parametrize("name", MODELS)
def test_files_and_frequencies_give_the_priors_of_the_table(name, tmp_path):
    model, frame = sl.SelectionModel(*MODELS[name], **KEYS), cohort()
    files = written(frame, tmp_path)
    assert bind_cohort(model, files, Sampling()).count < 1000
    copies = [frame[frame["n"] > k].assign(id=lambda t, k=k: t["id"] + 5000 * k) for k in range(3)]
    listed = described(model, pd.concat(copies, ignore_index=True))
    for found, expected in [
        (described(model, files), described(model, frame)),
        (described(model, frame, "n"), listed),
        (described(model, files, "n"), listed),
    ]:
        pd.testing.assert_frame_equal(found, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(
    ("response", "pilot"),
    [(sl.Heckman("~ x + arm"), None), (sl.Censored(0), np.array([0.5, 0.2, 0.3]))],
)
def test_one_row_for_each_participant(response, pilot, tmp_path):
    frame = cohort().query("visit == 2").drop(columns="visit")
    frame["y"] = frame["y"].clip(0)
    model = sl.SelectionModel(sl.Gaussian("y ~ x"), response)
    frame.to_parquet(tmp_path / "cohort.parquet", index=False, row_group_size=1000)
    files = sl.Files(tmp_path, piece_rows=1000, pilot=30)
    assert bind_cohort(model, files, Sampling()).count < len(frame) / 2
    pd.testing.assert_frame_equal(
        described(model, files, pilot=pilot), described(model, frame, pilot=pilot), rtol=1e-8
    )


def test_millions_in_a_table_of_counts_give_their_mean_and_sd():
    table = pd.DataFrame({"y": [0.0, 1.0, 2.5, 40.0], "n": [3e6, 5e6, 2e6, 1]})
    found = described(sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Ignorable()), table, "n")
    mean = np.average(table["y"], weights=table["n"])
    sd = np.sqrt(np.average((table["y"] - mean) ** 2, weights=table["n"]))
    assert found["outcome:Intercept"].tolist() == pytest.approx([mean, 2.5 * sd], rel=1e-10)


def test_visits_that_nobody_shares_are_the_cohorts(tmp_path):
    pairs = [(1, 2), (1, 3), (1, 4), (2, 4), (3, 4)] * 500
    model = sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Ignorable(), **KEYS)
    sentence = "Nobody was seen at both visits of the pair (2, 3)."
    for last, expected in [((1, 2), [sentence]), ((2, 3), [])]:
        rows = [(k, visit) for k, pair in enumerate([*pairs, last]) for visit in (*pair, 5)]
        frame = pd.DataFrame(rows, columns=["id", "visit"])
        frame["y"] = np.random.default_rng(0).normal(size=len(frame))
        bound = bind_cohort(model, written(frame, tmp_path), Sampling())
        assert 2500 not in bound.panel.ids
        assert blind_spots(bound) == expected


def test_a_custom_outcome_takes_the_cohorts_sd(tmp_path):
    outcome = sl.CustomOutcome(
        "y", lambda params, y, _: -((y - params) ** 2).sum(), np.zeros(1), support="real"
    )
    model, frame = sl.SelectionModel(outcome, sl.Dropout("~ lag(y)"), **KEYS), cohort()
    found = described(model, written(frame, tmp_path))
    assert found.iloc[1, 0] == pytest.approx(10 * frame["y"].std(ddof=0))
    pd.testing.assert_frame_equal(found, described(model, frame), rtol=1e-8, atol=1e-10)
