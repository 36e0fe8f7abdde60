import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpsynth_jax.errors import InputError, ReleaseWarning
from dpsynth_jax.frames.files import TEXT, ReadOptions, csv_blocks, open_source, read_table

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "id,town,pay\n007,Köln,1.50\n8,NA,\n9,,3\n"
EXPECTED = pd.DataFrame(
    {"id": ["007", "8", "9"], "town": ["Köln", "NA", None], "pay": ["1.50", None, "3"]}, dtype=TEXT
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "in.csv"

    def read_content(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, ReadOptions(**options))

    return read_content


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "end-of-file mark": CLEAN + "\x1a",
    "separate accents": CLEAN.replace("ö", "o\u0308"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "excel hint": "sep=:\n" + CLEAN.replace(",", ":"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": '\ufeff"id","town","pay"\n"007","Köln","1.50"\n"8","NA",""\n"9"," ","3"',
    "spaced quotes": CLEAN.replace("town", ' "town"').replace("Köln", ' "Köln"'),
    "blank lines": "\n,,\n" + CLEAN.replace("\n", "\n\n  \n"),
    "empty rows": CLEAN.replace("\n", '\n,,\n"", ,\n,\n,,,,,\n'),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "title": "Payroll\nOf last year\n\n" + CLEAN,
    "quoted title": '"Payroll, with\nnotes, too"\n' + CLEAN,
    "padded title": "Payroll, 2024;;\n;;\n" + CLEAN.replace(",", ";"),
}


@pytest.mark.parametrize("declared", [(), list(EXPECTED)], ids=["no schema", "schema"])
@pytest.mark.parametrize("content", SAVED_AS.values(), ids=list(SAVED_AS))
def test_a_csv_reads_the_same_however_it_was_saved(read, content, declared):
    pd.testing.assert_frame_equal(read(content, declared=declared), EXPECTED)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("id,town,pay", "ID,Town, PAY"),
        "Payroll, 2024\n" + CLEAN,
        "Exported,today,\n" + CLEAN,
        "Payroll\n" + CLEAN.replace(",", ";"),
    ],
)
def test_a_schema_finds_and_spells_the_header(read, content):
    pd.testing.assert_frame_equal(read(content, declared=["pay", "town", "id", "more"]), EXPECTED)


def test_names_that_differ_only_in_case_stay_apart(read):
    assert list(read("a,A\n1,2\n", declared=["a"])) == ["a", "A"]
    assert list(read("AB,Ab\n1,2\n", declared=["ab"])) == ["AB", "Ab"]


def test_a_space_in_the_header_matches_an_underscore(read):
    assert list(read("Hours worked,b\n1,2\n", declared=["hours_worked"])) == ["hours_worked", "b"]


def test_options_settle_titles_and_units(read):
    content = "x,y,z\n" + CLEAN.replace("pay\n", "pay\n,,euros\n")
    pd.testing.assert_frame_equal(read(content, header_row=2, first_row=4), EXPECTED)
    assert len(read(content, header_row=2)) == len(EXPECTED) + 1
    with pytest.raises(InputError, match="below the header"):
        read(content, header_row=2, first_row=2)
    with pytest.raises(InputError, match="row 99"):
        read(content, header_row=99)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("filler", [0, 5000])
def test_other_encodings_are_named_not_guessed(read, encoding, filler):
    content = CLEAN.replace("pay\n", "pay\n" + "1,a,2\n" * filler).encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding)[filler:].reset_index(drop=True).equals(EXPECTED)


def test_only_the_header_chooses_the_delimiter(read):
    assert read("a;b\n1,2,3,4;5,6,7,8\n").iloc[0].tolist() == ["1,2,3,4", "5,6,7,8"]
    assert list(read('"pay; net; monthly","a\nb"\n1,2\n')) == ["pay; net; monthly", "a\nb"]
    assert read('a, b\n1, "x, y"\n').iloc[0].tolist() == ["1", "x, y"]


@pytest.mark.parametrize("cell", ["plain", "a;b", "a\tb|c", '"a,b"', '"a\nb,c"', "tags;x"])
def test_no_record_of_a_single_column_becomes_its_header(read, cell):
    content = f"tags\n{cell}\n\n{cell}\n"
    with pytest.warns(ReleaseWarning, match="--header-row"):
        assert read(content).to_dict("list") == {"tags": [cell.strip('"')] * 2}
    assert read(content, declared=["tags", "x"]).shape == (2, 1)


@pytest.mark.parametrize("options", [{"header_row": 1}, {"declared": ["pay"]}])
def test_a_known_single_column_may_hold_commas(read, options):
    assert read('pay\n1,5\n"2,5"\n', **options)["pay"].tolist() == ["1,5", "2,5"]


def test_no_record_that_spells_a_declared_name_becomes_the_header(read):
    assert list(read("x,y\na,secret\n", declared=["a"])) == ["x", "y"]


@pytest.mark.parametrize("columns", [["id"], list(EXPECTED)])
def test_row_labels_are_left_out_with_a_warning(read, columns):
    with pytest.warns(ReleaseWarning, match="no name"):
        pd.testing.assert_frame_equal(read(EXPECTED[columns].to_csv()), EXPECTED[columns])


def test_a_header_alone_is_an_empty_table_of_text(read):
    pd.testing.assert_frame_equal(read("id,town,pay"), EXPECTED[:0])
    pd.testing.assert_frame_equal(read("id,town,pay\n\n\n"), EXPECTED[:0])


def test_numeric_names_pass_where_they_cannot_be_a_record(read):
    assert list(read("0,1\n5,6\n")) == ["0", "1"]
    assert list(read("town,2019\na,6\n")) == ["town", "2019"]
    assert list(read("town,42\na,6\n", declared={"42"})) == ["town", "42"]
    assert list(read("town,42\na,6\n", header_row=1)) == ["town", "42"]


@pytest.mark.parametrize("huge", ["x" * 10_001, "x" * 5_000_000, '"' + 'x""\n' * 600_000 + '"'])
def test_an_oversized_cell_is_missing(read, huge):
    frame = read(f"a,b\n1,{huge}\n2,{'é' * 10_000}\n")
    assert frame["b"].isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\xa0\n,\n", "empty"),
        (b"a,b\n" + b"1,2\n" * 5000 + b"secret \xf6\n", "--encoding"),
        ("a,a\n1,2\n", "'a' is repeated"),
        ("a,b\n\n1,2\nsecret\n", "line 4 has 1 cells"),
        ("a,b\n1,2,secret\n", "line 2 has 3 cells"),
        ("a,b\n" + "1,2\n" * 600_000 + "secret", "line 600002 has 1 cells"),
        ('a,b\n1,"secret\n3,4\n', "quote on line 2"),
        ('a,b\n1,2\n3,"secret', "quote on line 3"),
        ('a,b\n1,2\n1,"secret\n3,4\n5,"six\n', "quote on line 3"),
        ("39,secret\n50,other\n", "looks like a record"),
        ("a,b;c\n1,2;3\n", "splits as well"),
        ("a,b,\n1,2,secret\n", "column 3 has cells but no name"),
        ("Payroll, 2024\na,b,c\n1,2,3\n", "--header-row"),
        ("name\nsecret, Ann\n", "--header-row 2 or --header-row 1"),
        (",".join(f"c{i}" for i in range(30_000)), "30,000 columns"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_csv_is_refused_without_quoting_its_rows(read, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(content)
    assert "in.csv" in str(refusal.value)
    assert "secret" not in str(refusal.value).partition(": ")[2]


def test_opening_parses_no_record(tmp_path):
    (path := tmp_path / "in.csv").write_text("a,b\n1,2,3\n")
    source = open_source(path)
    assert (source.is_untyped, source.n_rows, list(source.template.dtypes)) == (
        True,
        None,
        [TEXT] * 2,
    )
    with pytest.raises(InputError, match="line 2"):
        list(source.batches())


CELLS = st.text(' ,;"\n\ufeffaé', max_size=5)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=8), st.integers(1, 30), st.booleans())
def test_any_rows_come_back_wherever_the_blocks_end(read, rows, block, quotes_all):
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if quotes_all else csv.QUOTE_MINIMAL
    csv.writer(text, quoting=quoting).writerows([("a", "b"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_blocks, "BLOCK_CHARACTERS", block)
        found = read(text.getvalue()).fillna("").to_numpy().tolist()
    stripped = [[cell.strip() for cell in row] for row in rows]
    assert found == [row for row in stripped if any(row)]
