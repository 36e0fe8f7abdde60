"""Generated tables for the speed suites: narrow and wide, numbers and text."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import ndtr

LABEL_COUNTS = 2, 5, 12, 40, 150


@dataclasses.dataclass(frozen=True)
class Shape:
    kind: str
    n_rows: int
    n_columns: int

    @property
    def described(self) -> dict[str, str]:
        return {"Table": f"{self.n_columns} {self.kind}", "Rows": f"{self.n_rows:,}"}

    def draw(self) -> tuple[pd.DataFrame, dict]:
        """A table whose columns share one latent factor, and its schema."""
        random = np.random.default_rng(0)
        factor, columns, schema = random.standard_normal(self.n_rows, np.float32), {}, {}
        for index in range(self.n_columns):
            latent = 0.6 * factor + 0.8 * random.standard_normal(self.n_rows, np.float32)
            make = _labels if self.kind == "text" else _numbers
            columns[f"c{index}"], schema[f"c{index}"] = make(latent.astype(float), index)
        return pd.DataFrame(columns, copy=False), schema


def _numbers(latent: np.ndarray, index: int) -> tuple[np.ndarray, dict]:
    """Measurements, prices in cents, ages and sparse counts in turn."""
    values, kind, lower, upper = (
        lambda: (20 + 3 * latent, "real", 0, 50),
        lambda: (np.exp(3 + latent).round(2).clip(0, 5_000), "real", 0, 5_000),
        lambda: ((18 + 70 * ndtr(latent) ** 1.5).astype(int), "integer", 0, 110),
        lambda: (np.exp(1.5 * latent - 0.5).astype(int).clip(0, 1_000), "integer", 0, 1_000),
    )[index % 4]()
    return values, {"type": kind, "lower": lower, "upper": upper}


def _labels(latent: np.ndarray, index: int) -> tuple[pd.Series, dict]:
    size = LABEL_COUNTS[index % len(LABEL_COUNTS)]
    labels = [f"level {each} of {index}" for each in range(size)]
    codes = (size * ndtr(latent) ** 2).astype(int).clip(max=size - 1)
    cells = pa.array(labels, pa.large_string()).take(codes)
    series = pd.Series(cells, dtype=pd.StringDtype("pyarrow", na_value=np.nan))
    return series, {"type": "categorical", "categories": labels}


# The longest wide table has a fifth of the rows, so that the baseline fits in memory.
SHAPES = [
    Shape(kind, n_rows, n_columns)
    for kind in ("numbers", "text")
    for n_columns, longest in ((5, 5_000_000), (40, 1_000_000))
    for n_rows in (500, 50_000, longest)
]
