import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from jax.scipy.stats import norm

import selectlik as sl
from tests.cohorts import fit_with_problems, model, mroz, trial

SAVED = Path(__file__).parent / "saved"
FRAME = trial(450, seed=3).assign(name="private", site=lambda own: own["id"] % 30)


@pytest.mark.parametrize(
    ("selection", "frame", "options", "variable"),
    [
        (model(), FRAME, {"cluster": "site"}, "arm"),
        (
            model(sl.Gaussian("y ~ arm * visit", random="~ visit"), None),
            FRAME,
            {"reml": True},
            "arm",
        ),
        (
            sl.SelectionModel(sl.Gaussian("log(wage) ~ city"), sl.Heckman("lfp ~ city + age")),
            mroz(),
            {},
            "city",
        ),
    ],
    ids=["clustered", "reml", "heckman"],
)
def test_a_loaded_fit_is_the_same(selection, frame, options, variable, tmp_path):
    fit = fit_with_problems(selection, frame, **options)
    sl.save(fit, path := tmp_path / "fit")
    loaded = sl.load(path)
    assert (loaded.model, loaded.summary()) == (fit.model, fit.summary())
    for verb in (lambda own: sl.contrast(own, variable), lambda own: sl.predict(own, draws=5)):
        pd.testing.assert_frame_equal(verb(loaded), verb(fit), check_exact=True)
    assert "name" not in loaded.bound.panel.frame


def test_files_of_format_1_still_open():
    expected = json.loads((SAVED / "1.json").read_text())
    for kind, values in expected.items():
        loaded = sl.load(SAVED / f"1_{kind}.selectlik")
        assert loaded.params.to_dict() == pytest.approx(values["params"])
        assert sl.contrast(loaded, "arm").iloc[-1, -5:].tolist() == pytest.approx(
            values["contrast"]
        )
        assert "Converged" in loaded.summary()


def test_a_file_of_format_2_still_opens():
    expected = json.loads((SAVED / "2.json").read_text())
    loaded = sl.load(SAVED / "2_fit.selectlik")
    assert loaded.params.to_dict() == pytest.approx(expected["params"])
    assert loaded.bse.to_dict() == pytest.approx(expected["bse"])
    row = sl.contrast(loaded, "arm").iloc[-1][list(expected["contrast"])]
    assert row.to_dict() == pytest.approx(expected["contrast"], rel=1e-4)
    assert (loaded.information, loaded.profiled) == ("small-sample", ("response:y",))


def test_a_fit_of_format_1_is_the_same_when_saved_again(tmp_path):
    old = sl.load(SAVED / "1_fit.selectlik")
    sl.save(old, tmp_path / "fit")
    assert sl.load(tmp_path / "fit").summary() == old.summary()


def test_a_custom_function_that_has_changed_is_refused(tmp_path):
    def log_f(params, y, x):
        return norm.logpdf(y, params["mean"], sd).sum()

    sd, outcome = 1.0, sl.CustomOutcome("y", log_f, {"mean": 0.0}, support="real")
    custom = sl.SelectionModel(outcome, sl.Ignorable())
    sl.save(fit := sl.fit(custom, FRAME.query("visit == 1")), path := tmp_path / "fit")
    assert sl.load(path, custom).summary() == fit.summary()
    sd = 2.0
    with pytest.raises(sl.SelectlikError, match="values that they had then"):
        sl.load(path, custom)


def test_what_cannot_be_read_is_named_and_a_failed_save_loses_nothing(tmp_path, monkeypatch):
    whole, path = (SAVED / "1_fit.selectlik").read_bytes(), tmp_path / "fit"
    path.write_bytes(whole[:-200])
    with pytest.raises(sl.SelectlikError, match="not a whole saved result"):
        sl.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        later = {"format": "selectlik", "version": 99, "written_by": "9.0"}
        archive.writestr("manifest.json", json.dumps(later))
    with pytest.raises(sl.SelectlikError, match="Upgrade"):
        sl.load(path)
    path.write_bytes(whole)
    fit = sl.load(path)
    monkeypatch.setattr("numpy.savez", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sl.save(fit, path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (whole, [path])
