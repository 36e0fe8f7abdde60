import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

import dpsynth_jax as dp
from dpsynth_jax.frames import intake, result
from dpsynth_jax.frames.methods import METHODS
from dpsynth_jax.table.driver import count_rows, map_rows, sum_rows
from dpsynth_jax.table.encoding import narrowed, read_frame
from dpsynth_jax.table.records import Records
from dpsynth_jax.table.streaming import shuffle, spill, stream


@pytest.fixture
def small_memory(monkeypatch):
    """Short batches, which spill to disk and are shuffled in several groups."""
    monkeypatch.setattr("dpsynth_jax.frames.files.part.BATCH_ROWS", 512)
    monkeypatch.setattr(spill, "MEMORY_BYTES", 1_000)
    monkeypatch.setattr(shuffle, "HELD_ROWS", 16)
    monkeypatch.setattr(intake, "MEMORY_CELLS", 1_000)
    monkeypatch.setattr(intake, "block_rows", lambda _: 1_024)


def assert_same_integers(one, other):
    pairs = zip(jax.tree.leaves(one.model), jax.tree.leaves(other.model), strict=True)
    for mine, theirs in pairs:
        if jnp.issubdtype(mine.dtype, jnp.integer):
            np.testing.assert_array_equal(mine, theirs)
    assert one.schema == other.schema


def labels(frame):
    return frame.astype({"pay": float, "grade": object, "town": object})


@pytest.mark.parametrize("method", METHODS)
def test_both_drivers_make_the_same_measurements(method, people):
    synthesize = getattr(dp, f"dp_{method}_synth")
    table = people[["pay"]] if method == "gmm" else people
    held, streamed = synthesize(table, key=0), synthesize(table, key=0, chunk_rows=1_024)
    assert_same_integers(held, streamed)
    assert streamed.epsilon == pytest.approx(held.epsilon)


@pytest.mark.parametrize("chunk_rows", [None, 2_500])
def test_files_give_the_rows_of_a_frame(people, parts, small_memory, chunk_rows):
    held = dp.dp_marginals_synth(people, key=0)
    streamed = dp.dp_marginals_synth(parts, key=0, chunk_rows=chunk_rows)
    assert_same_integers(held, streamed)
    assert streamed.schema["grade"].categories == ("low", "mid", "high")
    np.testing.assert_array_equal(held.encoded_rows, streamed.encoded_rows)
    with pytest.raises(AssertionError):
        assert_same_integers(held, dp.dp_marginals_synth(people[::-1][1:], key=0))


def test_csv_streams_with_its_votes(people, small_memory, tmp_path):
    people.to_csv(tmp_path / "in.csv", index=False)
    held = dp.dp_marginals_synth(pd.read_csv(tmp_path / "in.csv", dtype="string[pyarrow]"), key=0)
    streamed = dp.dp_marginals_synth(tmp_path / "in.csv", key=0)
    np.testing.assert_array_equal(held.encoded_rows, streamed.encoded_rows)


@pytest.mark.parametrize(
    "convert",
    [pyarrow.dataset.dataset, lambda p: pyarrow.dataset.dataset(p).to_table(), pl.read_parquet],
    ids=["dataset", "arrow", "polars"],
)
def test_other_tables_give_the_same_pay(people, parts, convert):
    expected = dp.dp_marginals_synth(people, key=0).synthetic_data["pay"]
    found = dp.dp_marginals_synth(convert(parts), key=0).synthetic_data["pay"]
    np.testing.assert_array_equal(found.astype(float), expected)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_written_blocks_are_the_synthetic_rows(people, monkeypatch, tmp_path, name):
    monkeypatch.setattr(result, "SHORT_BLOCK", 1_024)
    monkeypatch.setattr(result, "BLOCK_CELLS", 1)
    release = dp.dp_marginals_synth(people, n_synth=2_500, key=0)
    release.write(tmp_path / name)
    release.save(tmp_path / "model", rows=False)
    head = release.head(1_500)
    assert release.rows.values is None
    written = (pd.read_csv if name == "out.csv" else pd.read_parquet)(tmp_path / name)
    pd.testing.assert_frame_equal(labels(written), labels(release.synthetic_data))
    pd.testing.assert_frame_equal(head, release.synthetic_data[:1_500])
    pd.testing.assert_frame_equal(
        dp.load(tmp_path / "model").synthetic_data, release.synthetic_data
    )
    assert not release.synthetic_data[:1_024].equals(release.synthetic_data[1_024:2_048])


def streamed_table(values):
    cells = read_frame(pd.DataFrame({"x": values}))
    return Records.held(cells).table({"x": dp.Schema({"x": {"type": "real"}})["x"]}, 256)


def test_loops_branches_and_maps_run_around_the_rows(x64):
    @jax.jit
    def mechanism(table, cuts):
        halves = map_rows(lambda chunk: chunk.values / 2, table)

        def step(total, cut):
            def above():
                return sum_rows(lambda c: (c.valid & (c.values[0] > cut)).sum(), halves)

            count = jax.lax.cond(cut > 0, above, lambda: count_rows(table))
            return total + count, count

        return jax.lax.scan(step, jnp.int64(0), cuts, reverse=True)

    total, counts = stream(mechanism, (), streamed_table(np.arange(1_000.0)), np.array([0, 400.0]))
    assert (total, *counts) == (1_199, 1_000, 199)


def test_a_mechanism_cannot_read_rows_any_other_way(x64):
    with pytest.raises(TypeError, match="Only sum_rows"):
        stream(jax.jit(lambda table: table.values.max()), (), streamed_table(np.arange(9.0)))


@pytest.mark.parametrize(
    ("last", "itemsize"), [(-3, 1), (300, 2), (np.nan, 4), (2**24 + 1, 4), (0.1, 8), (1e300, 8)]
)
def test_narrowing_loses_nothing(last, itemsize):
    values = np.append(np.ones(999), last)
    assert narrowed(values).itemsize == itemsize
    np.testing.assert_array_equal(narrowed(values), values)


def test_an_oversized_cell_is_missing():
    table = pd.DataFrame({"x": ["a", "b" * 10_000, "c" * 10_001]})
    for cells in table, table.astype(object), table.astype("category"):
        codes, spellings = read_frame(cells)["x"].distinct
        assert [s and s[0] for s in spellings.take(codes).to_pylist()] == ["a", "b", None]


def test_surplus_labels_are_pooled(monkeypatch, people):
    monkeypatch.setattr("dpsynth_jax.table.discovery.labels.MAX_CATEGORIES", 3)
    with pytest.warns(dp.ReleaseWarning, match="'town'"):
        towns = dp.dp_marginals_synth(people, key=0).synthetic_data["town"]
    assert towns.nunique() == 3
    assert towns.isna().mean() == pytest.approx(0.25, abs=0.03)


def test_too_many_rows_are_refused_before_reading(monkeypatch, parts):
    monkeypatch.setattr(intake, "MAX_ROWS", 5_999)
    monkeypatch.setattr(Records, "read", lambda *_: pytest.fail("The rows were read."))
    with pytest.raises(dp.InputError, match="6,000 rows; the limit is 5,999"):
        dp.dp_marginals_synth(parts)


def test_a_corrupt_part_is_named_and_costs_nothing(people, tmp_path):
    for name in "ab":
        pa.parquet.write_table(pa.table(people), tmp_path / f"{name}.parquet")
    data = bytearray((tmp_path / "b.parquet").read_bytes())
    data[4:400] = bytes(396)
    (tmp_path / "b.parquet").write_bytes(data)
    budget = dp.new_synth_budget(2, 1e-5)
    with pytest.raises(dp.InputError, match=r"b\.parquet"):
        dp.dp_marginals_synth(tmp_path, budget=budget)
    assert budget.epsilon_spent == 0
