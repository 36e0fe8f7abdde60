"""3,000 areas: the error in each quartile of size, beside the national and the unpooled models."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from benchmarks.area_cases import N_AREAS, AreaScorer, census_table, mixed
from dpsynth_jax.privacy import Neighbours, total_cost
from dpsynth_jax.synth import areas, copula
from dpsynth_jax.table import Table

N_ROWS, DELTA, BLOCK = 3_000_000, 1e-6, 2**17
# The share of the rows that trade areas at random, and the epsilons to try.
POPULATIONS = {"much": (0, (0.1, 1, 10)), "little": (0.8, (1, 10)), "not at all": (1, (1,))}
# An unpooled fit is slow, so only every so many areas, by size, get one.
UNPOOLED_STEP, SHORT_TABLE = 15, 2**11


def keys() -> Iterator[jax.Array]:
    return (jax.random.key(seed) for seed in range(2**31))


def in_blocks(draw: Any, area_of_row: np.ndarray) -> np.ndarray:
    blocks = np.pad(area_of_row, (0, -len(area_of_row) % BLOCK), constant_values=-1)
    return np.hstack([draw(block).values for block in blocks.reshape(-1, BLOCK)])


def unpooled(key: Any, rows: np.ndarray, table: Table, cost: Any) -> np.ndarray:
    """The area's own model, on the whole budget. Its size is private, as a row can leave it."""
    n_rows = rows.shape[1]
    padded = SHORT_TABLE if n_rows <= SHORT_TABLE else BLOCK
    values = np.pad(rows, ((0, 0), (0, padded - n_rows)))
    alone = Table(values, np.arange(padded) < n_rows, table.domain)
    model = copula.spend(next(key), alone, cost, Neighbours("replace", rows=1))
    return np.asarray(copula.sample(next(key), model, BLOCK).values)[:, :n_rows]


def run_case(table: Table, scorer: AreaScorer, epsilon: float) -> Iterator[dict]:
    key, cost = keys(), total_cost(epsilon, DELTA)
    model = areas.fit(next(key), table, epsilon, DELTA, method=copula, n_areas=N_AREAS)
    whole = copula.spend(next(key), table, cost, Neighbours.REPLACE)

    # Every contender draws the true number of rows, so that sampling error is alike.
    area_of_row = np.repeat(np.arange(N_AREAS, dtype=np.int32), scorer.sizes)
    pooled = in_blocks(
        lambda block: areas.sample_rows(
            next(key), copula.sample, model.national, model.areas, block
        ),
        area_of_row,
    )
    national = in_blocks(lambda _: copula.sample(next(key), whole, BLOCK), area_of_row)
    contenders = {
        "by area": (1, lambda area: scorer.rows_of(area, pooled)),
        "national": (1, lambda area: scorer.rows_of(area, national)),
        "unpooled": (UNPOOLED_STEP, lambda area: unpooled(key, scorer.rows_of(area), table, cost)),
    }

    by_size = np.argsort(scorer.sizes, kind="stable")
    for quartile in np.array_split(by_size[scorer.sizes[by_size] > 0], 4):
        errors = {
            name: np.mean([scorer.errors(a, draw(a)) for a in quartile[step // 2 :: step]], axis=0)
            for name, (step, draw) in contenders.items()
        }
        least, most = scorer.sizes[quartile[[0, -1]]]
        yield {"Epsilon": str(epsilon), "Rows": f"{least:,} to {most:,}"} | {
            f"tv{way + 1}, {name}": means[way] for way in (0, 1) for name, means in errors.items()
        }


def run(data: Path | None) -> pd.DataFrame:
    records = []
    with jax.enable_x64():
        census = census_table(N_ROWS)
        for differ, (share, epsilons) in POPULATIONS.items():
            table = mixed(census, share)
            scorer = AreaScorer(table)
            for epsilon in epsilons:
                records += [{"Areas differ": differ} | r for r in run_case(table, scorer, epsilon)]
    return pd.DataFrame(records)
