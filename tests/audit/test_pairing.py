import jax
import numpy as np
import pandas as pd
import pytest

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.pairing import pair

TYPED = pd.DataFrame(
    {
        "count": pd.array([1, None, 3], "Int64"),
        "pay": [1.5, np.nan, -2.0],
        "job": ["b", None, "a"],
        "flag": [True, False, True],
        "when": pd.to_datetime(["2024-01-31 10:00", None, "2020-02-01 00:30"]),
        "grade": pd.Categorical(["hi", "lo", "hi"], ["lo", "unused", "hi"], ordered=True),
    }
)


@pytest.mark.parametrize("text_is_original", [False, True])
def test_a_table_matches_itself_written_as_text(text_is_original):
    as_text = TYPED.astype(object).map(lambda cell: "" if pd.isna(cell) else str(cell))
    paired = pair(*((TYPED, as_text) if text_is_original else (as_text, TYPED)))
    kinds = [column.kind for column in paired.columns.values()]
    assert kinds == ["integer", "real", "categorical", "boolean", "datetime", "categorical"]
    for column in paired.columns.values():
        np.testing.assert_array_equal(column.synth, column.orig)
    assert paired.columns["grade"].labels == (("hi", "lo") if text_is_original else ("lo", "hi"))


def test_labels_match_across_spellings_and_new_ones_are_kept():
    orig = pd.DataFrame({"code": pd.Categorical([2, 1, None])})
    synth, holdout = pd.DataFrame({"code": ["1.0", " 2", "x"]}), pd.DataFrame({"code": [7.0, 1.0]})
    column = pair(synth, orig, holdout).columns["code"]
    assert column.labels == ("1", "2", "x", "7")
    assert [side.tolist() for side in column.sides] == [[0, 1, 2], [1, 0, 4], [3, 0]]


def test_a_schema_gives_the_type_but_hides_no_value():
    frame = pd.DataFrame({"code": [3, 1, 2], "age": [5, 50, 500]})
    schema = {
        "code": {"type": "categorical", "categories": [2, 1]},
        "age": {"type": "integer", "lower": 0, "upper": 99},
    }
    columns = pair(frame, frame, schema=schema).columns
    assert columns["code"].labels == ("2", "1", "3")
    assert columns["age"].orig.tolist() == [5, 50, 500]


def test_odd_columns_make_tables_with_one_domain():
    orig = pd.DataFrame(
        {
            "x": [0.0, np.inf, 2.0],
            "void": np.nan,
            "wait": pd.to_timedelta([1, 2, None], "s"),
            "mixed": [1, "a", None],
            "old": 1,
        }
    )
    paired = pair(orig.drop(columns="old").assign(x=[-np.inf, 5, 1], new=1), orig)
    assert (paired.only_synth, paired.only_orig) == (("new",), ("old",))
    with jax.enable_x64():
        synth, real = paired.tables()
        expected = [[0, 5, 2], [np.nan] * 3, [1, 2, np.nan], [0, 1, np.nan]]
        np.testing.assert_array_equal(real.values[:, :3], expected)
        assert synth.values[0, :3].tolist() == [0, 5, 1]
    assert synth.domain is real.domain


@pytest.mark.parametrize(
    ("synth", "options", "message"),
    [
        (TYPED.add_prefix("_"), {}, "share no column"),
        (TYPED.iloc[:0], {}, "synthetic table is empty"),
        (TYPED.to_numpy(), {}, "must be a DataFrame"),
        (TYPED, {"columns": ["pay", "wage"]}, "Unknown column 'wage'"),
        (TYPED[["pay"]], {"columns": "job"}, "only in the original"),
        (TYPED, {"holdout": TYPED[["pay"]]}, "holdout table lacks"),
        (TYPED.assign(pay="high"), {}, "cells such as 'high'"),
        (TYPED.assign(when=1.5), {}, "type datetime"),
    ],
)
def test_bad_input_is_named(synth, options, message):
    with pytest.raises(InputError, match=message):
        pair(synth, TYPED, **options)
