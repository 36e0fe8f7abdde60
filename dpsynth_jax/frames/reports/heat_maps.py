"""The two association matrices and their difference, as shapes for SVG."""

import collections
import dataclasses

import numpy as np
import pandas as pd

from dpsynth_jax.frames.utility.results import MultivariateScores

MOST_COLUMNS, MOST_PAIRS, SHADES = 120, 6, 20


@dataclasses.dataclass(frozen=True)
class HeatMap:
    """`paths` holds the cells of each shade from -1 to 1; one element a cell would be too many."""

    title: str
    values: list[list[float]]
    paths: dict[float, str]


@dataclasses.dataclass(frozen=True)
class HeatMaps:
    """`pairs` changed the most; each holds two names, the real association and the synthetic."""

    names: list[str]
    maps: list[HeatMap]
    pairs: list[tuple[str, str, float, float]]


def heat_maps(scores: MultivariateScores) -> HeatMaps:
    """Of a very wide table, only the columns whose associations changed most."""
    names: pd.Index = scores.association_orig.columns
    real, synth = scores.association_orig.to_numpy(), scores.association_synth.to_numpy()
    change, (left, right) = synth - real, np.triu_indices(len(names), 1)
    worst = np.argsort(-abs(change[left, right]), stable=True)[:MOST_PAIRS]
    pairs = [
        (names[i], names[j], real[i, j], synth[i, j])
        for i, j in zip(left[worst], right[worst], strict=True)
    ]
    shown = np.sort(np.argsort(-abs(change).max(axis=0), stable=True)[:MOST_COLUMNS])
    matrices = {"Real": real, "Synthetic": synth, "Synthetic minus real": change}
    maps = [_heat_map(title, matrix[np.ix_(shown, shown)]) for title, matrix in matrices.items()]
    return HeatMaps(names[shown].tolist(), maps, pairs)


def _heat_map(title: str, matrix: np.ndarray) -> HeatMap:
    shades = np.rint(matrix.clip(-1, 1) * SHADES) / SHADES
    np.fill_diagonal(shades, 0)
    cells = collections.defaultdict(list)
    for y, x in zip(*shades.nonzero(), strict=True):
        cells[float(shades[y, x])].append(f"M{x} {y}h1v1h-1z")
    return HeatMap(title, matrix.tolist(), {shade: "".join(d) for shade, d in cells.items()})
