import jax
import numpy as np
import pandas as pd
import pytest

from dpsynth_jax import Schema
from dpsynth_jax.synth import adaptive

ROWS, TOWNS = 20_000, 45
SCHEMA = Schema(
    {
        "size": {"type": "integer", "lower": 0, "upper": 1_000, "nullable": True},
        "weight": {"type": "integer", "lower": 0, "upper": 1_000},
        "town": {"type": "categorical", "categories": list(range(TOWNS))},
        "kind": {"type": "categorical", "categories": list(range(12))},
        "a": {"type": "boolean", "nullable": False},
        "b": {"type": "boolean", "nullable": False},
        "a_xor_b": {"type": "boolean", "nullable": False},
    }
)


def make_frame(seed, n_rows=ROWS):
    """Tied measurements, a long tail, kinds that act by parity, and a purely 3-way dependence."""
    rng = np.random.default_rng(seed)
    kind, (a, b) = rng.integers(12, size=n_rows), rng.random((2, n_rows)) < 0.5
    size = rng.uniform(100, 500, n_rows) + 400 * (kind % 2)
    columns = {
        "size": np.where(rng.random(n_rows) < 0.1, np.nan, size.round()),
        "weight": (size + rng.normal(0, 5, n_rows)).round(),
        "town": (TOWNS * rng.random(n_rows) ** 2).astype(int),
    }
    return pd.DataFrame(columns | {"kind": kind, "a": a, "b": b, "a_xor_b": a ^ b})


class Release:
    """One compiled fit that all the tests share, and the table that it was given."""

    schema, make_frame = SCHEMA, staticmethod(make_frame)

    def __init__(self):
        self.frame, self.traces = make_frame(0), 0
        self.table = SCHEMA.encode(self.frame)
        self.fit = jax.jit(self._fit)
        self.model = self.fit(jax.random.key(0), self.table, np.float64(2))

    def _fit(self, key, table, epsilon):
        self.traces += 1
        workload = [adaptive.Marginal(("town", "a"), required=True), ("a", "b", "a_xor_b")]
        return adaptive.fit(key, table, epsilon, neighbours="add_remove", workload=workload)


@pytest.fixture(autouse=True)
def _in_64_bits(x64):
    return x64


@pytest.fixture(scope="package")
def release():
    with jax.enable_x64():
        return Release()
