"""Files as people save them give the clean file's table, or a message that names the cause."""

import datetime
import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

import selectlik as sl
from selectlik.model.binding import bind
from tests.cohorts import model, trial

CLEAN = """id,visit,arm,pay,y
a1,1,Drug,1200,1.5
a1,2,Drug,1200,
b2,1,None,35000,-2.25
b2,2,None,35000,4
"""
TABLE = {
    "id": ["a1", "a1", "b2", "b2"],
    "visit": [1, 2, 1, 2],
    "arm": ["Drug", "Drug", "None", "None"],
    "pay": [1200, 1200, 35000, 35000],
    "y": [1.5, None, -2.25, 4.0],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
MISSING_Y = "Drug,1200,\n"
WIDE = "id,arm,Y2,Y10,year,dose2,dose10\n007,A,1.5,.,2020,5,6\n8,B,-999,3,2021,7,\n"


def values(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


@pytest.fixture
def read(tmp_path):
    def read(text, /, name="a.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return sl.read(tmp_path / name, **options)

    return read


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


ROWS = [list(TABLE), *zip(*TABLE.values(), strict=True)]
SAME = {
    "clean": (CLEAN, {}),
    "tabs": (CLEAN.replace(",", "\t"), {"name": "a.TSV"}),
    "bars": (CLEAN.replace(",", "|"), {}),
    "colons": (CLEAN.replace(",", ":"), {"separator": ":"}),
    "decimal commas": (EUROPEAN, {}),
    "thousands points": (EUROPEAN.replace("1200", "1.200"), {"thousands": "."}),
    "thousands spaces": (EUROPEAN.replace("1200", "1\u00a0200"), {}),
    "thousands commas": (CLEAN.replace("1200", '"1,200.00"'), {}),
    "declared thousands": (CLEAN.replace("1200", '"1,200"'), {"thousands": ","}),
    "typographic minus": (CLEAN.replace("-", "\u2212"), {}),
    "whole with a point": (CLEAN.replace(",1,", ",1.0,"), {}),
    "mark and line ends": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "title": ('"Trial 7,\nfinal"\nExported,today\n\n' + CLEAN, {}),
    "padded title": ("Trial 7,,,,\n,,,,\n" + CLEAN, {}),
    "full title": ("a,b,c,d,e\n" + CLEAN, {"header": 2}),
    "title by names": ("a,b,c,d,e\n" + CLEAN, {"columns": ["y", "arm"]}),
    "empty rows": (CLEAN.replace("b2,1", "\n  \n,,,,\nb2,1") + "\n,,,,\n", {}),
    "empty columns": ("".join(f",{row},\n" for row in CLEAN.splitlines()), {}),
    "rows end in commas": (CLEAN.replace("\n", ",\n").replace("y,\n", "y\n"), {}),
    "footer": (CLEAN + "\nSource: the registry\n4 rows,,,,\n", {}),
    "declared footer": (CLEAN + "Total,,,,3.25\nend\n", {"footer": 2}),
    "units": (CLEAN.replace("y\n", "y\n,,,EUR,kg\n"), {"skip": [2]}),
    "spaces": (CLEAN.replace(",", " , "), {}),
    "case": (CLEAN.replace("id,visit,arm", "ID,Visit,ARM"), {"columns": list(TABLE)}),
    **{
        f"missing as {code}": (CLEAN.replace(MISSING_Y, f"Drug,1200,{code}\n"), {})
        for code in (".", "NA", "n/a", "NULL", "#N/A", ".A", "-")
    },
    "code": (CLEAN.replace(MISSING_Y, "Drug,1200,-999.0\n"), {"missing": [-999]}),
    "word": (CLEAN.replace(MISSING_Y, "Drug,1200,ND\n"), {"missing": {"y": ["ND", 1200]}}),
    "xlsx": (workbook(notes=[["Read me"]], data=[["Trial"], [], *ROWS]), {"name": "a.xlsx"}),
    "sheet": (workbook(old=ROWS[:3], new=ROWS), {"name": "a.xlsx", "sheet": "new"}),
    "xlsx text": (
        workbook(data=[*ROWS[:2], ["a1", "2", " Drug", 1200, "NA"], *ROWS[3:]]),
        {"name": "a.xlsx"},
    ),
}


@pytest.mark.parametrize(("text", "options"), SAME.values(), ids=SAME)
def test_forms_of_one_table(read, text, options):
    frame = read(text, **options)
    assert values(frame) == TABLE
    assert frame["visit"].dtype == np.int64
    assert [sum(own.values()) for own in frame.attrs["missing"].values()] == [1]


REFUSED = [
    (
        CLEAN.replace("1200", '"1,200"'),
        {},
        r"'1,200' \(row 2\) could be 1.2 or 1200.*thousands=','",
    ),
    (EUROPEAN.replace("1200", "1.200"), {}, "could be 1.2 or 1200.*thousands='.'"),
    ("a;b\n1;2.125\n", {}, "could be 2.125 or 2125"),
    (CLEAN.replace("Drug", "Dré").encode("cp1252"), {}, "not UTF-8 text.*encoding="),
    ((CLEAN + "c,1,A,1,1\n" * 2000 + "d,1,é,1,1").encode("cp1252"), {}, "not UTF-8 text"),
    (CLEAN, {"encoding": "klingon"}, "unknown encoding"),
    (CLEAN + "Total,,,,3.25\n", {}, "Row 6 holds 'Total'.*footer=1"),
    ("Title\n\n" + CLEAN + "c3,1,Dr", {}, "Row 8 has 3 fields where the header has 5"),
    (CLEAN.replace("1.5", "1,5"), {}, "Row 2 has 6 fields"),
    (CLEAN.replace("1.5", '"1.5'), {}, "A quote opens in row 2"),
    (CLEAN.replace("pay", "y"), {}, "more than one column called 'y'"),
    (CLEAN.replace("pay,y", "Ab,AB"), {"columns": "ab"}, "could be any of the columns"),
    (CLEAN, {"missing": {"yy": [9]}}, "Did you mean 'y'"),
    (CLEAN, {"missing": [[9]]}, "numbers and text"),
    (CLEAN, {"skip": [9]}, "rows 2 to 5"),
    (CLEAN, {"header": 9}, "Row 9.*is empty"),
    (CLEAN, {"sheet": "data"}, "does not apply to a .csv file"),
    (CLEAN, {"name": "a.rds"}, "must end in .csv"),
    ("", {}, "It is empty"),
    ("id,y\n", {}, "no rows"),
    (workbook(old=ROWS, new=ROWS), {"name": "a.xlsx"}, "'old', 'new'. Choose one with sheet="),
    *((CLEAN, {"name": f"a.{kind}"}, "Cannot read") for kind in ("xlsx", "parquet", "sas7bdat")),
    (WIDE, {"wide": {"y": "score{visit}"}}, "no column matches"),
    (WIDE, {"wide": {"y": "y{visit}", "dose": ["dose2", "dose10"]}}, "Give visits="),
    (WIDE, {"wide": {"y": {"Y2": 1, "Y10": 1}}}, "a visit of its own"),
    (WIDE, {"wide": {"arm": "y{visit}"}}, "the data have one"),
    (WIDE, {"wide": {"y": ["Y2", "Y10"]}, "visits": [1, 2, 3]}, "2 columns.*3 visits"),
]


@pytest.mark.parametrize(("text", "options", "message"), REFUSED, ids=range(len(REFUSED)))
def test_what_is_ambiguous_or_damaged_is_named(read, text, options, message):
    with pytest.raises(sl.SelectlikError, match=message):
        read(text, **options)


def test_three_decimals_follow_the_rest_of_the_file(read):
    assert values(read("a;b\n1,5;2,125\n")) == {"a": [1.5], "b": [2.125]}
    assert values(read("a;b\n1.5;2.125\n")) == {"a": [1.5], "b": [2.125]}
    assert values(read('b,c\n2.125,"1,200"\n', columns="b"))["b"] == [2.125]


def test_text_stays_text_and_rows_keep_their_numbers(read):
    frame = read("Title\nid,arm,region,y\n007,None,NA, 1.5\n\n7,Drug,EU,.\n8,Drug,NA,\n")
    assert frame.loc[3].tolist() == ["007", "None", "NA", 1.5]
    assert frame.index.tolist() == [3, 5, 6]
    assert frame.attrs["missing"] == {"y": {".": 1, "empty": 1}}


def test_csv_as_r_writes_it(read):
    frame = read('"","site","region","y"\n"1","006","NA",1\n"2","010",NA,NA\n"3","011","EU",2\n')
    assert values(frame.iloc[:, 1:]) == {
        "site": ["006", "010", "011"],
        "region": ["NA", None, "EU"],
        "y": [1, None, 2],
    }
    assert frame.attrs["missing"] == {"region": {"unquoted NA": 1}, "y": {"unquoted NA": 1}}


def test_an_empty_row_of_a_single_column_is_a_nonrespondent(read):
    assert values(read("y\n1\n\n3\n")) == {"y": [1, None, 3]}


def test_doubtful_labels_are_warned_of(read):
    with pytest.warns(sl.SelectlikWarning, match="in 'region' it was read as text"):
        read("region,y\nNA,NA\nEU,1\n")
    assert values(read("region,y\nNA,NA\nEU,1\n", text="region"))["region"] == ["NA", "EU"]
    with pytest.warns(sl.SelectlikWarning, match="both 'Drug' and 'drug.'"):
        read("arm,y\nDrug,1\ndrug.,2\n")
    assert read("site,y\nZo\u00e9,1\nZoe\u0301,2\n")["site"].nunique() == 1


def test_a_code_for_every_column_spares_the_keys():
    frame = pd.DataFrame({"id": [99, 1], "visit": [99, 1], "y": [99, 1], "why": ["99", "x"]})
    found = sl.read(frame, id="id", visit="visit", missing=99)
    assert values(found) == {"id": [99, 1], "visit": [99, 1], "y": [None, 1], "why": [None, "x"]}
    assert frame["y"].tolist() == [99, 1]


def test_a_spreadsheets_error_is_not_a_missing_value(read):
    frame = read(workbook(data=[*ROWS[:4], ["b2", 2, "None", 1, "#DIV/0!"]]), "a.xlsx")
    with pytest.raises(sl.SelectlikError, match=r"'#DIV/0!' for id b2 at visit 2 \(row 5\)"):
        bind(model("y ~ 1", None), frame)


def test_wide_with_two_sets(read):
    frame = read(WIDE, wide={"y": "y{visit}", "dose": "dose{visit}"}, missing={"y": -999})
    assert values(frame) == {
        "id": ["007", "007", "8", "8"],
        "arm": ["A", "A", "B", "B"],
        "year": [2020, 2020, 2021, 2021],
        "visit": [2, 10, 2, 10],
        "y": [1.5, None, None, 3],
        "dose": [5, 6, 7, None],
    }
    assert frame.attrs["missing"] == {"Y2": {"-999": 1}, "Y10": {".": 1}, "dose10": {"empty": 1}}


def test_wide_by_list_and_by_mapping(read):
    listed = read(WIDE, wide={"y": ["y2", "y10"]}, id="who", visit="week", visits=[2, 10])
    assert values(listed[["who", "week"]]) == {"who": [1, 1, 2, 2], "week": [2, 10, 2, 10]}
    mapped = read(WIDE, wide={"d": {"dose10": "End"}, "y": {"Y2": "Start", "Y10": "End"}})
    assert mapped["visit"].cat.categories.tolist() == ["Start", "End"]
    assert values(mapped)["d"] == [None, 6, None, None]


def test_wide_columns_of_different_types(read):
    frame = read("y1,y2\n1,1\nx,\n", wide={"y": "y{visit}"})
    assert values(frame)["y"] == ["1", "1", "x", None]
    with pytest.raises(sl.SelectlikError, match="'y1' holds labels and 'y2' holds numbers"):
        sl.read(pd.DataFrame({"y1": pd.Categorical(["low"]), "y2": [1]}), wide={"y": "y{visit}"})


def test_every_format_and_layout_binds_to_the_same_arrays(tmp_path):
    long = trial(30).round(6)
    wide = long.pivot(index=["id", "arm", "base"], columns="visit", values="y").add_prefix("y")
    wide = wide.reset_index()
    wide.to_csv(tmp_path / "a.csv", index=False)
    wide.to_excel(tmp_path / "a.xlsx", index=False)
    wide.to_parquet(tmp_path / "a.parquet")
    pyreadstat.write_xport(wide.rename(columns=str.upper), tmp_path / "a.xpt")
    pyreadstat.write_dta(wide, tmp_path / "a.dta")
    pyreadstat.write_sav(wide, tmp_path / "a.sav")
    expected = bind(model(), long)
    for source in (*tmp_path.iterdir(), wide, pl.from_pandas(wide), pa.table(wide)):
        frame = sl.read(source, columns=["id", "arm", "base"], wide={"y": "y{visit}"})
        found = bind(model(), frame)
        assert found.parameters.names == expected.parameters.names
        np.testing.assert_array_equal(found.outcomes.values, expected.outcomes.values)
        np.testing.assert_array_equal(found.outcomes.seen, expected.outcomes.seen)
        np.testing.assert_array_equal(found.outcome.design.dense(), expected.outcome.design.dense())


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_labels_user_missing_values_and_dates(tmp_path, kind):
    day, code = datetime.date(2024, 2, 1), "a" if kind == "dta" else -1
    frame = pd.DataFrame(
        {"mood": [2, 1, 9], "pain": [0, 5, 10], "y": [0.5, code, 1.0], "day": [day] * 3}
    )
    declared = {"missing_user_values" if kind == "dta" else "missing_ranges": {"y": [code]}}
    labels = {"mood": {1: "low", 2: "high", 9: "refused"}, "pain": {0: "none", 10: "worst"}}
    path = tmp_path / f"a.{kind}"
    getattr(pyreadstat, f"write_{kind}")(frame, path, variable_value_labels=labels, **declared)
    for missing in (9, "refused"):
        found = sl.read(path, missing={"mood": missing})
        assert values(found) == {
            "mood": ["high", "low", None],
            "pain": [0, 5, 10],
            "y": [0.5, None, 1],
            "day": [day] * 3,
        }
        assert found["mood"].cat.categories[:2].tolist() == ["low", "high"]
    assert sl.read(path, labels=False)["mood"].tolist() == [2, 1, 9]


def test_sas_special_missing_values_and_damaged_transport_files(read, tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"y": [0, np.nan, 1.5]}), tmp_path / "a.xpt")
    whole = (tmp_path / "a.xpt").read_bytes()
    special = whole.replace(b"." + bytes(7), b"A" + bytes(7))
    assert special != whole
    assert values(read(special, "a.xpt")) == {"y": [0, None, 1.5]}
    for content, message in ((whole[:-70], "cut short"), (whole + whole[240:], "several")):
        with pytest.raises(sl.SelectlikError, match=message):
            read(content, "a.xpt")


def test_polars_categories_do_not_depend_on_the_order_of_rows():
    frame = pl.DataFrame({"y": pl.Series(["yes", "no", None, "no"], dtype=pl.Categorical)})
    selection = sl.SelectionModel(sl.Bernoulli("y ~ 1"), sl.Ignorable())
    assert bind(selection, frame).outcomes.values.tolist() == [[1, 0, 0, 0]]


def test_an_absent_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(sl.SelectlikError, match=r"pip install 'selectlik\[stats\]'"):
        read("", "a.sav")
