"""The bootstrap, fits of many tables, and runs that resume from a checkpoint."""

import sqlite3
import warnings

import numpy as np
import pandas as pd
import pytest

import selectlik as sl
from benchmarks.catalogue import WORKLOADS
from selectlik.analysis.resampling import resampled_weights
from selectlik.inference import nuts, surface
from selectlik.inference.climbing import ACCEPTED
from tests.cohorts import fit_with_problems, model, trial

HELD = {"fixed": {"response:y": 0.7}}


@pytest.mark.parametrize(
    ("name", "estimand"),
    [
        ("dropout", {"contrast": "arm"}),
        ("dropout", {"average": "emmeans"}),
        pytest.param("tobit", {"at": {"x1": 0}}, marks=pytest.mark.long),
        pytest.param("truncated", {"at": {"x1": 0}}, marks=pytest.mark.long),
        pytest.param("assignment", {"effect": "ATT"}, marks=pytest.mark.long),
    ],
)
def test_a_replicate_is_the_fit_of_its_resample(name, estimand):
    work, options = WORKLOADS[name], HELD if name == "dropout" else {}
    frame = trial(400) if name == "dropout" else work.cohort(400)
    fit = sl.fit(work.model, frame, **options)
    found, rng = sl.bootstrap(fit, 3, seed=5, **estimand), np.random.default_rng(5)
    counts = [resampled_weights(fit.bound, rng)[frame.get("id", frame.index)] for _ in range(3)]
    tables = (frame.assign(n=each) for each in counts)
    direct = sl.fit_many(
        work.model, tables, freq_weights="n", information="observed", **options, **estimand
    )
    assert ((found.params - direct.params).abs() <= ACCEPTED * direct.bse.fillna(0)).all(axis=None)
    pd.testing.assert_frame_equal(found.bse.iloc[:, :-1], direct.bse.iloc[:, :-1], rtol=1e-3)
    pd.testing.assert_frame_equal(found.verdicts, direct.verdicts)
    assert direct.params.iloc[-1, :-1].tolist() == pytest.approx(
        sl.fit(work.model, frame.assign(n=counts[-1]), freq_weights="n", **options).params.tolist()
    )


def test_the_spread_of_a_design_is_that_of_its_sandwich():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"school": np.arange(600) // 10, "x": rng.normal(size=600)})
    frame["y"] = frame["x"] + rng.normal(size=600) + rng.normal(size=60)[frame["school"]]
    frame = frame.assign(region=frame["school"] % 20, share=0.4, w=1 + frame["school"] % 3)
    design = {"cluster": "school", "strata": "region", "fpc": "share", "sampling_weights": "w"}
    fit = sl.fit(sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Ignorable()), frame, **design)
    found = sl.bootstrap(fit, 1000)
    np.testing.assert_allclose(found.tidy()["sd"], fit.bse, rtol=0.1)
    assert found.bse.isna().all(axis=None)


def test_a_resample_without_a_level_has_no_estimate_of_it():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"rare": np.arange(100) < 2, "y": rng.normal(size=100)}) * 1
    fit = sl.fit(sl.SelectionModel(sl.Gaussian("y ~ rare"), sl.Ignorable()), frame)
    with pytest.warns(sl.SelectlikWarning, match="lack some finite estimate"):
        found = sl.bootstrap(fit, 40, seed=1)
    rng = np.random.default_rng(1)
    absent = [not resampled_weights(fit.bound, rng)[:2].any() for _ in range(40)]
    assert found.params["outcome:rare"].isna().tolist() == absent
    assert found.tidy()["count"][1] == 40 - sum(absent) < 40


def test_a_separated_replicate_is_infinite():
    frame = pd.DataFrame({"g": np.arange(60) < 6, "y": np.arange(60) % 6 == 0}) * 1
    fit = sl.fit(sl.SelectionModel(sl.Bernoulli("y ~ g"), sl.Ignorable()), frame)
    with pytest.warns(sl.SelectlikWarning, match="boundary"):
        slopes = sl.bootstrap(fit, 12).params["outcome:g"]
    assert (slopes == -np.inf).any()
    assert slopes[np.isfinite(slopes)].abs().max() < 5


def test_a_table_that_cannot_be_fitted_is_marked():
    tables = [trial(400), trial(400).drop(columns="base")]
    with pytest.warns(sl.SelectlikWarning, match="1 of 2"):
        found = sl.fit_many(model(), tables, **HELD)
    assert found.verdicts["converged"].tolist() == [True, False]
    assert "Unknown column 'base'" in found.verdicts["problems"][1]
    assert found.params.iloc[1].isna().all()


def interrupted(monkeypatch, module, name, after):
    """Counts the calls of a function, and ends the run at one of them."""
    original, calls = getattr(module, name), []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == after:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(module, name, counted)
    return calls


@pytest.mark.parametrize(
    "run",
    [
        lambda **options: fit_with_problems(model(), trial(400), **options).cov_params(),
        lambda **options: (
            sl.sensitivity(model(), trial(400), {"response:y": [0, 0.3, 0.6]}, **options).table
        ),
    ],
    ids=["fit", "grid"],
)
def test_an_interrupted_climb_resumes(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        every = interrupted(patch, surface, "evaluate", 0)
        expected = run()
    calls = interrupted(monkeypatch, surface, "evaluate", len(every))
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "steps")
    before = len(calls)
    pd.testing.assert_frame_equal(run(checkpoint=tmp_path / "steps"), expected, check_exact=True)
    assert len(calls) - before == 1 < len(every)


def test_interrupted_chains_resume(tmp_path, monkeypatch):
    own = sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Ignorable())
    frame = pd.DataFrame({"y": np.random.default_rng(0).normal(size=50)})

    def run(**options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", sl.SelectlikWarning)
            return sl.sample(own, frame, chains=1, warmup=40, draws=60, **options).to_frame()

    expected = run()
    interrupted(monkeypatch, nuts, "_stretch", 8)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "steps")
    pd.testing.assert_frame_equal(run(checkpoint=tmp_path / "steps"), expected, check_exact=True)
    transitions = interrupted(monkeypatch, nuts, "_advance", 0)
    pd.testing.assert_frame_equal(run(checkpoint=tmp_path / "steps"), expected, check_exact=True)
    assert len(transitions) == 2, "Only the two empty calls that compile"
    assert not run(checkpoint=tmp_path / "steps", seed=1).equals(expected)


def test_a_checkpoint_is_never_taken_for_other_data_nor_written_over_a_file(tmp_path):
    frame, path = trial(400), tmp_path / "steps"
    sl.fit(model(), frame, checkpoint=path, **HELD)
    frame.loc[0, "y"] += 1e-3
    fits = [sl.fit(model(), frame, checkpoint=each, **HELD) for each in (path, None)]
    pd.testing.assert_series_equal(fits[0].params, fits[1].params, check_exact=True)
    (tmp_path / "data.csv").write_text("id,visit,y\n" * 50)
    database = sqlite3.connect(tmp_path / "other.db")
    database.execute("CREATE TABLE patients (id)")
    database.close()
    for other in (tmp_path / "data.csv", tmp_path / "other.db"):
        content = other.read_bytes()
        with pytest.raises(sl.SelectlikError, match="as a checkpoint"):
            sl.fit(model(), frame, checkpoint=other)
        assert other.read_bytes() == content
