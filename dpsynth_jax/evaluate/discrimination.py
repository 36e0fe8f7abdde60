"""The propensity score: how well a logistic model tells synthetic rows from real ones."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.evaluate.labels import merge_rare
from dpsynth_jax.evaluate.regression import expit, fit_logistic
from dpsynth_jax.evaluate.rows import Rows, metric
from dpsynth_jax.evaluate.terms import (
    LABEL,
    NUMBER,
    ONE,
    Terms,
    cross_products,
    label_limit,
    main_effects,
)
from dpsynth_jax.pytree import pytree

MAX_INTERACTIONS = 128


@pytree
class Propensity:
    """`pMSE` is the mean squared distance of the fitted probabilities from the synthetic share `c`.

    `ratio` divides it by its maximum, c(1 - c). `null_ratio` divides it by its mean for two samples
    of one population, which is that maximum times `degrees_of_freedom` over the number of rows.
    """

    pMSE: Float64[Array, ""]
    ratio: Float64[Array, ""]
    c: Float64[Array, ""]
    null_ratio: Float64[Array, ""]
    degrees_of_freedom: Float64[Array, ""]


@metric
def propensity(synth: Rows, orig: Rows, interactions: bool = False) -> Propensity:
    """Fit main effects, and with `interactions` also squares and products of two columns' terms."""
    sides = synth, orig = merge_rare((synth, orig), label_limit(orig))
    terms = _with_interactions(main_effects(orig), sides) if interactions else main_effects(orig)
    beta, rank = fit_logistic(terms, [(synth, lambda _: True), (orig, lambda _: False)])
    n = synth.count + orig.count
    c = synth.count / n

    def squares(chunk: Rows) -> Array:
        return ((expit(beta @ terms(chunk)) - c) ** 2).sum(where=chunk.valid)

    error = sum(side.sum(squares, len(terms)) for side in sides) / n
    ratio, freedom = error / (c * (1 - c)), rank - 1
    return Propensity(error, ratio, c, ratio * n / orig.xp.maximum(freedom, 1), freedom)


def _with_interactions(terms: Terms, sides: list[Rows]) -> Terms:
    """Add the squares, and the pairs of terms that are most correlated in the pooled rows.

    The choice is blind to which table a row came from, so the null mean still holds.
    """
    # A column's first label follows from its others, and so would its products.
    is_first = (terms.kind == LABEL) & (np.diff(terms.column, prepend=-1) != 0)
    free = (terms.kind != ONE) & ~is_first
    pairs = np.array(
        np.triu(np.outer(free, free) & (terms.column[:, None] != terms.column)).nonzero()
    )
    xp = sides[0].xp
    if pairs.shape[1] > MAX_INTERACTIONS:
        sums: Any = sum(cross_products(terms, side) for side in sides)
        covariance = sums - xp.outer(sums[0], sums[0]) / sums[0, 0]
        sd = xp.sqrt(covariance.diagonal())
        strength = xp.nan_to_num(abs(covariance / xp.outer(sd, sd)), posinf=0)[*pairs]
        # Rounding keeps noise in the last bits from choosing among equals.
        pairs = xp.asarray(pairs)[:, xp.argsort(-strength.round(9), stable=True)[:MAX_INTERACTIONS]]
    squares = np.tile(np.flatnonzero(terms.kind == NUMBER), (2, 1))
    return terms.with_products(xp.concatenate([squares, pairs], axis=1))
