"""How the budget is shared, and how hard to work. Both follow from public or noised values."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32

from dpsynth_jax.privacy import Cost, Neighbours
from dpsynth_jax.synth.adaptive.layout import ROUNDS, Layout
from dpsynth_jax.synth.adaptive.workload import Workload
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import count_rows

# The column stage gets the second share too, in proportion to the columns that it must search.
# Both shrink as the signal grows.
COLUMN_SHARE, SEARCH_SHARE, COLUMN_POWER, COLUMN_LIMITS = 0.07, 0.18, 0.3, (0.02, 0.4)
# Round 0 counts each column's bins. Later rounds select, and the earlier of those get more.
BINS_SHARE, SELECTION_SHARE, ROUND_DECAY = 0.05, 0.06, 0.65
# A required table of weight 1 gets about one column's part of the budget.
MAX_REQUIRED_SHARE = 0.6
# From this round on, triples and the learned views are candidates too.
FIRST_FULL_ROUND = 3

# The settings below hold at this signal, and grow by the given powers of it.
TYPICAL_SIGNAL, TYPICAL_ROWS = 2_000, 40_000
TABLES_PER_COLUMN, TABLES_POWER = 12.0, 0.35
TRIPLES_PER_COLUMN, ROUND_STEPS, FINAL_STEPS, EFFORT_POWER = 6.0, 22, 50, 0.4
MAX_EFFORT = 6.0


class Costs(NamedTuple):
    columns: Cost
    required: Cost
    rounds: Cost


class Effort(NamedTuple):
    """Each round's turns of selection and proposed triples, and the optimiser's steps."""

    turns: Int32[Array, ""]
    triples: Int32[Array, ""]
    round_steps: Int32[Array, ""]
    final_steps: Int32[Array, ""]


def _relative_signal(n_rows: Any, cost: Cost, n_columns: int, neighbours: Neighbours) -> Array:
    """The signal is the rows, in sds of the noise on one table for each column."""
    signal = n_rows * jnp.sqrt(2 * cost.amount / n_columns) / neighbours.histogram.l2
    return jnp.nan_to_num(signal / TYPICAL_SIGNAL)


def share_budget(table: Table, cost: Cost, workload: Workload, neighbours: Neighbours) -> Costs:
    """Where the row count is private and not yet measured, TYPICAL_ROWS stands in for it."""
    shapes, worth = table.domain.shapes, sum(weight for _, weight in workload.required)
    required = min(worth / (worth + len(shapes)), MAX_REQUIRED_SHARE)
    columns: Any = 1.0
    if len(shapes) > 1:
        typical = TYPICAL_ROWS * neighbours.reach
        n_rows = typical if neighbours.hides_row_count else count_rows(table)
        need = _relative_signal(n_rows, cost, len(shapes), neighbours) ** -COLUMN_POWER
        searched = sum(shape.size is None for shape in shapes) / len(shapes)
        columns = jnp.clip((COLUMN_SHARE + SEARCH_SHARE * searched) * need, *COLUMN_LIMITS)
    rest = cost * (1 - required)
    return Costs(rest * columns, cost * required, rest * (1 - columns))


def round_costs(budget: Cost, index: Array) -> tuple[Cost, Cost]:
    """What a round spends on selecting and on measuring."""
    decay = jnp.exp(-ROUND_DECAY * np.linspace(0, 1, ROUNDS - 1))
    share = jnp.append(BINS_SHARE, (1 - BINS_SHARE) * decay / decay.sum())[index]
    selecting = SELECTION_SHARE * (index > 0)
    return budget * (share * selecting), budget * (share * (1 - selecting))


def plan_effort(n_rows: Array, cost: Cost, layout: Layout, neighbours: Neighbours) -> Effort:
    n_columns = layout.n_columns
    relative = _relative_signal(n_rows, cost, n_columns, neighbours)
    tables = TABLES_PER_COLUMN * relative**TABLES_POWER * n_columns / (ROUNDS - 1)
    turns = jnp.clip(tables / layout.turn_picks, 1, layout.turns)
    work = jnp.clip(relative**EFFORT_POWER, 1, MAX_EFFORT)
    counts = turns, TRIPLES_PER_COLUMN * n_columns * work, ROUND_STEPS * work, FINAL_STEPS * work
    return Effort(*jnp.rint(jnp.stack(counts)).astype(jnp.int32))
