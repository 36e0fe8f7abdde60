"""The rounds of EM. Each is one pass over the rows and one noisy measurement.

The first rounds explore with spare components, which are then merged down. The rest refine until
the gain is small, and the last takes all that is left. Every choice follows from public or noised
values and the total is fixed, so the rounds compose under zCDP (Feldman and Zrnic, 2021).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float64, Int64, Key

from dpsynth_jax.privacy import Cost, Neighbours, Spending, calibrate, measure
from dpsynth_jax.synth.columns import Columns
from dpsynth_jax.synth.gmm.components import Components
from dpsynth_jax.synth.gmm.plan import AUTO_NOMINAL, Plan, capacity_for
from dpsynth_jax.synth.gmm.radius import least_radius, widening
from dpsynth_jax.synth.gmm.regroup import merge, prune, split
from dpsynth_jax.synth.gmm.start import Units, first_components
from dpsynth_jax.synth.gmm.statistic import WHOLE, sum_scores
from dpsynth_jax.synth.gmm.update import maximise
from dpsynth_jax.table import Table

# In nats a row: the gain at which EM has settled, and what K="auto" gives up to spare a component.
SETTLED_GAIN, NEGLIGIBLE_LOSS = 3e-4, 0.004
# In sds from the middle. Halves that no round will refine stay close, and so keep the density.
SPLIT_DISTANCE, LAST_SPLIT_DISTANCE = 0.8, 0.3


class Progress(NamedTuple):
    components: Components
    done: Int64[Array, ""]
    settled: Bool[Array, ""]
    finished: Bool[Array, ""]
    shares: Float64[Array, " rounds"]


def run_rounds(
    key: Key[Array, ""],
    table: Table,
    columns: Columns,
    units: Units,
    cost: Cost,
    neighbours: Neighbours,
    wanted: int | None,
    block_size: int,
    max_iter: int,
) -> tuple[Components, Spending]:
    """Fit `wanted` components, or as many as the data supports."""
    capacity, narrow = capacity_for(wanted), wanted or AUTO_NOMINAL
    n_columns = len(table.domain.shapes)
    n_moments = n_columns * (block_size + 3) // 2
    n_scores = n_moments + n_columns * bool(table.domain.flags("nullable").any())
    sensitivity, radius = neighbours.shared_sums(n_scores, WHOLE), least_radius(n_moments)
    whole_error = calibrate(sensitivity, cost).scale / WHOLE * radius / columns.n_rows
    plan = Plan.build(whole_error, wanted, max_iter)
    keys = jax.random.split(key, max_iter)

    def read(components: Components, radii: Array) -> Array:
        def of_first(count: int) -> Array:
            sums = sum_scores(table, components[:count], radii[:count], units)
            return jnp.pad(sums, ((0, capacity - count), (0, 0)))

        is_wide = components.alive[narrow:].any()
        return jax.lax.cond(is_wide, lambda: of_first(capacity), lambda: of_first(narrow))

    def step(state: Progress) -> Progress:
        components, index = state.components, state.done
        is_last = state.settled | (index == plan.rounds - 1)
        share = jnp.where(is_last, 1 - state.shares.sum(), plan.share)
        error = whole_error / jnp.sqrt(share)
        radii = radius * widening(components.weights, error)
        noisy = measure(keys[index], read(components, radii), sensitivity, cost * share)
        sums, noise_sd = noisy.value / WHOLE, noisy.noise.scale / WHOLE
        components, gain = maximise(components, sums, noise_sd, radii, units)

        def lost_to_noise(weights: Array) -> Array:
            # Half the squared error, from this round and from what earlier ones left.
            return n_moments * (error * widening(weights, error)) ** 2 / weights * 3 / 4

        most, least = plan.counts_after(index, is_last, wanted)
        if wanted is None:
            # The second term is the Bayesian information criterion's.
            price = NEGLIGIBLE_LOSS + n_moments * jnp.log(columns.n_rows) / (2 * columns.n_rows)
            fewest = jnp.where(index >= plan.exploring - 1, 1, most)
            merged = prune(components, most, fewest, lost_to_noise, price)
        else:
            merged = merge(components, most, lost_to_noise)
        regrouped = split(merged, least, jnp.where(is_last, LAST_SPLIT_DISTANCE, SPLIT_DISTANCE))

        count = components.alive.sum()
        is_steady = (index >= plan.exploring) & (merged.alive.sum() == count) & (count >= least)
        settled = is_steady & (gain < SETTLED_GAIN)
        return Progress(regrouped, index + 1, settled, is_last, state.shares.at[index].set(share))

    first = first_components(columns, units, plan, capacity, block_size)
    start = Progress(first, jnp.int64(0), jnp.bool_(False), jnp.bool_(False), jnp.zeros(max_iter))
    end = jax.lax.while_loop(lambda state: ~state.finished, step, start)
    spent = cost * end.shares
    spending = Spending(spent, calibrate(sensitivity, spent).scale / WHOLE, "discrete Gaussian")
    return end.components[:wanted], spending
