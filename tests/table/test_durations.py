import datetime

import numpy as np
import pandas as pd
import pytest

from dpsynth_jax import InputError, Schema
from dpsynth_jax.table import durations, text
from dpsynth_jax.table.encoding import read_frame


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("2 days 01:30:00", 178_200),
        ("1 day, 0:00:00.25", 86_400.25),
        ("-1 days +23:59:59", -1),
        ("-1:30", -5_400),
        ("49:30:01", 178_201),
        ("3 days", 259_200),
        ("12.5", 12.5),
        *((cell, np.nan) for cell in ("", "-", "1:75", "soon", None)),
    ],
)
def test_spellings(cell, seconds):
    np.testing.assert_array_equal(text.parse([cell], "duration", None), [seconds])


def test_written_and_stored_forms_agree_with_pandas_to_the_last_tick():
    ticks = np.array([0, -1, 1_500, 10**9 - 1, -86_400 * 10**9, 10**17 + 10**6, -(2**63)])
    stored = ticks.view("m8[ns]")
    seconds = stored / np.timedelta64(1, "s")
    np.testing.assert_array_equal(durations.as_timedelta64(seconds, "ns"), stored)
    np.testing.assert_array_equal(pd.to_timedelta(durations.write(seconds).to_pylist()), stored)


@pytest.mark.filterwarnings("error")
def test_a_declared_duration_is_clamped_whatever_one_cell_holds(x64):
    declared = {"type": "duration", "lower": 0, "upper": "2 days", "nullable": True}
    schema = Schema(dict.fromkeys(["typed", "objects"], declared))
    assert Schema(schema.to_dict()) == schema
    typed = np.array([90, -5, 2**63 - 1, -(2**63)]).view("m8[s]")
    objects = [
        datetime.timedelta(seconds=90),
        "-" + "9" * 400 + " days",
        1e9,
        datetime.timedelta.max,
    ]
    back = schema.decode(schema.encode(pd.DataFrame({"typed": typed, "objects": objects})))
    for name in back:
        np.testing.assert_array_equal(back[name].dt.total_seconds(), [90, 0, 172_800, np.nan])


@pytest.mark.parametrize(("kind", "dtype"), [("duration", "i8"), ("real", "m8[s]")])
def test_numbers_and_durations_are_not_taken_for_each_other(kind, dtype):
    with pytest.raises(InputError, match="cannot hold the schema's type"):
        Schema({"x": {"type": kind}}).for_table(read_frame(pd.DataFrame({"x": np.ones(1, dtype)})))
