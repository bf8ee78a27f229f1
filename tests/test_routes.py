"""One quantity has one value: in a table, plot, report, command, saved file and in pieces."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import selectlik as sl
from selectlik.cli.commands import app
from selectlik.inference.layout import number_text
from tests.cohorts import MEAN, fit_with_problems, trial

pytestmark = pytest.mark.filterwarnings("ignore::selectlik.SelectlikWarning")

FRAME = trial(450, seed=3).assign(
    count=lambda table: 1 + table["id"] % 3,
    weight=lambda table: 1 + table["id"] % 5 / 2,
    site=lambda table: table["id"] % 15,
)
FRAME["high"] = (FRAME["y"] > 0).astype(float).where(FRAME["y"].notna())
OUTCOMES = {
    "gaussian": (sl.Gaussian(MEAN), {"formula": MEAN}),
    "bernoulli": (
        sl.Bernoulli("high ~ base + arm", independent=True),
        {"formula": "high ~ base + arm", "independent": True},
    ),
}
MODELS = {
    "mmrm": ("gaussian", None),
    "dropout": ("gaussian", "~ lag(y) + y"),
    "binary": ("bernoulli", "~ high"),
}
DESIGNS = {
    "plain": {},
    "counts": {"freq_weights": "count"},
    "survey": {"sampling_weights": "weight", "cluster": "site"},
}
QUICK = {("mmrm", "plain"), ("dropout", "plain")}
NUMBERS = ["estimate", "std_error", "conf_low", "conf_high"]


def selection_model(name):
    family, formula = MODELS[name]
    response = sl.Dropout(formula) if formula else sl.Ignorable()
    return sl.SelectionModel(OUTCOMES[family][0], response, id="id", visit="visit")


def config(name, design):
    family, formula = MODELS[name]
    sections = {
        "[outcome]": {"family": family} | OUTCOMES[family][1],
        "[response]": {"mechanism": "dropout", "formula": formula}
        if formula
        else {"mechanism": "ignorable"},
        "[fit]": design,
        "[[means]]": {"by": "arm"},
    }
    lines = ['id = "id"', 'visit = "visit"']
    for title, table in sections.items():
        lines += [title, *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    return "\n".join(lines)


def assert_same(found, expected):
    columns = NUMBERS + ["df"] * ("df" in expected)
    np.testing.assert_allclose(found[columns], expected[columns], rtol=2e-4, atol=2e-5)
    assert found["method"].tolist() == expected["method"].tolist()


@pytest.mark.parametrize(
    ("name", "design"),
    [
        pytest.param(name, design, marks=() if (name, design) in QUICK else pytest.mark.slow)
        for name in MODELS
        for design in DESIGNS
    ],
)
def test_every_route_gives_the_same_means(name, design, tmp_path):
    selection, options = selection_model(name), DESIGNS[design]
    fit = fit_with_problems(selection, FRAME, **options)
    table = sl.means(fit, "arm")

    sl.save(fit, tmp_path / "fit")
    assert_same(sl.means(sl.load(tmp_path / "fit"), "arm"), table)

    FRAME.to_parquet(path := tmp_path / "trial.parquet")
    in_pieces = sl.fit(selection, sl.Files(path, piece_rows=900, pilot=100), **options)
    assert_same(sl.means(in_pieces, "arm"), table)
    assert_same(in_pieces.tidy(), fit.tidy())

    figure = sl.plots.means(fit, "arm")
    for axes, (_, rows) in zip(figure.axes, table.groupby("arm"), strict=True):
        assert axes.lines[0].get_ydata() == pytest.approx(rows["estimate"].to_numpy())

    (tmp_path / "config.toml").write_text(config(name, options))
    command = ["fit", tmp_path / "config.toml", "--data", path, "--out", tmp_path / "out"]
    outcome = CliRunner().invoke(app, list(map(str, command)))
    assert outcome.exit_code == 0, outcome.output
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert_same(pd.DataFrame(results["estimands"][0]["rows"]), table)
    report = (tmp_path / "out" / "report.html").read_text()
    for value in table.iloc[-1][NUMBERS]:
        assert number_text(value) in outcome.output
        assert number_text(value) in report

    compared = sl.compare({"first": fit, "second": fit}, at={"arm": 1}).table
    assert_same(compared.head(1), table.tail(1))

    if design == "counts":
        copies = FRAME.loc[FRAME.index.repeat(FRAME["count"])]
        copies = copies.assign(id=copies["id"] * 3 + copies.groupby(level=0).cumcount())
        assert_same(sl.means(sl.fit(selection, copies), "arm"), table)


@pytest.mark.parametrize("design", ["plain", pytest.param("survey", marks=pytest.mark.slow)])
def test_a_grid_and_its_scales_are_the_whole_cohorts(design, tmp_path):
    FRAME.to_parquet(path := tmp_path / "trial.parquet")
    files, selection = sl.Files(path, piece_rows=900, pilot=100), selection_model("dropout")
    options, grid = DESIGNS[design] | {"contrast": "arm"}, {"response:y": [0, 0.2, 1]}
    found, expected = (
        sl.sensitivity(selection, data, grid, **options).table for data in (files, FRAME)
    )
    pd.testing.assert_frame_equal(found, expected, rtol=2e-4, atol=1e-5)
    found, expected = (sl.isni(selection, data, **options).tail(1) for data in (files, FRAME))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3)


def people(n=80):
    rng = np.random.default_rng(5)
    table = pd.DataFrame({"arm": np.arange(n) % 2, "rural": 1 * (np.arange(n) % 7 == 0)})
    return table.assign(y=table["arm"] + 3 * table["rural"] + rng.normal(size=n))


def regression(formula, data, **options):
    return sl.fit(sl.SelectionModel(sl.Gaussian(formula), sl.Ignorable()), data, **options)


def test_least_squares_means_weight_a_columns_two_values_equally():
    fit = regression("y ~ arm + rural", people())
    intercept, _, rural = fit.params.iloc[:3]
    found = sl.means(fit, at={"arm": 0}, average="emmeans")["estimate"].item()
    assert found == pytest.approx(intercept + rural / 2)


def test_a_plot_by_a_column_outside_the_formula_shows_each_whole_group():
    frame = people()
    figure = sl.plots.means(fit := regression("y ~ arm", frame), "rural")
    expected = sl.predict(fit)["population"].groupby(frame["rural"]).mean()
    assert [axes.lines[0].get_ydata()[0] for axes in figure.axes] == pytest.approx(list(expected))
    assert figure.axes[0].lines[0].get_label() == "model, whole group"


def test_a_finite_population_mean_does_not_ignore_sampling_weights():
    fit = regression("y ~ arm", people().eval("w = 1 + rural"), sampling_weights="w")
    with pytest.raises(sl.SelectlikError, match="sampling weights"):
        sl.finite_population(fit)


def test_means_under_assignment_are_those_of_the_potential_outcomes():
    x, z, u, e = np.random.default_rng(1).normal(size=(4, 300))
    treated = 1 * (x + z + u > 0)
    frame = pd.DataFrame({"x": x, "z": z, "treated": treated, "y": x + treated + 0.4 * u + e})
    fit = sl.fit(sl.SelectionModel(sl.Gaussian("y ~ x"), sl.Assignment("treated ~ x + z")), frame)
    table, effect = sl.means(fit), sl.treatment_effects(fit).iloc[0]
    assert table["treated"].tolist() == [0, 1]
    assert table["estimate"].diff().iloc[1] == pytest.approx(effect["estimate"])
    found = sl.contrast(fit, "treated").iloc[0]
    assert found[NUMBERS].tolist() == pytest.approx(effect[NUMBERS].tolist(), rel=1e-3)


def test_a_visit_without_a_row_is_imputed_even_if_everybody_was_seen_once():
    frame = people().assign(id=range(80), visit=np.arange(80) // 40)
    outcome = sl.Gaussian("y ~ arm", covariance="independent")
    selection = sl.SelectionModel(outcome, sl.Ignorable(), id="id", visit="visit", visits=[0, 1])
    completed = sl.impute(sl.fit(selection, frame), m=2)[0]
    assert (completed.groupby("id")["y"].nunique() == 2).all()
