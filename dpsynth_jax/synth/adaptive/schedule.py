"""How the budget is shared, and how hard to work. Both follow from public or noised values."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32

from dpsynth_jax.privacy import Cost, Neighbours
from dpsynth_jax.synth.adaptive.layout import ROUNDS, Layout
from dpsynth_jax.synth.adaptive.selection import turn_count, turn_size
from dpsynth_jax.synth.adaptive.workload import Workload

COLUMN_SHARE, SELECTION_SHARE = 0.12, 0.07
# A required table of weight 1 counts as much as this many columns' worth of selected ones.
REQUIRED_WORTH, MAX_REQUIRED_SHARE = 1.0, 0.6
# The first tables are the ones with most to tell, so they get the least noise.
ROUND_DECAY = 0.5
# The signal of Adult at epsilon 1, from which the settings below are scaled.
TYPICAL_SIGNAL = 2_000
TABLES_PER_COLUMN, TABLES_POWER = 10.0, 0.35
TRIPLES_PER_COLUMN = 4.0
ROUND_STEPS, FINAL_STEPS, STEPS_POWER, MAX_EFFORT = 20, 45, 0.5, 6.0
FIRST_TRIPLE_ROUND = 2


class Shares(NamedTuple):
    columns: float
    required: float
    rounds: float


class Effort(NamedTuple):
    """Each round's turns of selection and proposed triples, and the optimiser's steps."""

    turns: Int32[Array, ""]
    triples: Int32[Array, ""]
    round_steps: Int32[Array, ""]
    final_steps: Int32[Array, ""]


def share_budget(layout: Layout, workload: Workload) -> Shares:
    worth = REQUIRED_WORTH * sum(weight for _, weight in workload.required)
    required = min(worth / (worth + layout.n_columns), MAX_REQUIRED_SHARE)
    columns = (1 - required) * (COLUMN_SHARE if layout.n_pairs else 1)
    return Shares(columns, required, 1 - required - columns)


def round_share(index: Array) -> Array:
    shares = np.exp(-ROUND_DECAY * np.linspace(0, 1, ROUNDS))
    return jnp.asarray(shares / shares.sum())[index]


def plan_effort(n_rows: Array, cost: Cost, layout: Layout, neighbours: Neighbours) -> Effort:
    """Scale with the signal: the rows, in sds of the noise on one table for each column."""
    n_columns = layout.n_columns
    signal = n_rows * jnp.sqrt(2 * cost.amount / n_columns) / neighbours.histogram.l2
    relative = jnp.nan_to_num(signal / TYPICAL_SIGNAL)
    turns = jnp.ones(())
    if layout.n_pairs:
        tables = TABLES_PER_COLUMN * relative**TABLES_POWER * n_columns / ROUNDS
        turns = jnp.clip(tables / turn_size(layout), 1, turn_count(layout))
    work = jnp.clip(relative**STEPS_POWER, 1, MAX_EFFORT)
    counts = turns, TRIPLES_PER_COLUMN * n_columns * work, ROUND_STEPS * work, FINAL_STEPS * work
    return Effort(*(jnp.rint(count).astype(jnp.int32) for count in counts))
