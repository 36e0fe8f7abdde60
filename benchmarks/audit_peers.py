"""The linkage audit as one would write it on faiss or SciPy, tuned as far as their options go."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd

QUANTILE, RUNS = 0.05, 32
Queries = Callable[[np.ndarray], float]


def encode(synth: pd.DataFrame, orig: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Labels become one-hot. A missing number has no exact Euclidean form; it gets an indicator."""
    parts = []
    for name, column in orig.items():
        if column.dtype.kind in "fi":
            cells = np.concatenate([synth[name], column]) / (column.max() - column.min())
            holes = np.isnan(cells)
            parts += [np.where(holes, 0, cells), holes] if holes.any() else [cells]
        else:
            codes, labels = pd.factorize(pd.concat([synth[name], column]), use_na_sentinel=False)
            parts += [(codes == code) * 0.5**0.5 for code in range(len(labels))]
    points = np.column_stack(parts)
    return points[: len(synth)], points[len(synth) :]


def kd_tree(synth: np.ndarray, orig: np.ndarray) -> Queries:
    """Queries go in the tree's order, and the second search looks only as far as the threshold."""
    from scipy.spatial import cKDTree

    own, other = (cKDTree(t, 32, balanced_tree=False, compact_nodes=False) for t in (orig, synth))

    def link(rows: np.ndarray) -> float:
        queries = orig[own.indices[rows]]
        gaps = own.query(queries, [2], workers=-1)[0][:, 0]
        threshold = np.quantile(gaps[gaps > 0], QUANTILE)
        found = other.query(queries[gaps > 0], distance_upper_bound=threshold, workers=-1)[0]
        return np.isfinite(found).mean()

    return link


def flat_index(synth: np.ndarray, orig: np.ndarray) -> Queries:
    import faiss

    synth, orig = synth.astype(np.float32), orig.astype(np.float32)

    def link(rows: np.ndarray) -> float:
        gaps = faiss.knn(orig[rows], orig, 2)[0][:, 1]
        found = faiss.knn(orig[rows], synth, 1)[0][:, 0]
        return (found[gaps > 0] <= np.quantile(gaps[gaps > 0], QUANTILE)).mean()

    return link


def time_peer(
    peer: Callable[..., Queries], synth: pd.DataFrame, orig: pd.DataFrame, n_queries: int
) -> tuple[float, float]:
    """Seconds to build, and to link that many rows, in runs spread through the table."""
    runs = np.arange(RUNS)[:, None] * (len(orig) // RUNS) + np.arange(n_queries // RUNS)
    rows = runs.ravel() if n_queries < len(orig) else np.arange(len(orig))
    start = time.perf_counter()
    link = peer(*encode(synth, orig))
    built = time.perf_counter()
    link(rows)
    return built - start, time.perf_counter() - built
