"""Effective draws of experiment B's slope a second: PUMBA against data-augmentation MCMC."""

import functools
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from numpyro.diagnostics import effective_sample_size

from benchmarks.pumba_designs import Published, generate_b, mcmc_slope, pumba_slope, release_b
from dpsynth_jax import pumba, study
from dpsynth_jax.precision import with_x64

SIZES = (100, 1000, 10_000, 1_000_000)
# The MCMC's cost grows with n, so it gets fewer releases there, and none at the largest.
MCMC_RELEASES = {100: 32, 1000: 32, 10_000: 4}
PUMBA_RELEASES = 500


def effective_rate(method: Callable[..., pumba.Posterior], n: int, releases: int) -> float:
    """One chain for each release, run side by side or in turn, whichever is quicker."""
    data_keys, release_keys, keys = jax.random.split(jax.random.key(n), (3, releases))
    sums = jax.lax.map(
        lambda k: release_b(k[1], generate_b(k[0], n), 1.0).sums, (data_keys, release_keys)
    )

    def draws(arguments: tuple[jax.Array, jax.Array]) -> jax.Array:
        key, moments = arguments
        return method(key, Published(moments, n, pumba.Gaussian(5**0.5))).draws[:, 0]

    seconds = []
    for batched in (jax.vmap(draws), functools.partial(jax.lax.map, draws)):
        program = jax.jit(batched).lower((keys, sums)).compile()
        start = time.perf_counter()
        chains = np.asarray(program((keys, sums)))
        seconds.append(time.perf_counter() - start)
    # The estimate can pass the number of draws by chance; PUMBA gets no credit for that.
    effective = sum(min(effective_sample_size(chain[None]), len(chain)) for chain in chains)
    return effective / min(seconds)


@with_x64
def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for n in SIZES:
        ours = effective_rate(pumba_slope, n, PUMBA_RELEASES)
        unit, weak = (
            effective_rate(functools.partial(mcmc_slope, prior=prior), n, MCMC_RELEASES[n])
            if n in MCMC_RELEASES
            else np.nan
            for prior in (study.UNIT_PRIOR, study.WEAK_PRIOR)
        )
        rows.append((f"{n:,}", ours, unit, weak, ours / unit, ours / weak))
    columns = ["n", "PUMBA", "MCMC, unit priors", "MCMC, weak priors"]
    return pd.DataFrame(rows, columns=[*columns, "PUMBA / unit", "PUMBA / weak"])
