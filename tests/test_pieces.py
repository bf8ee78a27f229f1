"""Cohorts in Parquet files, in pieces and across processes, against the same cohort in memory."""

import functools
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest
from typer.testing import CliRunner

import selectlik as sl
from benchmarks.catalogue import WORKLOADS
from selectlik.cli.commands import app
from selectlik.data.sampling import Sampling
from selectlik.engine.streaming import evaluate
from selectlik.inference.starts import set_up
from selectlik.model.binding import bind
from selectlik.model.pieces import bind_cohort
from selectlik.model.totals import Totals
from tests.cohorts import fit_with_problems, model, trial

MODEL = model("y ~ base + arm * C(visit) + site", sl.Dropout("~ y + site", link="probit"))


Files = functools.partial(sl.Files, pilot=100)


def cohort():
    """Sorted by arm, with a rare site at the end, and no row for a missed visit."""
    frame = trial(3000, 3).sort_values(["arm", "id", "visit"], ignore_index=True)
    site = np.where(frame.index >= 8880, "rare", np.where(frame["id"] % 2, "north", "south"))
    arm = frame["arm"].map({0: "PLACEBO", 1: "DRUG"})
    return frame.assign(site=site, arm=arm, notes="unused").dropna()


def written(frame, folder, cuts=()):
    folder.mkdir(exist_ok=True)
    for k, rows in enumerate(np.split(np.arange(len(frame)), cuts)):
        frame.iloc[rows].to_parquet(folder / f"{k}.parquet", index=False)
    return folder


@pytest.fixture(scope="module")
def whole():
    return fit_with_problems(MODEL, cohort())


def test_pieces_give_the_same_fit_and_estimands(whole, tmp_path):
    files = Files(written(cohort(), tmp_path, [1000, 1000, 5001]), piece_rows=2800)
    fit = fit_with_problems(MODEL, files)
    assert fit.bound.count < 600
    assert (fit.nobs, fit.llf) == (3000, pytest.approx(whole.llf, abs=1e-8))
    assert ((fit.params - whole.params).abs() < 1e-4 * whole.bse).all()
    np.testing.assert_allclose(fit.bse, whole.bse, rtol=1e-4)
    for verb in (sl.means, sl.contrast):
        pd.testing.assert_frame_equal(verb(fit, "arm"), verb(whole, "arm"), atol=1e-5)
    assert fit.summary().split("\n\n")[-5] == whole.summary().split("\n\n")[-5]
    assert fit.summary().split("\n\n")[-5].startswith("Attendance")
    sl.write_report(tmp_path / "report.html", fit)
    assert "3,000 participants" in (tmp_path / "report.html").read_text()

    verbs = [sl.predict, sl.overlap, sl.impute, sl.influence, sl.simulate, sl.bootstrap]
    verbs += [sl.predictive, sl.predictive_check, sl.finite_population, sl.plots.means]
    verbs += [lambda own: sl.save(own, tmp_path / "fit"), lambda _: sl.compare(MODEL, files)]
    verbs += [lambda own: sl.means(own, average="emmeans")]
    for verb in verbs:
        with pytest.raises(sl.SelectlikError, match="needs the whole cohort"):
            verb(fit)
    cohort()[:10].to_parquet(tmp_path / "0.parquet")
    with pytest.raises(sl.SelectlikError, match="has changed"):
        sl.means(fit)


def surveyed():
    """Clusters and strata that run across the pieces, with weights that differ between them."""
    frame = cohort()
    region = frame["id"] % 3
    return frame.assign(
        region=region.map(dict(enumerate("xyz"))).astype("category"),
        village=frame["id"] // 3 % 20,
        size=2000 + 500 * region,
        w=frame["id"] % 5 * np.where(frame["arm"] == "DRUG", 30, 10),
        n=1 + frame["id"] % 2,
    )


@pytest.mark.parametrize(
    "design",
    [
        {"sampling_weights": "w", "cluster": "village", "strata": "region"},
        {"freq_weights": "n", "strata": "region", "fpc": "size"},
        pytest.param({"robust": True}, marks=pytest.mark.slow),
        pytest.param({"freq_weights": "n", "sampling_weights": "w"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_sampling_design_in_pieces(design, tmp_path):
    own = model("y ~ base * arm + C(visit)", sl.Ignorable())
    files = Files(written(surveyed(), tmp_path, [1000, 5001]), piece_rows=2800)
    fit, whole = (fit_with_problems(own, each, **design) for each in (files, surveyed()))
    assert fit.bound.pieces and (fit.df, fit.nobs) == (whole.df, whole.nobs)
    assert fit.llf == pytest.approx(whole.llf, abs=1e-7)
    assert fit.bound.design.describe() == whole.bound.design.describe()
    np.testing.assert_allclose(fit.bse, whole.bse, rtol=1e-5)
    for verb in (sl.means, sl.contrast):
        pd.testing.assert_frame_equal(verb(fit, "arm"), verb(whole, "arm"), atol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("ordinal", "assignment") else pytest.mark.long)
        for name in WORKLOADS
    ],
)
def test_every_family_has_the_same_likelihood_in_pieces(x64, name, tmp_path):
    work = WORKLOADS[name]
    frame = work.cohort(900)
    frame = frame.sort_values("treated") if "treated" in frame else frame
    frame["n"] = (frame.get("id", frame.index) % 4) * 1.0
    files = Files(written(frame, tmp_path), piece_rows=len(frame) // 3 + 1)
    weighted = Sampling(freq_weights="n")
    in_pieces, bound = bind_cohort(work.model, files, weighted), bind(work.model, frame, weighted)
    assert (in_pieces.parameters, in_pieces.people) == (bound.parameters, bound.people)
    theta = bound.parameters.unconstrain(bound.starts[0]) + 0.01
    values = [evaluate(Totals.of(each).cohort, theta, 0)[0] for each in (in_pieces, bound)]
    assert values[0] == pytest.approx(values[1], rel=1e-8)
    assert {k: v.tolist() for k, v in in_pieces.census.items()} == {
        k: v.tolist() for k, v in bound.census.items()
    }


LEARNING = {
    "gaussian": model(
        sl.Gaussian(
            "y ~ bs(skewed, df=5) + poly(dose, 2) + scale(visit) + center(base * (site == 'rare'))",
            random="~ scale(dose)",
        ),
        "~ scale(last(y)) + cr(skewed, df=3, constraints='center')",
    ),
    "transition": model(sl.Bernoulli("high ~ lag(high) + standardize(dose)"), "~ center(skewed)"),
    "heckman": sl.SelectionModel(sl.Gaussian("y ~ cc(base, df=3)"), sl.Heckman("~ scale(skewed)")),
}


def designs(bound):
    outcome, response = bound.outcome, bound.response
    means = [part.design for part in getattr(outcome, "segments", [outcome])]
    events = response.regressions[0] if hasattr(response, "regressions") else response.regression
    return [design.dense() for design in (*means, outcome.random_design, events.design)]


@pytest.mark.parametrize("name", LEARNING)
def test_centres_scales_and_knots_are_those_of_the_whole_cohort(name, tmp_path):
    frame, rng = trial(3000, 3), np.random.default_rng(0)
    frame = frame.assign(skewed=np.exp(2 * frame["base"]), dose=rng.lognormal(size=len(frame)))
    frame["site"] = np.where(frame["id"] > 2900, "rare", "common")
    frame["high"] = (frame["y"] > 0).astype(float).where(frame["y"].notna())
    files = Files(written(frame, tmp_path), piece_rows=2000)
    pilot, whole = bind_cohort(LEARNING[name], files, Sampling()), bind(LEARNING[name], frame)
    assert pilot.count < 500
    assert pilot.parameters == whole.parameters
    pieces = pilot.pieces.map(pilot, designs)
    for parts, expected in zip(zip(*pieces, strict=True), designs(whole), strict=True):
        found = parts[0] if expected.shape[-1] == 1 else np.concatenate(parts, -1)
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def test_a_transform_of_an_unseen_outcome_is_refused(tmp_path):
    frame = trial(600, 3).assign(y=lambda table: table["y"].abs().round())
    selection = model(sl.Poisson("y ~ base", independent=True), "~ center(y)")
    with pytest.raises(sl.SelectlikError, match=r"center\(y\).*needs the whole cohort"):
        bind_cohort(selection, Files(written(frame, tmp_path), piece_rows=700), Sampling())


@pytest.mark.parametrize("response", [None, sl.Censored(-1)], ids=["plain", "censored"])
def test_a_scaled_outcome_has_the_whole_cohorts_mean_and_sd(response, tmp_path):
    frame = trial(3000, 3).assign(y=lambda table: table["y"].clip(-1))
    files = Files(written(frame, tmp_path), piece_rows=3000)
    pilot = bind_cohort(model("scale(y) ~ base", response), files, Sampling())
    found = np.hstack(pilot.pieces.map(pilot, lambda piece: piece.outcomes.values)).T.ravel()
    expected = (frame["y"] - frame["y"].mean()) / frame["y"].std()
    np.testing.assert_allclose(found, expected.fillna(0), atol=1e-12)


def test_a_computed_factor_has_its_rare_levels(tmp_path):
    frame = trial(3000, 3).assign(age=lambda table: 20 + table["id"] / 50)
    selection = model("y ~ C(np.where(np.abs(age - 50) < 0.03, 'fifty', 'other'))")
    pilot = bind_cohort(selection, Files(written(frame, tmp_path), piece_rows=3000), Sampling())
    assert pilot.parameters == bind(selection, frame).parameters


def test_the_typical_times_are_the_whole_cohorts_weighted_means(tmp_path):
    frame, rng = trial(3000, 3).dropna(), np.random.default_rng(0)
    frame = frame.assign(time=frame["visit"] + rng.uniform(0, 0.9, len(frame)), n=frame["id"] % 3)
    selection, weighted = model(sl.Gaussian("y ~ 1", random="~ time"), None), Sampling("n")
    pilot = bind_cohort(selection, Files(written(frame, tmp_path), piece_rows=3000), weighted)
    expected = frame.loc[frame.index.repeat(frame["n"])].groupby("visit")["time"].mean()
    whole = bind(selection, frame, weighted).outcome.typical_timing()
    for timing in (pilot.pieces.typical_timing(pilot), whole):
        np.testing.assert_allclose(timing.effects, [np.ones(3), expected])


def test_one_participant_among_thousands_shapes_the_model(x64, tmp_path):
    frame = trial(3000, 3)
    frame.loc[frame["id"] == 2500, "y"] = np.nan
    frame.loc[frame["id"] == 2600, "y"] = [0, np.nan, 0]
    files = Files(written(frame, tmp_path), piece_rows=3000)
    own = model(response="~ lag(y, initial=base)")
    pilot = bind_cohort(own, files, Sampling())
    assert pilot.response.regressions[0].events.modelled.all()
    assert pilot.dependence.keys() == bind(own, frame).dependence.keys() != set()


def test_a_pilots_separation_must_hold_in_every_piece(x64, tmp_path, monkeypatch):
    monkeypatch.setattr("selectlik.data.pilot._WITNESSES", 0)
    frame = trial(3000, 3)
    frame["y"] = frame["y"].where(frame["visit"] != 2, frame["y"].fillna(0))
    own = model(response="~ C(visit)")
    for folder, cells in (("true", ["nobody leaves where visit is 2"]), ("false", [])):
        pilot = bind_cohort(
            own, Files(written(frame, tmp_path / folder), piece_rows=3000), Sampling()
        )
        assert set_up(pilot, None, None).separation.cells == cells
        outsider = min(set(frame["id"]) - set(pilot.panel.ids))
        frame.loc[(frame["id"] == outsider) & (frame["visit"] > 1), "y"] = np.nan


def test_a_covariate_that_varies_in_one_participant_varies_in_every_piece(x64, tmp_path):
    frame = trial(3000, 3).assign(dose=lambda own: own["id"] % 7 + 5.0 * own["y"].isna())
    frame.loc[frame["id"] == frame.dropna()["id"].value_counts().idxmax(), "dose"] = [1, 2, 3]
    files = Files(written(frame, tmp_path), piece_rows=3000)
    pilot = bind_cohort(model("y ~ dose"), files, Sampling())
    shapes = pilot.pieces.map(pilot, lambda own: own.covariates["dose"].values.shape)
    assert shapes == [(3, 1000)] * 3


def test_a_pilot_of_repeated_rows_is_still_a_random_sample(x64, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (6000, 2)), columns=["x", "y"])
    own, folder = sl.SelectionModel(sl.Bernoulli("y ~ x"), sl.Ignorable()), written(frame, tmp_path)
    first, second = (
        bind_cohort(own, sl.Files(folder, piece_rows=rows, pilot=800), Sampling()).panel.frame
        for rows in (1000, 2500)
    )
    pd.testing.assert_frame_equal(first, second)
    np.testing.assert_allclose(first.value_counts(), [200] * 4, atol=50)


def test_categories_do_not_follow_the_order_of_the_rows(x64, tmp_path):
    own = sl.SelectionModel(sl.Gaussian("y ~ g"), sl.Ignorable())
    parts = [["mid", "low"], ["mid", "low", "high"]]
    for ordered in (False, True):
        for k, levels in enumerate(parts):
            part = pd.DataFrame({"g": pd.Categorical(levels * 5, levels, ordered)})
            part.assign(y=part.index**2).to_parquet(tmp_path / f"{k}.parquet")
        for rows in (8, 100):
            files = Files(tmp_path, piece_rows=rows)
            if ordered:
                with pytest.raises(sl.SelectlikError, match="different categories"):
                    bind_cohort(own, files, Sampling())
            else:
                levels = bind_cohort(own, files, Sampling()).covariates["g"].levels
                assert levels.tolist() == ["high", "low", "mid"]
    columns = {"g": polars.Series(["b", "a"] * 3, dtype=polars.Categorical), "y": range(6)}
    polars.DataFrame(columns).write_parquet(path := tmp_path / "polars.pq.parquet")
    for data in (Files(path), sl.read(path)):
        assert "outcome:g[T.b]" in bind_cohort(own, data, Sampling()).parameters.names


def test_faults_in_files_are_named(tmp_path):
    frame, own = trial(600), model()
    faults = {
        "two pieces": frame.sort_values("visit"),
        "'base' is needed.*id 599 at visit 1": frame.assign(
            base=frame["base"].mask(frame["id"] == 599)
        ),
        "Unknown column 'arm'": frame.drop(columns="arm"),
    }
    for k, (message, faulty) in enumerate(faults.items()):
        with pytest.raises(sl.SelectlikError, match=message):
            sl.fit(own, Files(written(faulty, tmp_path / str(k)), piece_rows=800))
    frame.drop(columns="base").to_parquet(written(frame, tmp_path / "mixed") / "1.parquet")
    with pytest.raises(sl.SelectlikError, match=r"1\.parquet lacks 'base'"):
        sl.fit(own, Files(tmp_path / "mixed"))
    with pytest.raises(sl.SelectlikError, match="no Parquet file"):
        sl.fit(own, Files(tmp_path / "*.nothing"))


WORKER = """
import json, os, signal, sys, warnings, selectlik as sl
from selectlik.engine import hosts
from selectlik.model.pieces import Pieces
from tests.test_pieces import MODEL, errors_by_region
address, number, folder, task = sys.argv[1:]
hosts._HEARTBEAT = 10 if task in ("die", "raise") else 60
number = sl.connect(address, 2, int(number))
warnings.simplefilter("ignore")
files = sl.Files(folder, pilot=100)
if task == "die" and number == 1:
    Pieces.map = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
if task == "raise" and number == 1:
    Pieces.map = lambda *_: 1 / 0
fit = sl.fit(MODEL, files, checkpoint=folder + "/steps")
found = {"llf": fit.llf, "bse": fit.bse.tolist(), "means": sl.means(fit)["std_error"].tolist()}
found["by_region"] = errors_by_region(files)
if task == "sample":
    posterior = sl.sample(MODEL, files, chains=1, warmup=100, draws=300)
    found["draws"] = posterior.params.tolist(), posterior.bse.tolist()
if number == 0:
    assert "in each of 2 processes" in fit.summary()
print(json.dumps(found))
"""


def errors_by_region(data):
    own = model("y ~ base + arm", sl.Ignorable())
    return fit_with_problems(own, data, sampling_weights="w", strata="region").bse.tolist()


def two_processes(folder, task):
    return launched(lambda address, k: ["-c", WORKER, address, k, folder, task])


def launched(arguments):
    # JAX's CPU collectives listen on the address of the machine's name.
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("The machine's name is not a loopback address.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = {"cwd": Path(__file__).parents[1], "env": os.environ | {"JAX_PLATFORMS": "cpu"}}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, *arguments(address, str(k))], **options) for k in range(2)
    ]
    try:
        return [(*each.communicate(timeout=240), each.returncode) for each in workers]
    finally:
        for each in workers:
            each.kill()


def two_files(folder):
    frame = surveyed()
    return written(frame, folder, [(frame["arm"] == "PLACEBO").sum()])


@pytest.mark.parametrize("task", ["fit", pytest.param("sample", marks=pytest.mark.long)])
def test_two_processes_give_the_answer_of_one(whole, tmp_path, task):
    results = two_processes(two_files(tmp_path), task)
    assert [code for *_, code in results] == [0, 0], results
    first, second = (json.loads(printed.splitlines()[-1]) for printed, *_ in results)
    assert first == second
    assert first["llf"] == pytest.approx(whole.llf, abs=1e-8)
    np.testing.assert_allclose(first["bse"], whole.bse, rtol=1e-4)
    np.testing.assert_allclose(first["means"], sl.means(whole)["std_error"], rtol=1e-4)
    np.testing.assert_allclose(first["by_region"], errors_by_region(surveyed()), rtol=1e-4)
    if task == "sample":
        means, spreads = np.array(first["draws"])
        assert (np.abs(means - whole.params) < 0.5 * whole.bse).all()
        np.testing.assert_allclose(spreads, whole.bse, rtol=0.3)


@pytest.mark.parametrize(
    ("task", "end"), [("die", -signal.SIGKILL), pytest.param("raise", 1, marks=pytest.mark.long)]
)
def test_a_killed_process_ends_the_job_with_an_error(tmp_path, task, end):
    (printed, errors, code), (*_, killed) = two_processes(two_files(tmp_path), task)
    assert killed == end
    assert code != 0
    assert "llf" not in printed
    assert "Another process of the job has stopped" in errors


@pytest.mark.long
def test_a_participant_in_two_processes_is_refused_by_both(tmp_path):
    for _, errors, code in two_processes(written(cohort(), tmp_path, [4001]), "fit"):
        assert code != 0
        assert "The same id is in two pieces or processes" in errors


@pytest.mark.long
def test_the_command_across_two_processes(tmp_path):
    frame, work = trial(3000, 3), WORKLOADS["dropout"]
    folder = written(frame.fillna(-999), tmp_path / "cohort", [4500])
    text = f"{work.config}\n[data]\nmissing = [-999]\n[[contrast]]\nvariable = 'arm'"
    (config := tmp_path / "config.toml").write_text(text)
    results = launched(
        lambda address, k: [
            *("-m", "selectlik", "--coordinator", address, "--processes", "2", "--process", k),
            *("fit", config, "--data", folder, "--out", tmp_path / k),
        ]
    )
    assert [code for *_, code in results] == [0, 0], results
    assert not (tmp_path / "1").exists()
    found = json.loads((tmp_path / "0" / "results.json").read_text())
    assert (found["nobs"], found["hardware"]["processes"]) == (3000, 2)
    assert found["llf"] == pytest.approx(sl.fit(work.model, frame).llf, abs=1e-8)


def test_the_command_reads_a_folder_and_refuses_an_absent_device(whole, tmp_path):
    folder = written(cohort(), tmp_path / "in", [4000])
    work = WORKLOADS["dropout"]._replace(outcome=MODEL.outcome, response=MODEL.response)
    (config := tmp_path / "config.toml").write_text(
        f"{work.config}\n[data]\npiece_rows = 2800\npilot = 100"
    )
    arguments = ["fit", str(config), "--data", str(folder), "--out", str(tmp_path), "--no-report"]
    assert CliRunner().invoke(app, [*arguments, "--checkpoint", f"{tmp_path}/steps"]).exit_code == 0
    found = json.loads((tmp_path / "results.json").read_text())
    assert (found["llf"], found["nobs"]) == (pytest.approx(whole.llf, abs=1e-8), 3000)
    assert found["hardware"]["device"] == whole.hardware.device
    assert (tmp_path / "steps").stat().st_size > 10_000
    if whole.hardware.device == "cpu":
        refused = CliRunner().invoke(app, [*arguments, "--device", "gpu"])
        assert (refused.exit_code, "finds none here" in refused.output) == (2, True)
