"""What is counted, what it costs, and what pooling makes of it."""

import dataclasses
from unittest import mock

import jax
import numpy as np
import pytest

from dpsynth_jax import InputError
from dpsynth_jax.privacy import Cost, Neighbours, PrivacyReport, Spending, steps_of
from dpsynth_jax.synth import areas, marginals

EXACT = 1e9


def changed(table, row, values, area):
    return dataclasses.replace(
        table, values=table.values.at[:, row].set(values), areas=table.areas.at[row].set(area)
    )


@pytest.mark.parametrize(("area", "entries"), [(0, 2), (-1, 1), (200, 1), (2**31 - 1, 1)])
def test_a_row_that_changes_area_leaves_one_entry_and_enters_at_most_one(census, area, entries):
    other = changed(census.table, 0, np.array([np.inf, np.nan, 77]), area)
    change = census.spend(other, EXACT).counts.value - census.true
    assert abs(change).max() == 1
    by_column = census.local.cells.by_column(abs(change).sum(axis=0).astype(float))
    np.testing.assert_array_equal(by_column, entries)


def test_counts_are_of_valid_rows_and_the_noise_is_what_the_cost_buys(census):
    np.testing.assert_array_equal(census.true.sum(axis=1), 3 * census.sizes)
    noise = np.asarray(census.local.counts.value) - census.true
    # Three columns of squared sensitivity 2 at rho 0.05; 13,800 draws fix the sd to 0.6%.
    assert noise.std() == pytest.approx(np.sqrt(3 * 2 / (2 * 0.05)), rel=0.025)
    assert census.local.spending["area histograms"].cost.amount == 0.05


def test_only_the_noisy_counts_reach_the_model(census):
    """Swapping two rows' ages within an area changes the rows, but no count."""
    first, second = np.flatnonzero(census.table.areas == 150)[:2]
    ages = census.table.values[0, np.array([second, first])]
    assert ages[0] != ages[1]
    values = census.table.values.at[0, np.array([first, second])].set(ages)
    swapped = census.spend(dataclasses.replace(census.table, values=values))
    jax.tree.map(np.testing.assert_array_equal, swapped, census.local)


@pytest.mark.parametrize("rho", [0.0, -1.0, np.nan])
def test_a_bad_traced_cost_releases_nothing(census, rho):
    local = census.spend(census.table, rho)
    assert not local.counts.value.any()
    assert np.isfinite(local.shares).all()


def test_other_data_and_budgets_compile_nothing(census):
    compiled = areas.spend._cache_size()
    census.spend(changed(census.table, 1, 0.0, 3), rho=7.0, seed=5)
    assert areas.spend._cache_size() == compiled


@pytest.mark.parametrize("rho", [0.002, 0.05, 1.0])
def test_pooling_beats_both_extremes_in_every_quartile_of_size(census, rho):
    local = census.spend(census.table, rho)
    cells, true = local.cells, census.true[1:] / census.sizes[1:, None].clip(min=1)
    alone = cells.normalised(local.counts.value.clip(min=0) * (cells.national > 0) + 1e-9)
    contenders = np.broadcast_arrays(local.shares[1:], cells.national, alone[1:])
    errors = abs(np.array(contenders) - true).sum(axis=2)
    for quartile in np.array_split(errors, 4, axis=1):
        pooled, national, unpooled = quartile.mean(axis=1)
        # Where noise hides all of an area, pooling can only tie with the nation.
        assert pooled < min(1.01 * national, unpooled)


def test_noise_invents_neither_rows_nor_a_category(census):
    local = census.spend(census.table, 0.002)
    unheld = int(local.cells.bins.of_leaf[2, 5])
    assert local.counts.value[:, unheld].clip(min=0).sum() > 2_000
    assert local.sizes @ local.shares[:, unheld] < 200
    # Four standard deviations of the sum of 200 sizes.
    assert abs(local.sizes.sum() - census.sizes.sum()) < 4 * 75 * np.sqrt(200)
    jobs = np.asarray(local.counts.value)[:, local.cells.layout.owners == 2]
    clipped = jobs.sum(axis=1).clip(min=0)
    pooled, unpooled = (abs(each - census.sizes)[:100].mean() for each in (local.sizes, clipped))
    assert pooled < 0.8 * unpooled


def test_unlisted_rows_do_not_pull_the_areas_toward_them(census):
    is_child = census.table.values[0] < 30
    table = dataclasses.replace(
        census.table, areas=jax.numpy.where(is_child, -1, census.table.areas)
    )
    local = census.spend(table)
    jobless = int(local.cells.bins.of_leaf[2, 1])
    assert local.cells.national[jobless] > 0.25
    assert local.sizes @ local.shares[:, jobless] < 0.01 * local.sizes.sum()
    assert abs(areas.unlisted_share(local, 60_000) - is_child[:60_000].mean()) < 0.02
    assert areas.unlisted_share(census.local, 60_000) == 0


def test_the_nation_gets_more_when_areas_are_few_or_lost_in_the_noise():
    def share(n_rows, n_areas):
        return float(areas.national_share(n_rows, n_areas, Cost(0.02)))

    assert 0 < share(10**8, 3_000) == share(None, 3_000) < share(10**8, 5) < 1
    assert share(10**8, 3_000) < share(10**4, 3_000) == share(0, 3_000) < 1


def test_bad_input_is_refused_before_anything_is_spent(census):
    def fit(n_areas=5, **changes):
        table = dataclasses.replace(census.table, **changes)
        areas.fit(jax.random.key(0), table, method=marginals, n_areas=n_areas)

    for message, arguments in {
        "no `areas`": {"areas": None},
        "an integer for each row": {"areas": census.table.areas[:5]},
        "must hold an integer": {"areas": census.table.areas * 1.0},
        "state their cap": {"weights": census.table.areas},
        "number of areas": {"n_areas": 0},
        "from 1 to 262,144": {"n_areas": areas.MAX_AREAS + 1},
    }.items():
        with pytest.raises(InputError, match=message):
            fit(**arguments)
    areas.check_size(20, 100_000)
    with pytest.raises(InputError, match="limit of 2,097,152 histograms"):
        areas.check_size(21, 100_000)


def test_a_whole_release_spends_its_budget_and_sorts_its_rows(census):
    """The national method is a stand-in, so that the areas' program is the fixture's."""
    method = mock.Mock(sample=census.replay, **{"spend.return_value": census.national})
    model = areas.fit(jax.random.key(0), census.table, 2.0, method=method, n_areas=200)
    nation = {"nation": Spending(method.spend.call_args.args[2], 1.0, "stand-in")}
    steps = steps_of(nation | model.areas.spending)
    assert 2 - 1e-6 < PrivacyReport.from_steps(steps, 1e-6, Neighbours.REPLACE, True).epsilon <= 2

    rows = areas.sample(jax.random.key(1), model, 1_001, method=method)
    sizes = areas.allot(model.areas, 1_001)
    np.testing.assert_array_equal(rows.areas, np.repeat(np.arange(200), sizes))
    assert rows.values.shape == (3, 1_001)


def test_releases_batch_over_keys_and_epsilon(census):
    def fit(key, epsilon):
        return areas.fit(key, census.table, epsilon, method=marginals, n_areas=200).areas.sizes

    keys = jax.random.split(jax.random.key(0), 3)
    assert jax.eval_shape(jax.vmap(fit), keys, np.ones(3)).shape == (3, 200)


def test_no_weight_above_the_cap_is_counted(census, monkeypatch):
    monkeypatch.setattr(areas.model, "spend", spend := mock.Mock())
    table = dataclasses.replace(census.table, weights=census.table.areas - 5)
    capped = Neighbours("replace", weight=9)
    areas.fit(
        jax.random.key(0), table, method=(method := mock.Mock()), n_areas=2, neighbours=capped
    )
    for call in spend.call_args, method.spend.call_args:
        assert set(np.unique(call.args[1].weights)) == set(range(10))
