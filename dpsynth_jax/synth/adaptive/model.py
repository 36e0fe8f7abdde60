"""The fit: the column stage, rounds of selecting, measuring and refitting, and the final fits.

Every step's cost is fixed by public or noised values before it runs, and they add up to the
budget, so zCDP composes (Feldman and Zrnic, 2021).
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Key

from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy import Cost, Neighbours, Spending, total_cost
from dpsynth_jax.privacy.accounting import Scalar
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive import mixture, schedule
from dpsynth_jax.synth.adaptive.bins import Bins, make_bins
from dpsynth_jax.synth.adaptive.layout import COMPONENTS, FITS, ROUNDS, plan_layout
from dpsynth_jax.synth.adaptive.rounds import Setting, measure_required, run_round
from dpsynth_jax.synth.adaptive.selection import turn_count
from dpsynth_jax.synth.adaptive.tables import Measured, bin_rows, count_pairs
from dpsynth_jax.synth.adaptive.workload import Workload, resolve
from dpsynth_jax.synth.columns import Columns, fit_columns, stratified_uniforms
from dpsynth_jax.synth.columns.draw import UNIT
from dpsynth_jax.table import Table

# Marks, symmetrically, the pairs of bins that no row may hold together.
Forbid = Callable[[Columns, Bins], Bool[Array, "bins bins"]]


@pytree
class Adaptive:
    """A row picks a component by `weights`, then each column's bin by its `probabilities`.

    `required` holds the workload's required tables, and `selected` the others, with a first axis
    for the round. Both are raw: exact counts plus noise. Each is None where there are none.
    """

    columns: Columns
    bins: Bins
    weights: Float32[Array, " components"]
    probabilities: Float32[Array, "components bins"]
    required: Measured | None
    selected: Measured | None
    spending: dict[str, Spending]


def fit(
    key: Key[Array, ""],
    table: Table,
    epsilon: Scalar = 1.0,
    delta: Scalar = 1e-6,
    *,
    rho: Scalar = None,
    neighbours: str = "replace",
    workload: Any = None,
    target: Hashable | None = None,
    forbid: Forbid | None = None,
) -> Adaptive:
    """Spend (epsilon, delta), or `rho`, on the marginals that the model most needs.

    `workload` lists marginals that matter most, and `target` names a column to be predicted.
    After the column stage's passes it makes one over the values, and up to 12 over their bins.
    """
    require_x64()
    resolved = resolve(workload, target, table.domain.names)
    if forbid is not None and not isinstance(forbid, jax.tree_util.Partial):
        forbid = jax.tree_util.Partial(forbid)
    cost = total_cost(epsilon, delta, rho)
    return spend(key, table, cost, Neighbours(neighbours), resolved, forbid)


def _uniforms(stage: Array, streams: int) -> Float32[Array, "streams components"]:
    """Randomness for post-processing. It need not be secret, so no key is spent on compiling it."""
    bits = COMPONENTS.bit_length() - 1
    draws = stratified_uniforms(jnp.uint64(1), streams, stage * COMPONENTS, COMPONENTS, bits)
    return (draws / UNIT).astype(jnp.float32)


@functools.partial(jax.jit, static_argnames=("neighbours", "workload"))
def spend(
    key: Array,
    table: Table,
    cost: Cost,
    neighbours: Neighbours,
    workload: Workload = Workload(),  # noqa: B008 (it is frozen)
    forbid: jax.tree_util.Partial | None = None,
) -> Adaptive:
    """`fit`, for a budget that is already a `Cost` and a workload that is already resolved."""
    layout = plan_layout(table.domain.shapes, workload)
    n_rounds, n_turns = (ROUNDS, turn_count(layout)) if layout.n_pairs else (0, 0)
    keys = jax.random.split(key, 2 + n_rounds * (1 + n_turns))
    round_keys = keys[2:].reshape(n_rounds, 1 + n_turns)
    shares = schedule.share_budget(layout, workload)

    columns = fit_columns(keys[0], table, cost * shares.columns, neighbours)
    bins = make_bins(columns, layout)
    evidence = mixture.gather_evidence(columns, bins, forbid(columns, bins) if forbid else None)
    binned = bin_rows(table, columns, bins)
    effort = schedule.plan_effort(columns.n_rows, cost * shares.rounds, layout, neighbours)
    setting = Setting(
        binned,
        count_pairs(binned, bins),
        bins,
        bins.features(evidence.start[:, None])[:, 0],
        columns.n_rows,
        effort,
        workload,
        neighbours,
    )
    tiles, required = measure_required(keys[1], setting, cost * shares.required, n_rounds)

    def advance(stage: Array, probabilities: Array, uniforms: Array, tiles: Any) -> tuple:
        return run_round(
            round_keys[stage], stage, probabilities, uniforms, tiles, setting, cost * shares.rounds
        )

    independent = jnp.broadcast_to(evidence.start[:, None], (layout.n_bins, COMPONENTS))
    streams = max(layout.n_bins, layout.n_columns)
    if n_rounds:
        advance = jax.jit(advance)
        record = advance.eval_shape(
            jnp.int32(0), independent, _uniforms(jnp.int32(0), streams), tiles
        )[1]
        blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), record)

    def run_stage(state: tuple, stage: Array) -> tuple[tuple, Any]:
        probabilities, tiles = state
        uniforms, record = _uniforms(stage, streams), None
        if n_rounds:
            tiles, record = jax.lax.cond(
                stage < n_rounds,
                lambda: advance(stage, probabilities, uniforms, tiles),
                lambda: (tiles, blank),
            )
        # The last round's fit is the first of the final ones. Each of those starts afresh.
        is_final = stage >= n_rounds - 1
        fresh = mixture.scatter(evidence, uniforms, layout)
        probabilities = jnp.where(is_final | (stage == 0), fresh, probabilities)
        steps = jnp.where(is_final, effort.final_steps, effort.round_steps)
        probabilities = mixture.refit(probabilities, evidence, tiles, bins, steps)
        return (probabilities, tiles), (probabilities.T, record)

    stages = jnp.arange(max(n_rounds - 1, 0) + FITS, dtype=np.int32)
    _, (fits, records) = jax.lax.scan(run_stage, (independent, tiles), stages)

    spending, selected = dict(columns.spending), None
    if required is not None:
        spending["required marginals"] = required.counts.spending
    if n_rounds:
        selected, spending["choice of marginals"] = jax.tree.map(lambda a: a[:n_rounds], records)
        spending["selected marginals"] = selected.counts.spending
    probabilities = fits[-FITS:].reshape(FITS * COMPONENTS, layout.n_bins)
    weights = jnp.full(len(probabilities), 1 / len(probabilities), jnp.float32)
    return Adaptive(columns, bins, weights, probabilities, required, selected, spending)
