"""One column's lattice on the host, cut so that each piece is inside or outside every condition."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from dpsynth_jax.table.conditions import ValueSet
from dpsynth_jax.table.domain import POSITION_BITS, Lattice


@dataclasses.dataclass(frozen=True)
class Pieces:
    """Piece 0 is the missing cell. Piece i covers the positions from `first[i]` to `last[i]`."""

    lattice: Lattice
    first: np.ndarray
    last: np.ndarray

    @classmethod
    def cut(cls, lattice: Lattice, starts: np.ndarray, sets: Iterable[ValueSet]) -> "Pieces":
        """Cut one column's lattice at `starts`, and at the ends of the sets' intervals."""
        whole = cls(lattice, np.zeros(0), np.zeros(0))
        lows, highs = np.reshape([i for each in sets for i in each.intervals], (-1, 2)).T
        ends = np.array([lattice.first, lattice.last + 1]).ravel()
        cuts = np.concatenate([ends, starts, whole.at_least(lows), whole.at_most(highs) + 1])
        cuts = np.unique(cuts.clip(*ends))
        return cls(lattice, np.append(cuts[0], cuts[:-1]), cuts - 1)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        limit = 2.0 ** (POSITION_BITS + 1)
        with np.errstate(over="ignore"):
            scaled = np.nan_to_num(values) * self.lattice.points_per_unit
        return np.rint(scaled.clip(-limit, limit)).astype(np.int64)

    def at_least(self, values: np.ndarray) -> np.ndarray:
        """The first position whose value is not below each of these."""
        position = self.nearest(values)
        return position + (self.lattice.value(position) < values)

    def at_most(self, values: np.ndarray) -> np.ndarray:
        position = self.nearest(values)
        return position - (self.lattice.value(position) > values)

    def of(self, values: np.ndarray) -> np.ndarray:
        """Each value's piece."""
        piece = np.searchsorted(self.first[1:], self.nearest(values), side="right").clip(min=1)
        return np.where(np.isnan(values), 0, piece)

    def inside(self, values: ValueSet) -> np.ndarray:
        """Which pieces lie in a set that they were cut for."""
        inside = (
            np.arange(len(self.first)) == 0 if values.missing else np.zeros(len(self.first), bool)
        )
        for low, high in values.intervals:
            first, last = self.at_least(np.array(low)), self.at_most(np.array(high))
            inside[1:] |= (first <= self.first[1:]) & (self.first[1:] <= last)
        return inside

    def leaves(self, starts: np.ndarray) -> np.ndarray:
        """Each piece's leaf, in a partition that the pieces were cut at."""
        return np.append(0, np.searchsorted(starts, self.first[1:], side="right") - 1)
