"""A column that the model does not use changes nothing, and comes back as it was."""

import csv
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

import selectlik as sl
from selectlik.data.long_form import long_frame
from tests.test_cli import run
from tests.test_files import values
from tests.test_formats import KEYS, bound, cohort, given_as

CONFIG = """
id = "id"
visit = "visit"
[data]
missing = [-999]
[outcome]
family = "gaussian"
formula = "y ~ arm"
covariance = "independent"
[response]
mechanism = "ignorable"
[impute]
m = 2
"""
#: The last visit of the last participant has no row, so one is appended.
FRAME = cohort().assign(y=lambda table: table["y"].mask(table.index % 7 == 3))[:-1]
TEXT = {
    "code": ["040.10", "3.50"],
    "phone": ["+3312", "+4455"],
    "well": ["2E4", "7"],
    "room": ["NA", "-999"],
    "note": ["  two spaces", "Total"],
    "mixed": ["2", "2.5"],
    "marks": ["1,5", "2,25"],
    "count": ["3", ""],
}
STORED = {
    "list": pa.array([[1, None], []]),
    "record": pa.array([{"a": 2**60 + 1, "b": "x"}, {"a": None, "b": None}]),
    "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int32())),
    "bytes": pa.array([b"\xff\0", b""]),
    "far": pa.array([3_000_000, 0], pa.date32()),
    "long": pa.array([2**60 + 1, None]),
    "exact": pa.array([Decimal("0.1234567890123456789012"), None]),
    "text": pa.array([" a ", ""]),
    "code": pa.array([-999, 1]),
}


def with_stored():
    table = pa.table(FRAME).replace_schema_metadata()
    for name, pair in STORED.items():
        table = table.append_column(name, pair.take(np.arange(len(FRAME)) % 2))
    return table


def impute(folder, data, *options):
    (folder / "config.toml").write_text(CONFIG)
    outcome = run("impute", folder / "config.toml", "--data", data, "--out", folder, *options)
    assert outcome.exit_code == 0, outcome.stderr


def test_text_comes_back_letter_for_letter(tmp_path):
    unused = pd.DataFrame({name: np.resize(pair, len(FRAME)) for name, pair in TEXT.items()})
    table = pd.concat([FRAME, unused, unused["code"]], axis=1)
    table.to_csv(tmp_path / "data.csv", index=False)
    impute(tmp_path, tmp_path / "data.csv", "--no-report")
    with (tmp_path / "imputed.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == [*table, "imputation"]
    assert [row[4:-1] for row in rows[: len(FRAME)]] == table.iloc[:, 4:].to_numpy().tolist()
    assert len(rows) == 2 * 36


def test_parquet_values_come_back_exactly(tmp_path):
    parquet.write_table(table := with_stored(), path := tmp_path / "data.parquet")
    impute(tmp_path, path, "--no-report", "--format", "parquet")
    found = parquet.read_table(tmp_path / "imputed.parquet")[: len(FRAME)]
    for name in STORED:
        assert found[name].cast(table[name].type).equals(table[name]), name
    impute(tmp_path, path, "--no-report")
    text = pd.read_csv(tmp_path / "imputed.csv", dtype=str).iloc[0]
    assert text[["list", "long", "far"]].tolist() == ["[1, null]", str(2**60 + 1), "10183-09-21"]


def test_frames_of_every_kind_are_fitted_and_imputed(tmp_path):
    model = sl.SelectionModel(
        sl.Gaussian("y ~ arm", covariance="independent"), sl.Ignorable(), **KEYS
    )
    table, expected = with_stored(), sl.fit(model, FRAME).llf
    parquet.write_table(table, tmp_path / "data.parquet")
    twice = pd.concat([FRAME, *[FRAME["arm"].rename("copy")] * 2], axis=1)
    assert sl.impute(sl.fit(model, twice), 1)[0].columns.tolist() == twice.columns.tolist()
    assert sl.fit(model, sl.Files(tmp_path)).llf == pytest.approx(expected, abs=1e-9)
    repeated = table.append_column("list", table["long"])
    for data in (table, repeated, pl.from_arrow(table.drop(["map"])), sl.read(tmp_path)):
        fit = sl.fit(model, data)
        assert fit.llf == pytest.approx(expected, abs=1e-9)
        sl.save(fit, tmp_path / "fit")
        for frame in (sl.impute(fit, 1)[0], sl.simulate(fit)):
            assert frame["long"][0] == 2**60 + 1
            assert frame["record"][0] == {"a": 2**60 + 1, "b": "x"}


def test_text_and_integers_that_arrow_cannot_hold():
    surrogates = FRAME.assign(note=pd.Series("\udc80 ", FRAME.index, object))
    wide = pl.from_pandas(FRAME).with_columns(note=pl.lit(2**100, pl.Int128))
    for data, first in ((surrogates, "\udc80 "), (wide, str(2**100))):
        covariates = bound("y ~ arm", sl.read(data), **KEYS).covariates
        assert long_frame(covariates, "y")[0]["note"].tolist() == [first] * 36


def test_an_unused_column_has_no_say_in_the_decimal_mark(tmp_path):
    (path := tmp_path / "a.csv").write_text("y;version\n1.250;2.1\n2.500;2.2\n")
    with pytest.raises(sl.SelectlikError, match="could be"):
        sl.read(path, columns="y")
    path.write_text('y,items\n1.125,"1,2"\n2.375,"3,4"\n')
    assert values(sl.read(path, columns="y")) == {"y": [1.125, 2.375], "items": ["1,2", "3,4"]}


def test_a_remark_in_an_unused_column_is_no_row_of_totals(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,y,surgery\n1,2.5,Partial\n2,3.5,Total\n")
    assert len(sl.read(path, id="id", columns="y")) == 2


def test_a_column_that_was_left_unread_cannot_be_used(tmp_path):
    frame = cohort().assign(dose=np.resize(["1.50", "NA", "2"], 36), age=np.resize([40, -9], 36))
    data = given_as("csv", frame, tmp_path, columns="y", missing=[-9])
    for name in ("dose", "age"):
        with pytest.raises(sl.SelectlikError, match=f"'{name}' was left.*columns="):
            bound(f"y ~ {name}", data)
    assert "outcome:visit" in bound("y ~ arm + visit", data).parameters.names


@pytest.mark.parametrize(
    ("kind", "style", "near", "far"), [("sav", "DATE11", 86_400 * 3, 1e12), ("dta", "%td", 3, 4e6)]
)
def test_a_far_off_date_spoils_no_other_column(kind, style, near, far, tmp_path):
    frame, path = pd.DataFrame({"y": 1.5, "day": [near] * 2, "end": [near, far]}), tmp_path / "a"
    write = getattr(pyreadstat, f"write_{kind}")
    write(frame, path.with_suffix(f".{kind}"), variable_format={"day": style, "end": style})
    found = sl.read(path.with_suffix(f".{kind}"))
    assert found["end"].tolist() == [near, far]
    assert str(found["day"][1]) == {"sav": "1582-10-17", "dta": "1960-01-04"}[kind]
