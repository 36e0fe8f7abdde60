"""The neighbouring relations, and every sensitivity that follows from them."""

import dataclasses
import enum
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from dpsynth_jax.errors import InputError


class Sensitivity(NamedTuple):
    """The most that one person moves a statistic, in each norm."""

    l1: Any
    l2: Any

    def stacked(self, count: Any) -> "Sensitivity":
        """Of `count` such statistics together, all of which one person may move."""
        return Sensitivity(self.l1 * count, self.l2 * count**0.5)


class Relation(enum.StrEnum):
    """Under REPLACE one person changes, and under ADD_REMOVE one is added or removed."""

    REPLACE = "replace"
    ADD_REMOVE = "add_remove"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise InputError(f'neighbours must be "replace" or "add_remove", not {value!r}.')


@dataclasses.dataclass(frozen=True)
class Neighbours:
    """Tables that differ in one person, who has up to `rows` rows of weight up to `weight`.

    None means exactly one. A row of weight w counts as w rows, so a person's change is a series of
    at most `reach` changes of one row, and the triangle inequality multiplies each sensitivity by
    that. Replacing a person then also adds or removes rows, and the row count is private.
    """

    REPLACE: ClassVar["Neighbours"]
    ADD_REMOVE: ClassVar["Neighbours"]

    relation: str = Relation.REPLACE
    rows: int | None = None
    weight: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "relation", Relation(self.relation))

    @property
    def reach(self) -> int:
        return (self.rows or 1) * (self.weight or 1)

    @property
    def replaces(self) -> bool:
        return self.relation == Relation.REPLACE

    @property
    def hides_row_count(self) -> bool:
        return not self.replaces or self.rows is not None or self.weight is not None

    def of_one_row(self, added: Sensitivity, replaced: Sensitivity) -> Sensitivity:
        """Of a sum over rows, given the most that adding one row, or replacing one, moves it."""
        moves = [added] * self.hides_row_count + [replaced] * self.replaces
        return Sensitivity(*(self.reach * max(norms) for norms in zip(*moves, strict=True)))

    @property
    def single_count(self) -> Sensitivity:
        """Of the number of rows with some property."""
        return self.of_one_row(Sensitivity(1.0, 1.0), Sensitivity(1.0, 1.0))

    @property
    def histogram(self) -> Sensitivity:
        """Of a table in which a row falls in at most one cell; replaced, it leaves and enters."""
        return self.of_one_row(Sensitivity(1.0, 1.0), Sensitivity(2.0, math.sqrt(2)))

    @property
    def votes(self) -> Sensitivity:
        """Of teachers' votes. Whatever its weight, a row can move its one teacher's vote."""
        teachers = self.rows or 1
        return Sensitivity(2.0 * teachers, math.sqrt(2) * teachers)

    def bounded_sums(self, lower: ArrayLike, upper: ArrayLike) -> Sensitivity:
        """Of sums to which each row adds a vector between `lower` and `upper`, entry by entry."""
        lower, upper = np.asarray(lower, float), np.asarray(upper, float)
        return self.of_one_row(_norms(np.maximum(abs(lower), abs(upper))), _norms(upper - lower))

    def grouped_sums(self, entries: int, bound: int) -> Sensitivity:
        """Of sums by group, to which a row adds `entries` values within +-`bound` in all.

        A replaced row that stays in its group moves an entry by at most 2 `bound`. One that changes
        group moves two entries by `bound` each, which is no more in either norm.
        """
        return self.bounded_sums(np.full(entries, -bound), np.full(entries, bound))

    def shared_sums(self, entries: int, bound: int) -> Sensitivity:
        """Of a count and `entries` sums for each group, where a row is shared among the groups.

        The row adds shares s_k >= 0, together at most `bound`, to the counts, and to group k's sums
        a vector no longer than s_k. That is an average of adding nothing and of adding (`bound`, v)
        to one group, with |v| <= `bound`. Norms are convex, so those cases are the worst. Two of
        them in one group differ by (0, v - v'), and in different groups by two vectors of length
        at most sqrt(2) `bound` at right angles: 2 `bound` either way.
        """
        l1 = bound * (1 + math.sqrt(entries))
        return self.of_one_row(
            Sensitivity(l1, math.sqrt(2) * bound), Sensitivity(2 * l1, 2 * bound)
        )

    def cross_products(self, size: int, bound: int) -> Sensitivity:
        """Of the sums of x_i x_j over i < j, for rows x of `size` entries within +-`bound`.

        Replacing x by y moves the whole matrix by |x|^4 + |y|^4 - 2 (x.y)^2 <= 2 size^2 bound^4
        in squared Frobenius norm, and the upper triangle holds at most half of that.
        """
        added = _norms(np.full(size * (size - 1) // 2, float(bound**2)))
        return self.of_one_row(added, Sensitivity(2 * added.l1, min(2 * added.l2, size * bound**2)))

    def weighted_products(self, size: int, grid: int) -> Sensitivity:
        """Of the sums of `grid` z_i z_j over i <= j, rounded, for rows z within [-1, 1].

        Squares are weighted by 1/2 for L1 and by sqrt(1/2) for L2, so the triangle's L1 norm and
        its squared L2 norm are half the whole matrix's. Replacing z by w moves that matrix by
        (u v' + v u') / 2, for u = z + w and v = z - w. As |u_i| + |v_i| <= 2, its L1 norm is at
        most size^2. Its squared L2 norm is at most |z|^4 + |w|^4 <= 2 size^2, and half that when w
        is absent. Rounding adds a step to each entry.
        """
        entries = size * (size + 1) // 2
        added, replaced = (
            Sensitivity(grid * size**2 / 2 + 2 * entries, grid * l2 + 2 * math.sqrt(entries))
            for l2 in (size / math.sqrt(2), size)
        )
        return self.of_one_row(added, replaced)


def _norms(change: np.ndarray) -> Sensitivity:
    return Sensitivity(change.sum(), np.linalg.norm(change.ravel()))


Neighbours.REPLACE, Neighbours.ADD_REMOVE = map(Neighbours, Relation)
