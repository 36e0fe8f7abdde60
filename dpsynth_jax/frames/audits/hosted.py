"""A `Comparison` of DataFrames, which keeps its indexes and searches for the next audit."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dpsynth_jax.audit.comparison import Comparison, Neighbours, thinned
from dpsynth_jax.audit.distance import LONE, MISSING, Metric, sort_columns
from dpsynth_jax.audit.guessing import MAX_NEIGHBOURS
from dpsynth_jax.audit.matching import ORIG, SYNTH, Tally, fingerprints
from dpsynth_jax.audit.tree import LANES
from dpsynth_jax.frames.audits.searching import Index
from dpsynth_jax.frames.shared_column import SharedColumn
from dpsynth_jax.table.encoding import in_threads

PILOT_PACKETS = 48


def arrange(columns: Sequence[SharedColumn]) -> tuple[list[str], Metric, list[np.ndarray]]:
    """The names in the metric's order, the metric, and each table's points."""
    nullable = [not c.labelled and any(np.isnan(s).any() for s in c.sides) for c in columns]
    order, counts = sort_columns([column.labelled for column in columns], nullable)
    columns = [columns[place] for place in order]
    points = [np.array(sides, float) for sides in zip(*(c.sides for c in columns), strict=True)]
    lower = np.fmin.reduce(points[ORIG], axis=1, initial=MISSING)
    upper = np.fmax.reduce(points[ORIG], axis=1, initial=-MISSING)
    for side in points:
        holed = side[counts[0] : counts[0] + counts[1]]
        np.fmin(holed, MISSING, out=holed)
    return [column.name for column in columns], Metric.of(lower, upper, counts), points


def tally_keys(keys: Sequence[np.ndarray], ratio: float) -> Tally:
    groups, distinct = pd.factorize(np.concatenate(keys))
    sides = np.split(groups, np.cumsum([len(side) for side in keys[:-1]]))
    return Tally(sides, [np.bincount(side, minlength=len(distinct)) for side in sides], ratio)


class Hosted(Comparison):
    """At most `sample` rows of a table ask for their neighbours; `salt` chooses which."""

    def __init__(self, metric: Metric, points: list, valid: list, sample: int, salt: int) -> None:
        super().__init__(metric, points, valid)
        self.sample, self.salt = sample, salt
        self._indexes: dict[bytes, Index] = {}
        self._found: dict[tuple, tuple[float, Neighbours]] = {}
        self._references: dict[tuple, Index] = {}

    def keys_by(self, columns: Iterable[int]) -> list[np.ndarray]:
        return [fingerprints(side, columns) for side in self.points]

    @functools.cached_property
    def keys(self) -> list[np.ndarray]:
        return self.keys_by(range(len(self.metric.weights)))

    @functools.cached_property
    def tally(self) -> Tally:
        return tally_keys(self.keys, self.ratio)

    @functools.cached_property
    def _searched(self) -> list[np.ndarray]:
        """The points, with one code for all the labels that occur once, such as names."""
        points = self.points
        for column in np.flatnonzero(self.metric.is_label):
            if max(side[column].max() for side in points) < LANES * LANES:
                continue
            codes = [side[column].astype(int) for side in points]
            is_lone = np.bincount(np.concatenate(codes)) == 1
            points = [side.copy() for side in points] if points is self.points else points
            for side, labels in zip(points, codes, strict=True):
                side[column, is_lone[labels]] = LONE
        return points

    def _index(self, side: int, kept: np.ndarray) -> Index:
        name = bytes([side]) + np.packbits(kept).tobytes()
        if name not in self._indexes:
            capacity = max(map(len, self.valid))
            self._indexes[name] = Index(self.metric, self._searched[side], kept, capacity)
        return self._indexes[name]

    def asked(self, side: int) -> np.ndarray:
        kept = self.valid[side]
        return thinned(kept, self.sample, self.salt) if self.sizes[side] > self.sample else kept

    def _queries(self, side: int) -> Index:
        return self._index(side, self.asked(side))

    def _reference(self, side: int, size: Any) -> Index:
        size = self.sizes[side] if size is None or size + 1 >= self.sizes[side] else size
        if (side, size) not in self._references:
            kept = self.valid[side] if size == self.sizes[side] else thinned(self.valid[side], size)
            points = self._searched[side]
            is_same = points is self.points[side]
            keys = self.keys[side] if is_same else fingerprints(points, range(len(points)))
            index = self._index(side, _without_crowds(keys, kept))
            index.tree  # noqa: B018
            self._references[side, size] = index
        return self._references[side, size]

    def prepare(self, with_tally: bool = True) -> None:
        """Do side by side what the audits would otherwise do in turn."""
        self.keys, self._searched  # noqa: B018
        wanted = [(ORIG, self.sizes[SYNTH]), (SYNTH, None)]
        jobs = [functools.partial(self._reference, *each) for each in wanted]
        in_threads(lambda job: job(), [*jobs, lambda: with_tally and self.tally])

    def search(
        self, asking: int, among: int, k: int = 1, *, size: Any = None, limit: Any = np.inf
    ) -> Neighbours:
        reference = self._reference(among, size)
        name = asking, reference, k
        if name not in self._found or self._found[name][0] < limit:
            found = self._queries(asking).search(reference.tree, k, limit, asking == among)
            self._found[name] = limit, found
        return self._found[name][1]

    def ample_limit(self, side: int, size: Any, counted: Any, level: Any) -> Any:
        """A pilot search gives a generous guess, and a search that far confirms it."""
        queries, reference = self._queries(side), self._reference(side, size)
        if (side, reference, 1) in self._found or queries.n_packets < 4 * PILOT_PACKETS:
            return np.inf
        every = int(np.clip(queries.n_packets // PILOT_PACKETS, 8, 64)) | 1
        pilot = queries.search(reference.tree, 1, np.inf, True, every).distances[counted, 0]
        pilot = np.sort(np.append(pilot[pilot == pilot], np.inf))
        limit = pilot[int(min(1.5 * level + 0.02, 1) * (len(pilot) - 1))]
        distances = self.search(side, side, size=size, limit=limit * 1.001).distances[counted, 0]
        is_ample = (distances <= limit).sum() > level * (distances == distances).sum() + 1
        return limit if is_ample else np.inf


def _without_crowds(keys: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Of many equal rows only the first can be neighbours, yet no bound rules out the rest."""
    most, ordered = MAX_NEIGHBOURS + 1, np.sort(keys)
    if not (ordered[most:] == ordered[:-most]).any():
        return kept
    result = kept.copy()
    result[kept] = pd.Series(keys[kept]).groupby(keys[kept], sort=False).cumcount() < most
    return result
