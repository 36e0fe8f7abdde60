"""How each pair of columns is related, all from one matrix of cross products for each table."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.evaluate.labels import merge_rare
from dpsynth_jax.evaluate.running import check_tables, relative_error
from dpsynth_jax.evaluate.terms import (
    LABEL,
    MISSING,
    NUMBER,
    cross_products,
    label_limit,
    main_effects,
)
from dpsynth_jax.pytree import pytree
from dpsynth_jax.table import Table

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


def multivariate(synth: Table, orig: Table) -> Multivariate:
    """A pair leaves out the rows that lack one of its numbers. A missing label is a label."""
    check_tables(synth, orig)
    tables = merge_rare((synth, orig), label_limit(orig))
    labelled = orig.domain.flags("labelled")
    terms = [main_effects(table) for table in tables]
    kind, zero = np.asarray(terms[0].kind), len(terms[0]) - 1
    owns = np.asarray(terms[0].column) == np.arange(len(labelled))[:, None]

    def term_of(wanted: int) -> np.ndarray:
        found = owns & (kind == wanted) & ~labelled[:, None]
        return np.where(found.any(axis=1), found.argmax(axis=1), zero)

    number, missing, square = term_of(NUMBER), term_of(MISSING), np.full(len(labelled), zero)
    if (missing != zero).any():
        square[~labelled] = zero + 1 + np.arange((~labelled).sum())
        terms = [each.with_products(np.tile(number[~labelled], (2, 1))) for each in terms]
    sums = [cross_products(t, s.values, s.valid) for t, s in zip(terms, tables, strict=True)]
    levels = owns & labelled[:, None] & np.isin(kind, (LABEL, MISSING))
    return _compare(sums, number, missing, square, levels.astype(float), ~labelled)


def _ratio(above: Array, below: Array) -> Array:
    return jnp.where(below > 0, above / below, 0)


def _associations(
    sums: Array, number: Array, missing: Array, square: Array, levels: Array
) -> Float64[Array, "columns columns"]:
    # Entry (i, j) of each is over the rows that have both numbers.
    absent = sums[0, missing]
    n = sums[0, 0] - absent[:, None] - absent + sums[missing][:, missing]
    total = sums[0, number][:, None] - sums[number][:, missing]
    squares = sums[number, number][:, None] - sums[square][:, missing]
    spread = squares - _ratio(total**2, n)
    spread = jnp.where(spread > ROUNDING * sums[number, number][:, None], spread, 0)
    products = sums[number][:, number] - _ratio(total * total.T, n)
    pearson = _ratio(products, jnp.sqrt(spread) * jnp.sqrt(spread.T))

    main = sums[:, : levels.shape[1]]
    counts = main[0]
    between = _ratio(main[number] ** 2, counts - main[missing]) @ levels.T - _ratio(total**2, n)
    eta = jnp.sqrt(_ratio(jnp.maximum(between, 0), spread)) * levels.any(axis=1)

    phi = levels @ _ratio(main[: len(counts)] ** 2, jnp.outer(counts, counts)) @ levels.T - 1
    occupied = levels @ (counts > 0)
    cramer = jnp.sqrt(_ratio(jnp.maximum(phi, 0), jnp.minimum(occupied[:, None], occupied) - 1))
    # Each measure is 0 for the pairs of the other two.
    return jnp.where(np.eye(len(n), dtype=bool), 1, jnp.clip(pearson + eta + eta.T + cramer, -1, 1))


@jax.jit
def _compare(
    sums: list[Array], number: Array, missing: Array, square: Array, levels: Array, numeric: Array
) -> Multivariate:
    both = jax.vmap(lambda each: _associations(each, number, missing, square, levels))
    synth, orig = matrices = both(jnp.stack(sums))
    pairs = np.triu(np.ones(orig.shape, bool), 1)
    block, undefined = jnp.outer(numeric, numeric), jnp.where(numeric.sum() < 2, jnp.nan, 0)
    distance = jnp.linalg.norm(block * (synth - orig)) / jnp.linalg.norm(block * orig) + undefined
    information = -jnp.log1p(-jnp.minimum(matrices**2, 1 - ROUNDING)) / 2
    mi_synth, mi_orig = (information * (block & pairs)).sum(axis=(1, 2)) + undefined
    error = abs(synth - orig).mean(where=pairs)
    return Multivariate(
        distance, mi_orig, mi_synth, relative_error(mi_synth, mi_orig), error, synth, orig
    )
