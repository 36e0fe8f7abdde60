"""Records that are themselves noisy votes: each cell of each is one query, paid for separately.

Asked about a record's context, a teacher divides one vote as its own conditional distribution
does, or abstains if it has no row there.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Key

from dpsynth_jax.privacy import Cost, Neighbours, measure
from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.values import BinValues
from dpsynth_jax.synth.columns import Columns, stratified_uniforms
from dpsynth_jax.synth.columns.draw import UNIT
from dpsynth_jax.synth.pate.ballots import (
    MAX_CONTEXTS,
    Ballots,
    draw_in_order,
    groups_of,
    shares_of,
    tally_ballot,
)
from dpsynth_jax.synth.pate.sampling import cumulate, draw_bins
from dpsynth_jax.synth.pate.shrinkage import likely_ratios
from dpsynth_jax.synth.pate.teachers import Teachers, given_context, vote_sensitivity
from dpsynth_jax.table import Table

BLOCK_BITS = 8
BLOCK = 2**BLOCK_BITS


def _clean(
    votes: Float64[Array, "records groups"], shares: Float64[Array, " groups"], is_paid: Array
) -> Float64[Array, "records groups"]:
    """Move the column's shares as far as the votes, in sds of the noise, can be believed."""
    turnout = (votes * (shares > 0)).sum(axis=1).clip(min=1) * is_paid
    ratios = likely_ratios(votes.ravel(), jnp.outer(turnout, shares).ravel(), 1.0)
    return shares * ratios.reshape(votes.shape)


def vote_records(
    key: Key[Array, ""],
    teachers: Teachers,
    ballots: Ballots,
    columns: Columns,
    bins: Bins,
    n_records: Array,
    room: int,
    query_cost: Cost,
    neighbours: Neighbours,
) -> Table:
    """A table of `room` rows, a multiple of BLOCK, of which `n_records` are voted on and valid."""
    groups, shares = groups_of(bins), shares_of(columns, bins)
    (n_columns, width), values_of = shares.shape, BinValues.build(columns, bins)

    def tally_by_context(ballot: Ballots) -> Array:
        context = ballot.answer(groups, teachers.bins, first_axis=1)
        votes = tally_ballot(given_context(teachers, context, MAX_CONTEXTS), ballot, groups)
        return ballot.by_context(votes, width)

    tallies = jax.lax.map(tally_by_context, ballots)
    keys = jax.random.split(key, 1 + room // BLOCK * n_columns)
    seed = jax.random.bits(keys[0], (), jnp.uint64)

    def vote_block(index: Array, values: Array) -> Array:
        start = index * BLOCK
        uniforms = stratified_uniforms(seed, 2 * n_columns, start, BLOCK, BLOCK_BITS)
        is_paid = start + np.arange(BLOCK) < n_records
        n_paid = is_paid.sum(dtype=jnp.float64)
        sensitivity, cost = vote_sensitivity(neighbours).stacked(n_paid), query_cost * n_paid

        def query(position: Array, context: Array) -> Array:
            ballot, query_key = ballots[position], keys[1 + index * n_columns + position]
            exact = tallies[position, context] * is_paid[:, None]
            noisy = measure(query_key, exact, sensitivity, cost)
            column = ballot.columns[0]
            prior = jax.ops.segment_sum(shares[column], groups[column, ballot.views[0]], width)
            votes = _clean(jnp.nan_to_num(noisy.value / noisy.noise.scale), prior, is_paid)
            through = cumulate(ballot.spread(votes, groups, shares))
            return draw_bins(through, jnp.arange(BLOCK, dtype=jnp.int32), uniforms[position])

        drawn = draw_in_order(ballots, groups, BLOCK, query) + bins.layout.offsets[:, None]
        block = values_of(drawn, uniforms[n_columns:] / UNIT)
        return jax.lax.dynamic_update_slice_in_dim(values, jnp.where(is_paid, block, 0), start, 1)

    values = jax.lax.fori_loop(0, -(-n_records // BLOCK), vote_block, jnp.zeros((n_columns, room)))
    return Table(values, jnp.arange(room) < n_records, columns.domain)
