"""Each kind of column, with no schema. Every table is one column of N rows, to share programs."""

import datetime

import dateutil.tz
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dpsynth_jax as dp
from tests.ordinary.tables import N, error, gap_shares, generators, released, seeded, with_gaps

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
UNITS = st.sampled_from(["s", "ms", "us", "ns"])
ZONES = [
    *("UTC", "America/New_York", "Australia/Lord_Howe", dateutil.tz.gettz("Europe/Rome")),
    datetime.timezone(datetime.timedelta(hours=1), "CET"),
]


@pytest.fixture(scope="module")
def comes_back(tmp_path_factory):
    path = tmp_path_factory.mktemp("ordinary") / "release"

    def check(values, warning=None, within=0.04):
        """The synthetic column, once its dtype, distribution, warnings and saving are right."""
        real = pd.Series(values, name="x")
        result, messages = released(real.to_frame())
        synthetic = result.synthetic_data["x"]
        assert str(synthetic.dtype) == str(real.dtype)
        assert error(real, synthetic) <= within
        assert [message for message in messages if not (warning and warning in message)] == []
        assert result.marginals["x"]["share"].sum() == pytest.approx(1)
        result.save(path)
        pd.testing.assert_series_equal(dp.load(path).synthetic_data["x"], synthetic)
        return synthetic

    return check


def test_the_measure_of_error_rejects_a_wrong_column():
    real = pd.Series(np.arange(100.0))
    assert error(real, real[::-1]) == 0
    assert error(real, real + 10) == pytest.approx(0.1)
    assert error(real, real.mask(real < 10)) == pytest.approx(0.1)
    assert error(pd.Series(list("aabb")), pd.Series(list("abbb"))) == 0.25


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("backend", [None, "numpy_nullable", "pyarrow"])
@given(generators, st.sampled_from([(0, 1), (0, 0.3), (0.9, 1), (0.45, 0.55)]), gap_shares)
@settings(seeded, max_examples=2)
def test_integers_anywhere_in_their_range(comes_back, dtype, backend, rng, part, gaps):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    low, high = (least + (most - least) * int(100 * end) // 100 for end in part)
    values = pd.Series(rng.integers(low, high, N, dtype, endpoint=True))
    if backend:
        values = with_gaps(values.convert_dtypes(dtype_backend=backend), gaps, rng)
    comes_back(values, "past 2^53")


@seeded
@given(generators, st.integers(-(2**53) + 100, 2**53 - 100))
def test_integers_are_exact_up_to_2_to_the_53(comes_back, rng, offset):
    values = offset + rng.integers(20, size=N)
    assert comes_back(values).isin(values).mean() > 0.98


@pytest.mark.parametrize("kind", [int, str])
def test_integers_beyond_64_bits_keep_their_size_and_the_user_hears_of_the_rounding(kind):
    values = [10**20 * int(x) for x in np.random.default_rng(0).integers(10**6, size=N)]
    result, (message,) = released(pd.DataFrame({"x": pd.Series(map(kind, values), dtype=object)}))
    synthetic = result.synthetic_data["x"]
    assert set(map(type, synthetic)) == {kind}
    assert error(pd.Series(values), synthetic.map(int)) < 0.02
    assert "keep about 16 digits" in message


def test_large_codes_are_exact_once_declared_categorical():
    frame = pd.DataFrame({"x": np.uint64(2**64 - 1) - np.arange(N, dtype="u8") % 5})
    result, messages = released(frame, schema={"x": {"type": "categorical"}})
    assert (set(result.synthetic_data["x"]), messages) == (set(frame["x"]), [])


@seeded
@given(
    generators, st.sampled_from(["boolean", "bool[pyarrow]", object]), gap_shares, st.floats(0, 1)
)
def test_booleans_with_gaps(comes_back, rng, dtype, gaps, share):
    synthetic = comes_back(with_gaps(pd.Series(rng.random(N) < share, dtype=dtype), gaps, rng))
    assert pd.api.types.infer_dtype(synthetic) == "boolean"


@seeded
@given(generators, st.sampled_from(["f8", "f4", "Float64"]), st.floats(0, 6), gap_shares)
def test_prices_stay_in_whole_cents(comes_back, rng, dtype, log_price, gaps):
    prices = pd.Series(rng.lognormal(log_price, 0.7, N).round(2), dtype=dtype)
    synthetic = comes_back(with_gaps(prices, gaps, rng)).dropna()
    assert (synthetic == synthetic.astype(float).round(2).astype(dtype)).all()


def test_differences_of_prices_stay_in_whole_cents(comes_back):
    paid, owed = np.random.default_rng(0).uniform(0, 1_000, (2, N)).round(2)
    synthetic = comes_back(paid - owed)
    assert (synthetic == synthetic.round(2)).all()


def test_prices_mostly_stay_in_whole_cents_where_noise_hides_the_vote():
    frame = pd.DataFrame({"x": np.random.default_rng(0).lognormal(3, 1, N).round(2)})
    columns = [released(frame, key=k, epsilon=0.007)[0].synthetic_data["x"] for k in range(20)]
    assert np.mean([(x == x.round(2)).all() for x in columns if x.notna().any()]) > 0.5


@seeded
@given(
    generators, st.dates(datetime.date(1700, 1, 1), datetime.date(1969, 1, 1)), UNITS, gap_shares
)
def test_dates_before_1970_stay_whole_days(comes_back, rng, first, unit, gaps):
    days = np.datetime64(first) + rng.integers(rng.choice([300, 30_000]), size=N).astype("m8[D]")
    synthetic = comes_back(with_gaps(days.astype(f"M8[{unit}]"), gaps, rng)).dropna()
    assert (synthetic == synthetic.dt.normalize()).all()


@pytest.mark.parametrize("dtype", [object, "date32[pyarrow]", "date64[pyarrow]"])
def test_old_dates_without_a_time(comes_back, dtype):
    days = np.datetime64("1400-01-01") + np.random.default_rng(0).integers(9_999, size=N).astype(
        "m8[D]"
    )
    assert type(comes_back(pd.Series(days.tolist(), dtype=dtype))[0]) is datetime.date


@pytest.mark.parametrize("zone", ZONES, ids=str)
@given(generators, st.integers(1950, 2050), UNITS)
@settings(seeded, max_examples=2)
def test_times_keep_their_zone_across_its_changes_of_clock(comes_back, zone, rng, year, unit):
    times = np.datetime64(f"{year}", "s") + rng.integers(365 * 86_400, size=N).astype("m8[s]")
    comes_back(pd.Series(times).dt.as_unit(unit).dt.tz_localize("UTC").dt.tz_convert(zone))


@pytest.mark.parametrize("kind", [pd.Timestamp, str])
def test_objects_and_text_with_an_offset_still_name_an_instant(kind):
    times = pd.Series(pd.date_range("2021-03-01", periods=N, freq="s", tz="Asia/Tokyo"))
    result, _ = released(pd.DataFrame({"x": pd.Series(map(kind, times), dtype=object)}))
    for synthetic in pd.to_datetime(result.synthetic_data["x"]), result.typed_data()["x"]:
        assert error(times, synthetic.dt.tz_convert("Asia/Tokyo")) < 0.02


@seeded
@given(generators, UNITS, st.sampled_from(["D", "h", "m", "s"]), st.booleans(), gap_shares)
@example(np.random.default_rng(0), "ns", "ns", False, 0)
@example(np.random.default_rng(0), "ns", "ms", True, 0.1)
def test_durations_keep_their_step(comes_back, rng, unit, step, in_arrow, gaps):
    values = pd.Series(rng.integers(-500, 5_000, N).astype(f"m8[{step}]").astype(f"m8[{unit}]"))
    values = values.astype(pd.ArrowDtype(pa.duration(unit))) if in_arrow else values
    synthetic = comes_back(with_gaps(values, gaps, rng)).dropna().astype(f"m8[{unit}]")
    assert (synthetic == synthetic.to_numpy().astype(f"m8[{step}]")).all()


@pytest.mark.parametrize("kind", [pd.Timedelta.to_pytimedelta, str])
def test_durations_as_objects_and_as_text(kind):
    values = pd.Series(pd.to_timedelta(np.arange(N) - 4_000, "min"))
    result, _ = released(pd.DataFrame({"x": pd.Series(map(kind, values), dtype=object)}))
    assert isinstance(result.synthetic_data["x"][0], type(kind(values[0])))
    assert error(values, pd.to_timedelta(result.synthetic_data["x"])) < 0.02


@seeded
@given(generators, st.lists(st.integers(-30_000, 30_000), min_size=2, max_size=2, unique=True))
@example(np.random.default_rng(0), [19_000, 19_001])
def test_a_column_of_only_two_dates(comes_back, rng, days):
    values = np.where(rng.random(N) < rng.uniform(0.1, 0.9), *days).astype("M8[D]").astype("M8[us]")
    assert comes_back(values).isin(values).mean() > 0.99


@seeded
@given(st.floats(-1e15, 1e15).filter(lambda x: x == 0 or abs(x) > 1e-200) | st.integers(0, 10**12))
@example("same")
@example(pd.Timestamp("1960-05-05"))
@example(pd.Timedelta(0))
def test_a_constant(comes_back, value):
    assert (comes_back([value] * N) == value).mean() > 0.99


@pytest.mark.parametrize(
    "dtype",
    [
        *("f4", "Int8", "uint64[pyarrow]", "boolean", "str", object, "category", "null[pyarrow]"),
        *("M8[ns]", "datetime64[us, UTC]", "m8[s]"),
    ],
)
def test_all_missing(comes_back, dtype):
    comes_back(pd.Series([None] * N, dtype=dtype), "comes back missing", within=0.002)


@seeded
@given(generators, st.sampled_from([0.02, 0.05]), st.floats(3, 12), st.sampled_from([int, float]))
def test_nearly_all_zero_keeps_the_rest(comes_back, rng, share, log_size, dtype):
    values = ((rng.random(N) < share) * rng.lognormal(log_size, 0.7, N)).astype(dtype)
    synthetic = comes_back(values, within=share / 2)
    assert 0.5 < synthetic[synthetic > 0].median() / np.median(values[values > 0]) < 2


@pytest.mark.parametrize("signs", [[1], [-1], [1, -1]])
def test_infinite_cells_come_back_as_the_bounds_and_the_user_is_told(signs):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(N) < 0.1, np.inf * rng.choice(signs, N), rng.normal(size=N))
    result, (message,) = released(frame := pd.DataFrame({"x": values}))
    clamped = frame["x"].clip(*result.schema["x"].limits)
    assert error(clamped, result.synthetic_data["x"]) < 0.02
    assert clamped.abs().max() <= 16
    assert "infinite cells" in message


@seeded
@given(generators, st.integers(-280, 290), st.sampled_from([0, 3, -1_000]))
def test_very_large_and_very_small_units(comes_back, rng, power, centre):
    comes_back(10.0**power * rng.normal(centre, size=N))


@seeded
@given(generators, st.permutations(["low", "mid", "high", "10", "9"]) | st.permutations(range(5)))
def test_ordered_categories_keep_their_order(comes_back, rng, order):
    synthetic = comes_back(pd.Categorical.from_codes(rng.integers(5, size=N), order, ordered=True))
    assert (synthetic.cat.categories.tolist(), synthetic.cat.ordered) == (order, True)


@seeded
@given(
    st.sets(st.sampled_from(["NA", "None", "007", "7", "null", "True", "nan", "US"]), min_size=3),
    st.sampled_from(["str", object, "category", pd.ArrowDtype(pa.string())]),
)
@example({"NA", "None", "1", "2"}, "str")
@example({"NA", "None", "True", "False"}, object)
@example({"maybe", "True", "False"}, "str")
def test_labels_that_look_like_something_else(comes_back, labels, dtype):
    assert set(comes_back(pd.Series(np.resize(sorted(labels), N), dtype=dtype))) == labels


def test_none_is_a_label_beside_missing_cells(comes_back):
    comes_back(pd.Series(["None", "1", "2", None] * (N // 4)), "is missing or has labels")


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_300_levels(comes_back, dtype):
    levels = pd.Series(np.random.default_rng(0).integers(300, size=N)).map("level {}".format)
    assert comes_back(levels.astype(dtype), "too rare", within=0.16).nunique() > 280
