"""Any function of a table of noisy counts: proportions, differences, odds ratios, sums.

Truncating each cell at zero pushes every empty cell up, and a sum over many of them goes wrong. So
the default truncates the estimand instead: it accepts an imputed table, negative cells and all,
if the estimand takes a value there that some real table gives. For a sum of cells this is the same
as collapsing the table before imputing, and it needs no knowledge of which cells are summed.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike

from dpsynth_jax.errors import InputError
from dpsynth_jax.pumba import checks, variates
from dpsynth_jax.pumba.batching import per_release, repeat_while
from dpsynth_jax.pumba.imputation import PROPOSALS_PER_DRAW, gibbs, impute
from dpsynth_jax.pumba.noise import Noise
from dpsynth_jax.pumba.posterior import Options, Posterior, Target, Variant
from dpsynth_jax.pumba.sampler import Draws, pool
from dpsynth_jax.pumba.supports import NON_NEGATIVE, Points, Support
from dpsynth_jax.pumba.table_support import Simplex

Units = Literal["probabilities", "counts"]
TableMethod = Literal["collapsed", "paper"]

JEFFREYS = 0.5
# The prior's weight in rows, shared between the cells once there are more than four.
PRIOR_ROWS = 2.0
# Tables probed for the estimand's range, and the sd of their cells' logarithms.
PROBES = 256
PROBE_SPREAD = 40.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TableModel:
    n: Array | None
    estimand: Partial
    shape: variates.Shape = dataclasses.field(metadata={"static": True})
    units: Units = dataclasses.field(metadata={"static": True})

    @property
    def support(self) -> Support:
        return NON_NEGATIVE if self.n is None else Simplex(self.n)

    def evaluate(self, tables: Points) -> Draws:
        """The estimand of each table, which need be right only up to scale if n is public."""
        size = 1.0 if self.units == "probabilities" else self.n
        if size is not None:
            total = tables.sum(0)
            tables = tables / jnp.where(total > 0, total, jnp.nan) * size
        values = jax.vmap(
            lambda table: jnp.asarray(self.estimand(table.reshape(self.shape)), float)
        )
        return values(tables.T).reshape(tables.shape[1], -1)

    def both_steps(self, key: Array, tables: Points, target: Target) -> tuple[Draws, Draws]:
        """The estimand of each table, and of a population drawn given that table."""
        estimates = self.evaluate(tables)
        if target == "table":
            return estimates, estimates
        # Normalised gammas are Dirichlet. Half a row in every cell keeps Jeffreys' spread for rare
        # events; the half rows are then taken out again, or thousands of them would bias a sum.
        shapes = jnp.maximum(tables, 0) + JEFFREYS
        prior = min(JEFFREYS, PRIOR_ROWS / len(tables))
        error = variates.gamma(key, shapes, tables.shape) - shapes
        return estimates, self.evaluate(tables + prior + error)

    def feasible_steps(self, key: Array, tables: Points, target: Target) -> tuple[Draws, Draws]:
        """As `both_steps` for tables with no negative cell, by Jeffreys' exact posterior."""
        estimates = self.evaluate(tables)
        if target == "table":
            return estimates, estimates
        return estimates, self.evaluate(variates.gamma(key, tables + JEFFREYS, tables.shape))

    def known_range(self, key: Array, nearby: Points) -> tuple[Array, Array]:
        """The least and greatest estimand over real tables: corners, lopsided ones and `nearby`."""
        cells = len(nearby)
        lopsided = jnp.exp(PROBE_SPREAD * variates.normal(key, (cells, PROBES)))

        def extremes(tables: Points) -> Array:
            values = self.evaluate(tables)
            return jnp.stack([jnp.nanmin(values, 0), -jnp.nanmax(values, 0)])

        def add_corners(block: Array, least: Array) -> Array:
            # The last block runs past the cells, and so includes the empty table.
            corners = jax.nn.one_hot(block * PROBES + jnp.arange(PROBES), cells, axis=0)
            return jnp.fmin(least, extremes(corners))

        least = extremes(jnp.concatenate([lopsided, nearby], 1))
        least = lax.fori_loop(0, cells // PROBES + 1, add_corners, least)
        return least[0], -least[1]


def infer_table(
    key: Array,
    noisy_counts: Any,
    n: ArrayLike | None,
    noise: Noise,
    estimand: Callable[[Array], Any] | None = None,
    n_draws: int = 1000,
    *,
    units: Units = "probabilities",
    target: Target = "population",
    variant: Variant = "sampling",
    method: TableMethod = "collapsed",
) -> Posterior:
    """A function of a table in which each row of the data is counted once.

    Parameters
    ----------
    noisy_counts
        An array of any shape, with independent noise on each cell.
    n
        The public number of rows, which the cells add up to, or None if it is private.
    noise
        Broadcast over the cells. Use `noise.summed(k)` where a cell adds up k noisy counts.
    estimand
        A JAX function of a table of that shape; its result is flattened. None gives every cell.
        Each of its outputs is truncated on its own, so compute contrasts inside it. A
        `jax.tree_util.Partial` is compiled once for any arguments bound in it.
    units
        Whether `estimand` is given the cells' probabilities or their counts.
    target
        "table" asks for the confidential table's own value, and "population" for that of the
        population it was drawn from, whose counts are expected counts.
    method
        "paper" truncates each cell at zero, which biases sums over empty cells.
    """
    counts = checks.as_floats("noisy_counts", noisy_counts)
    if counts.ndim == 0 or counts.size == 0:
        raise InputError(f"noisy_counts must be an array of cells, not of shape {counts.shape}.")
    noise = checks.require_positive(checks.as_noise(noise, counts.shape))
    checks.require_choice("units", units, Units)
    checks.require_choice("method", method, TableMethod)
    total = checks.as_row_count(n, 1, "a table")
    sampler = _collapsed if method == "collapsed" else _cell_by_cell
    if not isinstance(estimand, Partial):
        if not (estimand is None or callable(estimand)):
            raise InputError(f"estimand must be a function of the table, not {estimand!r}.")
        estimand = Partial(estimand or jnp.ravel)
    model = TableModel(total, estimand, counts.shape, units)
    options = Options(n_draws, target, variant)
    return sampler(key, counts.ravel(), jax.tree.map(jnp.ravel, noise), model, options)


@functools.partial(jax.jit, static_argnames="options")
@per_release
def _cell_by_cell(
    key: Array, noisy: Array, noise: Noise, model: TableModel, options: Options
) -> Posterior:
    impute_key, draw_key, pool_key = variates.split(key, 3)
    tables, n_gibbs = impute(impute_key, noisy, noise, model.support, options.n_draws)
    return pool(pool_key, *model.feasible_steps(draw_key, tables, options.target), n_gibbs, options)


class Slots(NamedTuple):
    estimates: Draws
    draws: Draws
    pending: Array
    rounds: Array

    def offer(self, estimates: Draws, draws: Draws, accepted: ArrayLike) -> "Slots":
        return Slots(
            jnp.where(self.pending, estimates, self.estimates),
            jnp.where(self.pending, draws, self.draws),
            self.pending & ~jnp.asarray(accepted),
            self.rounds + 1,
        )


@functools.partial(jax.jit, static_argnames="options")
@per_release
def _collapsed(
    key: Array, noisy: Array, noise: Noise, model: TableModel, options: Options
) -> Posterior:
    keys = variates.split(key, 6)
    pilot_key, probe_key, rounds_key, gibbs_key, draw_key, pool_key = keys
    noisy, noise = noisy[:, None], noise[:, None]

    def untruncated(key: Array) -> Points:
        tables = noisy + noise.sample(key, (len(noisy), options.n_draws))
        if model.n is None:
            return tables
        # Spreading the excess by variance is exact conditioning for Gaussian noise. For any other,
        # the draws still have the law of this estimator's error, which is what coverage needs.
        return tables - noise.variance / noise.variance.sum() * (tables.sum(0) - model.n)

    pilot = untruncated(pilot_key)
    low, high = model.known_range(probe_key, jnp.maximum(pilot, 0))
    values = model.evaluate(pilot)
    # Draws within one sd outside the range count as its end. Without that weight at the end, no
    # interval could cover a sum that is truly zero.
    margin = jnp.nan_to_num(jnp.nanstd(jnp.where(jnp.isfinite(values), values, jnp.nan), 0))

    def propose(slots: Slots) -> Slots:
        table_key, population_key = variates.split(variates.fold_in(rounds_key, slots.rounds))
        estimates, draws = model.both_steps(population_key, untruncated(table_key), options.target)
        accepted = jnp.isfinite(estimates + draws) & (low - margin <= draws)
        accepted &= draws <= high + margin
        return slots.offer(jnp.clip(estimates, low, high), jnp.clip(draws, low, high), accepted)

    def fill_by_gibbs(slots: Slots) -> Slots:
        tables = gibbs(gibbs_key, noisy, noise, model.support, options.n_draws)
        return slots.offer(*model.feasible_steps(draw_key, tables, options.target), True)

    slots = Slots(values, values, jnp.ones(values.shape, bool), jnp.int32(0))
    slots = repeat_while(
        lambda s: s.pending.any() & (s.rounds < PROPOSALS_PER_DRAW), propose, slots, 1 / 8
    )
    n_gibbs = slots.pending.any(1).sum(dtype=jnp.int32)
    slots = repeat_while(lambda s: s.pending.any(), fill_by_gibbs, slots, 1 / 256)
    return pool(pool_key, slots.estimates, slots.draws, n_gibbs, options)
