"""Frames and formulas: what is accepted means what it says, and the rest is refused by name."""

import re

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import selectlik as sl
from selectlik.model.binding import bind
from tests.cohorts import model, trial

FRAME = trial(40).assign(
    site=lambda f: np.array(["north", "south", "east"])[f["id"] % 3],
    dose=lambda f: np.random.default_rng(0).uniform(1, 2, len(f)),
    mood=lambda f: np.random.default_rng(0).choice(["low", "high"], len(f)),
    week=lambda f: f["visit"] ** 2,
    flag=lambda f: f["id"] % 4 == 0,
)


@pytest.mark.parametrize(
    "terms",
    [
        "(base + site) * C(visit)",
        "0 + site:C(visit) + dose:site",
        "site:mood + log(dose) * week + flag",
        "C(site, contr.sum) * I(base * week) + C(arm, Treatment(1)):dose",
        "bs(dose, df=4) + poly(dose, 2):arm + np.where(base > 0, 1, 0)",
        "0 + bs(dose, df=5, include_intercept=True)",
    ],
)
def test_the_factored_design_is_formulaics_design(terms):
    frame = FRAME.fillna({"y": 0.0})
    expected = formulaic.model_matrix(terms, frame)
    outcome = bind(model(f"y ~ {terms}", None), frame).outcome
    assert list(outcome.coding.names("outcome")) == [f"outcome:{c}" for c in expected.columns]
    design = outcome.design
    ours = np.stack([design.expand(t, design.cells(t, np.arange(40)).T) for t in range(4)], axis=1)
    np.testing.assert_allclose(ours.reshape(expected.shape), expected, atol=1e-12)


def test_levels_that_are_equal_but_written_differently_keep_their_names():
    for kind, label in (int, "1"), (float, "1.0"), (bool, "True"):
        bound = bind(model("y ~ C(flag)", None), FRAME.astype({"flag": kind}))
        assert bound.parameters.names[1] == f"outcome:C(flag)[T.{label}]"


@pytest.mark.parametrize("origin", [0, 2000])
def test_a_long_table_is_read_and_regressed_whole(origin):
    rng, ids = np.random.default_rng(0), np.arange(120_000) // 2
    x = origin + rng.uniform(size=60_000)[ids]
    x[-1] += 0.5
    frame = pd.DataFrame({"id": ids, "visit": np.arange(len(x)) % 2, "x": x})
    frame["y"] = x + rng.normal(size=len(x))
    frame = frame.drop(index=100_001)
    bound = bind(model("y ~ x + I(x**2)", None), frame)
    np.testing.assert_array_equal(bound.panel.by_row(bound.covariates["x"].values), frame["x"])
    fitted = bound.panel.by_row(bound.outcome.design.everywhere(bound.starts[0][:3]))
    expected = np.polynomial.Polynomial.fit(frame["x"], frame["y"], 2)(frame["x"])
    np.testing.assert_allclose(fitted, expected, atol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda f: f.astype(object),
        lambda f: f.astype({"site": "category", "id": "category"}),
        lambda f: f.assign(visit=pd.Categorical(f["visit"], range(6), ordered=True)),
    ],
)
def test_kinds_of_table_give_the_same_likelihood(convert, x64):
    selection = model("y ~ site + base + C(visit)")
    plain, other = (sl.log_likelihood(selection, frame) for frame in (FRAME, convert(FRAME)))
    assert other.names == plain.names
    assert other(plain.start) == plain(plain.start)


def test_awkward_column_names_and_a_transformed_outcome(x64):
    frame = FRAME.rename(columns={"base": "my base", "dose": "C", "week": "a.b"})
    frame["the y"] = np.exp(frame.pop("y"))
    formula = "log(`the y`) ~ `my base` + log(C) + I(a.b) + C(arm)"
    awkward = sl.log_likelihood(model(formula, "~ lag(log(`the y`)) + log(`the y`)"), frame)
    plain = sl.log_likelihood(model("y ~ base + log(dose) + week + arm"), FRAME)
    assert awkward(plain.start + 0.1) == pytest.approx(plain(plain.start + 0.1))


def test_contributions_follow_ids(x64):
    plain = sl.log_likelihood(model(), FRAME)
    relabelled = sl.log_likelihood(model(), FRAME.assign(id=100 - FRAME["id"]))
    ours = pd.Series(relabelled.contributions(plain.start), 100 - relabelled.ids)
    np.testing.assert_allclose(ours[plain.ids], plain.contributions(plain.start))


def test_visit_labels_are_ordered_by_their_number_or_refused():
    def visits(labels, **options):
        frame = FRAME.assign(visit=np.array(labels)[FRAME["visit"] - 1])
        return bind(model(**options), frame).panel.visits.tolist()

    weeks = ["Week -1", "Week 2", "Week 4", "Week 12"]
    mixed = ["Baseline", "Week 2", "Week 3", "Month 6"]
    assert visits(weeks) == weeks
    assert visits(mixed, visits=mixed) == mixed
    with pytest.raises(sl.SelectlikError, match="visits="):
        visits(mixed)


def changed(column, rows, value):
    frame = FRAME.astype({column: object}) if isinstance(value, str) else FRAME.copy()
    frame.loc[rows, column] = value
    return frame


LEAVER = FRAME.index[FRAME["y"].isna()][0]
NEVER_SEEN = changed("y", FRAME["id"] == 0, np.nan).assign(
    site=lambda f: f["site"].mask(f["id"] == 0, "west")
)


@pytest.mark.parametrize(
    ("selection", "frame", "message"),
    [
        (
            model(),
            pd.concat([FRAME, FRAME.loc[[5]].set_axis([999])]),
            r"(?s)2 rows repeat.*\n5 .*\n999 ",
        ),
        (model(), changed("base", 4, np.nan), r"'base' is needed.*id 1 at visit 1 \(row 4\)"),
        (model("y ~ site"), changed("site", 4, None), r"'site' is needed.*row 4"),
        (model("y ~ site"), changed("site", 4, ""), r"'site' is needed.*row 4"),
        (model("y ~ dose"), FRAME.drop(LEAVER), r"'dose' is needed.*\(no row\)"),
        (model("y ~ log(base)"), FRAME, r"log\(base\) is not a finite number for id"),
        (model(), changed("y", 4, np.inf), r"not a finite number.*row 4"),
        (model(), changed("y", 4, "<5"), r"'<5' for id 1 at visit 1 \(row 4\)"),
        (model(), changed("base", 4, "n/a"), r"mostly numbers but also holds 'n/a'"),
        (model(), changed("id", 4, np.nan), r"'id' is missing in rows 4"),
        (model("y ~ bass"), FRAME, r"Unknown column 'bass'. Did you mean 'base'"),
        (model("y ~ base + I(2 * base)"), FRAME, r"I\(2 \* base\) is aliased.*outcome:base"),
        (model("y ~ week + C(visit)"), FRAME, r"is aliased.*outcome:week"),
        (model(response="~ y + lag(y) + diff(y)"), FRAME, r"response:diff\(y\) is aliased"),
        (
            model("y ~ site", None),
            NEVER_SEEN,
            r"Nothing can be learnt about outcome:site\[T.west\]",
        ),
        (model("y ~ site"), FRAME.assign(site="x"), "only one level"),
        (model("y ~ C(id)"), trial(2500), "2,500 levels and the limit"),
        (
            model("y ~ copy"),
            FRAME.assign(copy=FRAME["y"].fillna(0)),
            "fits the seen outcomes exactly",
        ),
        (model(visits=[1, 2, 3]), FRAME, r"holds 4 \(rows 3, 7"),
        (model(response=sl.Dropout("~ y", at=[9])), FRAME, "Unknown visit 9"),
        (model(until="last"), FRAME.assign(last=2), "seen after the last due visit"),
        (model(until="visit"), FRAME, "one value for each participant"),
        (
            model(),
            FRAME.assign(visit=FRAME["visit"] + FRAME["dose"] / 9),
            "needs a common schedule",
        ),
        (model(sl.Gaussian("y ~ 1", group="mood")), FRAME, "constant within each participant"),
        (
            model(sl.Gaussian("y ~ 1", covariance="exponential", time="dose")),
            FRAME,
            "must increase",
        ),
        (
            model(response=sl.Dropout("~ y", reason="site", informative="nort")),
            FRAME,
            "Did you mean",
        ),
        (model(), FRAME.iloc[:0], "no rows"),
        (model(), FRAME.assign(visit="Day-" + FRAME["visit"].astype(str)), "visits="),
        (model(), FRAME.assign(base=FRAME["id"].astype(str) + ",5"), "decimals take a point"),
        (
            model(),
            FRAME.assign(base=FRAME["y"].groupby(FRAME["id"]).transform("first")),
            "exactly at visit 1",
        ),
        (model(), pd.concat([FRAME, FRAME[:1]]).set_index("id", drop=False), "2 rows repeat"),
        (model(), FRAME.to_numpy(), "pandas, polars or Arrow"),
    ],
    ids=lambda value: re.sub(r"\W+", "-", value) if isinstance(value, str) else "",
)
def test_bad_data_are_named(selection, frame, message):
    with pytest.raises(sl.SelectlikError, match=message):
        sl.fit(selection, frame)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: model(response="~ I(y**2)"), "custom response"),
        (lambda: model(response="~ y:diff(y)"), "not linear"),
        (lambda: model("log(y) ~ 1", "~ y"), "not linear in log"),
        (lambda: model(response="~ y + arm:y"), "Add arm, or use by="),
        (lambda: model(response="gone ~ y"), "nothing left of"),
        (lambda: model(response="~ lag(y, 0)"), "Cannot read"),
        (lambda: sl.Gaussian("y ~ lag(base)"), "applies only to the outcome"),
        (lambda: sl.Gaussian("y ~ x + (1 | id)"), "Cannot read|random="),
        (lambda: sl.Gaussian("~ x"), "one outcome column"),
        (lambda: sl.Gaussian("y ~ x +"), "Cannot read"),
        (lambda: sl.Gaussian("y ~ __import__('os')"), "not allowed"),
        (lambda: sl.Gaussian("y ~ np.load(x)"), "not allowed"),
        (lambda: sl.Gaussian("y ~ I(x.shift(1))"), "not allowed"),
        (lambda: sl.Gaussian("y ~ x", covariance="AR1"), "Unknown covariance"),
        (lambda: sl.Gaussian("y ~ x", covariance="unstructured", random="~ 1"), "already includes"),
        (lambda: sl.Dropout("~ y", link="logistic"), "Did you mean 'logit'"),
        (lambda: sl.Dropout("~ y", reason="why"), "go together"),
        (lambda: sl.Dropout("~ y", by=["arm", "site"]), "takes one column"),
        (lambda: model(visits={"a", "b"}), "not a set"),
    ],
)
def test_bad_models_are_refused_when_built(build, message):
    with pytest.raises(sl.SelectlikError, match=message):
        build()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"response:Y": 0}}, "Did you mean 'response:y'"),
        ({"fixed": {"response:y": np.nan}}, "must be finite"),
        ({"fixed": {"outcome:sigma[1]": -1}}, "between 0 and inf"),
        ({"start": {"outcome:corr[1,2]": 1.5}}, "positive definite"),
        ({"information": "fisher"}, "observed, expected"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(sl.SelectlikError, match=message):
        sl.fit(model(), FRAME, **options)


def test_a_filler_in_a_needed_cell_is_refused():
    with pytest.raises(sl.SelectlikError, match=rf"'base' holds -999.*row {LEAVER}.*missing="):
        bind(model(), changed("base", LEAVER, -999))


def test_whole_numbers_and_flags_take_ordinary_arithmetic():
    frame = FRAME.assign(big=60_000 + FRAME["id"], other=FRAME["id"] % 2 == 0)
    design = bind(
        model("y ~ 0 + I(big**4) + I(flag + other) + I(flag & other)"), frame
    ).outcome.design
    assert design.dense()[:, 0, 0].tolist() == [60_000.0**4, 2, 1]


def test_until_follows_the_declared_order():
    frame = FRAME.assign(visit=5 - FRAME["visit"], last=2, y=FRAME["y"].mask(FRAME["visit"] == 4))
    due = bind(model(visits=[4, 3, 2, 1], until="last"), frame).panel.due
    assert due.all(1).tolist() == [True, True, True, False]


def test_an_absent_reason_is_allowed_and_the_summary_lists_those_found():
    frame = FRAME.assign(why=FRAME["site"].where(FRAME["y"].isna()))
    response = sl.Dropout("~ lag(y)", reason="why", informative=["north", "pregnancy"])
    text = sl.fit(model("y ~ 1", response), frame).summary()
    assert re.search(r"north \d+ \(dropout\)", text)
    assert re.search(r"south \d+ \(censored\)", text)
