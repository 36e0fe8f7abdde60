import dataclasses
import types
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest

from dpsynth_jax import Schema
from dpsynth_jax.privacy import Cost, Neighbours
from dpsynth_jax.synth import areas, marginals
from dpsynth_jax.table import Table

N_AREAS, ROWS, EMPTY, ODD = 200, 60_000, 0, 199
SCHEMA = Schema(
    {
        "age": {"type": "integer", "lower": 0, "upper": 99},
        "pay": {"type": "real", "lower": -20, "upper": 20, "decimals": 6, "nullable": True},
        "job": {"type": "categorical", "categories": ["none", "farm", "shop", "mine", "unheld"]},
    }
)


def make_table(seed):
    """Only adults have jobs, and only those with jobs pay. Area ODD has nearly all the miners."""
    rng = np.random.default_rng(seed)
    shares = np.geomspace(1, 200, N_AREAS) * (np.arange(N_AREAS) != EMPTY)
    area = rng.choice(N_AREAS, ROWS, p=shares / shares.sum())
    trait = rng.normal(size=N_AREAS)[area]
    age = (100 * rng.random(ROWS) ** np.exp(0.25 * trait)).astype(int)
    job = np.where(rng.normal(size=ROWS) < 0.5 * trait, 1, 2)
    job = np.where((area == ODD) | (rng.random(ROWS) < 0.002), 3, job) * (age >= 30)
    pay = np.where(job > 0, age / 20 + 0.5 * trait + rng.normal(size=ROWS), np.nan).round(6)
    labels = np.array(SCHEMA["job"].categories)[job]
    table = SCHEMA.encode(pd.DataFrame({"age": age, "pay": pay, "job": labels}))
    area = np.pad(area, (0, len(table.valid) - ROWS), constant_values=ODD).astype(np.int32)
    return dataclasses.replace(table, areas=jax.device_put(area))


class Replayed(NamedTuple):
    rows: Any
    columns: Any


def replay(key, national, n):
    """A stand-in for a perfect national model: it draws the real rows, without their areas."""
    rows = jax.random.randint(key, (n,), 0, ROWS)
    return Table(national.rows[:, rows], np.ones(n, bool), national.columns.domain)


@pytest.fixture(autouse=True)
def _in_64_bits(x64):
    return x64


@pytest.fixture(scope="package")
def census():
    """One table, and one compiled `spend` and `sample_rows` that most tests share."""

    def spend(table, rho=0.05, seed=0):
        arguments = Cost(np.float64(rho)), Neighbours.REPLACE, N_AREAS, replay
        return areas.spend(jax.random.key(seed), table, national, *arguments)

    def draw(local, area_of_row):
        return np.asarray(areas.sample_rows(key, replay, national, local, area_of_row).values)

    with jax.enable_x64():
        table, key = make_table(0), jax.random.key(1)
        columns = marginals.spend(key, table, Cost(1.0), Neighbours.REPLACE).columns
        national = Replayed(rows=table.values, columns=columns)
        local = spend(table)
        area_of_row = np.sort(np.asarray(table.areas)[:ROWS])
        true = np.asarray(
            jax.jit(type(local.cells).count, static_argnums=2)(local.cells, table, N_AREAS)
        )
        return types.SimpleNamespace(
            table=table,
            national=national,
            local=local,
            true=true,
            sizes=np.bincount(area_of_row, minlength=N_AREAS),
            area_of_row=area_of_row,
            spend=spend,
            draw=draw,
            replay=replay,
        )
