"""All that the copula reads of the rows, in one pass. Everything here is private.

Only the scores of unordered categories change as the fit goes on. So the other, *fixed* scores are
summed within each category, and the categories are counted in pairs.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32, Int64

from dpsynth_jax.synth.columns import Columns
from dpsynth_jax.synth.copula import latents
from dpsynth_jax.synth.tallies import UNCHECKED, describe, tally
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import apart, sum_rows, take

EXACT_ROWS = 2**16  # EXACT_ROWS * MAX_SCORE^2 < 2^24, up to which float32 counts exactly.
# With more categories than this in all, each new order takes a pass instead.
MAX_PAIRED = 2**10 + 2**6
Scores = Float32[Array, "latents leaves"]


def _products(scores: Array) -> Array:
    """The exact integer sums of all products of two rows of `scores`."""
    blocks = [scores[:, row : row + EXACT_ROWS] for row in range(0, scores.shape[1], EXACT_ROWS)]
    products = [jnp.matmul(b, b.T, precision="highest").astype(jnp.int64) for b in blocks]
    return functools.reduce(jnp.add, products)


def _by_category(scores: Array, leaves: Array, n_levels: int) -> Int32[Array, "unordered levels n"]:
    rows = apart(scores.astype(jnp.int32).T)
    zeros = jnp.zeros((n_levels, len(scores)), jnp.int32)
    return jax.lax.map(lambda leaf: zeros.at[leaf].add(rows, **UNCHECKED), leaves)


class Moments:
    """Sums of scores, for any order of the unordered categories."""

    def __init__(self, table: Table, columns: Columns) -> None:
        domain, self._table, self._finder = table.domain, table, columns.finder()
        owners, unordered = latents.owners(domain), latents.unordered_columns(domain)
        fixed = np.setdiff1d(np.arange(len(owners)), unordered)
        self._unordered, self._fixed, self._n_levels = unordered, fixed, latents.n_levels(domain)
        by_leaf = latents.leaf_scores(columns, latents.natural_order(columns))[fixed]

        n_levels, total = self._n_levels, len(unordered) * self._n_levels
        pairs = np.stack(np.triu_indices(len(unordered) * (total <= MAX_PAIRED), 1), axis=1)
        tables = describe(pairs, [total, 1], pairs @ [total, 1] * n_levels)
        size = total**2 if len(pairs) else 0

        def statistic(leaves: Array, valid: Array) -> dict[str, Array]:
            scores = jnp.where(valid, take(by_leaf, leaves[owners[fixed]]), 0)
            sums = {"products": _products(scores)}
            if len(unordered):
                sums["by_category"] = _by_category(scores, leaves[unordered], n_levels)
            if len(pairs):
                sums["pairs"] = tally(leaves[unordered], valid, tables, np.int32(len(pairs)), size)
            return sums

        # Each chunk pays for clearing and adding all the pairs' counts, so many want long chunks.
        self._sums = self._sum(statistic, max(len(owners) // (1 + size // 2**16), 1))

    def _sum(self, statistic: Callable, cells_per_row: int) -> dict[str, Array]:
        def of_chunk(chunk: Table) -> dict[str, Array]:
            return statistic(apart(self._finder(chunk.values)), chunk.valid)

        return sum_rows(of_chunk, self._table, cells_per_row)

    def _among_unordered(self, by_leaf: Scores) -> Int64[Array, "unordered levels unordered"]:
        unordered, n_levels = self._unordered, self._n_levels
        scores = by_leaf[unordered, :n_levels].astype(jnp.int64)
        if len(unordered) == 1:
            return jnp.zeros((1, n_levels, 1), jnp.int64)
        if "pairs" in self._sums:
            upper = self._sums["pairs"].reshape(scores.size, -1)
            return ((upper + upper.T).reshape(scores.shape * 2) * scores).sum(axis=-1)

        def statistic(leaves: Array, valid: Array) -> dict[str, Array]:
            leaves = leaves[unordered]
            return {"among": _by_category(take(scores, leaves) * valid, leaves, n_levels)}

        return self._sum(statistic, len(by_leaf))["among"]

    def by_category(self, by_leaf: Scores) -> Int64[Array, "unordered levels latents"]:
        """Each latent's sum within each category. Those of the category's column mean nothing."""
        sums = jnp.concatenate([self._sums["by_category"], self._among_unordered(by_leaf)], axis=2)
        return sums[..., np.argsort(np.concatenate([self._fixed, self._unordered]))]

    def products(self, by_leaf: Scores) -> Int64[Array, "latents latents"]:
        """The sums of products of two different latents' scores."""
        fixed, unordered = self._fixed, self._unordered
        if not len(unordered):
            return self._sums["products"]
        scores = by_leaf[unordered, : self._n_levels, None].astype(jnp.int64)
        mixed = (scores * self.by_category(by_leaf)).sum(axis=1)
        back = np.argsort(np.concatenate([fixed, unordered]))
        of_fixed = jnp.hstack([self._sums["products"], mixed[:, fixed].T])[:, back]
        return jnp.vstack([of_fixed, mixed])[back]
