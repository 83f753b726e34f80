"""Files as people save them give the clean file's result, or a message that names the cause and the fix."""

import datetime
import gzip
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from colonnade.errors import InputError
from colonnade.experiments.tables.table import Table, open_table, read_table
from colonnade.settings.declared import ReadOptions

HEADER = "id,size,count,city,day\n"
BODY = (
    "007,1234.5,10,Köln,2024-01-13\n7,-2.25,,Paris,2024-02-01\nNA,30.5,4,Köln,2024-03-02\nb,8,7,,2024-12-31\n"
)
CLEAN = HEADER + BODY
KINDS = {"size": "number", "count": "number", "city": "text", "day": "date"}
DAYS = [19735.0, 19754.0, 19784.0, 20088.0]


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(path, ReadOptions(**options))
        assert open_table(path, ReadOptions(**options)).columns == table.columns
        return table

    return read


@pytest.fixture
def column(read):
    """A table whose column x holds the given cells."""
    return lambda *cells, **options: read("k,x\n" + "".join(f'k,"{cell}"\n' for cell in cells), **options)


def values(table, kind=None):
    return table.features(["x"], kind and {"x": kind})[0]["x"].tolist()


def assert_clean(table):
    frame, kinds = table.features(list(KINDS))
    assert table.identifiers("id").tolist() == ["007", "7", "NA", "b"]
    assert kinds == KINDS
    expected = {
        "size": [1234.5, -2.25, 30.5, 8],
        "count": [10, np.nan, 4, 7],
        "city": pd.Series(["köln", "paris", "köln", None], dtype=object),
        "day": DAYS,
    }
    pd.testing.assert_frame_equal(frame, pd.DataFrame(expected), check_exact=True)


SAME = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in ";\t|"},
    "padded": CLEAN.replace(",", " ,\u00a0"),
    "quoted": "".join('"' + line.replace(",", '" , "') + '"\n' for line in CLEAN.splitlines()),
    "case": HEADER.upper() + BODY.replace("Paris", "PARIS"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": HEADER + BODY.replace("\n", ",\n"),
    **{word: CLEAN.replace(",,", f",{word},") for word in ("?", "NA", "n/a", "NaN", "null", "#N/A")},
}
ANNOUNCED = {
    "skipped the text above": "Sales, by city\nExported,2024-01-01\n\n" + CLEAN,
    "'sep='": "sep=;\n" + CLEAN.replace(",", ";"),
    "line 6, a totals row": CLEAN + "Total,1270.75,21,,\n",
    "totals row": CLEAN + ",1270.75,21,,\n",
    "line 2, a totals row": HEADER + "x,1270.75,21,Total,\n" + BODY,
    "line 7, a totals row": CLEAN + "Sum,1270.75,21,,\nMean,317.69,7,,\n",
    "repeat(s) of the header, from line 3": CLEAN.replace("\n7,", "\n\ufeff" + HEADER + "7,"),
    "'1234,5', read as 1234.5": CLEAN.replace(",", ";").replace(".", ","),
    "'$1,234.5', read as 1234.5": CLEAN.replace("1234.5", '"$1,234.5"'),
    "'1 234.5'": CLEAN.replace("1234.5", "1 234.5"),
    "'(2.25)'": CLEAN.replace("-2.25", "(2.25)"),
    "infinite value(s), the first on line 3": CLEAN.replace("25,,", "25,-inf,"),
    "such as '-', read as missing": CLEAN.replace("25,,", "25,-,"),
    "row index": "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
}
MENDED = [
    (CLEAN.encode("cp1252"), "--encoding cp1252", {"encoding": "cp1252"}),
    (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
    (HEADER + "u,kg,n,,\n" + BODY, "'size', line 2: 'kg'.*--skip-lines 2", {"skip_lines": (2,)}),
    (CLEAN + "Total,99,1,,\n", "line 6: 'Total'.*--skip-footer 1", {"skip_footer": 1}),
    (CLEAN + "\nSource: us\n\n", "line 7.*--skip-footer 1", {"skip_footer": 1}),
    ("a,b,c,d,e\n" + CLEAN, "--skip-rows 1", {"skip_rows": 1}),
    (CLEAN.replace("25,,", "25,lost,"), "'count', line 3: 'lost'.*--missing lost", {"missing": ("lost",)}),
    (CLEAN.replace(",", "~"), "--separator", {"separator": "~"}),
    (CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"), "--thousands .", {"thousands": "."}),
]


@pytest.mark.parametrize("name", SAME)
def test_harmless_differences_give_the_clean_result(read, name):
    table = read(SAME[name])
    assert_clean(table)
    assert len(table.notes) == 1  # the dates


@pytest.mark.parametrize("note", ANNOUNCED)
def test_what_is_mended_is_announced(read, note):
    table = read(ANNOUNCED[note])
    assert_clean(table)
    assert any(note in line and table.name in line for line in table.notes)


@pytest.mark.parametrize(("content", "message", "options"), MENDED, ids=[case[1] for case in MENDED])
def test_the_option_named_in_a_refusal_mends_it(read, content, message, options):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        assert_clean(read(content))
    assert_clean(read(content, **options))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (None, "absent.csv", "no such file"),
        (None, ".", "is a folder"),
        ("", "t.csv", "is empty"),
        ("\n,,\n", "t.csv", "is empty"),
        (HEADER, "t.csv", "no rows"),
        (BODY, "t.csv", "no header"),
        ("1,2,3\n4,5,6\n", "t.csv", "no header"),
        (bytes(range(256)), "t.csv", "--encoding"),
        (b"a,b\n1,\0\n", "t.csv", "line 2: a NUL"),
        (CLEAN, "t.csv.gz", "gzip"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "t.csv.gz", "gzip"),
        (CLEAN, "t.xlsx", "xlsx"),
        (CLEAN, "t.parquet", "Parquet"),
        (CLEAN, "t.xls", "Save the table as"),
        ("a, a\n1,2\n", "t.csv", "both named 'a'"),
        ("a,,c\n1,2,3\n", "t.csv", "column 2, which has no name"),
        ('a,b\n1,"x\ny"\n\n2\n3,z\n', "t.csv", "line 5: '2' has 1 cell"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "t.csv", "line 3.*needs quotes"),
        ("a,b,c\n1,x,\n2,x,y,\n3,x,5\n", "t.csv", "line 3.*needs quotes"),
        ('a,b\n1,"x\n2,y\n3,z\n', "t.csv", "line 2.*a quote that is not closed"),
        ("a,b\nx,1\nSubtotal,1\ny,2\nz,9\n", "t.csv", "line 3: 'Subtotal'"),
    ],
)
def test_unreadable_files(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "ab"},
        {"decimal": ";"},
        {"thousands": ",", "decimal": ","},
        {"encoding": "nonsense"},
        {"skip_rows": -1},
        {"skip_lines": (0,)},
        {"date_format": "dd/mm"},
        {"date_format": "%Q"},
        {"date_format": "%d%d"},
    ],
    ids=str,
)
def test_bad_options_are_named(read, options):
    with pytest.raises(InputError, match=f"read.{next(iter(options))}"):
        assert_clean(read(CLEAN, **options))


def test_other_formats(read, tmp_path):
    assert_clean(read(gzip.compress(CLEAN.encode()), "t.CSV.GZ"))
    frame = pd.read_csv(tmp_path / "t.CSV.GZ", compression="gzip", keep_default_na=False, na_values=[""])
    frame["day"] = pd.to_datetime(frame["day"])
    frame.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1, index=False)
    frame.set_axis([9, 4, 5, 1]).astype({"city": "category"}).to_parquet(tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        assert_clean(read(None, name))
        assert_clean(read(None, name, decimal=",", date_format="%d/%m/%Y"))
    assert_clean(Table.from_frame(frame, "frame"))


def test_sheets_and_formulas(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for title, last in (("2023", "=1+1"), ("2024", 5)):
        sheet = book.create_sheet(title)
        for row in (["id", "x"], [7.0, 1.5], [8, last]):
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    table = read(None, "t.xlsx")
    assert table.identifiers("id").tolist() == ["7", "8"]
    assert "no saved result" in table.notes[0] and "read the sheet '2023'" in table.notes[1]
    assert values(read(None, "t.xlsx", sheet="2024")) == [1.5, 5]
    with pytest.raises(InputError, match="no sheet 'x'"):
        read(None, "t.xlsx", sheet="x")


def test_typed_columns():
    big = pd.array([2**60 + 1, 2**60 + 2], "Int64")
    frame = pd.DataFrame({"a": [7.0, 1e15], "b": big, "c": [True, False], "d": [1, "x"], "e": [[1], [2]]})
    table = Table.from_frame(frame, "frame")
    assert table.identifiers("a").tolist() == ["7", "1000000000000000"]
    assert table.identifiers("b").tolist() == [str(2**60 + 1), str(2**60 + 2)]
    assert table.labels("c").tolist() == ["True", "False"]
    assert table.spelled("d").tolist() == ["1", "x"]
    with pytest.raises(InputError, match="neither numbers"):
        table.features(["e"])


def test_numbers_are_exact(column):
    rng = np.random.default_rng(0)
    numbers = (rng.normal(size=300) * 10.0 ** rng.integers(-300, 300, 300)).tolist()
    assert values(column(*map(repr, numbers))) == numbers


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "5"], "line 2: '1,234' is ambiguous.*--decimal ,.*--thousands ,"),
        (["1.25", "2,5", "3.75"], "line 3: '2,5'.*decimal mark"),
        (["1", "2", "<3", "4"], "line 4: '<3'.*--text x"),
        (["no"] * 9 + ["1.5", "2.5", "3.5"], "line 2: 'no'"),
        (["1 kg", "2 kg", "3 kg", "4 kg"], "'1 kg'.*unit"),
        (["5%", "0.05"], "line 3.*one unit"),
        (["$5", "€5"], "line 3.*one unit"),
        (["01/02/2024", "03/04/2024"], "ambiguous.*--date-format %d/%m/%Y.*%m/%d/%Y"),
        (["13/02/2024", "02/13/2024"], "not a date"),
        (["13/02/24"], "two digits"),
        (["2024-01-01", "2024-13-01", "2024-01-02"], "line 3.*not a date"),
        (["2024-01-01", "today", "2024-01-02"], "line 3.*not a date"),
    ],
)
def test_doubtful_columns_are_refused_unless_called_text(column, cells, message):
    with pytest.raises(InputError, match=f"t.csv, column 'x'.*{message}"):
        values(column(*cells))
    assert values(column(*cells, text=("X",))) == cells


def test_a_point_is_ambiguous_only_where_commas_may_be_decimal(read):
    assert values(read("x,y\n1.234,5\n")) == values(read("x;y\n1.234;0.5\n")) == [1.234]
    for content in ("x;y\n1.234;5\n", "x\ty\n1.234\t0,5\n"):
        with pytest.raises(InputError, match="ambiguous"):
            values(read(content))
        assert values(read(content, decimal=",")) == [1234]
        assert values(read(content, decimal=".")) == [1.234]


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%Y", "%B %d, %Y", "%m/%d/%Y %I:%M %p"]
)
def test_date_spellings(column, form):
    dates = [datetime.date(1970, 1, 1) + datetime.timedelta(day) for day in DAYS]
    assert values(column(*(date.strftime(form) for date in dates))) == DAYS


def test_times_and_date_formats(column):
    assert values(column("1970-01-02T14:00:00+02:00", "1970-01-01 06:00")) == [1.5, 0.25]
    assert values(column("01/02/2024", date_format="%d/%m/%Y"), "date") == [DAYS[1]]
    assert values(column("20240201", date_format="%Y%m%d")) == [DAYS[1]]
    assert values(column("202411", date_format="%Y%m%d")) == [202411]


def test_given_kinds_are_obeyed(column):
    assert values(column("007"), "text") == ["007"]
    assert values(column("?"), "text") == [None]
    for kind in ("number", "date", "ignored"):
        assert np.isnan(values(column(""), kind)).all()
    assert column("1").features(["absent"], {"absent": "ignored"})[0].shape == (1, 1)
    for kind in ("number", "date"):
        with pytest.raises(InputError, match=r"t\.csv, column 'x', line 2: 'abc'"):
            values(column("abc"), kind)


def test_id_like_and_empty_columns_are_ignored(column):
    for table in (column(*(f"user{n}" for n in range(30))), column("", "NA")):
        frame, kinds = table.features(["x"])
        assert kinds == {"x": "ignored"} and frame["x"].isna().all() and "ignored" in table.notes[0]


def test_a_long_unlabelled_total_is_found_and_lookalikes_are_kept(read):
    rows = np.random.default_rng(0).integers(1, 99, (300, 2))
    text = "x,y\n" + "".join(f"{x},{y}\n" for x, y in rows)
    assert len(read(text + "{},{}\n".format(*rows.sum(axis=0)))) == 300
    assert len(read(text + "99999,99999\n")) == 301
    assert len(read("x,y\n1,a\n2,b\n3,c\n")) == 3
    assert len(read("x,y\n1,Good\n2,Poor\n9,Average\n")) == 3
    assert len(read("x,y\n1,Shell\n2,BP\n9,Total\n", text=("y",))) == 3


def test_numbered_columns_are_a_header(read):
    assert read("0,1,2\n0.5,7,1\n").columns == ["0", "1", "2"]
    assert read("land,2019,2020\nPeru,1,2\n").columns == ["land", "2019", "2020"]


def test_find(read):
    table = read("Price,age,AGE\n1,2,3\n")
    assert (table.find(" price "), table.find("AGE")) == ("Price", "AGE")
    with pytest.raises(InputError, match="ambiguous"):
        table.find("Age")
    with pytest.raises(InputError, match=r"t\.csv has no column 'prize'. Did you mean 'Price'"):
        table.identifiers("prize")


def test_bad_ids(column):
    with pytest.raises(InputError, match=r"1 repeated ID.*'a' 2 times \(line 2, line 4\)"):
        column("a", "b", " a").identifiers("x")
    with pytest.raises(InputError, match=r"empty in 1 of 2 rows \(line 3\)"):
        column("a", "").identifiers("x")


def test_labels(column):
    table = column("01", "2", "?", "-999.0", missing=("-999",))
    np.testing.assert_array_equal(table.labels("x"), [1, 2, np.nan, np.nan])
    assert table.spelled("x").tolist()[:3] == ["01", "2", None]
    table = column("yes", "Yes", "Yes ", "None", "")
    assert table.labels("x").tolist() == ["Yes", "Yes", "Yes", "None", None]
    assert "'yes' as 'Yes'" in table.notes[0]
    with pytest.raises(InputError, match="line 3: 'inf' is infinite"):
        column("1", "inf").labels("x")


def test_raw_reads_back_with_default_options(read):
    messy = CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234").replace("25;;", "25;lost;")
    table = read(
        messy.replace("2024-02-01", "01/02/24"), decimal=",", missing=("lost",), date_format="%d/%m/%y"
    )
    table.identifiers("id")
    assert_clean(read(table.raw().to_csv(index=False)))


def test_options_do_not_import_pandas():
    code = "import sys, colonnade.settings; sys.exit('pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_row_of_dashes_is_skipped_and_announced(tmp_path):
    (tmp_path / "t.csv").write_text("id,a,b\n,-,---\nx,1,-\ny,2,3\n")
    table = read_table(tmp_path / "t.csv")
    assert list(table.identifiers("id")) == ["x", "y"]
    assert "dashes, from line 2" in table.notes[0]
