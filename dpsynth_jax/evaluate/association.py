"""How each pair of columns is related, all from one matrix of cross products for each table."""

import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.evaluate.labels import merge_rare
from dpsynth_jax.evaluate.one_way import relative_error
from dpsynth_jax.evaluate.rows import Rows, metric, namespace
from dpsynth_jax.evaluate.terms import (
    LABEL,
    MISSING,
    NUMBER,
    cross_products,
    label_limit,
    main_effects,
)
from dpsynth_jax.pytree import pytree

# A variance this far below the mean square is rounding error. It also keeps information finite.
ROUNDING = 1e-12


@pytree
class Multivariate:
    """The first four are over the numeric columns, and are NaN unless there are two.

    An association is Pearson's r between numbers, Cramér's V between labels, and the correlation
    ratio between one of each. `association_error` is their mean absolute difference.
    """

    correlation_distance: Float64[Array, ""]
    mutual_information_orig: Float64[Array, ""]
    mutual_information_synth: Float64[Array, ""]
    mi_relative_error: Float64[Array, ""]
    association_error: Float64[Array, ""]
    association_synth: Float64[Array, "columns columns"]
    association_orig: Float64[Array, "columns columns"]


@metric
def multivariate(synth: Rows, orig: Rows) -> Multivariate:
    """A pair leaves out the rows that lack one of its numbers. A missing label is a label."""
    xp, numeric = orig.xp, np.equal(orig.sizes, 0)
    matrices = xp.stack([_matrix(side) for side in merge_rare((synth, orig), label_limit(orig))])
    of_synth, of_orig = matrices
    pairs, block = np.triu(np.ones(of_orig.shape, bool), 1), np.outer(numeric, numeric)
    undefined = np.nan if numeric.sum() < 2 else 0
    distance = xp.linalg.norm(block * (of_synth - of_orig)) / xp.linalg.norm(block * of_orig)
    information = -xp.log1p(-xp.minimum(matrices**2, 1 - ROUNDING)) / 2
    mi_synth, mi_orig = (information * (block & pairs)).sum(axis=(1, 2)) + undefined
    error = abs(of_synth - of_orig).sum(where=pairs) / pairs.sum()
    mi_error = relative_error(mi_synth, mi_orig)
    return Multivariate(distance + undefined, mi_orig, mi_synth, mi_error, error, *matrices)


def _matrix(rows: Rows) -> Float64[Array, "columns columns"]:
    terms = main_effects(rows)
    owns = terms.column == np.arange(len(rows.sizes))[:, None]
    # A column that lacks a kind of term gets the index -1, at which the sums are padded with zeros.
    number, missing = (
        np.where(found.any(axis=1), found.argmax(axis=1), -1)
        for found in (owns & (terms.kind == kind) for kind in (NUMBER, MISSING))
    )
    square = np.full(len(number), -1)
    if (missing >= 0).any():
        square[number >= 0] = len(terms) + np.arange((number >= 0).sum())
        terms = terms.with_products(np.tile(number[number >= 0], (2, 1)))
    sums = rows.xp.pad(cross_products(terms, rows), (0, 1))
    return _associations(sums, number, missing, square, 1.0 * (owns & (terms.kind == LABEL)))


def _ratio(above: Array, below: Array) -> Array:
    return namespace(below).where(below > 0, above / below, 0)


def _associations(
    sums: Array, number: np.ndarray, missing: np.ndarray, square: np.ndarray, levels: np.ndarray
) -> Float64[Array, "columns columns"]:
    xp = namespace(sums)
    # Entry (i, j) of each is over the rows that have both numbers.
    absent = sums[0, missing]
    n = sums[0, 0] - absent[:, None] - absent + sums[missing][:, missing]
    total = sums[0, number][:, None] - sums[number][:, missing]
    squares = sums[number, number][:, None] - sums[square][:, missing]
    spread = squares - _ratio(total**2, n)
    spread = xp.where(spread > ROUNDING * sums[number, number][:, None], spread, 0)
    products = sums[number][:, number] - _ratio(total * total.T, n)
    pearson = _ratio(products, xp.sqrt(spread) * xp.sqrt(spread.T))

    main = sums[:, : levels.shape[1]]
    counts = main[0]
    between = _ratio(main[number] ** 2, counts - main[missing]) @ levels.T - _ratio(total**2, n)
    eta = xp.sqrt(_ratio(xp.maximum(between, 0), spread)) * levels.any(axis=1)

    phi = levels @ _ratio(main[: len(counts)] ** 2, xp.outer(counts, counts)) @ levels.T - 1
    occupied = levels @ (counts > 0)
    cramer = xp.sqrt(_ratio(xp.maximum(phi, 0), xp.minimum(occupied[:, None], occupied) - 1))
    # Each measure is 0 for the pairs of the other two.
    return xp.where(np.eye(len(n), dtype=bool), 1, xp.clip(pearson + eta + eta.T + cramer, -1, 1))
