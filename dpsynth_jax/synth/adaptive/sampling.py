"""Draw rows from the mixture: a component, then a bin and a value for each column."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int32, Key

from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64
from dpsynth_jax.synth.adaptive.model import Adaptive
from dpsynth_jax.synth.adaptive.steering import BATCH, BATCH_BITS, SLOTS, draw_slots
from dpsynth_jax.synth.adaptive.values import BinValues
from dpsynth_jax.synth.columns import stratified_uniforms
from dpsynth_jax.synth.columns.draw import UNIT
from dpsynth_jax.table import Table

# Rows are balanced within blocks of at most this many, which bounds the memory.
BLOCK = 2**17
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def _spread_last_slot(
    model: Adaptive, slots: Array, component: Array, uniforms: Float64[Array, "columns rows"]
) -> Int32[Array, "columns rows"]:
    """Each slot's bin. Among those that share a wide column's last, search for the uniform."""
    layout = model.bins.layout
    bins, wide = slots + layout.offsets[:, None], np.flatnonzero(np.array(layout.widths) > SLOTS)
    if not len(wide):
        return bins
    first, lengths = layout.offsets[wide] + SLOTS - 1, np.array(layout.widths)[wide] - SLOTS + 1
    tails = np.concatenate([start + np.arange(n) for start, n in zip(first, lengths, strict=True)])
    below = jnp.cumsum(jnp.pad(model.probabilities[:, tails].astype(float), ((0, 0), (1, 0))), 1)
    low, high = (lengths.cumsum() - lengths)[:, None], lengths.cumsum()[:, None]
    goal = below[component, low] + uniforms[wide] * (below[component, high] - below[component, low])
    steps = int(lengths.max()).bit_length()

    def advance(step: Array, place: Array) -> Array:
        further = jnp.minimum(place + (1 << (steps - 1 - step)), high - 1)
        return jnp.where(below[component, further] < goal, further, place)

    place = jax.lax.fori_loop(0, steps, advance, jnp.broadcast_to(low, goal.shape))
    return bins.at[wide].add(((place - low) * (slots[wide] == SLOTS - 1)).astype(jnp.int32))


@functools.partial(jax.jit, static_argnames="n")
def sample(key: Key[Array, ""], model: Adaptive, n: int) -> Table:
    """`n` rows whose 1-, 2- and 3-way marginals are closer to the model's than chance allows."""
    require_x64()
    if n < 0:
        raise InputError(f"The number of rows must not be negative, not {n}.")
    n_columns, n_blocks = model.bins.layout.n_columns, -(-max(n, 1) // BLOCK)
    size = -(-max(n, 1) // (n_blocks * BATCH)) * BATCH
    seed, values_of = (
        jax.random.bits(key, (), jnp.uint64),
        BinValues.build(model.columns, model.bins),
    )
    through = jnp.cumsum(model.weights.astype(float))

    def draw_block(start: Array) -> Array:
        draws = stratified_uniforms(seed, 3 * n_columns, start, size, BATCH_BITS)
        for_slot, for_bin, for_value = jnp.split(draws / UNIT, 3)
        # Steps of the golden ratio share any run of rows evenly among the components.
        spots = (for_slot[0, -1] * 2**20 + jnp.arange(size) * GOLDEN_RATIO) % 1
        component = jnp.searchsorted(through[:-1], spots * through[-1])
        slots = draw_slots(model, component, for_slot.astype(jnp.float32))
        return values_of(_spread_last_slot(model, slots, component, for_bin), for_value)

    values = jax.lax.map(draw_block, jnp.arange(n_blocks) * size)
    values = values.swapaxes(0, 1).reshape(n_columns, -1)
    return Table(values[:, :n], jnp.ones(n, bool), model.columns.domain)
