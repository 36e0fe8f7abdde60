"""The fit: the column stage, rounds of selecting, measuring and refitting, and the final fits.

Every step's cost is fixed by public or noised values before it runs, and they add up to the
budget, so zCDP composes (Feldman and Zrnic, 2021).
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32, Key

from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy import Cost, Neighbours, Spending, total_cost
from dpsynth_jax.privacy.accounting import Scalar
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.bins import Bins, make_bins, refine, reweigh
from dpsynth_jax.synth.adaptive.counts import count
from dpsynth_jax.synth.adaptive.evidence import Forbidden, gather_evidence
from dpsynth_jax.synth.adaptive.layout import COMPONENTS, FITS, ROUNDS, plan_layout
from dpsynth_jax.synth.adaptive.mixture import Mixture
from dpsynth_jax.synth.adaptive.refit import refit, scatter
from dpsynth_jax.synth.adaptive.rounds import Knowledge, Setting, measure_required, run_round
from dpsynth_jax.synth.adaptive.schedule import plan_effort, share_budget
from dpsynth_jax.synth.adaptive.tables import Measured, Tables
from dpsynth_jax.synth.adaptive.workload import NO_WORKLOAD, Workload, resolve
from dpsynth_jax.synth.columns import Columns, fit_columns, stratified_uniforms
from dpsynth_jax.synth.columns.draw import UNIT_BITS
from dpsynth_jax.table import Table

Forbid = Callable[[Columns, Bins], Forbidden]


@pytree
class Adaptive:
    """A row picks a component by `weights`, then each column's bin by its `probabilities`.

    `required` holds the workload's required tables, and `selected` the others, with a first axis
    for the round, where round 0 holds each column alone. Both are raw: exact counts plus noise.
    Each is None where there are none.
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
    It makes the column stage's passes and one more. Past 16 columns, that one keeps each value's
    bin, and 5 passes over the bins follow.
    """
    require_x64()
    resolved = resolve(workload, target, table.domain.names)
    if forbid is not None and not isinstance(forbid, jax.tree_util.Partial):
        forbid = jax.tree_util.Partial(forbid)
    cost = total_cost(epsilon, delta, rho)
    return spend(key, table, cost, Neighbours(neighbours), resolved, forbid)


def _uniforms(stage: Array, n_bins: int) -> Float32[Array, "bins components"]:
    """Randomness for post-processing. It need not be secret, so no key is spent on compiling it."""
    bits = COMPONENTS.bit_length() - 1
    draws = stratified_uniforms(jnp.uint64(1), n_bins, stage * COMPONENTS, COMPONENTS, bits)
    return ((draws >> (UNIT_BITS - 23)).astype(jnp.float32) + 0.5) * 2**-23


def _run_stages(
    keys: Key[Array, "rounds keys"], setting: Setting, known: Knowledge, budget: Cost
) -> tuple[Bins, Mixture, Any]:
    """One scan, so that the optimiser compiles once: the rounds, then fits from fresh starts."""
    layout, effort, n_rounds = known.bins.layout, setting.effort, len(keys)
    flat = jnp.zeros((layout.n_bins, COMPONENTS), jnp.float32)
    start = known, scatter(setting.evidence, flat, layout)

    @jax.jit  # Traced once, for its shape and for the loop.
    def advance(stage: Array, known: Knowledge, mixture: Mixture, uniforms: Array) -> tuple:
        return run_round(keys[stage], stage, setting, known, mixture, uniforms, budget)

    def rest(*arguments: Any) -> tuple:
        record = advance.eval_shape(*arguments)[1]
        return arguments[1], jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), record)

    def run_stage(state: tuple, stage: Array) -> tuple[tuple, tuple]:
        (known, mixture), uniforms, record = state, _uniforms(stage, layout.n_bins), None
        if n_rounds:
            known, record = jax.lax.cond(stage < n_rounds, advance, rest, stage, *state, uniforms)
        # The last round's fit is the first of the final ones.
        is_final = stage >= n_rounds - 1
        keep_or_restart = functools.partial(jnp.where, is_final | (stage == 0))
        mixture = jax.tree.map(
            keep_or_restart, scatter(setting.evidence, uniforms, layout), mixture
        )
        steps = jnp.where(is_final, effort.final_steps, effort.round_steps)
        mixture = refit(mixture, setting.evidence, known.tiles, known.bins, steps)
        return (known, mixture), (mixture, record)

    stages = jnp.arange(max(n_rounds - 1, 0) + FITS, dtype=jnp.int32)
    (known, _), (fits, records) = jax.lax.scan(run_stage, start, stages)
    pooled = fits.probabilities[-FITS:].swapaxes(0, 1).reshape(layout.n_bins, -1)
    mixture = Mixture(fits.weights[-FITS:].ravel() / FITS, pooled)
    return known.bins, mixture, jax.tree.map(lambda leaf: leaf[:n_rounds], records)


@functools.partial(jax.jit, static_argnames=("neighbours", "workload"))
def spend(
    key: Array,
    table: Table,
    cost: Cost,
    neighbours: Neighbours,
    workload: Workload = NO_WORKLOAD,
    forbid: jax.tree_util.Partial | None = None,
) -> Adaptive:
    """`fit`, for a budget that is already a `Cost` and a workload that is already resolved."""
    layout = plan_layout(table.domain.shapes, workload)
    n_rounds, round_keys = ROUNDS if layout.n_pairs else 0, 1 + layout.slots // layout.turn_picks
    keys = jax.random.split(key, 2 + n_rounds * round_keys)
    costs = share_budget(table, cost, workload, neighbours)

    columns = refine(fit_columns(keys[0], table, costs.columns, neighbours))
    bins = make_bins(columns, layout)
    listed = Tables.finest([marginal for marginal, _ in workload.required], layout)
    setting = Setting(
        count(table, columns, bins, listed),
        gather_evidence(columns, bins, forbid(columns, bins) if forbid else None),
        columns.n_rows,
        plan_effort(columns.n_rows, costs.rounds, layout, neighbours),
        workload,
        neighbours,
    )
    known, required = measure_required(keys[1], setting, bins, listed, costs.required, n_rounds)
    keys = keys[2:].reshape(n_rounds, round_keys)
    bins, mixture, records = _run_stages(keys, setting, known, costs.rounds)

    spending, selected = dict(columns.spending), None
    if required is not None:
        spending["required marginals"] = required.counts.spending
    if records is not None:
        selected, spending["choice of marginals"] = records
        spending["selected marginals"] = selected.counts.spending
    columns = reweigh(columns, bins, mixture.shares[:, 0])
    weights, probabilities = mixture
    return Adaptive(columns, bins, weights, probabilities.T, required, selected, spending)
