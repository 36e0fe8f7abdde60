import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dpsynth_jax.errors import InputError, ReleaseWarning
from dpsynth_jax.table import Column, text
from dpsynth_jax.table.discovery.kinds import Tally, count_votes
from dpsynth_jax.table.encoding import Cells
from dpsynth_jax.table.text import Look


@pytest.mark.parametrize(
    ("cell", "format", "value"),
    [
        (" 12 ", None, 12),
        ("+1.5e3", None, 1500),
        ("1e999", None, np.inf),
        ("1,234.5", None, 1234.5),
        ("$1,234", None, 1234),
        ("(3.50)", None, -3.5),
        ("\N{MINUS SIGN}2", None, -2),
        ("12%", None, 12),
        ("1.5-", None, -1.5),
        ("\uff11\uff12", None, 12),
        ("1\u202f234", None, 1234),
        ("1 234 567", None, 1234567),
        ("1.234,5 €", "decimal_comma", 1234.5),
        ("1,234", "decimal_comma", 1.234),
        ("1.234", "decimal_comma", 1234),
        ("1,5", None, np.nan),
        ("0x10", None, np.nan),
        ("", None, np.nan),
    ],
)
def test_numbers_as_people_write_them(cell, format, value):
    np.testing.assert_array_equal(text.parse([cell], "real", format), [value])


@pytest.mark.parametrize(
    ("cell", "format", "expected"),
    [
        ("2024-02-29", None, "2024-02-29"),
        ("2024/2/9 7:05", None, "2024-02-09 07:05"),
        ("2024-02-09T10:00:00+02:00", None, "2024-02-09 08:00"),
        ("2024-02-09 10:00:00.123456789Z", None, "2024-02-09 10:00:00.123456"),
        ("31 Jan 2024", None, "2024-01-31"),
        ("September 3, 2024 4:05 PM", None, "2024-09-03 16:05"),
        ("03-DEC-2024", None, "2024-12-03"),
        ("03dec2024", None, "2024-12-03"),
        ("3/Dec/2024", None, "2024-12-03"),
        ("20241203", None, "2024-12-03"),
        ("May 2024", None, None),
        ("May 12024", None, None),
        ("01.02.2024", "day_first", "2024-02-01"),
        ("1/2/2024 12:30 AM", "month_first", "2024-01-02 00:30"),
        ("1/2/2024 12:30 PM", "month_first", "2024-01-02 12:30"),
        ("1/2/2024 1:30:00 pm", "month_first", "2024-01-02 13:30"),
        ("01/02/2024", None, None),
        ("2023-02-29", None, None),
        ("now", None, None),
    ],
)
def test_dates_as_people_write_them(cell, format, expected):
    micros = np.nan if expected is None else pd.Timestamp(expected).value // 1000
    np.testing.assert_array_equal(text.parse([cell], "datetime", format), [micros])


def test_no_cell_changes_how_another_is_read():
    cells = [
        "1800-01-01",
        "2024-01-01 00:00:00.123456789",
        "2024-01-01T05:00+05:00",
        "x",
        "9999-12-31",
    ]
    alone = [text.parse([cell], "datetime", None)[0] for cell in cells]
    np.testing.assert_array_equal(text.parse(cells, "datetime", None), alone)


def test_looks():
    looks = {
        "": Look.BLANK, "n.a": Look.WORD, "007": Look.PADDED, "-7": Look.INTEGER,
        "0.5": Look.DECIMAL_POINT, "0,123": Look.DECIMAL_COMMA, "1,234": Look.EITHER_COMMA,
        "1,234,567": Look.COMMA_GROUPS, "$5": Look.INTEGER, "2024-01-02": Look.YEAR_FIRST,
        "13/01/2024": Look.DAY_FIRST, "01/13/2024": Look.MONTH_FIRST, "1/2/2024": Look.EITHER_FIRST,
        "25-00503": Look.WORD, "12.0": Look.INTEGER, "1.234": Look.EITHER_POINT,
    }  # fmt: skip
    assert dict(zip(looks, text.looks(list(looks)), strict=True)) == looks


@pytest.mark.parametrize("kind", ["real", "date", "datetime", "boolean"])
def test_written_cells_parse_back(kind):
    others = {"real": [0.1 + 0.2, 5e-9, -1e22], "boolean": []}.get(kind, [-9999])
    values = np.array([0, 1, np.nan, *others])
    np.testing.assert_array_equal(text.parse(text.write(values, kind, None), kind, None), values)


def read_by_vote(cells, declared=None):
    column = Cells(pd.Series(cells))
    tally = Tally(count_votes(column, declared))
    kind = declared or tally.kind
    return kind, column.encode(Column(kind, format=tally.format("x", Column(kind)))).tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cells", "declared", "kind", "values"),
    [
        (["1.405", "2.619.874"], None, "integer", [1405, 2619874]),
        (["1.405", "2,5"], None, "real", [1405, 2.5]),
        (["1.405", "2.5"], None, "real", [1.405, 2.5]),
        (["1,405", "2,5"], None, "real", [1.405, 2.5]),
        (["1.405", "883"], "integer", "integer", [1405, 883]),
        (np.array([1.405, 883], object), None, "real", [1.405, 883]),
        (["12.0", "7.0"], None, "integer", [12, 7]),
        (["19700103"], "date", "date", [2]),
    ],
)
def test_other_cells_settle_those_that_read_two_ways(cells, declared, kind, values):
    assert read_by_vote(cells, declared) == (kind, values)


@pytest.mark.parametrize("cells", [["1.405", "883"], ["1,405"], ["01/02/2024"]])
def test_a_column_that_reads_two_ways_is_refused_with_the_remedy(cells):
    with pytest.raises(InputError, match='"format"'):
        read_by_vote(cells)


def test_a_doubtful_reading_is_told():
    with pytest.warns(ReleaseWarning, match="decimal_comma"):
        assert read_by_vote(["1.405"]) == ("real", [1.405])
    with pytest.warns(ReleaseWarning, match="count of days"):
        assert np.isnan(read_by_vote(["45031"], "date")[1]).all()


def test_the_quick_test_for_decimals_agrees_with_the_patterns():
    wholes, fractions = (
        ("", "0", "7", "007", "-12", "1234"),
        ("", "0", "5", "00", "05", "50", "500"),
    )
    cells = pa.array([f"{w}.{f}" for w in wholes for f in (*fractions, "0000", "5e3", "1.2")])
    is_plain = text.is_plain_decimal(cells)
    assert is_plain.sum() == 20
    assert (text.looks(cells)[is_plain] == text.Look.DECIMAL_POINT).all()
