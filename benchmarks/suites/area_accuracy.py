"""3,000 areas: the error in each quartile of size, beside the national and the unpooled models."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from benchmarks.area_cases import N_AREAS, AreaScorer, census_table
from dpsynth_jax.privacy import Neighbours, total_cost
from dpsynth_jax.synth import areas
from dpsynth_jax.table import Table

N_ROWS, DELTA, BLOCK = 3_000_000, 1e-6, 2**17
# Method, epsilon, and the step through the areas by size: an unpooled fit of each is slow.
CASES = (("copula", 1, 1), ("copula", 0.1, 10), ("copula", 10, 10), ("adaptive", 1, 100))
CONTENDERS = ("by area", "national", "unpooled")


def keys() -> Iterator[jax.Array]:
    return (jax.random.key(seed) for seed in range(2**31))


def in_blocks(draw: Any, area_of_row: np.ndarray) -> np.ndarray:
    blocks = np.pad(area_of_row, (0, -len(area_of_row) % BLOCK), constant_values=-1)
    return np.hstack([draw(block).values for block in blocks.reshape(-1, BLOCK)])


def unpooled(key: Any, method: Any, rows: np.ndarray, table: Table, cost: Any) -> np.ndarray:
    """The area's own model, on the whole budget. Its size is private, as a row can leave it."""
    n_rows = rows.shape[1]
    padded = 2**11 if n_rows <= 2**11 and method.__name__.endswith("copula") else BLOCK
    values = np.pad(rows, ((0, 0), (0, padded - n_rows)))
    alone = Table(values, np.arange(padded) < n_rows, table.domain)
    model = method.spend(next(key), alone, cost, Neighbours("replace", rows=1))
    return np.asarray(method.sample(next(key), model, padded).values)[:, :n_rows]


def run_case(table: Table, scorer: AreaScorer, name: str, epsilon: float, step: int) -> list[dict]:
    method, key = importlib.import_module(f"dpsynth_jax.synth.{name}"), keys()
    cost = total_cost(epsilon, DELTA)
    model = areas.fit(next(key), table, epsilon, DELTA, method=method, n_areas=N_AREAS)
    whole = method.spend(next(key), table, cost, Neighbours.REPLACE)

    # Every contender draws the true number of rows, so that sampling error is alike.
    area_of_row = np.repeat(np.arange(N_AREAS, dtype=np.int32), scorer.sizes)
    pooled = in_blocks(
        lambda block: areas.sample_rows(
            next(key), method.sample, model.national, model.areas, block
        ),
        area_of_row,
    )
    national = in_blocks(lambda _: method.sample(next(key), whole, BLOCK), area_of_row)

    by_size = np.argsort(scorer.sizes, kind="stable")
    records = []
    for quartile in np.array_split(by_size[scorer.sizes[by_size] > 0], 4):
        errors = []
        for area in quartile[step // 2 :: step]:
            alone = unpooled(key, method, scorer.rows_of(area), table, cost)
            rows = [scorer.rows_of(area, values) for values in (pooled, national)]
            errors.append(scorer.errors(area, [*rows, alone]))
        least, most = scorer.sizes[quartile[[0, -1]]]
        record = {"Method": name, "Epsilon": str(epsilon), "Rows": f"{least:,} to {most:,}"}
        record["Areas"] = str(len(errors))
        for way, means in enumerate(np.mean(errors, axis=0).T, 1):
            record |= {f"{way}-way, {c}": mean for c, mean in zip(CONTENDERS, means, strict=True)}
        records.append(record)
    return records


def run(data: Path | None) -> pd.DataFrame:
    with jax.enable_x64():
        table = census_table(N_ROWS)
        scorer = AreaScorer(table)
        return pd.DataFrame([row for case in CASES for row in run_case(table, scorer, *case)])
