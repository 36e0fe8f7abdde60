"""The peer for speed: the same jobs in vectorised NumPy, with public bounds and 64 even bins.

It does less than the package: its noise is floating-point, and it learns no bins or precision.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

BINS = 64


def _bin(values: np.ndarray, lower: float, upper: float) -> np.ndarray:
    return ((values - lower) * (BINS / (upper - lower))).clip(0, BINS - 1).astype(np.intp)


def _noisy_cdf(bins: np.ndarray, noise: np.ndarray) -> np.ndarray:
    counts = (np.bincount(bins, minlength=BINS) + noise).clip(min=1e-9)
    through = np.concatenate([[0], np.cumsum(counts)])
    return through / through[-1]


def marginals(frame: pd.DataFrame, lower: float, upper: float, epsilon: float = 1) -> pd.DataFrame:
    rng, edges, columns = np.random.default_rng(), np.linspace(lower, upper, BINS + 1), {}
    for name in frame:
        noise = rng.laplace(scale=2 * frame.shape[1] / epsilon, size=BINS)
        cdf = _noisy_cdf(_bin(frame[name].to_numpy(), lower, upper), noise)
        columns[name] = np.interp(rng.random(len(frame)), cdf, edges)
    return pd.DataFrame(columns, copy=False)


def copula(frame: pd.DataFrame, lower: float, upper: float, rho: float = 0.02) -> pd.DataFrame:
    rng, edges = np.random.default_rng(), np.linspace(lower, upper, BINS + 1)
    n_rows, n_columns = frame.shape
    cdfs, scores = [], np.empty((n_columns, n_rows))
    for row, name in zip(scores, frame, strict=True):
        bins = _bin(frame[name].to_numpy(), lower, upper)
        cdf = _noisy_cdf(bins, rng.normal(scale=np.sqrt(2 * n_columns / rho), size=BINS))
        ndtri((cdf[1:] + cdf[:-1]) / 2).clip(-3, 3).take(bins, out=row, mode="clip")
        cdfs.append(cdf)
    noise = np.triu(rng.normal(scale=9 * n_columns / np.sqrt(rho), size=(n_columns, n_columns)))
    eigenvalues, vectors = np.linalg.eigh(scores @ scores.T + noise + np.triu(noise, 1).T)
    factor = vectors * np.sqrt(eigenvalues.clip(min=1e-6))
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    uniforms = ndtr(factor @ rng.standard_normal((n_columns, n_rows)))
    columns = [np.interp(u, cdf, edges) for u, cdf in zip(uniforms, cdfs, strict=True)]
    return pd.DataFrame(dict(zip(frame, columns, strict=True)), copy=False)
