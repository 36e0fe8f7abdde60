"""Experiment B at n = 1,000, 10,000 releases by 1,000 draws, against vectorised NumPy."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import numpy_pumba
from benchmarks.harness import time_call

RELEASES, DRAWS, N, SD = 10_000, 1000, 1000, 5**0.5
STUDY, DRAWS_ONLY = "Whole study: data, release, slope's interval", "`jit(vmap(infer_regression))`"


def _keep_to(cores: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])


def _require_coverage(coverage: float) -> None:
    if not 0.945 < coverage < 0.967:
        raise RuntimeError(f"A contender's coverage is {coverage}, so its time means nothing.")


def _noisy_sums() -> np.ndarray:
    rng = numpy_pumba.generator(0)
    return np.hstack([numpy_pumba.release(rng, RELEASES // 100, N, SD) for _ in range(100)])


def prepare_jax(job: str, cores: int) -> Callable[[], object]:
    _keep_to(cores)
    import jax

    from benchmarks.pumba_designs import SLOPE, generate_b, pumba_slope, release_b
    from dpsynth_jax import pumba, study
    from dpsynth_jax.pumba.moment_support import triangle_positions

    jax.config.update("jax_enable_x64", True)
    if job == STUDY:
        design = generate_b, release_b, {"PUMBA": pumba_slope}, SLOPE
        return lambda: _require_coverage(
            study.coverage_study(0, *design, n=N, runs=RELEASES, progress=False).coverage.item()
        )
    sums = np.vstack([np.full(RELEASES, N), _noisy_sums()])
    moments = jax.device_put(sums.T[:, triangle_positions(3)])
    keys = jax.random.split(jax.random.key(0), RELEASES)
    infer = jax.jit(jax.vmap(lambda key, m: pumba.infer_regression(key, m, N, pumba.Gaussian(SD))))
    return lambda: jax.block_until_ready(infer(keys, moments))


def prepare_numpy(job: str, cores: int) -> Callable[[], object]:
    _keep_to(cores)
    block, sums = numpy_pumba.BLOCK, _noisy_sums()

    def covered(first: int) -> np.ndarray:
        rng = numpy_pumba.generator(first)
        noisy = numpy_pumba.release(rng, block, N, SD)
        lower, upper = numpy_pumba.limits(numpy_pumba.draws(rng, noisy, N, SD, DRAWS, False))[0].T
        return (lower < 0.5) & (upper > 0.5)

    def drawn(first: int) -> np.ndarray:
        noisy = sums[:, first : first + block]
        return numpy_pumba.draws(numpy_pumba.generator(first), noisy, N, SD, DRAWS, True)

    def in_blocks(work: Callable[[int], np.ndarray]) -> list[np.ndarray]:
        with ThreadPoolExecutor(cores) as pool:
            return list((pool.map if cores > 1 else map)(work, range(0, RELEASES, block)))

    if job == STUDY:
        return lambda: _require_coverage(float(np.mean(in_blocks(covered))))
    return lambda: in_blocks(drawn)


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for job in (STUDY, DRAWS_ONLY):
        for cores in sorted({1, len(os.sched_getaffinity(0))}):
            ours, theirs = (
                time_call(each, job, cores, repeats=5) for each in (prepare_jax, prepare_numpy)
            )
            rows.append((job, cores, ours.cold, ours.warm, theirs.warm, theirs.warm / ours.warm))
    columns = ["Job", "Cores", "First call (s)", "Warm (s)", "NumPy (s)", "Times as fast"]
    return pd.DataFrame(rows, columns=columns)
