"""The neighbouring relations, and every sensitivity that follows from them."""

import enum
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from dpsynth_jax.errors import InputError


class Sensitivity(NamedTuple):
    """The most that one person moves a statistic, in each norm."""

    l1: Any
    l2: Any


class Neighbours(enum.StrEnum):
    """Under REPLACE one row changes and the row count is public. ADD_REMOVE hides the count."""

    REPLACE = "replace"
    ADD_REMOVE = "add_remove"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise InputError(f'neighbours must be "replace" or "add_remove", not {value!r}.')

    @property
    def hides_row_count(self) -> bool:
        return self is Neighbours.ADD_REMOVE

    @property
    def single_count(self) -> Sensitivity:
        """Of the number of rows with some property."""
        return Sensitivity(1.0, 1.0)

    @property
    def histogram(self) -> Sensitivity:
        """Of a table in which a row falls in at most one cell; replaced, it leaves and enters."""
        cells = 2.0 if self is Neighbours.REPLACE else 1.0
        return Sensitivity(cells, math.sqrt(cells))

    def bounded_sums(self, lower: ArrayLike, upper: ArrayLike) -> Sensitivity:
        """Of sums to which each row adds a vector between `lower` and `upper`, entry by entry."""
        lower, upper = np.asarray(lower, float), np.asarray(upper, float)
        reach = upper - lower if self is Neighbours.REPLACE else np.maximum(abs(lower), abs(upper))
        return Sensitivity(reach.sum(), np.linalg.norm(reach.ravel()))

    def grouped_sums(self, entries: int, bound: int) -> Sensitivity:
        """Of sums by group, to which a row adds `entries` values within +-`bound` in all.

        A replaced row that stays in its group moves an entry by at most 2 `bound`. One that changes
        group moves two entries by `bound` each, which is no more in either norm.
        """
        return self.bounded_sums(np.full(entries, -bound), np.full(entries, bound))

    def cross_products(self, size: int, bound: int) -> Sensitivity:
        """Of the sums of x_i x_j over i < j, for rows x of `size` entries within +-`bound`.

        Replacing x by y moves the whole matrix by |x|^4 + |y|^4 - 2 (x.y)^2 <= 2 size^2 bound^4
        in squared Frobenius norm, and the upper triangle holds at most half of that.
        """
        limit = np.full(size * (size - 1) // 2, bound**2)
        l1, l2 = self.bounded_sums(-limit, limit)
        return Sensitivity(l1, min(l2, size * bound**2))
