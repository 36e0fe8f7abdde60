"""The terms of a linear model, made from a chunk of rows at a time and never held for all."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float64, Int

from dpsynth_jax.evaluate.labels import label_sizes, most_labels
from dpsynth_jax.evaluate.running import fold_rows
from dpsynth_jax.pytree import pytree
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import apart

MAX_LABELS, MAX_LABEL_TERMS = 100, 512
ONE, NUMBER, LABEL, MISSING, ZERO = range(5)
# Terms come in multiples of this, so that similar tables share a program.
TERM_STEP = 4
HEAD_ROWS = 4_096
# No square of a product can overflow.
MAX_SCALED = 1e60


@pytree
class Terms:
    """The intercept, the numbers, and indicators of labels and of missing cells; then products.

    A missing number counts as its `centre`. For a label, `centre` is its index. The last term before
    the products is always ZERO.
    """

    kind: Int[Array, " terms"]
    column: Int[Array, " terms"]
    centre: Float64[Array, " terms"]
    scale: Float64[Array, " terms"]
    factors: Int[Array, "2 products"]

    def __len__(self) -> int:
        return len(self.kind) + self.factors.shape[1]

    def __call__(self, values: Float64[Array, "columns rows"]) -> Float64[Array, "terms rows"]:
        cells = apart(_rows(values, self.column))
        kind, centre, scale = (field[:, None] for field in (self.kind, self.centre, self.scale))
        absent = jnp.isnan(cells)
        flag = (kind == ONE) | (kind == LABEL) & (cells == centre) | (kind == MISSING) & absent
        scaled = jnp.clip((cells - centre) * scale, -MAX_SCALED, MAX_SCALED)
        main = jnp.where((kind == NUMBER) & ~absent, scaled, flag)
        if not self.factors.size:
            return main
        left, right = (apart(_rows(main, factor)) for factor in self.factors)
        return jnp.concatenate([main, left * right])

    def with_products(self, factors: Int[Array, "2 products"]) -> "Terms":
        return dataclasses.replace(self, factors=factors)


def _rows(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def label_limit(table: Table) -> int:
    """The most labels that a column may have in a model."""
    fitting = most_labels(label_sizes(table), lambda sizes: sizes.sum() <= MAX_LABEL_TERMS)
    return min(fitting, MAX_LABELS)


def main_effects(table: Table, columns: Sequence[int] | None = None) -> Terms:
    """Terms of the given columns, or of all. Their `kind` and `column` are NumPy's, not traced."""
    shapes, listed = table.domain.shapes, [(ONE, 0, 0)]
    for index in range(len(shapes)) if columns is None else columns:
        if shapes[index].labelled:
            listed += [(LABEL, index, label) for label in range(shapes[index].size or 0)]
        else:
            listed.append((NUMBER, index, 0))
        listed += [(MISSING, index, 0)] * shapes[index].nullable
    listed += [(ZERO, 0, 0)] * (TERM_STEP - len(listed) % TERM_STEP)
    kind, column, label = np.array(listed, np.int32).T
    centre, scale = _standardise(table.values, table.valid, kind, column, label)
    return Terms(kind, column, centre, scale, np.zeros((2, 0), np.int32))  # type: ignore[arg-type]


@jax.jit
def _standardise(values: Array, valid: Array, kind: Array, column: Array, label: Array) -> tuple:
    """A rough centre and scale keep sums of products well conditioned, and change no fit."""
    step = -(-len(valid) // HEAD_ROWS)
    some = jnp.where(valid[::step], values[:, ::step], jnp.nan)
    lower, upper = jnp.nanmin(some, axis=1), jnp.nanmax(some, axis=1)
    # Clipping makes the centre of a constant column exact.
    centre = jnp.nan_to_num(jnp.clip(jnp.nanmean(some, axis=1), lower, upper))
    scale = jnp.where(upper - lower > 1e-300, 1 / (upper - lower), 1)
    return jnp.where(kind == NUMBER, centre[column], label), scale[column]


@jax.jit
def cross_products(terms: Terms, values: Array, valid: Bool[Array, " rows"]) -> Array:
    """The sum over rows of the product of each pair of terms."""

    def add(sums: Array, _: Array, valid: Array, values: Array) -> Array:
        design = jnp.where(valid, terms(values), 0)
        return sums + design @ design.T

    return fold_rows(add, jnp.zeros((len(terms), len(terms))), valid, values, width=len(terms))
