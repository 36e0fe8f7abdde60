"""The terms of a linear model, made from a chunk of rows at a time and never held for all."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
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
    centre: Float64[Array, " numbers"]
    scale: Float64[Array, " numbers"]
    factors: Int[Array, "2 products"] | np.ndarray

    def __len__(self) -> int:
        return len(self.kind) + self.factors.shape[1]

    def __call__(self, rows: Rows) -> Float64[Array, "terms rows"]:
        """A fresh array, which is zero in the rows that are not valid."""
        numbers, missing, labels = self._sources
        cells = [rows.columns[j] for j in numbers]
        flags = [rows.xp.isnan(rows.columns[j])[None] for j in missing]
        flags += [rows.columns[j] == indices for j, indices in labels]
        if rows.xp is np:
            return self._in_place(rows, cells, flags)
        scaled = [(x - c) * s for x, c, s in zip(cells, self.centre, self.scale, strict=True)]
        tamed = jnp.nan_to_num(jnp.array([jnp.ones(len(rows)), *scaled]))
        main = masked(rows.valid, jnp.concatenate([tamed.clip(-MAX_SCALED, MAX_SCALED), *flags]))
        return jnp.concatenate([main, main[self.factors[0]] * main[self.factors[1]]])

    def _in_place(self, rows: Rows, cells: list, flags: list) -> Any:
        """The same on the host, where the time goes on passes over memory."""
        design, end = np.empty((len(self), len(rows))), 1 + len(cells)
        design[0], numbers = 1, design[1:end]
        for row, x, centre in zip(numbers, cells, self.centre, strict=True):
            np.subtract(x, centre, out=row)
        # Scaling changes no fit, and only extreme numbers need it.
        if max(rows.largest, self.scale.max(initial=0)) > MAX_SCALED**0.5:
            np.clip(numbers * self.scale[:, None], -MAX_SCALED, MAX_SCALED, out=numbers)
        if self._sources[1]:
            numbers[np.isnan(numbers)] = 0
        if flags:
            np.concatenate(flags, out=design[end : len(self.kind)])
        for row, (left, right) in zip(design[len(self.kind) :], self.factors.T, strict=True):
            np.multiply(design[left], design[right], out=row)
        return design

    @functools.cached_property
    def _sources(self) -> tuple[list, list, list]:
        numbers, missing, labels = (self.column[self.kind == k] for k in (NUMBER, MISSING, LABEL))
        counts = collections.Counter(labels.tolist())
        indices = [(j, np.arange(n, dtype=np.int32)[:, None]) for j, n in counts.items()]
        return numbers.tolist(), missing.tolist(), indices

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
        return xp.zeros(0), xp.zeros(0)
    some = xp.stack([masked(rows.valid, rows.columns[j], np.nan)[::step] for j in numbers])
    over = {"axis": 1, "where": some == some}
    lower, upper = some.min(initial=np.inf, **over), some.max(initial=-np.inf, **over)
    mean = some.sum(**over) / (some == some).sum(axis=1)
    # Clipping makes the centre of a constant column exact.
    centre = xp.where(lower <= upper, mean.clip(lower, upper), 0)
    return centre, xp.where(upper - lower > 1e-300, 1 / (upper - lower), 1)


def gram(design: Float64[Array, "terms rows"]) -> Float64[Array, "terms terms"]:
    # With a small result, NumPy's `dot` lets other threads run, and its `@` does not.
    return design.dot(design.T)


def cross_products(terms: Terms, rows: Rows) -> Float64[Array, "terms terms"]:
    """The sum over rows of the product of each pair of terms."""
    return rows.sum(lambda chunk: gram(terms(chunk)), len(terms))
