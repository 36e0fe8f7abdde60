"""Each utility metric at the front door beside its peer, a million rows against a million."""

import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import dpsynth_jax as dp
from benchmarks import utility_peers as peers

N_ROWS = 1_000_000
SOLVERS = ("newton-cholesky", "lbfgs")
# Timing all of a mixed table's 3-way marginals would take the peer minutes.
MARGINAL_COLUMNS = 8


def numeric_tables(n_rows: int) -> list[pd.DataFrame]:
    """Synthetic, original and holdout rows. The synthetic are a little shifted and less related."""
    random, tables = np.random.default_rng(0), []
    for shift, link, n in (0.05, 0.4, n_rows), (0, 0.5, n_rows), (0, 0.5, n_rows // 5):
        values = random.normal(shift, size=(8, n))
        values[1:] += link * values[0]
        tables.append(pd.DataFrame(dict(zip("abcdefgh", values, strict=True))))
    return tables


def mixed_tables(n_rows: int) -> list[pd.DataFrame]:
    people = dp.datasets.adult_sample(n_rows + n_rows // 5)
    orig, holdout = people[:n_rows], people[n_rows:]
    synth = dp.dp_copula_synth(orig, epsilon=0.1, schema=dp.datasets.adult_schema(), key=0)
    return [synth.synthetic_data, orig, holdout]


def contests(synth: pd.DataFrame, orig: pd.DataFrame, holdout: pd.DataFrame) -> Iterator[tuple]:
    """A metric's name, our job, and the peer's jobs. Each job returns the same figure."""
    both, narrow = (
        (synth, orig),
        (synth.iloc[:, :MARGINAL_COLUMNS], orig.iloc[:, :MARGINAL_COLUMNS]),
    )
    is_numeric = all(dtype.kind == "f" for dtype in orig.dtypes)
    solvers = SOLVERS if is_numeric else SOLVERS[:1]
    yield (
        "univariate",
        lambda: dp.evaluate_univariate(*both)["ks_stat"].max(),
        [lambda: peers.univariate(*both)],
    )
    yield (
        "marginals",
        lambda: dp.evaluate_marginals(*narrow).tv3,
        [lambda: peers.marginals(*narrow)],
    )
    yield (
        "multivariate",
        lambda: dp.evaluate_multivariate(*both).correlation_distance,
        [lambda: peers.multivariate(*both)],
    )
    for interactions in (False, True)[: 1 + is_numeric]:
        yield (
            "interactions" if interactions else "propensity",
            lambda i=interactions: dp.evaluate_propensity(*both, interactions=i).pMSE,
            [functools.partial(peers.propensity, *both, s, interactions) for s in solvers],
        )
    for target in ["h"] if is_numeric else ["age", "income"]:
        yield (
            f"downstream ({target})",
            lambda t=target: (
                dp.evaluate_downstream(*both, t, holdout=holdout).RMSE_synthetic_training
            ),
            [functools.partial(peers.downstream, *both, holdout, target, solvers[0])],
        )


def timed(job: Callable[[], float]) -> tuple[float, float]:
    """The best of up to three runs, within about two seconds, and the job's figure."""
    seconds: list[float] = []
    while len(seconds) < 3 and sum(seconds) < 2:
        start = time.perf_counter()
        figure = job()
        seconds.append(time.perf_counter() - start)
    return min(seconds), figure


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for table, make in ("8 numbers", numeric_tables), ("Adult sample", mixed_tables):
        for metric, ours, theirs in contests(*make(N_ROWS)):
            start = time.perf_counter()
            ours()
            cold = time.perf_counter() - start
            (warm, figure), (peer, expected) = timed(ours), min(map(timed, theirs))
            rows.append(
                {
                    "Table": table,
                    "Metric": metric,
                    "First call s": cold,
                    "Warm s": warm,
                    "Peer s": peer,
                    "Speed-up": peer / warm,
                    "Relative difference": f"{abs(figure / expected - 1):.0e}",
                }
            )
    return pd.DataFrame(rows)
