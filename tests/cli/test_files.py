import csv
import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpsynth_jax.errors import InputError, ReleaseWarning
from dpsynth_jax.frames.csv_reader import CsvOptions
from dpsynth_jax.frames.files import TEXT, read_table, write_table
from dpsynth_jax.frames.paths import table_files

CLEAN = "id,town,pay\n007,Köln,1.50\n8,NA,\n9,,3\n"
EXPECTED = pd.DataFrame(
    {"id": ["007", "8", "9"], "town": ["Köln", "NA", None], "pay": ["1.50", None, "3"]}, dtype=TEXT
)


@pytest.fixture
def read(tmp_path):
    def read_content(content, **options):
        path = tmp_path / "in.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table([path], CsvOptions(**options))

    return read_content


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "excel hint": "sep=:\n" + CLEAN.replace(",", ":"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": '\ufeff"id","town","pay"\n"007","Köln","1.50"\n"8","NA",""\n"9"," ","3"',
    "spaced quotes": CLEAN.replace("town", ' "town"').replace("Köln", ' "Köln"'),
    "blank lines": "\n,,\n" + CLEAN.replace("\n", "\n\n  \n"),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=list(SAVED_AS))
def test_a_csv_reads_the_same_however_it_was_saved(read, content):
    pd.testing.assert_frame_equal(read(content), EXPECTED)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("filler", [0, 5000])
def test_other_encodings_are_named_not_guessed(read, encoding, filler):
    content = CLEAN.replace("pay\n", "pay\n" + "1,a,2\n" * filler).encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding)[filler:].reset_index(drop=True).equals(EXPECTED)


def test_only_the_header_chooses_the_delimiter(read):
    assert read("a;b\n1,2,3,4;5,6,7,8\n").iloc[0].tolist() == ["1,2,3,4", "5,6,7,8"]
    assert list(read('"pay; net; monthly","line\nbreak"\n1,2\n')) == [
        "pay; net; monthly",
        "line\nbreak",
    ]


def test_row_labels_are_left_out_with_a_warning(read):
    with pytest.warns(ReleaseWarning, match="no name"):
        pd.testing.assert_frame_equal(read(EXPECTED.to_csv()), EXPECTED)


def test_a_person_with_only_missing_cells_is_never_dropped_unasked(read):
    assert len(read("a,b\n1,2\n,\n3,4\n")) == len(read("a\n1\n\n3\n")) == 3
    for content in ("a,b\n1,2\n,\n", "a,b,c,d\n,,,\n1,2,3,4\n"):
        with pytest.raises(InputError, match="--empty-rows"):
            read(content)
        assert [len(read(content, empty_rows=choice)) for choice in ("keep", "drop")] == [2, 1]


def test_a_header_alone_is_an_empty_table_of_text(read):
    pd.testing.assert_frame_equal(read("id,town,pay"), EXPECTED[:0])


def test_numeric_names_pass_where_they_cannot_be_a_record(read):
    assert list(read("0,1\n5,6\n")) == ["0", "1"]
    assert list(read("town,2019\na,6\n")) == ["town", "2019"]
    assert list(read("town,42\na,6\n", declared={"42"})) == ["town", "42"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\xa0\n,\n", "empty"),
        (b"a,b\n" + b"1,2\n" * 5000 + b"secret \xf6\n", "--encoding"),
        ("a,a\n1,2\n", "'a' is repeated"),
        ("a,b\n1,2\nsecret\n", "row 3 has 1 cells"),
        ("a,b\n1,2,secret\n", "row 2 has 3 cells"),
        ('a,b\n1,"secret\n3,4\n', "quote on line 2"),
        ('a,b\n1,2\n1,"secret\n3,4\n5,"six\n', "quote on line 3"),
        ("39,secret\n50,other\n", "looks like a record"),
        ("a,b;c\n1,2;3\n", "splits as well"),
        ("Payroll\na,b\n1,2\n", "above the column names"),
        ("Payroll\na;b\n1;2\n", "above the column names"),
        ("Payroll,\na,b\n1,2\n", "above the column names"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_csv_is_refused_without_quoting_its_rows(read, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(content)
    assert "secret" not in str(refusal.value).partition(": ")[2]


def written_cells(path, frame):
    write_table(frame, path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("dtype", [TEXT, "category", object])
def test_formulas_stay_text_and_all_else_is_unchanged(tmp_path, dtype):
    formulas = ["=1+1", '=HYPERLINK("x","y")', "+A1", "-2+3", "@SUM(A1)", "\t=A1", "-cmd|'x'!A0"]
    plain = [
        "<=50K",
        "-",
        "--",
        "-3",
        "+1.5e-9",
        "-1,5",
        "-$5",
        "a=b",
        'say "hi"',
        "two\nlines",
        "é",
    ]
    frame = pd.DataFrame({"=name": pd.Series(formulas + plain, dtype=dtype), "number": -2.5})
    expected = [["'" + cell, "-2.5"] for cell in formulas] + [[cell, "-2.5"] for cell in plain]
    assert written_cells(tmp_path / "out.csv", frame) == [["'=name", "number"], *expected]


def test_csv_output_is_plain_and_loses_no_row(tmp_path):
    write_table(EXPECTED, path := tmp_path / "out.csv")
    assert path.read_bytes() == CLEAN.encode()
    long = pd.DataFrame({"x": pd.array([None, 2**62 + 1] * 40_000, "Int64")})
    assert written_cells(path, long) == [["x"], *[[""], [str(2**62 + 1)]] * 40_000]


TYPED = pa.table(
    {
        "count": pa.array([2**62 + 1, None]),
        "small": pa.array([1, None], pa.uint8()),
        "flag": [True, None],
        "real": pa.array([0.5, None], pa.float32()),
        "day": [datetime.date(2020, 1, 31), None],
        "time": pa.array([0, None], pa.timestamp("ms", "Europe/Rome")),
        "label": ["=1+1", None],
    }
)


def test_parquet_types_do_not_depend_on_the_rows_and_survive(tmp_path):
    frames = []
    for rows in (TYPED[:1], TYPED[1:], TYPED):
        pq.write_table(rows, tmp_path / "in.parquet")
        frames.append(read_table([tmp_path / "in.parquet"]))
    assert all(frame.dtypes.equals(frames[0].dtypes) for frame in frames)
    write_table(frames[-1], tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").equals(TYPED)
    assert pd.read_parquet(tmp_path / "out.parquet")["count"].dtype == "Int64"


def test_an_unnamed_pandas_index_is_no_column(tmp_path):
    pd.DataFrame({"x": [1, 2, 3]}, index=[5, 9, 2]).to_parquet(tmp_path / "in.parquet")
    assert list(read_table([tmp_path / "in.parquet"])) == ["x"]


def test_a_folder_is_its_tables_in_order(tmp_path):
    (tmp_path / "b.csv").write_text("y;x\n4;3\n")
    (tmp_path / "a.CSV").write_text("x,y\n1,2\n")
    for other in ("notes.md", "._a.csv", "_SUCCESS"):
        (tmp_path / other).write_text("not a table")
    assert read_table(table_files(tmp_path)).to_dict("list") == {"x": ["1", "3"], "y": ["2", "4"]}


def test_parts_may_hold_different_categories(tmp_path):
    for name, labels in (("a", ["one"]), ("b", list(map(str, range(300))))):
        pd.DataFrame({"x": pd.Categorical(labels)}).to_parquet(tmp_path / f"{name}.parquet")
    assert read_table(table_files(tmp_path))["x"].tolist() == ["one", *map(str, range(300))]


@pytest.mark.parametrize(
    ("name", "other", "cause"),
    [
        ("b.parquet", {"y": [1]}, "has the column 'x'"),
        ("b.parquet", {"x": [0.5]}, "int64 in .* but double"),
        ("b.parquet", {"x": [[1]]}, "lists"),
        ("b.csv", {"x": [1]}, "mixes"),
        ("sex=F/b.parquet", {"x": [1]}, "directly in"),
    ],
)
def test_a_folder_that_is_not_one_table_is_refused(tmp_path, name, other, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table(other), tmp_path / name)
    with pytest.raises(InputError, match=cause):
        read_table(table_files(tmp_path))


def test_every_kind_of_parquet_text_is_read_as_one(tmp_path):
    parts = pa.array(["a"]), pa.array(["b"], pa.string_view()), pa.nulls(1)
    for number, part in enumerate(parts):
        pq.write_table(pa.table({"x": part}), tmp_path / f"{number}.parquet")
    assert read_table(table_files(tmp_path))["x"].tolist() == ["a", "b", pd.NA]
