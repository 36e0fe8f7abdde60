"""The tables that the audit suites share."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd


def real_tables(data: Path | None, parts: int) -> Iterator[tuple[str, list[pd.DataFrame]]]:
    """Adult and ACS, shuffled and cut into equal parts; nothing without the folder."""
    files = {"Adult": "adult.csv", "ACS": "acs_national2019.csv"}
    for name, file in files.items() if data else ():
        table = pd.read_csv(data / file).sample(frac=1, random_state=0)
        size = len(table) // parts
        yield name, [table[part * size : (part + 1) * size] for part in range(parts)]


def numeric_tables(n_rows: int, n_columns: int, labels: bool = False) -> list[pd.DataFrame]:
    """Two samples of related normal columns. With `labels`, the last is one of four categories."""
    random, tables = np.random.default_rng(0), []
    for _ in range(2):
        values = random.normal(size=(n_columns, n_rows))
        values[1:] += 0.5 * values[0]
        tables.append(pd.DataFrame(values.T).add_prefix("x"))
        if labels:
            tables[-1][f"x{n_columns - 1}"] = pd.cut(
                values[-1], [-99, -1, 0, 1, 99], labels=[*"abcd"]
            )
    return tables
