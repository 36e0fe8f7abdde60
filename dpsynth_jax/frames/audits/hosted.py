"""A `Comparison` of DataFrames, which keeps its indexes and searches for the next audit."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dpsynth_jax.audit.comparison import Comparison, Neighbours, thinned
from dpsynth_jax.audit.distance import LONE, MISSING, Metric, sort_columns
from dpsynth_jax.audit.guessing import MAX_NEIGHBOURS
from dpsynth_jax.audit.matching import ORIG, SYNTH, Tally, fingerprints
from dpsynth_jax.audit.tree import CACHED_ROWS, LANES
from dpsynth_jax.frames.audits.searching import Index
from dpsynth_jax.frames.shared_column import SharedColumn
from dpsynth_jax.threads import in_threads

PILOT_PACKETS = 24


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
    groups = _groups(np.concatenate(keys))
    sides = np.split(groups, np.cumsum([len(side) for side in keys[:-1]]))
    n_groups = groups.max(initial=0) + 1
    return Tally(sides, [np.bincount(side, minlength=n_groups) for side in sides], ratio)


def _groups(keys: np.ndarray) -> np.ndarray:
    """Where most keys differ, sorting finds the rest far sooner than a hash table of them all."""
    groups, bits = np.arange(len(keys)), np.uint64(len(keys).bit_length())
    tagged = keys << bits
    tagged |= groups.view(np.uint64)
    tagged.sort()
    alike = np.flatnonzero((tagged[1:] ^ tagged[:-1]) >> bits == 0)
    if len(alike) > len(keys) // 4:
        return pd.factorize(keys)[0]
    rows = (tagged[np.concatenate([alike, alike + 1])] % 2**bits).astype(int)
    codes, distinct = pd.factorize(keys[rows])
    leaders = np.empty(len(distinct), int)
    leaders[codes] = rows
    groups[rows] = leaders[codes]
    return groups


def _keys(points: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    starts = range(0, points.shape[1], CACHED_ROWS)
    return np.concatenate([fingerprints(points[:, i : i + CACHED_ROWS], columns) for i in starts])


class Hosted(Comparison):
    """At most `sample` rows of a table ask for their neighbours; `salt` chooses which."""

    def __init__(self, metric: Metric, points: list, valid: list, sample: int, salt: int) -> None:
        super().__init__(metric, points, valid)
        self.sample, self.salt = sample, salt
        self._indexes: dict[bytes, Index] = {}
        self._found: dict[tuple, tuple[float, Neighbours]] = {}
        self._references: dict[tuple, Index] = {}

    def keys_by(self, columns: Sequence[int]) -> list[np.ndarray]:
        return [_keys(side, columns) for side in self.points]

    @functools.cached_property
    def tally(self) -> Tally:
        return tally_keys(self.keys_by(range(len(self.metric.weights))), self.ratio)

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

    def _thinned(self, side: int, size: int, salt: int) -> np.ndarray:
        kept = self.valid[side]
        return thinned(kept, size, salt) if size < self.sizes[side] else kept

    def asked(self, side: int) -> np.ndarray:
        return self._thinned(side, self.sample, self.salt)

    def _queries(self, side: int) -> Index:
        return self._index(side, self.asked(side))

    def _without_crowds(self, side: int, kept: np.ndarray) -> np.ndarray:
        """Of many equal rows only the first can be neighbours, yet no bound rules out the rest."""
        points, most = self._searched[side], MAX_NEIGHBOURS + 1
        is_same = points is self.points[side]
        groups = self.tally.groups[side] if is_same else _groups(_keys(points, range(len(points))))
        if (self.tally.counts[side] if is_same else np.bincount(groups)).max() <= most:
            return kept
        result = kept.copy()
        result[kept] = pd.Series(groups[kept]).groupby(groups[kept], sort=False).cumcount() < most
        return result

    def _reference(self, side: int, size: Any) -> Index:
        size = self.sizes[side] if size is None or size + 1 >= self.sizes[side] else size
        if (side, size) not in self._references:
            kept = self._without_crowds(side, self._thinned(side, size, salt=0))
            self._references[side, size] = self._index(side, kept).with_tree()
        return self._references[side, size]

    def prepared(self) -> "Hosted":
        """With the two main indexes built side by side. Small builds would only take turns."""
        if len(self.valid[ORIG]) > CACHED_ROWS:
            _ = self.tally, self._searched
            in_threads(self._reference, (ORIG, SYNTH), (self.sizes[SYNTH], None))
        return self

    def search(
        self, asking: int, among: int, k: int = 1, *, size: Any = None, limit: Any = np.inf
    ) -> Neighbours:
        reference = self._reference(among, size)
        name = asking, reference, k
        if name not in self._found or self._found[name][0] < limit:
            finish = self._queries(asking).start(reference.tree, k, limit, asking == among)
            self._reference(SYNTH, None)  # Every audit needs it, so it is built meanwhile.
            self._found[name] = limit, finish()
        return self._found[name][1]

    def ample_limit(self, side: int, size: Any, counted: Any, level: Any) -> Any:
        """A pilot search gives a generous guess, and a search that far confirms it."""
        queries, reference = self._queries(side), self._reference(side, size)
        if (side, reference, 1) in self._found or queries.n_packets < 8 * PILOT_PACKETS:
            return np.inf
        every = min(queries.n_packets // PILOT_PACKETS, 128) | 1
        found = queries.start(reference.tree, 1, np.inf, True, every)().distances[counted, 0]
        pilot = np.sort(np.append(found[found == found], np.inf))
        limit = pilot[int(min(1.5 * level + 0.02, 1) * (len(pilot) - 1))]
        distances = self.search(side, side, size=size, limit=limit * 1.001).distances[counted, 0]
        is_ample = (distances <= limit).sum() > level * (distances == distances).sum() + 1
        return limit if is_ample else np.inf
