import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from dpsynth_jax import Schema
from dpsynth_jax.frames.utility import evaluate_marginals
from dpsynth_jax.privacy import rho_for, steps_of
from dpsynth_jax.synth import adaptive
from dpsynth_jax.synth.adaptive.layout import NONE


def residuals(release, model, measured):
    """Each raw count less the true one, recounted from the stored maps, in sds of its noise."""
    model, measured = jax.device_get((model, measured))
    values = release.table.values[:, np.asarray(release.table.valid)]
    leaves = np.asarray(jax.jit(lambda columns: columns.finder()(values))(model.columns))
    bins, tables, found = np.take_along_axis(model.bins.of_leaf, leaves, 1), measured.tables, []
    for *place, _ in np.argwhere(measured.counts.cost.amount > 0):
        axes = zip(tables.columns[*place], tables.views[*place], strict=True)
        groups = [model.bins.groups[view, bins[c]] * (c != NONE) for c, view in axes]
        shape = tables.shape[*place]
        true = np.bincount(np.ravel_multi_index(groups, shape), minlength=shape.prod())
        noisy, scale = measured.counts.value[*place], measured.counts.noise.scale[*place]
        assert not noisy[len(true) :].any()
        found.append((noisy[: len(true)] - true) / scale)
    return np.concatenate(found)


def test_stored_measurements_are_true_counts_plus_the_stated_noise(release):
    model = release.model
    z = np.concatenate([residuals(release, model, m) for m in (model.required, model.selected)])
    assert len(z) > 2_000
    assert abs(z.mean()) < 4 / np.sqrt(len(z))
    assert abs(z.std() - 1) < 4 / np.sqrt(2 * len(z))
    shifted = dataclasses.replace(model.bins, groups=jnp.roll(model.bins.groups, 1, axis=1) % 2)
    assert residuals(release, dataclasses.replace(model, bins=shifted), model.selected).std() > 2


@pytest.mark.parametrize("epsilon", [0.01, 0.3, 2.0])
def test_any_budget_is_spent_exactly_by_one_program_that_measures_what_is_required(
    release, epsilon
):
    traces = release.traces
    model = release.fit(jax.random.key(1), release.table, np.float64(epsilon))
    assert release.traces == traces
    budget = rho_for(epsilon, 1e-6)
    assert budget * (1 - 1e-9) < sum(step.rho for step in steps_of(model.spending)) <= budget
    for counts in model.required.counts, model.selected.counts:
        paid = counts.cost.amount > 0
        assert (1 / (2 * counts.noise.scale[paid] ** 2) <= counts.cost.amount[paid]).all()
    assert model.required.tables.shape.tolist() == [[45, 2, 1]]
    assert model.required.counts.cost.amount[0] > budget / 10
    assert np.isfinite(model.probabilities).all()


def test_synthetic_rows_keep_ties_missing_cells_and_three_way_dependence(release):
    rows = adaptive.sample(jax.random.key(0), release.model, len(release.frame))
    synthetic = release.schema.decode(rows)
    shuffled = synthetic.apply(lambda c: c.sample(frac=1, random_state=len(c.name)).to_numpy())
    shuffled["a"] = synthetic["a"].to_numpy()

    def faithful(frame):
        return [
            frame["size"].astype(float).corr(frame["weight"].astype(float)) > 0.97,
            (frame["a"] ^ frame["b"] == frame["a_xor_b"]).mean() > 0.95,
            evaluate_marginals(frame[["weight", "kind"]], release.frame, 2).tv2 < 0.08,
        ]

    assert all(faithful(synthetic))
    assert not any(faithful(shuffled))
    assert synthetic["size"].isna().mean() == pytest.approx(0.1, abs=0.01)


def test_coarse_views_join_only_categories_that_behave_alike(release):
    bins = release.model.bins
    groups = np.asarray(bins.groups[3, bins.of_leaf[3, 1:13]])
    assert len(set(groups)) == 4
    assert not set(groups[::2]) & set(groups[1::2])


def test_padding_rows_count_for_nothing(release):
    table = release.table
    filled = dataclasses.replace(table, values=jnp.where(table.valid, table.values, 1.0))
    model = release.fit(jax.random.key(0), filled, np.float64(2))
    jax.tree.map(np.testing.assert_array_equal, model, release.model)


@pytest.mark.parametrize("epsilon", [0.0, np.nan])
def test_without_a_valid_budget_the_rows_have_no_effect(release, epsilon):
    tables = release.table, release.schema.encode(release.make_frame(1, 18_000))
    models = [release.fit(jax.random.key(0), table, np.float64(epsilon)) for table in tables]
    jax.tree.map(np.testing.assert_array_equal, *models)


def test_a_batch_of_keys_tables_and_budgets_gives_each_its_own_release():
    schema = Schema({name: {"type": "boolean", "nullable": False} for name in "xyz"})
    x, z = np.random.default_rng(0).random((2, 8_000)) < 0.5
    tables = [schema.encode(pd.DataFrame({"x": x, "y": y, "z": z})) for y in (x, ~x)]

    def run(key, table, epsilon):
        model = adaptive.fit(key, table, epsilon, target="y")
        return model.spending, adaptive.sample(key, model, 1_000).values

    stacked, epsilons = jax.tree.map(lambda *a: jnp.stack(a), *tables), np.array([1.0, 4.0])
    spending, rows = jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0)), stacked, epsilons)
    assert (rows[:, 0] == rows[:, 1]).mean(axis=1) == pytest.approx([1, 0], abs=0.02)
    spent = sum(part.cost.amount.reshape(2, -1).sum(axis=1) for part in spending.values())
    assert spent == pytest.approx([rho_for(epsilon, 1e-6) for epsilon in epsilons])
    # A replaced row moves two cells of a table.
    tables = spending["selected marginals"]
    paid = tables.cost.amount > 0
    assert tables.scale[paid] ** -2 == pytest.approx(tables.cost.amount[paid])


def test_one_column_spends_everything_on_itself():
    schema = Schema({"x": {"type": "categorical", "categories": [0, 1, 2]}})
    table = schema.encode(pd.DataFrame({"x": np.repeat([0, 2], [3_000, 1_000])}))
    model = adaptive.fit(jax.random.key(0), table, rho=0.5)
    assert model.selected is None
    assert [step.rho for step in steps_of(model.spending)] == pytest.approx([0.5])
    assert model.columns.shares[0, 1:4] == pytest.approx([0.75, 0, 0.25], abs=0.005)
