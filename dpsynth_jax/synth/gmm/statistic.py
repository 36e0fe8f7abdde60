"""What a round of EM sums over the rows. This is the only part that reads them.

A row divides WHOLE among the components by its responsibilities. To each component it adds its
share, and that share of its score: the whitened residual z, the products z z' less their
expectation, and which of its cells are missing. A score is centred on the component and measured in
its sds, so the bounds of the columns play no part in the noise. It is shortened to the component's
radius and divided by it, and so is no longer than the share, as `Neighbours.shared_sums` requires.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Float32, Float64, Int, Int64

from dpsynth_jax.synth.gmm.components import Components
from dpsynth_jax.synth.gmm.start import Units
from dpsynth_jax.synth.gmm.whitening import Whitener, add_up, sum_squares
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import apart, sum_rows

WHOLE = 2**16
# Covers float32's error in a sum of up to 2^13 terms. Rounding to integers is toward zero.
SHORT_OF_ONE = np.float32(1 - 2**-10)
# In sds. It keeps the fourth powers in a score's length finite.
FARTHEST = 1e6


class Scores(NamedTuple):
    """Sums of scores, unpacked. `missing` is counted from the columns' own shares."""

    first: Float64[Array, "components blocks size"]
    second: Float64[Array, "components blocks size size"]
    missing: Float64[Array, "components blocks size"]


def _product_weights(size: int) -> np.ndarray:
    """Each product appears once, with variance 1 under the component."""
    return np.triu(np.ones((size, size)), 1) + np.eye(size) / math.sqrt(2)


def _within(values: Array, lower: float, upper: float) -> Array:
    """Clamped, with 0 for NaN, and computed once so that every use sees the same bits."""
    values = jnp.where(jnp.isnan(values), 0, values.clip(lower, upper))
    return jax.lax.optimization_barrier(apart(values))


def _shares(log_joint: Float[Array, "components rows"], valid: Array) -> Array:
    """Whole numbers that add up to at most WHOLE in each row, and to 0 if it has no density."""
    log_joint = apart(log_joint)
    odds = _within(jnp.exp(log_joint - apart(log_joint.max(axis=0))), 0, 1)
    per_odds = jnp.where(
        valid, WHOLE * SHORT_OF_ONE / add_up(lambda odds: odds, odds).clip(min=1), 0
    )
    return jnp.floor(odds * apart(per_odds))


def chunk_sums(
    whitener: Whitener,
    radii: Float32[Array, " components"],
    units: Units,
    chunk: Table,
) -> Int[Array, "components entries"]:
    """Each component's count, then its scores."""
    has_gaps, size = chunk.domain.flags("nullable").any(), whitener.means.shape[2]
    values = apart(units.standard(units.clamped(chunk.values)))
    # In a block, each column with gaps costs a projection, so only those found to have any get one.
    gapped = (units.gaps[:, 0] > 0) | (size == 1) if has_gaps else None
    whitened, expected, log_joint = whitener(values, gapped)
    shares = _shares(log_joint, chunk.valid)

    whitened = _within(whitened, -FARTHEST, FARTHEST)
    expected = _within(expected, -1, 1) if has_gaps else expected
    weights = _product_weights(size).astype(np.float32)[..., None]
    parts = [whitened, (whitened[:, :, None] * whitened[:, :, :, None] - expected) * weights]
    if has_gaps:
        gaps = units.gaps.astype(np.float32)
        parts.append(_within(jnp.isnan(values).astype(np.float32) - gaps, -1, 1)[None])
    parts = [part.reshape(len(part), -1, part.shape[-1]) for part in parts]
    length = jnp.sqrt(sum(map(sum_squares, parts)))
    # A radius that is no number counts as 1.
    factor = apart(shares * SHORT_OF_ONE / jnp.maximum(length, jnp.fmax(radii, 1)[:, None]))

    dtype = jnp.int32 if len(chunk.valid) * WHOLE < 2**31 else jnp.int64
    terms = [shares[:, None], *(part * factor[:, None] for part in parts)]
    sums = [term.astype(jnp.int32).sum(axis=-1, dtype=dtype) for term in terms]
    sums[2] = sums[2].reshape(len(shares), -1, size * size)[..., np.flatnonzero(weights)]
    return jnp.concatenate([each.reshape(len(shares), -1) for each in sums], axis=1)


def sum_scores(
    table: Table, components: Components, radii: Array, units: Units
) -> Int64[Array, "components entries"]:
    """One pass over the rows."""
    whitener = Whitener.build(components, jnp.float32)
    radii = radii.astype(jnp.float32)
    return sum_rows(
        lambda chunk: chunk_sums(whitener, radii, units, chunk),
        table,
        cells_per_row=2 * components.covariances.size,
    )


def unpack(scores: Float64[Array, "components scores"], components: Components) -> Scores:
    shape, size = components.means.shape, components.means.shape[-1]
    first, products, missing = jnp.split(scores, [shape[1] * size, components.n_moments], axis=1)
    rows, columns = np.triu_indices(size)
    place = np.zeros((size, size), int)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    products = products.reshape(*shape[:2], -1) / _product_weights(size)[rows, columns]
    missing = missing.reshape(shape) if missing.size else jnp.zeros(shape)
    return Scores(first.reshape(shape), products[..., place], missing)
