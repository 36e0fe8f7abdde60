import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files import TEXT, ReadOptions, open_source, read_table

pytestmark = pytest.mark.filterwarnings("error")

PEOPLE = pd.DataFrame({"age": [0, None, 41], "pay": [0.1, 2.0, -3.5], "town": ["007", "", "NA"]})
EXPECTED = pd.DataFrame(
    {"age": ["0", None, "41"], "pay": ["0.1", "2", "-3.5"], "town": ["007", None, "NA"]}, dtype=TEXT
)
WRITERS = {
    ".xlsx": lambda frame, path: frame.to_excel(path, index=False),
    ".dta": lambda frame, path: frame.astype({"pay": "f4"}).to_stata(path, write_index=False),
    ".xpt": lambda frame, path: pyreadstat.write_xport(frame, path, file_format_version=5),
}


def write_book(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("n_rows", [0, 3])
def test_office_files_read_as_their_csv_would(tmp_path, suffix, n_rows):
    WRITERS[suffix](PEOPLE[:n_rows], path := tmp_path / f"in{suffix}")
    source = open_source(path)
    assert source.is_untyped
    pd.testing.assert_frame_equal(source.read(), EXPECTED[:n_rows])
    assert list(read_table(path, ReadOptions(declared=["AGE", "Pay"]))) == ["AGE", "Pay", "town"]


@pytest.mark.parametrize("suffix", [*WRITERS, ".sas7bdat"])
def test_a_file_that_is_cut_short_is_refused_by_name(tmp_path, suffix):
    path = tmp_path / f"in{suffix}"
    WRITERS.get(suffix, WRITERS[".dta"])(pd.concat([PEOPLE] * 100), path)
    path.write_bytes(path.read_bytes()[:-190])
    with pytest.raises(InputError, match=f"in{suffix}: .*cut short"):
        read_table(path)


@pytest.mark.parametrize("version", [114, 118])
def test_stata_labels_and_dates(tmp_path, version):
    frame = pd.DataFrame({"sex": np.int8([1, 2, 8, 9]), "born": pd.Timestamp("1950-01-31")})
    frame.to_stata(
        path := tmp_path / "in.dta",
        write_index=False,
        version=version,
        convert_dates={"born": "td"},
        value_labels={"sex": {1: "female", 8: "unknown", 9: "unknown"}},
    )
    assert open_source(path).n_rows == 4
    assert read_table(path).to_dict("list") == {
        "sex": ["female", "2", "unknown", "unknown"],
        "born": ["1950-01-31"] * 4,
    }


def test_a_sheet_has_titles_and_empty_rows_and_each_cell_its_own_type(tmp_path):
    day, time = datetime.date(2024, 1, 31), datetime.datetime(2024, 1, 31, 7, 5)
    rows = [["Payroll"], [], ["x", 2024], ["units"], [1, day], [], [True, time], [1.0, "#N/A"]]
    path = write_book(tmp_path / "in.xlsx", notes=[["Read me"]], data=rows)
    assert read_table(path, ReadOptions(first_row=5)).fillna("").to_dict("list") == {
        "x": ["1", "True", "1"],
        "2024": ["2024-01-31", "2024-01-31 07:05:00", ""],
    }


def test_several_tables_in_a_workbook_need_a_choice(tmp_path):
    path = write_book(tmp_path / "in.xlsx", old=[["a", "b"], [1, 2]], new=[["c", "d"], [3, 4]])
    for options in (ReadOptions(), ReadOptions(sheet="absent")):
        with pytest.raises(InputError, match="'old', 'new'; choose one with --sheet"):
            open_source(path, options)
    for options in (ReadOptions(sheet="new"), ReadOptions(declared=["c", "d"])):
        assert list(read_table(path, options)) == ["c", "d"]
