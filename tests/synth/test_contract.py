"""What every synthesizer of the array layer promises."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from dpsynth_jax import InputError, Schema, secure_key
from dpsynth_jax.privacy import Neighbours, PrivacyReport, steps_of

pytestmark = pytest.mark.usefixtures("x64")
SCHEMA = Schema(
    {
        "x": {"type": "real", "lower": -5, "upper": 5, "nullable": True},
        "label": {"type": "categorical", "categories": ["a", "b", "c"]},
        "flag": {"type": "boolean", "nullable": False},
    }
)
NUMBERS = Schema(
    dict(SCHEMA)
    | {
        "label": {"type": "integer", "lower": 0, "upper": 2},
        "flag": {"type": "integer", "lower": 0, "upper": 1},
    }
)
OPTIONS = {"delta": 1e-6, "neighbours": "add_remove"}


class Method:
    def __init__(self, name):
        self.module, self.traces = importlib.import_module(f"dpsynth_jax.synth.{name}"), 0
        self.one, self.batch = jax.jit(self.run), jax.jit(jax.vmap(self.run))
        self.takes_labels = name != "gmm"

    def table_of(self, seed, n_rows=1_000):
        z = np.random.default_rng(seed).normal(size=n_rows)
        frame = pd.DataFrame({"x": np.where(z > 1.5, np.nan, z.round(2))})
        if self.takes_labels:
            return SCHEMA.encode(frame.assign(label=np.where(z > 0, "a", "c"), flag=z > 0.5))
        return NUMBERS.encode(frame.assign(label=2 * (z <= 0), flag=1 * (z > 0.5)))

    def run(self, key, table, epsilon):
        self.traces += 1
        model = self.module.fit(key, table, epsilon=epsilon, **OPTIONS)
        return model, self.module.sample(jax.random.fold_in(key, 1), model, 500)


@pytest.fixture(scope="module", params=["marginals", "copula", "gmm", "pate"])
def method(request):
    return Method(request.param)


def test_vmap_over_keys_data_and_epsilon_equals_the_loop_and_compiles_once(method):
    keys, epsilons = jax.random.split(jax.random.key(0), 3), jnp.array([0.3, 2.0, 50.0])
    tables = [method.table_of(seed) for seed in range(3)]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *tables)
    batched = method.batch(keys, stacked, epsilons)
    traces = method.traces
    method.batch(keys[::-1], stacked, epsilons + 1)
    assert method.traces == traces
    for index in range(3):
        alone = method.one(keys[index], tables[index], np.float64(epsilons[index]))
        for together, single in zip(*map(jax.tree.leaves, (batched, alone)), strict=True):
            np.testing.assert_allclose(together[index], single, rtol=1e-6, atol=1e-9)
    assert method.traces <= traces + 1


@pytest.mark.parametrize("epsilon", [0.01, 1.0, 100.0])
def test_the_budget_is_spent_exactly_and_rows_stay_in_the_domain(method, epsilon):
    model, rows = method.one(jax.random.key(1), method.table_of(0), np.float64(epsilon))
    steps = steps_of(model.spending)
    report = PrivacyReport.from_steps(steps, 1e-6, Neighbours.ADD_REMOVE, True)
    assert epsilon * (1 - 1e-6) < report.epsilon <= epsilon
    x, label, flag = np.asarray(rows.values)
    assert not (abs(x) > 5).any()
    assert set(label) <= {0, 1, 2}
    assert set(flag) <= {0, 1}


def test_padding_has_no_effect(method):
    table = method.table_of(0)
    junk = type(table)(jnp.where(table.valid, table.values, 1.0), table.valid, table.domain)
    results = [method.one(jax.random.key(2), t, np.float64(1))[0] for t in (table, junk)]
    jax.tree.map(np.testing.assert_array_equal, *results)


@pytest.mark.parametrize("epsilon", [0.0, -1.0, np.nan, np.inf])
def test_a_bad_traced_epsilon_releases_nothing_about_the_rows(method, epsilon):
    tables = method.table_of(0), method.table_of(1, 700)
    results = [method.one(jax.random.key(3), table, np.float64(epsilon)) for table in tables]
    jax.tree.map(np.testing.assert_array_equal, *results)
    with pytest.raises(InputError, match="epsilon must be"):
        method.module.fit(secure_key(), tables[0], epsilon=epsilon)
