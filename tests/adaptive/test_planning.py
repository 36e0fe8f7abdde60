"""Workloads and layouts, which are settled before any row is read."""

import jax
import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax.synth.adaptive import Marginal, memory_needed
from dpsynth_jax.synth.adaptive.layout import MAX_FEATURES, plan_layout
from dpsynth_jax.synth.adaptive.workload import NO_WORKLOAD, resolve

NAMES = ["a", "b", "c", "d"]


def domain_of(*levels):
    """A column for each entry: that many categories, or a real number for None."""
    real = {"type": "real", "lower": 0, "upper": 1}
    schema = {
        f"x{index}": real
        if size is None
        else {"type": "categorical", "categories": list(range(size))}
        for index, size in enumerate(levels)
    }
    return dp.Schema(schema).encode(pd.DataFrame(0, [0], list(schema))).domain


def test_weights_are_relative_and_single_columns_are_required():
    workload = resolve({("b", "a"): 10, ("b", "c", "d"): 5, "c": 2}, "d", NAMES)
    assert workload.required == (((2,), 0.2),)
    assert workload.triple_weights() == {(1, 2, 3): 2.5}
    weights = workload.pair_weights(4)
    assert weights[np.triu_indices(4, 1)].tolist() == [4, 1, 2.5, 2.5, 2.5, 2.5]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workload": [("a", "e")]}, "workload names 'e'"),
        ({"workload": [("a", "a")]}, "1 to 3 distinct"),
        ({"workload": [NAMES]}, "1 to 3 distinct"),
        ({"workload": [()]}, "1 to 3 distinct"),
        ({"workload": "a"}, "list of marginals"),
        ({"workload": {("a", "b"): 0}}, "positive, finite"),
        ({"workload": [Marginal(("a", "b"), np.nan)]}, "positive, finite"),
        ({"workload": [("a", "b")] * 2_001}, "at most 2,000"),
        ({"workload": [Marginal(NAMES[:3], required=True)]}, "8,000,000 cells"),
        ({"target": ["a"]}, "target names"),
    ],
)
def test_a_bad_workload_is_refused_before_anything_is_spent(options, cause):
    schema = {name: {"type": "categorical", "categories": list(range(200))} for name in NAMES}
    budget = dp.new_synth_budget(5, 1e-5)
    with pytest.raises(dp.InputError, match=cause):
        dp.dp_adaptive_synth(pd.DataFrame(0, [0], NAMES), schema=schema, budget=budget, **options)
    assert budget.epsilon_spent == 0


def test_rare_categories_are_pooled_unless_their_column_is_required():
    domain = domain_of(900, 300, None)
    assert plan_layout(domain.shapes, NO_WORKLOAD).widths == (512, 300, 32)
    assert plan_layout(domain.shapes, resolve(["x0"], None, domain.names)).widths[0] == 900


def test_wide_tables_get_fewer_bins_and_wider_ones_are_refused():
    widest = domain_of(*[None] * 256)
    assert plan_layout(widest.shapes, NO_WORKLOAD).n_features <= MAX_FEATURES
    assert memory_needed(domain_of(*[None] * 10)) < memory_needed(widest) < 4e9
    with pytest.raises(dp.InputError, match="at most 256 columns"):
        memory_needed(domain_of(*[2] * 257))


def test_the_memory_estimate_bounds_what_the_compiler_allocates(release):
    program = release.fit.lower(jax.random.key(0), release.table, np.float64(1)).compile()
    use = program.memory_analysis()
    assert use.temp_size_in_bytes + use.output_size_in_bytes < memory_needed(release.table.domain)
