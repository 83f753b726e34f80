"""A row that is read by itself means what it means in its table."""

import datetime
import decimal
import gzip
import os
import threading

import numpy as np
import pandas as pd
import pytest

from colonnade.agents.columns import Encoder
from colonnade.errors import InputError
from colonnade.experiments.data.new_rows import OwnRows, new_columns
from colonnade.experiments.tables.stream import Row, open_rows
from colonnade.experiments.tables.table import read_table
from colonnade.settings.declared import ReadOptions

KINDS = {"size": "number", "day": "date", "colour": "text"}
PLAIN = "size,day,colour\n1.5,2024-02-13,Red\n,,\nNA,2024-02-14 06:00,?\n-999,2024-03-01,teal\n"
TRAINED = pd.DataFrame(
    {"size": [1, 2, np.nan], "day": [19000.0, 19500, 20000], "colour": ["red", "blue", "red"]}
)
ABOUT = {"name": "bank", "id": None, "columns": KINDS, "ranges": {"size": [1.0, 2.0]}}
ENCODER = Encoder.fit(TRAINED)


def streamed(path, options=None, kinds=KINDS):
    """Each row's values, or its message."""
    found, options = [], options or ReadOptions()
    source = open_rows(path, options, kinds)
    own = OwnRows(ABOUT | {"columns": kinds}, ENCODER, options, source.name)
    for row in source:
        try:
            found.append(own.values(row))
        except InputError as error:
            found.append(str(error))
    return found


def as_table(path, options):
    frame = read_table(path, options, empty_rows=True).features(list(KINDS), KINDS)[0]
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (PLAIN, {}),
        (PLAIN, {"missing": ("-999.0", "teal")}),
        (
            "\ufeffSales\r\n\r\n Colour ,DAY,Size,\r\n"
            '\'=A , 13 Feb 2024 ,"1,234.5",\r\nx,2024/2/1,"1,234",\r\n',
            {},
        ),
        ("size;day;colour\n1,5;13.02.2024;RED\n1,234;01.03.2024;a  b\n-;none;-\n", {}),
        ("size;day;colour\n1.234;2024-01-01T10:00:00+02:00;a\n7;2024-01-01;b\n", {"thousands": "."}),
        (
            "size\tday\tcolour\n$12\t01/02/24\tx\n($3)\t2024-05-06\ty\n$1\t02/02/24\tz\n",
            {"date_format": "%d/%m/%y"},
        ),
        (
            'size,day,colour\ninf,2024-01-01,"two\nlines"\nsize,day,colour\n-,-,-\n2,2024-01-01,b\nEnd\n',
            {"skip_footer": 1},
        ),
        ('"size" "day" "colour"\n"1" 1.5 2024-01-01 "say \\"hi\\" now"\n"2" NA 2024-01-02 "b"\n', {}),
        ("size,day,colour\nTRUE,20240105,1\nfalse,20240106,2.0\n", {"date_format": "%Y%m%d"}),
    ],
)
def test_a_row_gets_the_values_that_it_has_in_its_table(tmp_path, text, options):
    (path := tmp_path / "new.csv").write_bytes(text.encode())
    assert streamed(path, ReadOptions(**options)) == as_table(path, ReadOptions(**options))


@pytest.mark.parametrize("name", ["new.parquet", "new.xlsx", "new.csv.gz"])
def test_other_formats_give_the_same_rows(tmp_path, name):
    frame = pd.DataFrame(
        {"Size": [1.5, np.nan], "day": pd.to_datetime(["2024-02-13", None]), "colour": [7, 8]}
    )
    path = tmp_path / name
    if name.endswith("gz"):
        path.write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    else:
        frame.to_parquet(path) if name.endswith("parquet") else frame.to_excel(path, index=False)
    assert streamed(path) == [[1.5, 19766.0, "7"], [None, None, "8"]] == as_table(path, ReadOptions())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"abc,2024-01-01,x", "column 'size', line 3: 'abc' is not a number"),
        (b'"1,234",2024-01-01,x', "is ambiguous. If ',' is the decimal mark, use --decimal ,"),
        (b"1,01/02/2024,x", "is ambiguous. If the day comes first"),
        (b"1,2024-02-30,x", "is not a date"),
        (b"1,2024-01-01", "line 3: '1,2024-01-01' has 2 cell(s), but the header (line 1) names 3"),
        (b"1,5,2024-01-01,", "has 4 cell(s)"),
        (b'1,2024-01-01,"x', "a quote that is not closed"),
        (b"1,2024-01-01,caf\xe9", "line 3: this is not UTF-8 text"),
        (b"Total,,", "'Total' is not a number"),
    ],
)
def test_a_bad_row_has_its_message_and_the_next_is_read(tmp_path, line, message):
    (path := tmp_path / "new.csv").write_bytes(b"size,day,colour\n1,,a\n" + line + b'\n2,,"b"\n')
    before, bad, after = streamed(path)
    assert (before, after) == ([1, None, "a"], [2, None, "b"]) and message in bad


def test_only_an_earlier_row_settles_an_ambiguous_cell(tmp_path):
    (path := tmp_path / "new.csv").write_text("size;day;colour\n1,234;;a\n1,5;;a\n1,234;;a\n1.234;;a\n")
    first, _, third, point = streamed(path)
    assert "ambiguous" in first and third[0] == 1.234 and "ambiguous" in point


def test_a_pipe_gives_each_row_before_the_next_is_written(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    taken, waited = threading.Semaphore(0), []

    def write():
        with open(path, "w", buffering=1) as pipe:
            pipe.write("Readings\nSIZE;day;colour\n")
            for number in range(3):
                pipe.write(f"{number},5;;a\n")
                waited.append(taken.acquire(timeout=20))

    (writer := threading.Thread(target=write)).start()
    source = open_rows(path, ReadOptions(), KINDS)
    sizes = [(row.cells["size"], taken.release())[0] for row in source]
    writer.join()
    assert sizes == ["0,5", "1,5", "2,5"] and waited == [True] * 3


def test_a_missing_column_is_refused_before_any_row(tmp_path):
    (path := tmp_path / "new.csv").write_text("sise,day,colour\n1,,a\n")
    with pytest.raises(InputError, match=r"no column 'size'\. Did you mean 'sise'"):
        streamed(path)


def test_pythons_own_values_keep_their_meaning():
    own = OwnRows(ABOUT, ENCODER, ReadOptions(decimal=","), "X")
    for size, day, colour in [
        (np.float32(1.5), pd.Timestamp("2024-02-13 01:00+01:00"), 7.0),
        (decimal.Decimal("1.5"), datetime.date(2024, 2, 13), np.int8(7)),
        ("1,5", np.datetime64("2024-02-13"), " 7"),
    ]:
        assert own.values(Row("row 1", pd.Series({"Size": size, "day": day, "colour": colour}))) == [
            1.5,
            19766,
            "7",
        ]
    assert own.values(Row("row 2", {"size": np.nan, "day": np.nan, "colour": pd.NA})) == [None] * 3
    with pytest.raises(InputError, match="X, row 3: there is no column 'day'"):
        own.values(Row("row 3", {"size": 1}))


def test_one_row_is_encoded_and_noted_as_in_a_batch(tmp_path):
    (path := tmp_path / "new.csv").write_text(PLAIN)
    table = read_table(path, empty_rows=True)
    batch = ENCODER.rows(new_columns(table, ABOUT, ENCODER, keyed=False)[0])
    source = open_rows(path, ReadOptions(), KINDS)
    own = OwnRows(ABOUT, ENCODER, ReadOptions(), source.name)
    rows = [own.read(row) for row in source]
    assert np.array_equal(np.vstack([row.X for row in rows]), batch.X)
    assert [row.present[0] for row in rows] == batch.present.tolist() == [True, False, True, True]
    assert own.notes() == table.notes[-2:]
