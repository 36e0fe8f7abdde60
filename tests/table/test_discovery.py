import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dpsynth_jax import InputError, ReleaseWarning, Schema
from dpsynth_jax.privacy import Cost, Neighbours, as_key
from dpsynth_jax.privacy.curator import Curator
from dpsynth_jax.table.discovery.labels import count_repeats
from dpsynth_jax.table.discovery.learn import learn
from dpsynth_jax.table.encoding import read_frame
from dpsynth_jax.table.records import Records

pytestmark = pytest.mark.usefixtures("x64")
N = 5_000
rng = np.random.default_rng(0)
Z = rng.normal(size=N)
DAYS = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(700, size=N), "D")


def curator(seed, cost=None, n_rows=N):
    return Curator(as_key(seed), cost or Cost(0.01), Neighbours.REPLACE, n_rows)


def learned(values, declared=None, seed=0, cost=None):
    cells = read_frame(pd.DataFrame({"x": values}))
    columns = Schema({"x": declared} if declared else {}).for_table(cells)
    return learn(Records.held(cells), columns, curator(seed, cost, len(values)), 1e-6).columns["x"]


@pytest.mark.parametrize("cost", [Cost(0.01), Cost(0.5, pure=True)], ids=["zCDP", "pure"])
@pytest.mark.parametrize(
    "values",
    [
        Z,
        1e6 + Z,
        5e-9 + 1e-9 * Z,
        -1e12 + 50 * Z,
        1e200 * Z,
        -np.exp(Z),
        (2000 + 5 * Z).astype(int),
    ],
    ids=["normal", "offset", "tiny", "negative offset", "huge", "negative", "years"],
)
def test_bounds_hold_the_rows_tightly_at_any_magnitude(values, cost):
    for seed in range(5):
        column = learned(values, seed=seed, cost=cost)
        assert np.mean((column.lower <= values) & (values <= column.upper)) > 0.985
        assert column.upper - column.lower < 12 * np.ptp(values)
        assert column.nullable is False


def test_one_extreme_row_moves_no_bound_and_one_missing_cell_does_not_show():
    pay = 50_000 * np.exp(0.3 * Z)
    pay[:2] = 400 * 50_000, np.nan
    for seed in range(20):
        column = learned(pay, seed=seed, cost=Cost(1e4 if seed == 0 else 0.01))
        assert column.upper < 2e6
        assert column.nullable is False


def test_common_missing_cells_and_a_declared_side_are_kept():
    column = learned(np.where(Z > 1, np.nan, Z), {"type": "real", "lower": -1, "nullable": None})
    assert (column.lower, column.nullable) == (-1, True)
    assert 1 <= column.upper <= 4


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([f"{z:.0f}" for z in 100 * Z], {"type": "integer"}),
        ([f"{z:.2f}" for z in Z], {"type": "real", "format": "decimal_point"}),
        ([f"{z:.2f}".replace(".", ",") for z in Z], {"type": "real", "format": "decimal_comma"}),
        ([f"{z:.2f}" if z > 0 else "NA" for z in Z], {"type": "real", "missing": "NA"}),
        ([f"{1e5 * z:.0f}" if z > 0 else "N" for z in Z], {"type": "integer", "missing": "N"}),
        (rng.choice(["N", "1", "2"], N), {"categories": ["1", "2", "N"]}),
        (rng.choice(["02134", "90210"], N), {"categories": ["02134", "90210"]}),
        (rng.choice(["TRUE", "FALSE"], N), {"type": "boolean", "format": "TRUE/FALSE"}),
        (DAYS.strftime("%Y-%m-%d"), {"type": "date"}),
        (DAYS.strftime("%d/%m/%Y"), {"type": "date", "format": "day_first"}),
        (DAYS.strftime("%m/%d/%Y 10:30"), {"type": "datetime", "format": "month_first"}),
        (pd.Series(list(DAYS.date), dtype=object), {"type": "date"}),
    ],
)
def test_kinds_and_formats_follow_the_vote_whatever_one_cell_says(values, expected):
    values = pd.Series(values, dtype=object)
    for odd in (values[0], "0.5", "word", datetime.time(1), ["unhashable"], "\ud800"):
        values.iat[0] = odd
        assert expected.items() <= learned(values, cost=Cost(0.05)).to_dict().items()


@pytest.mark.parametrize(
    "values", [[f"{z:,.0f}" for z in 5e4 + 1e4 * Z], [f"0{1 + i % 9}/02/2024" for i in range(N)]]
)
def test_cells_that_all_read_two_ways_are_refused_with_the_remedy(values):
    with pytest.raises(InputError, match=r'read two ways.*"format"'):
        learned(values)


def test_a_categoricals_own_categories_are_private_but_their_order_is_kept():
    order = ["low", "secret", "unused", "high"]
    values = pd.Categorical(["secret", *rng.choice(["high", "low"], N - 1)], order, ordered=True)
    assert learned(values).categories == ("low", "high")


@pytest.mark.parametrize("values", [[f"id{i}" for i in range(N)], np.full(N, np.nan)])
def test_a_column_with_nothing_learnable_warns(values):
    with pytest.warns(ReleaseWarning, match="Nothing about column 'x'"):
        assert learned(values).categories == ()


@pytest.mark.parametrize("cost", [Cost(1.0), Cost(4.0, pure=True)], ids=["zCDP", "pure"])
def test_a_label_at_the_edge_of_candidacy_passes_at_most_delta_of_the_time(cost):
    def passed(count):
        counts = np.full(20_000, count)
        parts = [(np.arange(len(part)), part) for part in np.split(counts, [7, 5_000])]
        passing = curator(0, cost).frequent("labels", parts, cost.amount / 2, 0.02)
        return sum(len(cells) for cells, _ in passing) / len(counts)

    assert passed(1) == 0
    assert 0 < passed(2) <= 0.02
    assert passed(6) > 0.02


def test_the_curator_cannot_overspend():
    with pytest.raises(RuntimeError, match="does not fit"):
        curator(0).histogram("too much", np.ones(3), 0.011)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("odd", [1, 2.5, "x", "1"])
def test_one_label_changes_neither_a_categoricals_storage_nor_its_labels(odd, ordered):
    values = pd.Series([1, 2] * 500 + [odd], dtype=object).infer_objects()
    values = pd.Categorical(values, values.unique(), ordered)
    assert repr(learned(values, cost=Cost(1.0)).categories) == "(1, 2)"
    assert read_frame(pd.DataFrame({"x": values}))["x"].storage.dtype == np.dtype(object)


@pytest.mark.parametrize("declared", [None, {"type": "categorical"}])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (
            pd.Series(["2021-01-05"], dtype="datetime64[ns]").dt.tz_localize("Asia/Tokyo"),
            pd.Timestamp.max.tz_localize("UTC"),
        ),
        (
            pd.Series(["2021-01-05"], dtype="datetime64[s]").dt.tz_localize("Europe/Berlin"),
            pd.Timestamp("9999-12-31 23:59:59Z"),
        ),
        (pd.Series(["2021-01-05"], dtype="datetime64[s]"), np.datetime64(2**62, "s")),
        (pd.Series([90], dtype="timedelta64[s]"), np.timedelta64(2**63 - 1, "s")),
        (pd.Series(["a"], dtype="string[python]"), "\ud800"),
        (pd.Series(["a"], dtype=object), [10**5000]),
        (pd.Series([1.5], dtype=np.float32), np.uint32(0x7F800001).view(np.float32)),
    ],
    ids=["nanoseconds", "sentinel", "far future", "ages", "surrogate", "unprintable", "signalling"],
)
@pytest.mark.filterwarnings("error")
def test_one_extreme_cell_neither_raises_nor_warns(usual, odd, declared):
    values = pd.concat([usual] * 1_000, ignore_index=True)
    clean = learned(values, declared, cost=Cost(1.0))
    values.iat[0] = odd
    assert learned(values, declared, cost=Cost(1.0)) == clean


def test_an_arrow_dictionary_may_hold_nan():
    encoded = pa.array([0.5, 1.5] * 500 + [np.nan, None]).dictionary_encode()
    values = pd.Series(encoded, dtype=pd.ArrowDtype(encoded.type))
    assert learned(values, cost=Cost(1.0)).categories == (0.5, 1.5)


def test_one_row_moves_the_counts_of_repeats_as_it_would_a_histogram():
    def repeats(labels):
        return count_repeats(Records.held(read_frame(pd.DataFrame({"x": labels}))), "x", (1, 2, 4))

    labels = [*"abbcccddddeeeee", None]
    assert repeats(labels).tolist() == [5, 4, 5, 1]
    for label in "abcdef":
        assert sorted(repeats([*labels, label]) - repeats(labels)) == [0, 0, 0, 1]
