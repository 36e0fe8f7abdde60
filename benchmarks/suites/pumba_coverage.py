"""Coverage from published moment matrices, far from the paper's unit square and one predictor."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from benchmarks.pumba_cases import Case, report
from benchmarks.pumba_designs import Published
from dpsynth_jax import pumba
from dpsynth_jax.precision import with_x64

KINDS_OF_ROW = 100
ERRORS = np.array([-0.2, -0.05, 0.05, 0.2])


def regression(
    name: str, lower: list, upper: list, n: int, runs: int = 2000, n_draws: int = 1000
) -> Case:
    """Rows come from a finite population, so that sums over any number of them are exact.

    Each sum has Gaussian noise in proportion to its range over the bounds, at mu = 1.
    """
    predictors = len(lower) - 1
    x = np.repeat(np.random.default_rng(0).random((KINDS_OF_ROW, predictors)), len(ERRORS), 0)
    slopes = 0.6 / predictors * (-1) ** np.arange(predictors)
    y = 0.5 + (x - 0.5) @ slopes + np.tile(ERRORS, KINDS_OF_ROW)
    bounds = np.array([lower, upper], float)
    z = np.insert(bounds[0] + np.column_stack([x, y]) * (bounds[1] - bounds[0]), 0, 1, 1)
    truth = np.linalg.lstsq(z[:, :-1], z[:, -1])[0]

    ends = np.insert(np.vstack([bounds, np.clip(0, *bounds)]), 0, 1, 1)
    products = np.einsum("ai,bj->abij", ends, ends)
    ranges = np.ptp(products, (0, 1))
    np.fill_diagonal(ranges, np.ptp(ends**2, 0))
    noise = pumba.Gaussian(ranges * np.sqrt(len(ranges) * (len(ranges) + 1) / 2 - 1))

    def generate(key: Array, n: int) -> Array:
        # JAX's multinomial draws one cell at a time, and would take longer than the inference.
        def counts(seed: np.ndarray) -> np.ndarray:
            rng = np.random.default_rng(np.asarray(seed))
            return rng.multinomial(n, np.full(len(z), 1 / len(z))).astype(np.int32)

        shape = jax.ShapeDtypeStruct((len(z),), np.int32)
        return jax.pure_callback(counts, shape, jax.random.key_data(key), vmap_method="sequential")

    def release(key: Array, counts: Array, mu_gdp: Array) -> Published:
        errors = jnp.triu(noise.sample(key, ranges.shape))
        moments = jnp.einsum("r,ri,rj->ij", counts, z, z, precision="highest")
        return Published(moments + errors + jnp.triu(errors, 1).T, n, noise)

    def method(key: Array, published: Published) -> pumba.Posterior:
        return pumba.infer_regression(key, *published, n_draws, bounds=(lower, upper))

    return Case(name, generate, release, {"`infer_regression`": method}, truth, n, runs)


@with_x64
def run(data: Path | None) -> pd.DataFrame:
    mixed = [18, -5e4, 0, -1e-3], [90, 1e6, 1e-6, 5e-3]
    twelve = [0] * 13, [1] * 13
    return report(
        [
            regression("Bounds from 1e-6 to 1e6 wide", *mixed, 5000),
            regression("Bounds from 1e-6 to 1e6 wide", *mixed, 330_000_000),
            regression("Bounds 2000 to 2020, -101 to -100", [2000, -101], [2020, -100], 1_000_000),
            regression("12 predictors", *twelve, 1000, runs=100, n_draws=200),
            regression("12 predictors", *twelve, 100_000, runs=1000),
            regression("12 predictors", *twelve, 330_000_000, runs=1000),
        ]
    )
