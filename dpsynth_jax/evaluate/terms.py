"""The terms of a linear model, made from a chunk of rows at a time and never held for all."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float64, Int

from dpsynth_jax.evaluate.labels import most_labels
from dpsynth_jax.evaluate.rows import Rows, masked

MAX_LABELS, MAX_LABEL_TERMS = 100, 512
ONE, NUMBER, MISSING, LABEL = range(4)
HEAD_ROWS = 4_096
# No square of a product can overflow.
MAX_SCALED = 1e60


@dataclasses.dataclass(frozen=True)
class Terms:
    """The intercept, the numbers, indicators of their missing cells and of labels; then products.

    `kind` and `column` are static. A missing number counts as its `centre`, and a missing label is
    a label. `factors` holds the two terms of each product.
    """

    kind: np.ndarray
    column: np.ndarray
    centre: Float64[Array, "numbers 1"]
    scale: Float64[Array, "numbers 1"]
    factors: Int[Array, "2 products"] | np.ndarray

    def __len__(self) -> int:
        return len(self.kind) + self.factors.shape[1]

    def __call__(self, rows: Rows) -> Float64[Array, "terms rows"]:
        """A fresh array, which is zero in the rows that are not valid."""
        xp, (numbers, missing) = rows.xp, (self.column[self.kind == k] for k in (NUMBER, MISSING))
        labels = np.unique(self.column[self.kind == LABEL], return_counts=True)
        blocks = [xp.ones((1, len(rows)), bool), *(rows.columns[j][None] for j in numbers)]
        blocks += [xp.isnan(rows.columns[j])[None] for j in missing]
        blocks += [
            rows.columns[j] == np.arange(count, dtype=np.int32)[:, None]
            for j, count in zip(*labels, strict=True)
        ]
        design = self._standardised(xp.concatenate(blocks, dtype=float), rows, missing.size > 0)
        design = masked(rows.valid, design)
        if not self.factors.size:
            return design
        products = design[self.factors[0]]
        products *= design[self.factors[1]]
        return xp.concatenate([design, products])

    def _standardised(self, design: Any, rows: Rows, has_missing: bool) -> Array:
        numbers = design[1 : 1 + len(self.centre)]
        numbers -= self.centre
        numbers *= self.scale
        if rows.xp is not np:
            tamed = rows.xp.nan_to_num(numbers).clip(-MAX_SCALED, MAX_SCALED)
            return design.at[1 : 1 + len(numbers)].set(tamed)
        if has_missing:
            numbers[np.isnan(numbers)] = 0
        if rows.largest * self.scale.max(initial=0) > MAX_SCALED:
            numbers.clip(-MAX_SCALED, MAX_SCALED, out=numbers)
        return design

    def with_products(self, factors: Any) -> "Terms":
        return dataclasses.replace(self, factors=factors)


def label_limit(rows: Rows) -> int:
    """The most labels that a column may have in a model."""
    return min(most_labels(rows.sizes, lambda sizes: sizes.sum() <= MAX_LABEL_TERMS), MAX_LABELS)


def main_effects(rows: Rows, columns: Sequence[int] | None = None) -> Terms:
    """Terms of the given columns, or of all."""
    columns = range(len(rows.sizes)) if columns is None else columns
    numbers = [j for j in columns if not rows.sizes[j]]
    listed = [(ONE, -1), *((NUMBER, j) for j in numbers)]
    listed += [(MISSING, j) for j in numbers if rows.nullable[j]]
    for j in filter(rows.sizes.__getitem__, columns):
        listed += [(LABEL, j)] * (rows.sizes[j] + rows.nullable[j])
    kind, column = np.array(listed).T
    return Terms(kind, column, *_standardise(rows, numbers), np.zeros((2, 0), int))


def _standardise(rows: Rows, numbers: list[int]) -> tuple[Array, Array]:
    """A rough centre and scale keep sums of products well conditioned, and change no fit."""
    xp, step = rows.xp, -(-len(rows) // HEAD_ROWS)
    if not numbers:
        return xp.zeros((0, 1)), xp.zeros((0, 1))
    some = xp.stack([masked(rows.valid, rows.columns[j], np.nan)[::step] for j in numbers])
    over = {"axis": 1, "where": some == some, "keepdims": True}
    lower, upper = some.min(initial=np.inf, **over), some.max(initial=-np.inf, **over)
    mean = some.sum(**over) / (some == some).sum(axis=1, keepdims=True)
    # Clipping makes the centre of a constant column exact.
    centre = xp.where(lower <= upper, mean.clip(lower, upper), 0)
    return centre, xp.where(upper - lower > 1e-300, 1 / (upper - lower), 1)


def gram(design: Float64[Array, "terms rows"]) -> Float64[Array, "terms terms"]:
    return design @ design.T


def cross_products(terms: Terms, rows: Rows) -> Float64[Array, "terms terms"]:
    """The sum over rows of the product of each pair of terms."""
    return rows.sum(lambda chunk: gram(terms(chunk)), len(terms))
