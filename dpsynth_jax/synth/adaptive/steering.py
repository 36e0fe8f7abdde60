"""Draw each row's bins from its component, steered so that the sample's marginals are the model's.

Columns are drawn one after another, in batches of rows. A *context* is what a row holds in one or
two of the columns drawn just before. A tally keeps how far the rows so far stray from the model in
each context, and tilts the next batch the other way. So a sample's first rows are balanced too.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32

from dpsynth_jax.synth.adaptive.layout import COARSE_GROUPS, NUMERIC_BINS
from dpsynth_jax.synth.adaptive.mixture import product
from dpsynth_jax.synth.adaptive.model import Adaptive
from dpsynth_jax.table.driver import take

BATCH_BITS = 7
BATCH = 2**BATCH_BITS
# A slot is a bin, except that a wide column's last slot holds all its rarer bins.
SLOTS = NUMERIC_BINS
# How many earlier columns give contexts alone, and how many in twos, at CONTEXT_VIEW.
PAIR_REACH, TRIPLE_REACH, CONTEXT_VIEW = 31, 8, 2
GROUPS = COARSE_GROUPS[CONTEXT_VIEW - 1]
# In n rows, one stray tilts by GAIN n^GROWTH / (the cell's expected rows + FEW_ROWS)^POWER.
GAIN, GROWTH, POWER, FEW_ROWS, MAX_TILT = 0.3, 0.4, 0.75, 4.0, 8.0
# All rows of a batch answer the same tally, and would overshoot without a cap on their answer.
MAX_ANSWER = 1.2


class Lags(NamedTuple):
    """How far back the contexts' columns lie: those alone, and the two of each pair."""

    alone: np.ndarray
    near: np.ndarray
    far: np.ndarray

    @classmethod
    def among(cls, n_columns: int) -> "Lags":
        reach = range(1, min(TRIPLE_REACH + 1, n_columns))
        near, far = np.array(list(itertools.combinations(reach, 2)), int).reshape(-1, 2).T
        return cls(np.arange(1, min(PAIR_REACH + 1, max(n_columns, 2))), near, far)

    @property
    def sizes(self) -> np.ndarray:
        """The number of contexts of each kind, after the empty one that every row has."""
        return np.array([1] + [SLOTS] * len(self.alone) + [GROUPS**2] * len(self.near))


def _by_slot(model: Adaptive) -> tuple[Float32[Array, "columns slots components"], Array]:
    """Each slot's probability, and its group."""
    layout, shape = model.bins.layout, (model.bins.layout.n_columns, SLOTS)
    slot = np.minimum(np.arange(layout.n_bins) - layout.offsets[layout.owners], SLOTS - 1)
    by_slot = jnp.zeros((*shape, len(model.weights)), jnp.float32)
    groups = (
        jnp.zeros(shape, jnp.int32).at[layout.owners, slot].max(model.bins.groups[CONTEXT_VIEW])
    )
    return by_slot.at[layout.owners, slot].add(model.probabilities.T), groups


def _pick(masses: Float32[Array, "rows slots"], uniforms: Array) -> Int32[Array, " rows"]:
    """Invert the distribution function. Rounding cannot pick a slot without mass."""
    below = product("rs,ts->rt", masses, jnp.tri(SLOTS, k=-1, dtype=jnp.float32))
    is_reached = below <= uniforms[:, None] * (below[:, -1:] + masses[:, -1:])
    return jnp.where(is_reached & (masses > 0), np.arange(SLOTS, dtype=np.int32), 0).max(axis=1)


def _draw_column(
    probabilities: Float32[Array, "components slots"],
    joint: Float32[Array, "contexts slots"],
    weight: Float32[Array, "contexts slots"],
    batches: tuple[Array, Array, Array],
) -> Int32[Array, "batches rows"]:
    """`batches` hold each row's contexts, component and uniform."""
    expected = BATCH * joint * weight
    unchecked: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

    def draw_batch(tally: Array, batch: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        contexts, component, uniforms = batch
        tilt = tally.at[contexts].get(**unchecked).sum(axis=0)
        slot = _pick(probabilities[component] * jnp.exp(-tilt.clip(-MAX_TILT, MAX_TILT)), uniforms)
        cells = (contexts * SLOTS + slot).ravel()
        tally = (tally - expected).ravel().at[cells].add(weight.ravel()[cells], **unchecked)
        return tally.reshape(joint.shape), slot

    return jax.lax.scan(draw_batch, jnp.zeros_like(joint), batches)[1]


def draw_slots(
    model: Adaptive, component: Array, uniforms: Float32[Array, "columns rows"]
) -> Int32[Array, "columns rows"]:
    """The number of rows must be a multiple of BATCH."""
    (n_columns, n_rows), (by_slot, groups) = uniforms.shape, _by_slot(model)
    by_group = product("csk,csg->cgk", by_slot, jax.nn.one_hot(groups, GROUPS, dtype=jnp.float32))
    # The most varied columns go last, where they have the most contexts.
    order = jnp.argsort(jnp.sqrt(product("csk,k->cs", by_slot, model.weights)).sum(axis=1))
    lags = Lags.among(n_columns)
    firsts = (lags.sizes.cumsum() - lags.sizes).astype(np.int32)[:, None]

    def add_column(step: Array, slots: Array) -> Array:
        column, (alone, near, far) = order[step], (order[(step - lag).clip(min=0)] for lag in lags)
        weighted = by_slot[column] * model.weights
        parts = (
            weighted.sum(axis=1),
            product("cak,sk->cas", by_slot[alone], weighted),
            product("cabk,sk->cabs", by_group[near][:, :, None] * by_group[far][:, None], weighted),
        )
        joint = jnp.vstack([part.reshape(-1, SLOTS) for part in parts])
        exists = (np.concatenate([[0], lags.alone, lags.far]) <= step).astype(jnp.float32)
        gain = GAIN * n_rows**GROWTH * jax.lax.rsqrt(exists.sum())
        weight = gain * (n_rows * joint + FEW_ROWS) ** -POWER
        weight = jnp.minimum(weight, MAX_ANSWER / (exists.sum() * BATCH * joint + 1e-9))
        weight *= jnp.repeat(exists, lags.sizes)[:, None]

        coarse = take(groups, slots)
        contexts = [jnp.zeros_like(slots[:1]), slots[alone], coarse[near] * GROUPS + coarse[far]]
        batches = (
            (jnp.vstack(contexts) + firsts).reshape(len(firsts), -1, BATCH).swapaxes(0, 1),
            component.reshape(-1, BATCH),
            uniforms[column].reshape(-1, BATCH),
        )
        return slots.at[column].set(_draw_column(by_slot[column].T, joint, weight, batches).ravel())

    return jax.lax.fori_loop(0, n_columns, add_column, jnp.zeros(uniforms.shape, jnp.int32))
