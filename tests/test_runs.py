"""What a command reads, says of it, and leaves in its folder. A saved fit stands in for fitting."""

import json
import zipfile

import pytest

import selectlik as sl
from selectlik.cli.config import Config
from selectlik.model.binding import bind
from tests.cohorts import trial
from tests.test_cli import CONFIG, ROOT, results, run

SAVED = ROOT / "tests/saved"
WIDE = CONFIG.replace("[outcome]", 'wide = { y = "y{visit}" }\n[outcome]')


@pytest.fixture(scope="module")
def saved():
    return sl.load(SAVED / "1_fit.selectlik"), sl.load(SAVED / "1_posterior.selectlik")


@pytest.fixture
def command(tmp_path, monkeypatch, saved):
    """Runs on a wide European file with a title, capitals and codes, and keeps what was bound."""
    wide = trial(30).pivot(index=["id", "arm", "base"], columns="visit", values="y")
    text = wide.add_prefix("y").reset_index().to_csv(sep=";", decimal=",", na_rep="-999")
    (tmp_path / "trial.csv").write_text("Trial 7\n" + text.upper())

    def standing_in(result):
        def analyse(config, frame):
            command.bound = bind(config.model, frame)
            return result

        return analyse

    def command(name="fit", *options, missing="[-999]", more=""):
        config = WIDE.replace("[outcome]", f"missing = {missing}\n[outcome]") + more
        (tmp_path / "config.toml").write_text(config)
        return run(name, tmp_path / "config.toml", "--out", tmp_path / "out", *options)

    monkeypatch.setattr(Config, "fitted", standing_in(saved[0]))
    monkeypatch.setattr(Config, "sampled", standing_in(saved[1]))
    return command


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir() if each.is_file()}


def test_missing_cells_are_counted_everywhere(command, tmp_path):
    printed, y = command().stdout, trial(30)["y"]
    sentence = f"Cells read as missing: {y.isna().sum()}"
    assert sentence in printed
    assert sentence in (tmp_path / "out/report.html").read_text()
    assert results(tmp_path / "out")["data"]["missing_cells"] == y.isna().sum()
    assert command.bound.outcomes.values.sum() == pytest.approx(y.sum())


def test_an_undeclared_code_stops_the_command_unless_vouched_for(command, tmp_path):
    outcome = command(missing="[]")
    assert outcome.exit_code == 2
    assert "holds -999, which looks like a code for missing" in outcome.stderr
    assert not (tmp_path / "out").exists()
    assert command("fit", "--no-report", missing="{ y = [] }").exit_code == 0


@pytest.mark.parametrize("error", [sl.SelectlikError("No."), OSError("Full."), KeyboardInterrupt()])
def test_a_failed_run_changes_nothing_and_loses_nothing(command, tmp_path, monkeypatch, error):
    def fail(*_, **__):
        raise error

    command("fit", "--no-report")
    before = contents(tmp_path / "out")
    monkeypatch.setattr("selectlik.cli.job.write_report", fail)
    assert command("sample").exit_code != 0
    assert contents(tmp_path / "out") == before
    (draft,) = (tmp_path / "out").glob("unfinished-*")
    assert set(contents(draft)) == {"draws.csv", "results.json", "summary.txt"}


def test_tables_stay_only_beside_results_of_their_own_config_and_data(command, tmp_path):
    command("sample", "--no-report")
    draws = contents(tmp_path / "out")["draws.csv"]
    command("fit", "--no-report")
    assert "draws.csv" in contents(tmp_path / "out")
    first = contents(tmp_path / "out")
    command("fit", "--no-report", more="link = 'probit'")
    assert set(contents(tmp_path / "out")) == {"results.json", "summary.txt"}
    assert contents(tmp_path / "out/earlier/1") == first
    assert first["draws.csv"] == draws


def test_no_run_destroys_the_files_of_another_config_or_other_data(command, tmp_path):
    runs = []
    for more in ("", "link = 'probit'", "link = 'cloglog'"):
        command("sample", "--no-report", more=more)
        runs.append(contents(tmp_path / "out"))
    with (tmp_path / "trial.csv").open("a") as file:
        file.write("\n")
    command("sample", "--no-report", more="link = 'cloglog'")
    assert [contents(tmp_path / f"out/earlier/{number}") for number in (1, 2, 3)] == runs
    command("sample", "--no-report", more="link = 'cloglog'")
    assert not (tmp_path / "out/earlier/4").exists()


def test_files_of_unknown_origin_are_kept(command, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.html").write_text("Mine")
    command("fit", "--no-report")
    assert contents(tmp_path / "out/earlier/1") == {"report.html": b"Mine"}


def test_a_simulation_does_not_replace_that_of_another_config(tmp_path):
    config, runs = (ROOT / "configs/dropout.toml").read_text(), []
    for text in (config, config, config.replace("DRUG", "ACTIVE")):
        (tmp_path / "config.toml").write_text(text)
        assert run("simulate", tmp_path / "config.toml", "--out", tmp_path / "out").exit_code == 0
        runs.append(contents(tmp_path / "out"))
    assert list(map(contents, (tmp_path / "out/earlier").iterdir())) == runs[:1]
    assert b"ACTIVE" in runs[2]["simulated.csv"]


def test_an_unusable_folder_is_refused_before_the_work(command, tmp_path):
    (tmp_path / "out").write_text("")
    assert "Cannot write in" in command().stderr
    assert not hasattr(command, "bound")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Gaussian"', '"system"', "not a whole saved result"),
        ('"y ~ ', '"y ~ open(base) + ', "not allowed"),
    ],
)
def test_a_saved_file_builds_only_listed_classes_and_checked_formulas(tmp_path, old, new, message):
    path = tmp_path / "edited"
    with zipfile.ZipFile(SAVED / "1_fit.selectlik") as source, zipfile.ZipFile(path, "w") as copy:
        manifest = json.dumps(json.loads(source.read("manifest.json")))
        copy.writestr("manifest.json", manifest.replace(old, new))
        for name in ("arrays.npz", "data.arrow"):
            copy.writestr(name, source.read(name))
    with pytest.raises(sl.SelectlikError, match=message):
        sl.load(path)
