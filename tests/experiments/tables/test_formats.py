"""Typed formats, files without a header, and files that are read a block and a few columns at a time."""

import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from colonnade.errors import ExpectedError, InputError
from colonnade.experiments.tables import scan, typed
from colonnade.experiments.tables.table import open_table, read_table
from colonnade.settings.declared import ReadOptions


@pytest.fixture
def parquet(tmp_path):
    def parquet(cells, kind, **options):
        pq.write_table(pa.table({"x": pa.array(cells, kind)}), tmp_path / "t.parquet")
        return read_table(tmp_path / "t.parquet", ReadOptions(**options))

    return parquet


@pytest.fixture
def text(tmp_path):
    def text(content, name="t.csv", wanted=None, **options):
        (tmp_path / name).write_text(content)
        table = open_table(tmp_path / name, ReadOptions(**options))
        table.want(wanted or table.columns)
        len(table)
        return table

    return text


def values(table, name="x", kind=None):
    return table.features([name], kind and {name: kind})[0][name].tolist()


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_seconds_in_any_unit(parquet, unit):
    table = parquet([datetime.timedelta(minutes=1), None, datetime.timedelta(days=-1)], pa.duration(unit))
    frame, kinds = table.features(["x"])
    assert kinds == {"x": "duration"}
    np.testing.assert_array_equal(frame["x"], [60, np.nan, -86_400])
    np.testing.assert_array_equal(table.labels("x"), frame["x"])
    clock = (pa.time32 if unit in ("s", "ms") else pa.time64)(unit)
    assert values(parquet([datetime.time(1, 0, 2)], clock)) == [3602]


def test_a_model_of_plain_numbers_gets_durations_in_the_files_unit(parquet):
    table = parquet([datetime.timedelta(seconds=2)], pa.duration("ms"))
    assert values(table, kind="number") == [2000]
    assert "the file's unit (ms)" in table.notes[0]


@pytest.mark.parametrize("options", [{}, {"decimal": ","}, {"thousands": "."}], ids=str)
def test_decimals_ignore_spelling_options(parquet, options):
    assert values(parquet([Decimal("1.005"), Decimal(-2)], pa.decimal128(6, 3), **options)) == [1.005, -2]
    assert parquet([Decimal(10**30 + 1)], pa.decimal128(38, 0), **options).identifiers("x").tolist() == [
        str(10**30 + 1)
    ]


def test_typed_dates_ignore_the_date_format(parquet):
    assert values(parquet([datetime.date(1970, 1, 2)], pa.date32(), date_format="%Y-%d-%m")) == [1]


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 11, 2, name="id"), pd.Index([5, 7, 9], name="id")])
def test_a_stored_index_is_a_column(tmp_path, index):
    pd.DataFrame({"a.b": [1.0, 2, 3]}, index).to_parquet(path := tmp_path / "t.parquet")
    table = read_table(path)
    assert table.columns == open_table(path).columns == ["a.b", "id"]
    assert table.identifiers("id").tolist() == ["5", "7", "9"] and values(table, "a.b") == [1, 2, 3]


def test_libsvm_columns_keep_their_numbers(text):
    table = text("1 1:0.5 4:2\n-1 2:1 # a comment\n", "t.svm")
    assert table.columns == ["target", "1", "2", "4"]
    assert table.labels("target").tolist() == [1, -1] and values(table, "4") == [2, 0]
    assert values(text("0 1:1\n", "new.svm"), "4", "number") == [0]
    with pytest.raises(InputError, match="cannot be read as LIBSVM"):
        text("a,b\n1,2\n", "t.svm")
    with pytest.raises(InputError, match=r"end its name in \.svm"):
        text("1 1:0.5 4:2\n", "t.txt")


def test_libsvm_without_labels_has_a_row_for_every_line(text):
    table = text("# a party's own columns: no labels\n\n1:0.5 4:2\n\n2:1 # a comment\n", "t.svm")
    assert table.columns == ["1", "2", "4"] and values(table, "4") == [0, 2, 0, 0]
    with pytest.raises(InputError, match="cannot be read as LIBSVM"):
        text("1:0.5\n7 2:1\n", "t.svm")


def test_without_a_header_columns_are_numbered(text):
    with pytest.raises(InputError, match="--no-header"):
        text("0.5,7,a\n1,2,b\n")
    table = text("0.5,7,9\n1,2,3\n", no_header=True)
    assert table.columns == ["1", "2", "3"] and values(table, "1") == [0.5, 1] and not table.notes
    assert "looks like a header" in text("a,b\n1,2\n3,4\n", no_header=True).notes[0]
    with pytest.raises(InputError, match="known by its place"):
        table.find("4")
    with pytest.raises(InputError, match="line 2: '1' has 1 cell"):
        text("1,2\n1\n3,4\n", no_header=True)


@pytest.mark.parametrize(
    "cells",
    [
        [f"{hour:02}.{minute}.00" for hour in range(24) for minute in ("00", "15", "30")],
        [f"{20 + n}-45-{n:02}" for n in range(8)],
        [f"1.{n}.3" for n in range(30)],
    ],
    ids=["times", "sort codes", "versions"],
)
def test_three_numbers_need_not_be_a_date(text, cells):
    assert values(text("k,x\n" + "".join(f"k,{cell}\n" for cell in cells * 2))) == cells * 2


def test_an_offset_stays_with_its_own_cell(text):
    assert values(text("k,x\nk,1970-01-02 06:00+06:00\nk,1970-01-02 06:00\n")) == [1, 1.25]


def test_formatting_does_not_widen_a_worksheet(tmp_path):
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2], [], [3]):
        book.active.append(row)
    book.active["XFD20000"].font = openpyxl.styles.Font(bold=True)
    book.save(tmp_path / "t.xlsx")
    assert values(read_table(tmp_path / "t.xlsx")) == [1, 3]
    assert len(read_table(tmp_path / "t.xlsx", empty_rows=True)) == 3


LONG = [f'{n},"line\n{n % 3}",{n % 7 + 1},{n % 5}\n' for n in range(600)]


@pytest.mark.parametrize("wanted", [None, ["ID"], ["b", "note"]], ids=str)
def test_every_party_finds_the_same_rows(text, monkeypatch, wanted):
    monkeypatch.setattr("colonnade.experiments.tables.text.BLOCK", 997)
    header, total = "id,note,a,b\n", f",,{sum(n % 7 + 1 for n in range(600))},\n"
    content = "".join([header, *LONG[:300], header, "-,-,-,-\n,,,\nunits\n", *LONG[300:], total, "Source\n"])
    table = text(content, wanted=wanted, skip_footer=1, skip_lines=(605,))
    assert table.identifiers("id").tolist() == list(map(str, range(600)))
    assert values(table, "b") == [n % 5 for n in range(600)]
    assert [note.split(": ")[1][:20] for note in table.notes] == [
        "skipped 1 repeat(s) ",
        "skipped 1 row(s) of ",
        "skipped line 1206, a",
    ]
    with pytest.raises(InputError, match="line 605: 'units' has 1 cell"):
        text(content, wanted=wanted)


def test_wanted_columns_take_one_pass(text, monkeypatch):
    table = text("id,note,a,b\n" + "".join(LONG), wanted=["a"])
    monkeypatch.setattr(scan.Scan, "_blocks", None)
    assert values(table, "a") == [n % 7 + 1 for n in range(600)]


def test_running_out_of_memory_names_the_file(parquet, monkeypatch):
    table = parquet([1], pa.int8())
    monkeypatch.setattr(typed, "plain", lambda cells: pa.allocate_buffer(2**60))
    for ask in (table.identifiers, table.labels, lambda name: table.features([name])):
        with pytest.raises(ExpectedError, match=r"ran out of memory on .*t\.parquet"):
            ask("x")


def test_truth_values_serve_a_model_of_numbers(parquet, text):
    for table in (parquet([True, None, False], pa.bool_()), text("k,x\nk,TRUE\nk,\nk,false\n")):
        np.testing.assert_array_equal(values(table, kind="number"), [1, np.nan, 0])
        assert table.features(["x"])[1] == {"x": "text"}


@pytest.mark.parametrize(
    "text",
    [
        '"a" "b" "c"\n"1" 1.5 "x y" 2\n"2" NA "z" 3\n"5" 2 "\\"z\\"" 4\n',
        '"a" "b" "c"\n"Mazda RX4" 1,5 "x y" 2\n"Fiat 128" NA "z" 3\n"Volvo" 2 "\\"z\\"" 4\n',
        '"a" "b" "c"\n1.5 "x y" 2\nNA "z" 3\n2 "\\"z\\"" 4\n',
        '"a","b","c"\n"1",1.5,"x y",2\n"2",NA,"z",3\n"5",2,"""z""",4\n',
        'Cars\n"a";"b";"c"\n"1";1,5;"x y";2\n"2";NA;"z";3\n"5";2;"""z""";4\n',
        'a\tb\tc\nfirst\t1.5\tx y\t2\nsecond\tNA\tz\t3\nthird\t2\t"""z"""\t4\n',
        'a b c\nfirst 1.5 x_y 2\nsecond NA z 3\nthird 2 """z""" 4\n',
    ],
)
def test_a_table_as_r_writes_it(tmp_path, text):
    (path := tmp_path / "r.txt").write_text(text)
    table = read_table(path)
    frame = table.features(table.columns)[0].fillna(0).replace("x_y", "x y")
    assert frame.to_dict("list") == {"a": [1.5, 0, 2], "b": ["x y", "z", '"z"'], "c": [2, 3, 4]}


def test_decimal_commas_without_quotes_are_not_taken_for_row_names(tmp_path):
    (path := tmp_path / "cut.csv").write_text("id,price\n1,2,50\n2,3,75\n3,1,25\n")
    with pytest.raises(InputError, match="needs quotes"):
        read_table(path)
