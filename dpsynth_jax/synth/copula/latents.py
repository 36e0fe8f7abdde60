"""The copula's latent variables, and the bounded integer scores that stand for them.

Each column has a latent for its value. An ordered column that may be missing has a second one for
whether it is, placed after all the first ones. Among unordered categories, missing is one more.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int

from dpsynth_jax.synth.columns import MISSING, Columns
from dpsynth_jax.table import Domain
from dpsynth_jax.table.driver import take

# 31 distinct scores lose almost nothing, and keep a chunk's products exact in float32.
MAX_SCORE = 15


def unordered_columns(domain: Domain) -> np.ndarray:
    """The columns whose categories need an order. Two are in order either way."""
    return np.flatnonzero([not s.ordered and (s.size or 0) > 2 for s in domain.shapes])


def n_levels(domain: Domain) -> int:
    """The most leaves in an unordered column."""
    sizes = (domain.shapes[column].size or 0 for column in unordered_columns(domain))
    return 1 + max(sizes, default=0)


def gapped_columns(domain: Domain) -> np.ndarray:
    """The columns with a latent for missingness."""
    return np.setdiff1d(np.flatnonzero(domain.flags("nullable")), unordered_columns(domain))


def owners(domain: Domain) -> np.ndarray:
    """Each latent's column."""
    return np.concatenate([np.arange(len(domain.shapes)), gapped_columns(domain)])


def natural_order(columns: Columns) -> Int[Array, "columns leaves"]:
    shape = columns.counts.shape
    return jnp.broadcast_to(jnp.arange(shape[1], dtype=jnp.int32), shape)


def value_counts(columns: Columns) -> Float64[Array, "columns leaves"]:
    """The columns' counts, without the missing cells that have a latent of their own."""
    counts = columns.counts.at[gapped_columns(columns.domain), MISSING].set(0)
    return jnp.where(counts.sum(axis=1, keepdims=True) > 0, counts, columns.widths)


def missing_shares(columns: Columns) -> Float64[Array, " gapped"]:
    return columns.shares[gapped_columns(columns.domain), MISSING]


def latent_shares(columns: Columns, order: Int[Array, "columns leaves"]) -> Array:
    """The shares of each latent's levels, from low to high. Missing is the higher of two."""
    counts = take(value_counts(columns), order)
    missing = missing_shares(columns)[:, None]
    gaps = jnp.pad(jnp.hstack([1 - missing, missing]), ((0, 0), (0, counts.shape[1] - 2)))
    return jnp.concatenate([counts / counts.sum(axis=1, keepdims=True), gaps])


def rank_scores(shares: Float64[Array, "latents levels"]) -> Float64[Array, "latents levels"]:
    """Centred mid-ranks, stretched to fill the allowed range and rounded."""
    ranks = 2 * jnp.cumsum(shares, axis=1) - shares - 1
    reach = jnp.where(shares > 0, abs(ranks), 0).max(axis=1, keepdims=True).clip(min=1e-9)
    scores = jnp.rint(MAX_SCORE * ranks / reach).clip(-MAX_SCORE, MAX_SCORE)
    return jnp.nan_to_num(scores)


def leaf_scores(columns: Columns, order: Array) -> Array:
    """Each latent's score for each leaf of its column. A missing value scores 0."""
    n_columns, gapped = len(order), gapped_columns(columns.domain)
    scores = rank_scores(latent_shares(columns, order))
    values = jnp.zeros(order.shape).at[np.arange(n_columns)[:, None], order].set(scores[:n_columns])
    is_missing = np.arange(order.shape[1]) == MISSING
    gaps = jnp.where(is_missing, scores[n_columns:, 1:2], scores[n_columns:, :1])
    return jnp.concatenate([values.at[gapped, MISSING].set(0), gaps]).astype(jnp.float32)
