"""How far the marginal distributions of a synthetic table lie from the original's.

Every distance runs from 0 (the same) to 1. Columns with a numeric or time dtype in the original
are binned; any other column is compared label by label. Missing is a value like the others.
"""

import statistics
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from dpsynth_jax.errors import InputError
from dpsynth_jax.evaluate.columns import Cells, LabelPair, NumericPair, pair_columns


def total_variation(synth: pd.DataFrame, orig: pd.DataFrame, way: int = 1) -> float:
    """The mean total-variation distance over all marginals of `way` columns."""
    pairs = pair_columns(synth, orig)
    if way not in range(1, len(pairs) + 1):
        raise InputError(f"way must be a whole number from 1 to {len(pairs)}, not {way!r}.")
    return _mean_tv([pair.cells() for pair in pairs], len(orig), way)


def kolmogorov_smirnov(synth: pd.DataFrame, orig: pd.DataFrame) -> float:
    """The mean Kolmogorov-Smirnov distance over the numeric columns, without missing cells."""
    distances = _each_ks(pair_columns(synth, orig))
    if not distances:
        raise InputError("The original table has no numeric column.")
    return statistics.fmean(distances)


def marginal_distances(synth: pd.DataFrame, orig: pd.DataFrame) -> dict[str, float]:
    """`tv1`, `tv2`, `tv3` and `ks`, or those of them for which the table has the columns."""
    pairs = pair_columns(synth, orig)
    columns = [pair.cells() for pair in pairs]
    ways = range(1, min(3, len(columns)) + 1)
    scores = {f"tv{way}": _mean_tv(columns, len(orig), way) for way in ways}
    if distances := _each_ks(pairs):
        scores["ks"] = statistics.fmean(distances)
    return scores


def _each_ks(pairs: Sequence[NumericPair | LabelPair]) -> list[float]:
    return [pair.ks() for pair in pairs if isinstance(pair, NumericPair)]


def _mean_tv(columns: Sequence[Cells], n_orig: int, way: int) -> float:
    return statistics.fmean(_tv(marginal, n_orig) for marginal in _marginals(columns, way))


def _marginals(columns: Sequence[Cells], way: int, start: Cells | None = None) -> Iterator[Cells]:
    """Every choice of `way` columns, crossed. Choices that begin alike share that work."""
    for position in range(len(columns) - way + 1):
        crossed = columns[position] if start is None else start.cross(columns[position])
        if way == 1:
            yield crossed
        else:
            yield from _marginals(columns[position + 1 :], way - 1, crossed)


def _tv(marginal: Cells, n_orig: int) -> float:
    orig, synth = marginal.index[:n_orig], marginal.index[n_orig:]
    gap = np.bincount(orig, minlength=marginal.size) / len(orig)
    gap -= np.bincount(synth, minlength=marginal.size) / len(synth)
    return float(np.abs(gap).sum() / 2)
