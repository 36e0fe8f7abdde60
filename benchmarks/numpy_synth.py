"""The peer for speed: the same jobs in vectorised NumPy, with a schema and 64 even bins.

It does less than the package: its noise is floating-point, and it learns no bins, precision or
order of categories. As a script it is the command line's peer:

    python numpy_synth.py METHOD IN.csv SCHEMA.json OUT.csv
"""

import json
import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from scipy.special import ndtr, ndtri

BINS = 64
Columns = list[np.ndarray]


def _bin(values: np.ndarray, column: dict) -> tuple[np.ndarray, int]:
    if "categories" in column:
        return values, len(column["categories"])
    scaled = (values - column["lower"]) * (BINS / (column["upper"] - column["lower"]))
    return scaled.clip(0, BINS - 1).astype(np.intp), BINS


def _noisy_cdf(bins: np.ndarray, noise: np.ndarray) -> np.ndarray:
    counts = (np.bincount(bins, minlength=len(noise)) + noise).clip(min=1e-9)
    through = np.concatenate([[0], np.cumsum(counts)])
    return through / through[-1]


def _quantiles(uniforms: np.ndarray, cdf: np.ndarray, column: dict) -> np.ndarray:
    if "categories" in column:
        return np.searchsorted(cdf[1:-1], uniforms)
    return np.interp(uniforms, cdf, np.linspace(column["lower"], column["upper"], BINS + 1))


def marginals(values: Columns, columns: list[dict], epsilon: float = 1) -> Columns:
    rng, drawn = np.random.default_rng(), []
    for each, column in zip(values, columns, strict=True):
        bins, size = _bin(each, column)
        cdf = _noisy_cdf(bins, rng.laplace(scale=2 * len(columns) / epsilon, size=size))
        drawn.append(_quantiles(rng.random(len(each)), cdf, column))
    return drawn


def copula(values: Columns, columns: list[dict], rho: float = 0.02) -> Columns:
    rng, n_rows, n_columns = np.random.default_rng(), len(values[0]), len(values)
    cdfs, scores = [], np.empty((n_columns, n_rows))
    for row, each, column in zip(scores, values, columns, strict=True):
        bins, size = _bin(each, column)
        cdf = _noisy_cdf(bins, rng.normal(scale=np.sqrt(2 * n_columns / rho), size=size))
        ndtri((cdf[1:] + cdf[:-1]) / 2).clip(-3, 3).take(bins, out=row, mode="clip")
        cdfs.append(cdf)
    noise = np.triu(rng.normal(scale=9 * n_columns / np.sqrt(rho), size=(n_columns, n_columns)))
    eigenvalues, vectors = np.linalg.eigh(scores @ scores.T + noise + np.triu(noise, 1).T)
    factor = vectors * np.sqrt(eigenvalues.clip(min=1e-6))
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    uniforms = ndtr(factor @ rng.standard_normal((n_columns, n_rows)))
    return list(map(_quantiles, uniforms, cdfs, columns))


METHODS = {"marginals": marginals, "copula": copula}


def encode(cells: pd.Series, column: dict) -> np.ndarray:
    if "categories" not in column:
        return cells.to_numpy()
    return np.asarray(pc.index_in(pa.array(cells), pa.array(column["categories"])))


def decode(values: np.ndarray, column: dict) -> np.ndarray | pd.arrays.ArrowStringArray:
    if "categories" not in column:
        return values.astype(int) if column["type"] == "integer" else values
    labels = pa.array(column["categories"], pa.large_string())
    return pd.arrays.ArrowStringArray(labels.take(values))


def on_frame(method: Callable[..., Columns], frame: pd.DataFrame, schema: dict) -> pd.DataFrame:
    columns = [schema[name] for name in frame]
    drawn = method([encode(frame[name], schema[name]) for name in frame], columns)
    return pd.DataFrame(dict(zip(frame, map(decode, drawn, columns), strict=True)), copy=False)


if __name__ == "__main__":
    name, source, schema_path, output = sys.argv[1:]
    with open(schema_path) as file:
        real = pyarrow.csv.read_csv(source).to_pandas(types_mapper=pd.ArrowDtype)
        synthetic = on_frame(METHODS[name], real, json.load(file))
    pyarrow.csv.write_csv(pa.Table.from_pandas(synthetic, preserve_index=False), output)
