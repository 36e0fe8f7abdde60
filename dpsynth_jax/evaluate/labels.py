"""Merging the rare labels of a column that has too many for a metric."""

import bisect
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dpsynth_jax.evaluate.rows import Rows, tally


def most_labels(sizes: Sequence[int], fits: Callable[[np.ndarray], bool]) -> int:
    """The highest limit on a column's labels, from 2 up, under which the sizes fit."""
    limits = range(3, max(sizes) + 1)
    return 2 + bisect.bisect(limits, False, key=lambda limit: not fits(np.minimum(sizes, limit)))


def merge_rare(sides: Sequence[Rows], limits: np.ndarray | int) -> list[Rows]:
    """Keep each column's commonest labels over all sides, with the rest as the last that fits."""
    xp, sizes = sides[0].xp, sides[0].sizes
    kept, columns = np.minimum(sizes, limits).tolist(), [list(side.columns) for side in sides]
    for index in np.flatnonzero(np.less(kept, sizes)):
        counts: Any = sum(tally(s.columns[index], s.valid, sizes[index] + 1) for s in sides)
        ranks = xp.argsort(xp.argsort(-counts[:-1], stable=True))
        codes = xp.append(xp.minimum(ranks, kept[index] - 1), kept[index]).astype(np.int32)
        for each in columns:
            each[index] = codes[each[index]]
    return [
        dataclasses.replace(side, columns=tuple(each), sizes=tuple(kept))
        for side, each in zip(sides, columns, strict=True)
    ]
