import datetime
import json

import jax
import numpy as np
import pandas as pd
import pytest

from dpsynth_jax import InputError, Schema

COLUMNS = {
    "count": {"type": "integer", "lower": -5, "upper": 5},
    "price": {"type": "real", "lower": 0.1, "upper": 9.9, "nullable": True},
    "colour": {"type": "categorical", "categories": ["red", "1", "01"]},
    "member": {"type": "boolean", "nullable": False},
    "born": {"type": "date", "lower": "1900-01-01", "upper": "2020-12-31"},
    "seen": {"type": "datetime", "lower": "2020-01-01", "upper": "2021-01-01T12:30:00"},
}


def test_json_round_trip_keeps_every_field(tmp_path):
    schema = Schema(COLUMNS | {"open": {"type": "real", "lower": 0, "nullable": None}})
    schema.to_json(tmp_path / "schema.json")
    assert Schema.from_json(tmp_path / "schema.json") == schema
    assert json.loads((tmp_path / "schema.json").read_text())["born"]["lower"] == "1900-01-01"


def test_bounds_and_categories_imply_not_nullable():
    schema = Schema(COLUMNS | {"bare": {"type": "real"}})
    assert [schema[name].nullable for name in ("count", "price", "colour", "bare")] == [
        *(False, True, False, None)
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"type": "float"}, "type must be one of"),
        ({"type": "real", "lower": 2, "upper": 1}, "no real lies between"),
        ({"type": "integer", "lower": 0.2, "upper": 0.8}, "no integer lies between"),
        ({"type": "real", "lower": float("nan")}, "must be a number"),
        ({"type": "real", "upper": float("inf")}, "must be a number"),
        ({"type": "real", "categories": ["a"]}, "does not apply"),
        ({"type": "real", "lowr": 0}, "unknown field 'lowr'"),
        ({"type": "real", "nullable": "no"}, "nullable must be"),
        ({"type": "real", "lower": 0.11, "upper": 0.12, "decimals": 1}, "no value with"),
        ({"type": "date", "lower": "31/01/2020"}, "must be a date"),
        ({"type": "categorical", "categories": []}, "no categories"),
        ({"type": "categorical", "categories": "abc"}, "must be a list"),
        ({"type": "categorical", "categories": [1, "1"]}, "repeated"),
        ({"type": "categorical", "categories": ["a", None]}, "a category must be"),
    ],
)
def test_a_contradictory_schema_names_the_column_and_the_cause(fields, cause):
    with pytest.raises(InputError, match=f"column 'x'.*{cause}") as error:
        Schema({"x": fields})
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("content", ["{", '{"x": {"type": "real"}, "x": {"type": "date"}}', None])
def test_an_unreadable_schema_file_is_named(tmp_path, content):
    path = tmp_path / "broken.json"
    if content:
        path.write_text(content)
    with pytest.raises(InputError, match=r"Cannot read the schema .*broken\.json"):
        Schema.from_json(path)


def test_decoding_clamps_fills_and_matches_spellings(x64):
    frame = pd.DataFrame(
        {
            "count": [3, 99, np.nan, -np.inf],
            "price": ["2.5", "oops", None, "$1,000.00"],
            "colour": pd.Series([1.0, "01", "mauve", " red"], dtype=object),
            "member": ["yes", "FALSE", "?", "1"],
            "born": [datetime.date(1999, 3, 4), "2050-01-01", [], "1950/2/3"],
            "seen": pd.to_datetime(
                ["2020-06-01 10:00:00.25", None, "1999", "2030"], format="ISO8601"
            ),
        }
    )
    schema = Schema(COLUMNS)
    back = schema.decode(schema.encode(frame))
    assert back["count"].tolist() == [3, 5, -5, -5]
    np.testing.assert_array_equal(back["price"], [2.5, np.nan, np.nan, 9.9])
    assert back["colour"].tolist() == ["1", "01", "red", "red"]
    assert back["member"].tolist() == [True, False, False, True]
    assert back["born"].astype(str).tolist() == [
        *("1999-03-04", "2020-12-31", "1900-01-01", "1950-02-03")
    ]
    assert back["seen"][0] == pd.Timestamp("2020-06-01 10:00:00.25")
    assert back["seen"][3] == pd.Timestamp("2021-01-01 12:30")


def test_from_public_reads_a_domain_that_holds_the_table(x64):
    frame = pd.DataFrame(
        {
            "n": [3, 1, 2],
            "x": [0.5, np.nan, -1.25],
            "text number": ["10", "NA", "30"],
            "label": ["b", "a", "b"],
            "size": pd.Categorical(["S", "L", "S"], ["S", "M", "L"], ordered=True),
            "flag": [True, False, True],
            "when": pd.to_datetime(["2020-01-01", "2020-03-01", "2020-02-01"]),
        }
    )
    schema = Schema.from_public(frame)
    assert schema["n"].to_dict() == {"type": "integer", "lower": 1, "upper": 3, "nullable": False}
    assert schema["size"].categories == ("S", "L")
    assert (schema["text number"].type, schema["text number"].nullable) == ("integer", True)
    back = schema.decode(schema.encode(frame))
    for name in frame.columns.drop("text number"):
        pd.testing.assert_series_equal(back[name].astype(object), frame[name].astype(object))


def test_encoding_needs_a_complete_schema_and_64_bits(x64):
    frame = pd.DataFrame({"x": [1.0]})
    with pytest.raises(InputError, match="'x' lacks bounds"):
        Schema({"x": {"type": "real"}}).encode(frame)
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        Schema.from_public(frame).encode(frame)
