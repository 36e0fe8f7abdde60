"""Draw rows from the mixture, and steer them so that their marginals match the model's.

Columns are drawn one after another, in batches of rows. A tally keeps, for each *context* (the
groups of one or two earlier columns), how far the rows so far stray from the model, and tilts the
next batch's probabilities the other way. So the first rows of a sample are balanced too.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32, Key

from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64
from dpsynth_jax.synth.adaptive.layout import COARSE_GROUPS, NUMERIC_BINS
from dpsynth_jax.synth.adaptive.model import Adaptive
from dpsynth_jax.synth.adaptive.values import BinValues
from dpsynth_jax.synth.columns import stratified_uniforms
from dpsynth_jax.synth.columns.draw import UNIT
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import take

BATCH_BITS = 7
BATCH = 2**BATCH_BITS
# A column's bins from this one on are steered as one.
SLOTS = NUMERIC_BINS
PAIR_REACH, TRIPLE_REACH, TRIPLE_VIEW = 31, 6, 2
GAIN, POWER, FEW_ROWS, MAX_TILT = 10.0, 0.75, 1.0, 8.0


def _by_slot(model: Adaptive) -> tuple[Float32[Array, "columns components slots"], Array]:
    """Each slot's probability, and its group in the view that contexts of two columns use."""
    layout = model.bins.layout
    slot = np.minimum(np.arange(layout.n_bins) - layout.offsets[layout.owners], SLOTS - 1)
    shape = layout.n_columns, SLOTS
    by_slot = jnp.zeros((*shape, len(model.weights)), jnp.float32)
    by_slot = by_slot.at[layout.owners, slot].add(model.probabilities.T)
    groups = jnp.zeros(shape, jnp.int32).at[layout.owners, slot].max(model.bins.groups[TRIPLE_VIEW])
    return by_slot, groups


def _draw_slots(model: Adaptive, component: Array, uniforms: Array) -> Int32[Array, "columns rows"]:
    by_slot, groups = _by_slot(model)
    n_columns, n_rows = uniforms.shape
    side = COARSE_GROUPS[TRIPLE_VIEW - 1]
    by_group = jnp.einsum(
        "csk,csg->cgk", by_slot, jax.nn.one_hot(groups, side, dtype="float32"), precision="highest"
    )
    # The most varied columns go last, where they have the most contexts.
    order = jnp.argsort(jnp.sqrt(by_slot @ model.weights).sum(axis=1))
    pair_lags = np.arange(1, min(PAIR_REACH, max(n_columns - 1, 1)) + 1)
    reach = range(1, min(TRIPLE_REACH, n_columns - 1) + 1)
    near, far = np.array(list(itertools.combinations(reach, 2)), int).reshape(-1, 2).T
    sizes = np.array([1] + [SLOTS] * len(pair_lags) + [side**2] * len(near))
    lags = np.concatenate([[0], pair_lags, far])
    firsts = (sizes.cumsum() - sizes).astype(np.int32)

    def draw_column(step: Array, slots: Array) -> Array:
        column, earlier, nearer, farther = (
            order[(step - lag).clip(min=0)] for lag in (0, pair_lags, near, far)
        )
        indicators = jnp.concatenate(
            [
                jnp.ones((1, len(model.weights)), jnp.float32),
                by_slot[earlier].reshape(-1, len(model.weights)),
                (by_group[nearer][:, :, None] * by_group[farther][:, None]).reshape(
                    -1, len(model.weights)
                ),
            ]
        )
        joint = jnp.einsum(
            "ck,sk->cs", indicators, by_slot[column] * model.weights, precision="highest"
        )
        is_live = lags <= step
        gain = GAIN * is_live.astype("float32") * jax.lax.rsqrt(is_live.sum().astype("float32"))
        weight = jnp.repeat(gain, sizes)[:, None] * (n_rows * joint + FEW_ROWS) ** -POWER
        expected, probabilities = BATCH * joint * weight, by_slot[column].T

        def draw_batch(index: Array, state: tuple) -> tuple:
            tally, slots = state
            before, chosen, uniform = (
                jax.lax.dynamic_slice_in_dim(part, index * BATCH, BATCH, axis=-1)
                for part in (slots, component, uniforms)
            )
            coarse = take(groups, before)
            contexts = (
                jnp.concatenate(
                    [
                        jnp.zeros((1, BATCH), jnp.int32),
                        before[earlier],
                        coarse[nearer] * side + coarse[farther],
                    ]
                )
                + firsts[:, None]
            )
            tilt = (
                tally.at[contexts]
                .get(mode="promise_in_bounds", wrap_negative_indices=False)
                .sum(axis=0)
            )
            masses = probabilities[chosen] * jnp.exp(-tilt.clip(-MAX_TILT, MAX_TILT))
            through = jnp.matmul(masses, np.tri(SLOTS, dtype=np.float32).T, precision="highest")
            is_reached = (through - masses <= uniform[column][:, None] * through[:, -1:]) & (
                masses > 0
            )
            slot = jnp.where(is_reached, np.arange(SLOTS, dtype=np.int32), 0).max(axis=1)
            cells = (contexts * SLOTS + slot).ravel()
            tally = (
                (tally - expected)
                .ravel()
                .at[cells]
                .add(weight.ravel()[cells], mode="promise_in_bounds", wrap_negative_indices=False)
            )
            slots = jax.lax.dynamic_update_slice(
                slots, slot[None], (column.astype(int), index * BATCH)
            )
            return tally.reshape(joint.shape), slots

        return jax.lax.fori_loop(0, n_rows // BATCH, draw_batch, (jnp.zeros_like(joint), slots))[1]

    return jax.lax.fori_loop(0, n_columns, draw_column, jnp.zeros(uniforms.shape, jnp.int32))


def _spread_last_slot(model: Adaptive, bins: Array, component: Array, uniforms: Array) -> Array:
    """Pick among the bins that share a wide column's last slot, by binary search."""
    layout = model.bins.layout
    wide = np.flatnonzero(np.array(layout.widths) > SLOTS)
    if not len(wide):
        return bins
    first, end = layout.offsets[wide] + SLOTS - 1, np.cumsum(layout.widths)[wide]
    tail = np.concatenate([np.arange(*span) for span in zip(first, end, strict=True)])
    below = jnp.cumsum(
        jnp.pad(model.probabilities[:, tail].astype(float), ((0, 0), (1, 0))), axis=1
    )
    high = np.cumsum(end - first)[:, None]
    low = high - (end - first)[:, None]
    goal = below[component, low] + uniforms[wide] / UNIT * (
        below[component, high] - below[component, low]
    )
    steps = int((high - low).max()).bit_length()

    def advance(step: Array, place: Array) -> Array:
        further = jnp.minimum(place + (1 << (steps - 1 - step)), high - 1)
        return jnp.where(below[component, further] < goal, further, place)

    place = jax.lax.fori_loop(0, steps, advance, jnp.broadcast_to(low, goal.shape))
    spread = jnp.where(bins[wide] == first[:, None], place - low + first[:, None], bins[wide])
    return bins.at[wide].set(spread.astype(bins.dtype))


@functools.partial(jax.jit, static_argnames="n")
def sample(key: Key[Array, ""], model: Adaptive, n: int) -> Table:
    require_x64()
    if n < 0:
        raise InputError(f"The number of rows must not be negative, not {n}.")
    layout, n_components = model.bins.layout, len(model.weights)
    size = -(-max(n, 1) // BATCH) * BATCH
    seed = jax.random.bits(key, (), jnp.uint64)
    uniforms = stratified_uniforms(seed, 3 * layout.n_columns, jnp.int64(0), size, BATCH_BITS)
    for_slot, for_bin, for_value = jnp.split(uniforms, 3)
    spot = (jnp.arange(size) * 0.6180339887498949 + uniforms[0, 0] / UNIT) % 1
    through = jnp.cumsum(model.weights.astype(float))
    component = jnp.searchsorted(through, spot * through[-1]).clip(max=n_components - 1)
    slots = _draw_slots(model, component, (for_slot / UNIT).astype(jnp.float32))
    bins = _spread_last_slot(model, slots + layout.offsets[:, None], component, for_bin)
    values = BinValues.build(model.columns, model.bins)(bins, for_value)
    return Table(values[:, :n], jnp.ones(n, bool), model.columns.domain)
