import jax
import numpy as np
import pytest

from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import chunk_rows, histogram, sum_rows
from dpsynth_jax.table.lookup import Lookup
from dpsynth_jax.table.rows import padded_size

pytestmark = pytest.mark.usefixtures("x64")


def test_every_valid_row_counts_once_when_chunks_do_not_divide_the_table():
    rng, wide = np.random.default_rng(0), 2**30
    n_rows = 3 * chunk_rows(wide) + 17
    values, valid = rng.integers(5, size=(2, n_rows)), rng.random(n_rows) < 0.8

    def count(table):
        return sum_rows(lambda chunk: histogram(chunk.values, chunk.valid, 5), table, wide)

    counts = jax.jit(count)(Table(values, valid, None))
    np.testing.assert_array_equal(counts, [np.bincount(row[valid]) for row in values])
    assert counts.dtype == np.int64


@pytest.mark.parametrize("n_valid", [0, 1, 256, 257, 785])
def test_skipping_the_padding_loses_no_row(n_valid):
    table = Table(np.ones((1, 785)), np.arange(785) == n_valid - 1, None)
    assert sum_rows(lambda chunk: chunk.valid.sum(), table, 2**30) == (n_valid > 0)


def test_lookup_agrees_with_binary_search_on_clustered_and_repeated_starts():
    rng = np.random.default_rng(0)
    even = rng.integers(-(2**60), 2**60, 300)
    clustered = np.concatenate([rng.integers(100, size=297), [2**40] * 3])
    starts = np.sort([even, clustered, rng.integers(9, size=300)], axis=1)
    near = starts[:, rng.integers(300, size=2000)] + rng.integers(-1, 2, (3, 2000))
    values = near.clip(starts[:, :1], starts[:, -1:] - 1)
    found = jax.jit(lambda starts, values: Lookup.build(starts)(values))(starts, values)
    expected = [
        np.searchsorted(s, v, side="right") - 1 for s, v in zip(starts, values, strict=True)
    ]
    np.testing.assert_array_equal(found, expected)


def test_buckets_fit_and_waste_at_most_a_third_of_large_tables():
    for n_rows in (0, 1, 1024, 1025, 65_537, 10**6, 330 * 10**6):
        assert n_rows <= padded_size(n_rows) <= max(65_536, 1.5 * n_rows)
