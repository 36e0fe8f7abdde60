"""One table and one schema, so that each mode compiles once."""

import functools

import numpy as np
import pandas as pd
import pytest

from dpsynth_jax import Schema, dp_pate_synth

N_ROWS = 16_000


@pytest.fixture(scope="session")
def schema():
    return Schema(
        {
            "job": {"type": "categorical", "categories": ["farm", "mine", "none", "shop"]},
            "pay": {"type": "integer", "lower": 0, "upper": 1_000, "nullable": True},
            "city": {"type": "boolean", "nullable": False},
            "owns": {"type": "boolean", "nullable": False},
        }
    )


@pytest.fixture(scope="session")
def people():
    """Pay is missing without a job, and the city reverses what a job says about owning a home."""
    rng = np.random.default_rng(0)
    job = rng.choice(4, N_ROWS, p=[0.4, 0.1, 0.2, 0.3])
    pay = np.rint(np.array([200, 700, np.nan, 400])[job] + 40 * rng.normal(size=N_ROWS))
    city = rng.random(N_ROWS) < 0.3
    owns = rng.random(N_ROWS) < np.where((job == 0) ^ city, 0.9, 0.1)
    labels = pd.Categorical.from_codes(job, ["farm", "mine", "none", "shop"])
    return pd.DataFrame({"job": labels, "pay": pd.array(pay, "Int32"), "city": city, "owns": owns})


@pytest.fixture(scope="session")
def synthesize(people, schema):
    return functools.partial(dp_pate_synth, people, schema=schema, key=0)


@pytest.fixture(scope="session")
def student(synthesize):
    return synthesize()


@pytest.fixture(scope="session")
def joint_error(people):
    """The total variation from the real rows, over all four columns together."""

    def shares(frame):
        return frame.assign(pay=frame["pay"].fillna(-1) // 100).value_counts(normalize=True)

    return lambda rows: shares(rows).sub(shares(people), fill_value=0).abs().sum() / 2


@pytest.fixture(scope="session")
def independent_error(people, joint_error):
    """Of independent columns with exact marginals."""
    rng = np.random.default_rng(1)
    return joint_error(people.apply(lambda column: column.array[rng.permutation(N_ROWS)]))
