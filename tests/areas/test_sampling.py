"""Rows match their area's shares and keep the nation's dependence."""

import dataclasses

import jax
import numpy as np
import pytest

from dpsynth_jax import InputError
from dpsynth_jax.synth import areas

AGE, PAY, JOB = range(3)
ODD, MINE = 199, 3


@pytest.fixture(scope="module")
def rows(census):
    with jax.enable_x64():
        return census.draw(census.local, census.area_of_row)


def broken(values):
    return ((values[JOB] > 0) != (values[AGE] >= 30)) | ((values[JOB] > 0) == np.isnan(values[PAY]))


def distance(census, values, area):
    """Total variation from the area's shares, averaged over the columns."""
    cells = np.asarray(jax.jit(type(census.local.cells).of)(census.local.cells, values))
    own = cells[:, census.area_of_row == area]
    shares = np.bincount(own.ravel(), minlength=census.true.shape[1]) / own.shape[1]
    return abs(shares - census.local.shares[area]).sum() / 6


def test_rows_match_their_areas_shares_and_unlisted_ones_the_nations(census, rows):
    national = census.draw(census.local, np.full_like(census.area_of_row, -1))
    assert not broken(national).any()
    # Independent draws of these areas' 1,400 rows would stray by 0.045.
    assert np.mean([distance(census, rows, area) for area in range(190, 200)]) < 0.035
    assert np.mean([distance(census, national, area) for area in range(190, 200)]) > 0.08


def test_an_area_keeps_a_category_that_is_rare_elsewhere(census, rows):
    real = np.asarray(census.table.values)[JOB, :60_000][census.table.areas[:60_000] == ODD]
    is_miner, is_odd = rows[JOB] == MINE, census.area_of_row == ODD
    assert is_miner[is_odd].mean() == pytest.approx((real == MINE).mean(), abs=0.05)
    assert is_miner[~is_odd].mean() < 0.01


def test_choosing_keeps_structure_that_moving_alone_would_break(census, rows):
    flat = np.broadcast_to(census.local.cells.national.astype(np.float32), census.true.shape)
    untilted = dataclasses.replace(census.local, tilts=0 * census.local.tilts, chosen=flat)
    moved_only = census.draw(untilted, census.area_of_row)
    assert broken(rows).mean() < 0.75 * broken(moved_only).mean()


def test_the_correlation_is_kept_and_no_row_is_repeated(census, rows):
    def correlation(values):
        return np.corrcoef(values[:2, ~np.isnan(values[PAY])])[0, 1]

    real = np.asarray(census.table.values)[:, :60_000]
    # Differences between areas weaken the national correlation, and here they do so once more.
    assert correlation(rows) == pytest.approx(correlation(real), abs=0.06)
    shuffled = census.table.areas.at[:60_000].set(
        np.random.default_rng(0).permutation(census.area_of_row)
    )
    alike = census.spend(dataclasses.replace(census.table, areas=shuffled))
    rows_alike = census.draw(alike, census.area_of_row)
    assert correlation(rows_alike) == pytest.approx(correlation(real), abs=0.015)
    pay = rows[PAY, census.area_of_row == 198]
    pay = pay[~np.isnan(pay)]
    assert len(np.unique(pay)) > 0.97 * len(pay)


def test_rows_stay_in_the_domain(rows):
    assert set(rows[AGE]) <= set(range(100))
    assert set(rows[JOB]) <= set(range(5))
    assert not (abs(rows[PAY]) > 20).any()
    np.testing.assert_array_equal(rows[PAY], rows[PAY].round(6))


def test_lawful_rows_break_no_rule_and_stay_local(census, rows):
    key, area_of_row = jax.random.key(2), census.area_of_row
    n = areas.n_candidates(len(area_of_row))
    candidates = np.array(census.replay(key, census.national, n).values)
    lawful = areas.lawful_rows(key, candidates, census.local, area_of_row, broken)
    assert broken(rows).any()
    assert not broken(lawful).any()
    assert np.mean([distance(census, lawful, area) for area in range(190, 199)]) < 0.05
    candidates[AGE] = 0
    with pytest.raises(InputError, match="must break no rule"):
        areas.lawful_rows(key, candidates, census.local, area_of_row, broken)
    with pytest.raises(InputError, match="national candidates"):
        areas.lawful_rows(key, candidates[:, :10], census.local, area_of_row, broken)


@pytest.mark.parametrize("n", [0, 1, 7, 60_000, 330_000_001])
def test_allotted_rows_add_up_and_follow_the_sizes(census, n):
    sizes = census.local.sizes.at[5].set(0)
    counts = areas.allot(dataclasses.replace(census.local, sizes=sizes), n)
    assert counts.sum() == n
    assert counts.min() == counts[5] == 0
    assert abs(counts - n * sizes / sizes.sum()).max() <= 1
    assert areas.allot(dataclasses.replace(census.local, sizes=0 * sizes), n).sum() == n


def test_a_negative_number_of_rows_is_refused(census):
    with pytest.raises(InputError, match="number of rows"):
        areas.allot(census.local, -1)
