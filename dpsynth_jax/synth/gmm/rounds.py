"""The rounds of EM, and their shares of the budget.

The first rounds explore with spare components, which are then merged down. The rest refine until
the gain is small, and the last takes all that is left. Every choice follows from public or noised
values and the total is fixed, so the rounds compose under zCDP (Feldman and Zrnic, 2021).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float64, Int64, Key

from dpsynth_jax.privacy import Cost, Neighbours, Spending, calibrate, measure
from dpsynth_jax.synth.columns import MISSING, Columns
from dpsynth_jax.synth.gmm.components import Components
from dpsynth_jax.synth.gmm.regroup import merge, split
from dpsynth_jax.synth.gmm.start import Units, first_components
from dpsynth_jax.synth.gmm.statistic import WHOLE, sum_scores
from dpsynth_jax.synth.gmm.update import maximise
from dpsynth_jax.table import Table

# Without a number of components: the slots, and the number that the plan assumes.
AUTO_CAPACITY, AUTO_NOMINAL = 24, 6
SPARE_COMPONENTS = 8
LAST_SHARE = 0.35
T = dict(
    rounds=1.5,
    explore=0.3,
    radius=1.4,
    calm=0.1,
    keep=0.7,
    gain=1e-3,
    gn=1.0,
    tol=0.004,
    ex=3,
    split=0.8,
)


class Plan(NamedTuple):
    """At most `rounds` rounds, of which `exploring` use `explorers` components and the rest `kept`."""

    rounds: Int64[Array, ""]
    exploring: Int64[Array, ""]
    explorers: Int64[Array, ""]
    kept: Int64[Array, ""]
    share: Float64[Array, ""]


class Progress(NamedTuple):
    components: Components
    index: Int64[Array, ""]
    settled: Bool[Array, ""]
    finished: Bool[Array, ""]
    shares: Float64[Array, " rounds"]


def _count(value: Array, least: Array | int, most: Array | int) -> Array:
    return jnp.fmin(jnp.fmax(jnp.rint(value), least), most).astype(jnp.int64)


def _plan(error: Array, wanted: int | None, capacity: int, max_iter: int) -> Plan:
    """`error` is the noise in the mean score of all rows, were the whole budget spent at once."""
    nominal = wanted or AUTO_NOMINAL
    rounds = _count(T["rounds"] / jnp.sqrt(error * min(nominal, 3)), min(2, max_iter), max_iter)
    share = (1 - LAST_SHARE) / jnp.maximum(rounds - 1, 1).astype(float)
    affordable = T["explore"] * jnp.sqrt(share) / error
    kept = _count(2 * affordable, 1, wanted or capacity)
    exploring = jnp.minimum(rounds // 2, jnp.int64(T["ex"]) + int(math.log2(nominal)))
    return Plan(
        rounds, exploring, _count(affordable, jnp.minimum(kept, nominal), capacity), kept, share
    )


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
    """Fit `wanted` components, or as many as the data supports, in a pass for each round."""
    capacity = (
        AUTO_CAPACITY if wanted is None else 1 if wanted == 1 else 2 * wanted + SPARE_COMPONENTS
    )
    narrow, gaps = wanted or AUTO_NOMINAL, columns.shares[:, MISSING]
    n_moments = len(gaps) * (block_size + 3) // 2
    n_scores = n_moments + len(gaps) * bool(table.domain.flags("nullable").any())
    sensitivity = neighbours.shared_sums(n_scores, WHOLE)
    least_radius = T["radius"] * math.sqrt(n_moments) + 1
    whole_error = calibrate(sensitivity, cost).scale / WHOLE * least_radius / columns.n_rows
    plan = _plan(whole_error, wanted, capacity, max_iter)
    keys = jax.random.split(key, max_iter)

    def read(components: Components, radii: Array) -> Array:
        def of_first(count: int) -> Array:
            sums = sum_scores(table, components[:count], radii[:count], units, gaps)
            return jnp.pad(sums, ((0, capacity - count), (0, 0)))

        is_wide = components.alive[narrow:].any()
        return jax.lax.cond(is_wide, lambda: of_first(capacity), lambda: of_first(narrow))

    def step(state: Progress) -> Progress:
        components, index = state.components, state.index
        is_last = state.settled | (index == plan.rounds - 1)
        share = jnp.where(is_last, 1 - state.shares.sum(), plan.share)
        error = whole_error / jnp.sqrt(share)
        # Where noise is slight, a wider radius trades some of it for less bias from clipping.
        radii = least_radius * jnp.fmax(jnp.sqrt(T["calm"] * components.weights / error), 1).clip(
            max=32
        )
        noisy = measure(keys[index], read(components, radii), sensitivity, cost * share)
        components, gain = maximise(
            components,
            noisy.value / WHOLE,
            noisy.noise.scale / WHOLE,
            radii,
            gaps,
            units.least_variance,
        )

        noise = n_moments * error**2 / 2
        to_go = plan.exploring - 1 - index
        recycled = jnp.maximum(
            jnp.ceil(T["keep"] * plan.explorers).astype(jnp.int64), jnp.minimum(plan.kept, narrow)
        )
        most = jnp.where(to_go > 1, recycled, jnp.where(to_go > 0, plan.explorers, plan.kept))
        least = jnp.where(
            to_go > 1,
            plan.explorers,
            1 if wanted is None else jnp.where(is_last, wanted, plan.kept),
        )
        tolerance = T["tol"] + n_moments * jnp.log(columns.n_rows) / (2 * columns.n_rows)
        tolerance = jnp.where((wanted is None) & (to_go <= 0), tolerance, -jnp.inf)
        merged = merge(components, most, tolerance, noise)
        regrouped = split(merged, least, jnp.where(is_last, 0.3, T["split"]))

        count = components.alive.sum()
        is_steady = (to_go < 0) & (merged.alive.sum() == count) & (count >= least)
        from_noise = (
            2
            * noise
            * jnp.where(components.alive, (radii / least_radius) ** 2 / components.weights, 0).sum()
        )
        settled = is_steady & (gain < T["gain"] + T["gn"] * from_noise)
        return Progress(regrouped, index + 1, settled, is_last, state.shares.at[index].set(share))

    first = first_components(columns, units, plan.explorers, capacity, block_size)
    start = Progress(first, jnp.int64(0), jnp.bool_(False), jnp.bool_(False), jnp.zeros(max_iter))
    end = jax.lax.while_loop(lambda state: ~state.finished, step, start)
    spent = cost * end.shares
    spending = Spending(spent, calibrate(sensitivity, spent).scale, "discrete Gaussian")
    return end.components[:wanted], spending
