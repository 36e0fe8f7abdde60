"""What both samples are drawn with."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from dpsynth_jax.errors import check_count


class Population:
    """Seeded draws, one for each of `n` people."""

    def __init__(self, n: int, seed: int) -> None:
        check_count("n", n, 0, 2**31 - 1)
        check_count("seed", seed, 0, 2**64 - 1)
        self.n, self.random = n, np.random.default_rng(seed)

    def uniform(self) -> NDArray[np.float32]:
        return self.random.random(self.n, np.float32)

    def normal(self) -> NDArray[np.float32]:
        return self.random.standard_normal(self.n, np.float32)

    def coin(self, log_odds: NDArray | float) -> NDArray[np.bool_]:
        return self.uniform() * (1 + np.exp(-log_odds)) < 1


def grade(score: NDArray, cuts: Sequence[float]) -> NDArray[np.int8]:
    """How many of the cuts each score passes."""
    passed = np.zeros(len(score), np.int8)
    for cut in cuts:
        passed += score > cut
    return passed


def as_frame(schema: Mapping[str, Mapping[str, Any]], **columns: ArrayLike) -> pd.DataFrame:
    """The schema's columns, from positions among its categories or numbers to round and clamp."""
    typed: dict[str, Any] = {}
    for name, spec in schema.items():
        values = np.asarray(columns[name])
        if spec["type"] == "categorical":
            typed[name] = pd.Categorical.from_codes(values.astype(np.int8), spec["categories"])
        elif spec["type"] == "integer":
            typed[name] = values.clip(spec["lower"], spec["upper"]).round().astype(np.int64)
        else:
            typed[name] = values
    return pd.DataFrame(typed, copy=False)
