"""Coverage through the curator's own releases at epsilon 1, where the paper's recipe fails."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from benchmarks.pumba_cases import Case, report
from benchmarks.pumba_designs import release_a
from dpsynth_jax import pumba
from dpsynth_jax.pumba import variates


def regression(name: str, rows: Callable, truth: list[float], n: int, runs: int = 2000) -> Case:
    def release(key: Array, data: tuple[Array, Array], epsilon: Array) -> list:
        return [
            pumba.release_regression(key, *data, (0, 1), epsilon, sandwich=sandwich)
            for sandwich in (True, False)
        ]

    methods = {
        "Default": lambda key, released: released[0].infer(key),
        "`sandwich=False`": lambda key, released: released[1].infer(key),
    }
    return Case(name, rows, release, methods, truth, n, runs)


def line(spread: Callable[[Array], Array]) -> Callable:
    def rows(key: Array, n: int) -> tuple[Array, Array]:
        x, error = variates.uniform(key, (2, n))
        return x[:, None], 0.4 + 0.2 * x + spread(x) * (2 * error - 1)

    return rows


def rare_group(key: Array, n: int) -> tuple[Array, Array]:
    member, error = variates.uniform(key, (2, n))
    x = (member < 0.05).astype(float)
    return x[:, None], 0.1 + 0.5 * x + (0.05 + 0.35 * x) * (2 * error - 1)


def parabola(key: Array, n: int) -> tuple[Array, Array]:
    x, error = variates.uniform(key, (2, n))
    return jnp.column_stack([x, x**2]), 0.2 + 2 * x * (1 - x) + 0.2 * (2 * error - 1)


def coin_flips() -> Case:
    def release(key: Array, x: Array, epsilon: Array) -> tuple:
        return pumba.release_mean(key, x, (0, 1), epsilon), release_a(key, x, epsilon)

    methods = {
        "Default": lambda key, released: released[0].infer(key),
        "Experiment A's sums, `binary=False`": lambda key, released: pumba.infer_mean(
            key, *released[1], binary=False
        ),
        "Experiment A's sums": lambda key, released: pumba.infer_mean(key, *released[1]),
    }

    def flips(key: Array, n: int) -> Array:
        return jnp.round(variates.uniform(key, (n,)))

    return Case("Mean of fair coin flips", flips, release, methods, 0.5, 100)


def sparse_sum(name: str, cells: slice, target: str) -> Case:
    """A table of 200 cells of which 10 are occupied."""
    occupied = np.arange(0, 200, 20)

    def generate(key: Array, n: int) -> Array:
        return jax.random.choice(key, occupied, (n,))

    def truth(codes: Array) -> Array:
        drawn_from = occupied if target == "population" else codes
        return jnp.mean((drawn_from >= cells.start) & (drawn_from < cells.stop), dtype=float)

    def method(name: str) -> Callable:
        return lambda key, table: table.infer(
            key, lambda p: p[cells].sum(), 400, target=target, method=name
        )

    def release(key: Array, codes: Array, epsilon: Array) -> pumba.TableRelease:
        return pumba.release_table(key, codes, (200,), epsilon)

    methods = {"Default": method("collapsed"), '`method="paper"`': method("paper")}
    return Case(name, generate, release, methods, truth, 1000, runs=1000)


def run(data: Path | None) -> pd.DataFrame:
    fan = line(lambda x: 0.05 + 1.4 * (x - 0.5) ** 2)
    return report(
        [
            sparse_sum("Share in 41 cells, 38 empty", slice(0, 41), "population"),
            sparse_sum("The table's own share in them", slice(0, 41), "table"),
            sparse_sum("Share in 19 empty cells", slice(1, 20), "population"),
            regression("Constant error variance", line(lambda x: 0.2), [0.4, 0.2], 1000),
            regression("Unequal error variance", fan, [0.4, 0.2], 10_000),
            regression("Unequal error variance", fan, [0.4, 0.2], 100_000),
            regression("A 5% group with larger errors", rare_group, [0.1, 0.5], 10_000),
            regression("A 5% group with larger errors", rare_group, [0.1, 0.5], 50_000),
            regression("x and x^2", parabola, [0.2, 2, -2], 2000),
            coin_flips(),
        ]
    )
