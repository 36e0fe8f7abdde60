"""The propensity score: how well a logistic model tells synthetic rows from real ones."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.evaluate.labels import merge_rare
from dpsynth_jax.evaluate.regression import fit_logistic
from dpsynth_jax.evaluate.running import check_tables, fold_rows
from dpsynth_jax.evaluate.terms import (
    NUMBER,
    ONE,
    ZERO,
    Terms,
    cross_products,
    label_limit,
    main_effects,
)
from dpsynth_jax.pytree import pytree
from dpsynth_jax.table import Table

MAX_INTERACTIONS = 128


@pytree
class Propensity:
    """`pMSE` is the mean squared distance of the fitted probabilities from `c`, the synthetic share.

    `ratio` divides it by its maximum, c(1 - c). `null_ratio` divides it by its mean for two samples
    of one population, which is that maximum times `degrees_of_freedom` over the number of rows.
    """

    pMSE: Float64[Array, ""]
    ratio: Float64[Array, ""]
    c: Float64[Array, ""]
    null_ratio: Float64[Array, ""]
    degrees_of_freedom: Float64[Array, ""]


def propensity(synth: Table, orig: Table, interactions: bool = False) -> Propensity:
    """Fit main effects, and with `interactions` also squares and products of two columns' terms."""
    check_tables(synth, orig)
    tables = merge_rare((synth, orig), label_limit(orig))
    terms, rows = main_effects(tables[1]), [(table.values, table.valid) for table in tables]
    if interactions:
        kind, column = np.asarray(terms.kind), np.asarray(terms.column)
        varies = ~np.isin(kind, (ONE, ZERO))
        allowed = np.triu(np.outer(varies, varies) & (column[:, None] != column))
        allowed |= np.diag(kind == NUMBER)
        if count := int(min(allowed.sum(), MAX_INTERACTIONS + allowed.trace())):
            terms = terms.with_products(_strongest(terms, rows, allowed, count))
    return _score(terms, rows)


@functools.partial(jax.jit, static_argnames="count")
def _strongest(terms: Terms, rows: list[tuple], allowed: Array, count: int) -> Array:
    """The squares, and the pairs of terms that are most correlated in the pooled rows.

    The choice is blind to which table a row came from, so the null mean still holds.
    """
    sums = sum(cross_products(terms, *side) for side in rows)
    covariance = sums - jnp.outer(sums[0], sums[0]) / sums[0, 0]
    variance = jnp.diag(covariance)
    strength = jnp.nan_to_num(covariance**2 / jnp.outer(variance, variance), posinf=0)
    best = jax.lax.top_k(jnp.where(allowed, strength, -1).ravel().astype(jnp.float32), count)[1]
    return jnp.stack(jnp.divmod(best, len(allowed)))


@jax.jit
def _score(terms: Terms, rows: list[tuple]) -> Propensity:
    parts = [(x, valid, jnp.full(len(valid), side == 0)) for side, (x, valid) in enumerate(rows)]
    beta, rank = fit_logistic(terms, parts)
    n_synth, n_orig = (valid.sum() for _, valid in rows)
    n = n_synth + n_orig
    c = n_synth / n

    def add(total: Array, _: Array, valid: Array, values: Array) -> Array:
        return total + jnp.square(jax.nn.sigmoid(beta @ terms(values)) - c).sum(where=valid)

    error = sum(fold_rows(add, jnp.zeros(()), valid, x, width=len(terms)) for x, valid in rows) / n
    ratio, freedom = error / (c * (1 - c)), rank - 1
    return Propensity(error, ratio, c, ratio * n / jnp.maximum(freedom, 1), freedom)
