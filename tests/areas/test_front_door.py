"""`by=` with every synthesizer, and with people and weights."""

import functools

import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax.frames.methods import METHODS

pytestmark = pytest.mark.filterwarnings("error::dpsynth_jax.ReleaseWarning")

LISTED, SIZES, N = ["south", "empty", "north"], np.array([1_200, 0, 2_800]), 4_000
SCHEMA = {
    "age": {"type": "integer", "lower": 0, "upper": 19},
    "area": {"type": "categorical", "categories": LISTED},
    "rooms": {"type": "integer", "lower": 0, "upper": 9},
}


@pytest.fixture(autouse=True)
def _in_64_bits():
    """The front door enters 64-bit mode itself."""


@pytest.fixture(scope="module")
def table():
    """The south is older, and the old have more rooms."""
    random = np.random.default_rng(0)
    area = random.permutation(np.repeat(LISTED, SIZES))
    age = random.binomial(19, np.where(area == "south", 0.6, 0.4))
    rooms = np.minimum(random.binomial(age, 0.45), 9)
    return pd.DataFrame({"age": age, "area": area, "rooms": rooms})


def release(data, method="marginals", **options):
    options = {"schema": SCHEMA, "by": "area", "key": 0, "epsilon": 4} | options
    if method == "adaptive":
        options["rules"] = [dp.NotAbove("rooms", "age")]
    return dp.dp_synthesize(data, method, utility_eval=False, risk_audit=False, **options)


def assert_local(rows, real, tolerance=0.25):
    """The areas' mean ages are 3.8 apart."""
    ours, theirs = (each.groupby("area").mean().loc[["south", "north"]] for each in (rows, real))
    np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_the_areas_and_is_saved_and_written(table, method, tmp_path):
    result = release(table, method)
    rows = result.synthetic_data
    assert rows.dtypes.equals(table.dtypes)
    assert len(rows) == N
    assert rows["area"].map(LISTED.index).is_monotonic_increasing
    assert_local(rows, table)
    assert list(result.area_sizes.index) == LISTED
    np.testing.assert_allclose(result.area_sizes, SIZES, atol=40)
    np.testing.assert_allclose([sum(rows["area"] == a) for a in LISTED], SIZES, atol=40)
    assert 4 - 1e-5 < result.epsilon <= 4
    assert result.privacy_report.steps[-1].measured == "area histograms"

    for with_rows in True, False:
        result.save(tmp_path / "model", rows=with_rows)
        loaded = dp.load(tmp_path / "model")
        pd.testing.assert_frame_equal(loaded.synthetic_data, rows)
    pd.testing.assert_series_equal(loaded.area_sizes, result.area_sizes)
    pd.testing.assert_frame_equal(loaded.sample(N, key=1), result.sample(N, key=1))
    result.write(tmp_path / "rows.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "rows.parquet").astype(rows.dtypes), rows
    )
    assert list(result.sample(0)) == list(table)


def test_areas_run_on_across_blocks_of_output(table, monkeypatch):
    monkeypatch.setattr("dpsynth_jax.frames.result.SHORT_BLOCK", 4_096)
    monkeypatch.setattr("dpsynth_jax.frames.result.BLOCK_CELLS", 4_096)
    result = release(table, n_synth=10_000)
    rows, sizes = result.synthetic_data, result.area_sizes
    assert rows["area"].map(LISTED.index).is_monotonic_increasing
    counts = rows["area"].value_counts().reindex(LISTED, fill_value=0)
    np.testing.assert_allclose(counts, 10_000 * sizes / sizes.sum(), atol=1)
    assert_local(rows, table)


def test_a_streamed_file_gives_the_same_measurements(table, tmp_path):
    table.to_parquet(tmp_path / "in.parquet")
    streamed = release(tmp_path / "in.parquet", chunk_rows=1_024)
    held = release(table)
    np.testing.assert_array_equal(streamed.by.models.counts.value, held.by.models.counts.value)


def test_rows_in_no_listed_area_join_none_and_are_warned_of(table):
    area = table["area"].mask(table.index < 600, "elsewhere").mask(table.index < 200)
    with pytest.warns(dp.ReleaseWarning, match=r"About 1[45]\.\d% of column 'area'"):
        result = release(table.assign(area=area))
    np.testing.assert_allclose(result.area_sizes, [sum(area == a) for a in LISTED], atol=40)
    assert set(result.synthetic_data["area"]) <= set(LISTED)


def test_the_noise_covers_all_of_a_persons_weight_in_any_areas(table):
    weight = np.where(table["age"] > 9, 2, 1)
    people = table.assign(id=table.index // 2, weight=weight)
    roles = {"person": "id", "max_rows": 2, "weights": "weight", "max_weight": 2}
    result = release(people, epsilon=16, n_synth=N, **roles)
    population = table.loc[table.index.repeat(weight)]
    assert list(result.synthetic_data) == list(table)
    assert_local(result.synthetic_data, population)
    totals = [sum(population["area"] == a) for a in LISTED]
    np.testing.assert_allclose(result.area_sizes, totals, atol=60)
    assert 16 - 1e-5 < result.epsilon <= 16

    # In each of 2 columns, 2 rows of the greatest weight leave one count and enter another.
    counts, unit = result.by.models.counts, 2**-10
    epsilon = result.privacy_report.steps[-1].epsilon
    assert float(counts.noise.scale) * unit == pytest.approx(2 * 2 * 2 * 2 / epsilon)


def test_rules_hold_in_every_area_and_given_is_refused(table):
    result = release(table, "adaptive")
    assert (result.synthetic_data["rooms"] <= result.synthetic_data["age"]).all()
    with pytest.raises(dp.InputError, match="given= is not available"):
        result.sample(5, given={"age": 3})


def test_refusals_spend_nothing(table):
    budget = dp.new_synth_budget(10, 1e-3)
    refused = functools.partial(release, budget=budget)
    with pytest.raises(dp.InputError, match='use mode="student"'):
        refused(table, "pate", mode="per_record")
    with pytest.raises(dp.InputError, match="public list of areas"):
        refused(table, schema=None)
    wide = pd.DataFrame(0, [0], [*map(str, range(40)), "area"])
    many = {"area": {"type": "categorical", "categories": list(range(60_000))}}
    with pytest.raises(dp.InputError, match="fewer areas"):
        refused(wide, schema=many)
    assert budget.epsilon_spent == 0
