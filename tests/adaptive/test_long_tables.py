"""Long tables are counted in fewer passes and additions, and must give the very same sums."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from dpsynth_jax import Schema
from dpsynth_jax.privacy import Cost, Neighbours
from dpsynth_jax.synth.adaptive import layout
from dpsynth_jax.synth.adaptive.counts import count, cubes_of
from dpsynth_jax.synth.adaptive.tables import Tables
from dpsynth_jax.synth.columns import fit_columns, tally
from dpsynth_jax.synth.copula import latents, moments


def lengthened(table):
    extra = tally.LONG_ROWS - len(table.valid)
    values = jnp.pad(table.values, ((0, 0), (0, extra)), constant_values=1)
    return dataclasses.replace(table, values=values, valid=jnp.pad(table.valid, (0, extra)))


def leaves_of(release):
    values = release.table.values[:, np.asarray(release.table.valid)]
    return np.asarray(jax.jit(lambda columns: columns.finder()(values))(release.model.columns))


def test_one_pass_answers_all_levels_unless_the_values_are_too_many(monkeypatch):
    rng, passes, sum_rows = np.random.default_rng(0), [], tally.sum_rows
    pay = np.where(rng.random(9_000) < 0.1, np.nan, 100 * rng.geometric(0.02, 9_000))
    frame = pd.DataFrame({"pay": pay, "label": rng.integers(4, size=9_000), "debt": 7 - 3 * pay})

    def table_for(least):
        schema = {
            "pay": {"type": "integer", "lower": 0, "upper": 10**6, "nullable": True},
            "label": {"type": "categorical", "categories": [0, 1, 2], "nullable": True},
            "debt": {"type": "integer", "lower": least, "upper": 7},
        }
        return Schema(schema).encode(frame)

    def counted(*arguments):
        jax.debug.callback(lambda: passes.append(1))
        return sum_rows(*arguments)

    monkeypatch.setattr(tally, "sum_rows", counted)
    fit = jax.jit(lambda t: fit_columns(jax.random.key(0), t, Cost(9.0), Neighbours.ADD_REMOVE))
    for least, is_short in (-200_000, True), (-(10**12), False):
        passes.clear()
        table = table_for(least)
        expected, found = jax.device_get((fit(table), fit(lengthened(table))))
        jax.effects_barrier()
        jax.tree.map(np.testing.assert_array_equal, found, expected)
        levels = (found.spending["column histograms"].cost.amount > 0).any(axis=1).sum()
        assert len(passes) < levels - 1
        assert (len(passes) == 1) == is_short


@pytest.mark.parametrize("kind", ["long", "wide"])
def test_the_adaptive_counts_are_those_of_numpy(release, monkeypatch, kind):
    bins, required, triples = release.model.bins, (0, 1, 2), np.array([[6, 0, 3], [1, 2, 0]])
    table = lengthened(release.table) if kind == "long" else release.table
    monkeypatch.setattr(layout, "NARROW_COLUMNS", 16 if kind == "long" else 3)

    def run(table, model):
        counts = count(table, model.columns, model.bins, Tables.finest([required], bins.layout))
        return counts, cubes_of(counts, model.bins, jnp.int32(triples), jnp.int32(2))

    counts, cubes = jax.device_get(jax.jit(run)(table, release.model))
    found = np.take_along_axis(np.asarray(bins.of_leaf), leaves_of(release), 1)
    pairs = np.zeros_like(counts.pairs)
    for first, second in itertools.product(found, repeat=2):
        np.add.at(pairs, (first, second), 1)
    np.testing.assert_array_equal(counts.pairs, pairs)

    def tabulate(codes, shape, size):
        return np.bincount(np.ravel_multi_index(codes, shape), minlength=size)

    finest = (found - bins.layout.offsets[:, None])[:3], bins.layout.widths[:3]
    np.testing.assert_array_equal(counts.required[0], tabulate(*finest, counts.required.size))
    for triple, cube in zip(triples, cubes, strict=True):
        groups = np.asarray(bins.groups[1])[found[triple]]
        np.testing.assert_array_equal(cube, tabulate(groups, (16,) * 3, 16**3))


@pytest.mark.parametrize("paired", [moments.MAX_PAIRED, 0])
def test_the_copulas_sums_are_those_of_numpy_for_any_order(release, monkeypatch, paired):
    monkeypatch.setattr(moments, "MAX_PAIRED", paired)
    columns, leaves = release.model.columns, leaves_of(release)
    owners = latents.owners(columns.domain)

    @jax.jit
    def run(table, columns):
        order = latents.natural_order(columns).at[2:4, :13].set(np.arange(13, dtype="i4") * 5 % 13)
        by_leaf, sums = latents.leaf_scores(columns, order), moments.Moments(table, columns)
        return by_leaf, sums.products(by_leaf), sums.by_category(by_leaf)

    by_leaf, products, by_category = jax.device_get(run(release.table, columns))
    scores = np.take_along_axis(by_leaf, leaves[owners], 1).astype(int)
    np.testing.assert_array_equal(np.triu(products, 1), np.triu(scores @ scores.T, 1))
    for column, sums in zip((2, 3), by_category, strict=True):
        expected = (leaves[column] == np.arange(len(sums))[:, None]) @ scores.T
        np.testing.assert_array_equal(sums[:, owners != column], expected[:, owners != column])
