"""Labels, ids, numbers and visits mean the same in every format, or are refused with the cause."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

import selectlik as sl
from selectlik.data.sampling import Sampling
from selectlik.data.tables import AS_SAVED
from selectlik.model.binding import bind
from selectlik.model.pieces import bind_cohort
from tests.test_files import values, workbook

KEYS = {"id": "id", "visit": "visit"}
FORMS = ["pandas", "objects", "categories", "polars", "arrow", "csv", "xlsx", "parquet", "files"]
FORMS += ["dta", "sav", "xpt"]


def cohort(visits=(1, 2, 3), people=12):
    rng = np.random.default_rng(4)
    return pd.DataFrame(
        {
            "id": np.arange(1, people + 1).repeat(len(visits)),
            "visit": list(visits) * people,
            "arm": np.resize(["Active", "Control"], people).repeat(len(visits)),
            "y": rng.normal(12, 2, people * len(visits)).round(2),
        }
    )


def bound(formula, data, **keys):
    model = sl.SelectionModel(sl.Gaussian(formula), sl.Ignorable(), **keys)
    return bind_cohort(model, data, Sampling())


def given_as(form, frame, folder, **options):
    text = frame.select_dtypes("str").columns
    tables = {
        "pandas": lambda: frame,
        "objects": lambda: frame.astype(dict.fromkeys(text, object)),
        "categories": lambda: frame.astype(dict.fromkeys(text, "category")),
        "polars": lambda: pl.from_pandas(frame),
        "arrow": lambda: pa.table(frame),
    }
    if form in tables:
        return tables[form]()
    writers = {
        "csv": lambda path: frame.to_csv(path, index=False),
        "xlsx": lambda path: frame.to_excel(path, index=False),
        "dta": lambda path: pyreadstat.write_dta(frame, path),
        "sav": lambda path: pyreadstat.write_sav(frame, path),
        "xpt": lambda path: pyreadstat.write_xport(frame, path),
    }
    path = folder / f"data.{form if form in writers else 'parquet'}"
    writers.get(form, frame.to_parquet)(path)
    return sl.Files(path) if form == "files" else sl.read(path, **options)


def assert_same_arrays(found, expected):
    assert found.parameters.names == expected.parameters.names
    np.testing.assert_array_equal(found.outcomes.values, expected.outcomes.values)
    np.testing.assert_array_equal(found.outcome.design.dense(), expected.outcome.design.dense())


@pytest.mark.parametrize("form", FORMS)
def test_spaces_and_the_encoding_of_accents_make_no_new_label(form, tmp_path):
    clean = cohort(("V1", "V2", "V3")).replace({"Active": "Activ\u00e9"})
    clean["id"] = clean["id"].map("P{:02}".format)
    untidy = clean.copy()
    untidy.loc[[0, 1, 3], "arm"] = ["Activ\u00e9 ", "Active\u0301", " Control\u00a0"]
    untidy.loc[4, ["id", "visit"]] = ["P02 ", " V2"]
    found = bound("y ~ arm + visit", given_as(form, untidy, tmp_path), **KEYS)
    assert_same_arrays(found, bound("y ~ arm + visit", clean, **KEYS))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("usual", "stray"), [("005", "5"), ("S05", "s5"), ("5", "5.0")])
def test_an_id_written_in_two_ways_is_refused(form, usual, stray, tmp_path):
    frame = cohort().astype({"id": str})
    frame.loc[12:14, "id"] = [usual, usual, stray]
    data = given_as(form, frame, tmp_path, id="id")
    with pytest.raises(sl.SelectlikError, match=f"'{usual}' and '{stray}', at different visits"):
        bound("y ~ 1", data, **KEYS)


def test_similar_ids_that_share_a_visit_are_two_people():
    frame = cohort().astype({"id": str}).replace({"id": {"1": "02", "3": "a", "4": "A"}})
    assert bound("y ~ 1", frame, **KEYS).count == 12


def test_long_ids_keep_their_digits_or_are_refused(tmp_path):
    frame = cohort().assign(id=lambda table: table["id"] + 2**60)
    decimals = frame.assign(id=frame["id"].map(Decimal))
    for form, table in [
        ("csv", frame),
        ("polars", frame),
        ("pandas", decimals),
        ("files", decimals),
    ]:
        assert bound("y ~ 1", given_as(form, table, tmp_path), **KEYS).count == 12
    for rounded in (frame["id"].astype(float), (cohort()["id"] + 2**24).astype("f4")):
        with pytest.raises(sl.SelectlikError, match="floating-point numbers"):
            bound("y ~ 1", frame.assign(id=rounded), **KEYS)


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "parquet", "files"])
def test_decimals_are_numbers(form, tmp_path):
    floats = cohort((0.1, 0.7, 2.5)).assign(dose=lambda table: table["id"] * 3 % 5)
    exact = {name: floats[name].astype(str).map(Decimal) for name in ("visit", "y", "dose")}
    data = given_as(form, floats.assign(**exact), tmp_path)
    found = bound("y ~ visit + C(dose)", data, **KEYS, visits=[0.1, 0.7, 2.5])
    assert_same_arrays(found, bound("y ~ visit + C(dose)", floats, **KEYS))


def test_statas_single_precision_and_integers_with_gaps(tmp_path):
    frame = pd.DataFrame(
        {"dose": np.float32([0.1, 0.3, 0.3]), "arm": pd.array([2, None, 1], "Int8")}
    )
    labels = {"arm": {1: "Control", 2: "Active"}}
    frame.to_stata(tmp_path / "a.dta", write_index=False, value_labels=labels)
    found = values(sl.read(tmp_path / "a.dta"))
    assert found == {"dose": [0.1, 0.3, 0.3], "arm": ["Active", None, "Control"]}


@pytest.mark.parametrize("form", ["parquet", "files"])
def test_numbered_categories_stay_a_factor(form, tmp_path):
    frame = cohort().assign(site=lambda table: pd.Categorical(table["id"] % 3 * 10))
    found = bound("y ~ site", given_as(form, frame, tmp_path), **KEYS)
    assert_same_arrays(found, bound("y ~ site", frame, **KEYS))


@pytest.mark.parametrize("form", ["pandas", "csv", "xlsx", "files"])
@pytest.mark.parametrize(
    "visits",
    [
        ("V2.9", "V2.10", "V2.11"),
        ("3.8", "3.9", "3.10"),
        ("10.2023", "12.2023", "02.2024"),
        ("20.01", "03.02", "17.02"),
        ("6 weeks before", "4 weeks before", "1 weeks before"),
        ("Day \u221214", "Day \u22127", "Day \u22121"),
    ],
)
def test_visits_whose_numbers_mislead_must_be_listed(form, visits, tmp_path):
    with pytest.raises(sl.SelectlikError, match="visits="):
        bound("y ~ 1", given_as(form, cohort(visits), tmp_path), **KEYS)
    listed = KEYS | {"visits": list(visits)}
    found = bound(
        "y ~ 1", given_as(form, cohort(visits), tmp_path, visit="visit", visits=visits), **listed
    )
    np.testing.assert_array_equal(found.outcomes.values.T.ravel(), cohort()["y"])


@pytest.mark.parametrize("form", ["pandas", "csv"])
@pytest.mark.parametrize(
    "visits",
    [
        ("Hour 0.25", "Hour 0.5", "Hour 12"),
        ("V1", "V1.1", "V2"),
        ("0.10", "0.25", "1.50"),
        ("1.25", "2.50", "10.00"),
        (0.05, 0.2, 0.35),
        ("2023-12-01", "2024-01-05", "2024-01-10"),
    ],
)
def test_ordinary_visits_need_no_list(form, visits, tmp_path):
    found = bound("y ~ 1", given_as(form, cohort(visits)[::-1], tmp_path), **KEYS)
    np.testing.assert_array_equal(found.outcomes.values.T.ravel(), cohort()["y"])


def test_months_and_years_stored_as_numbers_must_be_listed():
    with pytest.raises(sl.SelectlikError, match="visits="):
        bound("y ~ 1", cohort((11.2020, 12.2020, 1.2021)), **KEYS)


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    def labelled(codes, labels, /, **options):
        path, frame = tmp_path / f"a.{request.param}", pd.DataFrame({"y": codes, "x": 1.5})
        write = getattr(pyreadstat, f"write_{request.param}")
        write(frame, path, variable_value_labels={"y": labels})
        return sl.read(path, **options)

    return labelled


ENDS = {1: "Never", 4: "Always"}
LEVELS = {1: "Low", 2: "Middle", 3: "High"}


@pytest.mark.parametrize(
    ("codes", "labels", "expected"),
    [
        ([1, 2, 4, 8], ENDS | {8: "Don\u2019t know"}, [1, 2, 4, None]),
        ([1, 2, 4, 5], ENDS | {5: "(5) REFUSED / no answer"}, [1, 2, 4, None]),
        ([0, 30, 55, 42], {42: "Not measured"}, [0, 30, 55, None]),
        ([1, 2, 3, -1], LEVELS | {-1: "Weiß nicht"}, ["Low", "Middle", "High", None]),
        ([1, 2, 3, 4], LEVELS | {4: "N/A"}, ["Low", "Middle", "High", None]),
        ([1, 2, 3, 9], LEVELS | {9: "Unknown"}, ["Low", "Middle", "High", None]),
        ([1, 2, 3, 4], LEVELS | {4: "Unknown"}, ["Low", "Middle", "High", "Unknown"]),
        ([0, 1], {0: "Refused", 1: "Took part"}, ["Refused", "Took part"]),
        ([1, 2, 3], {1: "Moved", 2: "Too ill", 3: "Refused"}, ["Moved", "Too ill", "Refused"]),
        ([1, 2, 3], {1: "No", 2: "Don't know", 3: "Yes"}, ["No", "Don't know", "Yes"]),
        (
            [1, 2],
            {1: "Refused treatment", 2: "Missing teeth"},
            ["Refused treatment", "Missing teeth"],
        ),
    ],
)
def test_a_label_can_say_that_its_code_is_missing(labelled, codes, labels, expected):
    frame = labelled(codes, labels)
    assert values(frame)["y"] == expected
    assert sum(frame.attrs["missing"].get("y", {}).values()) == expected.count(None)
    assert labelled(codes, labels, missing={"y": []})["y"].notna().all()


def outcome_of(frame):
    return sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Ignorable()).arrange(frame).series("y")


def test_a_labelled_code_that_is_kept_cannot_be_fitted(labelled):
    unknown_words = labelled([1, 2, 3, 4, 7], ENDS | {7: "Ei vastausta"})
    as_codes = labelled([1, 2, 3, 4, 7], ENDS | {7: "Refused"}, labels=False)
    for frame in (unknown_words, as_codes):
        with pytest.raises(sl.SelectlikError, match=r"'y' holds 7 = .*missing="):
            outcome_of(frame)
        assert outcome_of(frame[:4]).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        ([1, 2, 3, 9], {1: "None", 9: "Extreme"}),
        ([18, 25, 30, 99], {99: "99 or older"}),
        ([-3, 0, 1, 2], {-3: "Much worse", 3: "Much better"}),
        ([0, 1, 2, 7, 10], {0: "None", 7: "Severe", 10: "Worst"}),
    ],
)
def test_the_anchors_of_a_scale_are_values(labelled, codes, labels):
    assert outcome_of(labelled(codes, labels)).tolist() == codes


def test_a_range_of_user_missing_values(tmp_path):
    frame, ranges = pd.DataFrame({"y": [3, 91, 95.5]}), {"y": [{"lo": 90, "hi": 99}]}
    pyreadstat.write_sav(frame, tmp_path / "a.sav", missing_ranges=ranges)
    assert values(sl.read(tmp_path / "a.sav")) == {"y": [3, None, None]}


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ([2.375, "3,5", "n/a"], {}, [2.375, 3.5, None]),
        ([2.375, "3.5", 1200], {}, [2.375, 3.5, 1200]),
        ([2.375, "3,125"], {"decimal": ","}, [2.375, 3.125]),
        ([2.375, "3.125"], {"thousands": "."}, [2.375, 3125]),
        ([2.375, "3,125"], {}, None),
        ([2375, "3.125"], {}, None),
    ],
)
def test_text_among_a_workbooks_numbers(cells, options, expected, tmp_path):
    (path := tmp_path / "a.xlsx").write_bytes(workbook(data=[("k", "dose"), *enumerate(cells)]))
    if expected is None:
        with pytest.raises(sl.SelectlikError, match=r"'dose'.*could be 3\.125 or 3125"):
            sl.read(path)
    else:
        assert values(sl.read(path, **options))["dose"] == expected


def test_doubts_about_labels_are_kept_for_the_fit(tmp_path):
    frame = cohort().astype({"y": object}).assign(region=["NA", "EU"] * 18)
    frame.loc[0, "y"] = "NA"
    frame.loc[:2, "arm"] = "active"
    with pytest.warns(sl.SelectlikWarning) as caught:
        data = given_as("csv", frame, tmp_path)
    twins, words = (str(warning.message) for warning in caught)
    assert bound("y ~ arm + region", data).problems == {
        "similar_labels": twins,
        "missing_as_text": words,
    }
    assert bound("y ~ visit", data).problems == {}
    stata = given_as("dta", frame.assign(y=cohort()["y"]), tmp_path)
    assert bound("y ~ arm", stata).problems == {"similar_labels": twins}


@pytest.fixture
def spark(tmp_path):
    """Partitioned by two columns, with what Spark and macOS leave behind."""
    frame = cohort(people=40).assign(site=lambda table: table["id"] % 5)
    frame["arm"] = frame["arm"].replace("Active", "10 mg/day")
    folder = tmp_path / "_exports/cohort.parquet"
    parquet.write_to_dataset(pa.table(frame), folder, partition_cols=["arm", "site"])
    part = next(folder.rglob("*.parquet"))
    for name in ("_temporary/0/part.parquet", ".staging/part.parquet"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(part.read_bytes())
    for stray in (folder / "_SUCCESS", *(part.with_name(n) for n in ("._a.parquet", ".a.crc"))):
        stray.write_bytes(b"\0")
    return folder, frame


def test_a_spark_folder_is_its_table(spark):
    folder, frame = spark
    expected = bound("y ~ arm + site", frame, **KEYS)
    patterns = [folder, folder.parent, folder / "**/*.parquet", folder / "*"]
    for data in (sl.read(folder), *map(sl.Files, patterns)):
        assert_same_arrays(bound("y ~ arm + site", data, **KEYS), expected)
    in_pieces = bound("y ~ arm + site", sl.Files(folder, piece_rows=50), **KEYS)
    assert (in_pieces.people, in_pieces.parameters.names) == (40, expected.parameters.names)


def test_partitions_that_are_null_or_look_like_numbers(tmp_path):
    for name in ("site=007", "site=12", "site=__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / name).mkdir()
        parquet.write_table(pa.table({"y": [1.5]}), tmp_path / name / "part.parquet")
    assert values(sl.read(tmp_path))["site"] == ["007", "12", None]


def test_a_folder_whose_rows_would_be_wrong_is_refused(tmp_path):
    parquet.write_table(pa.table({"y": [1.5], "x": [1], "note": [1]}), tmp_path / "a.parquet")
    parquet.write_table(pa.table({"x": [2], "note": ["late"]}), tmp_path / "b.parquet")
    with pytest.raises(sl.SelectlikError, match=r"b\.parquet lacks 'y'"):
        sl.read(tmp_path)
    assert values(sl.read(tmp_path, columns="x"))["x"] == [1, 2]
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log/1.json").write_text('{"remove":{"path":"a.parquet"}}')
    with pytest.raises(sl.SelectlikError, match="Delta table"):
        sl.Files(tmp_path).listed()


def test_the_data_of_a_saved_result_are_taken_as_they_were_fitted():
    frame = cohort(("V1.10", "V1.8", "V1.9")).replace("Control", "Control ")
    frame.attrs[AS_SAVED] = True
    found = bound("y ~ arm", frame, **KEYS)
    assert found.panel.visits.tolist() == ["V1.10", "V1.8", "V1.9"]
    assert "outcome:arm[T.Control ]" in found.parameters.names


def test_a_column_of_lists_is_refused_by_name():
    model = sl.SelectionModel(sl.Gaussian("y ~ tags"), sl.Ignorable())
    frame = cohort().assign(tags=[[1, 2]] * 36)
    for data in (frame, pa.table(frame)):
        with pytest.raises(sl.SelectlikError, match="'tags' holds lists"):
            bind(model, data)
