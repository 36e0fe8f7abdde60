"""The student: each column given its parents, fitted to the noisy tallies. Post-processing.

A ballot's table starts as independent columns. Its margins, pairs first, then move toward the
votes, as far as the votes' own spread shows that they differ by more than noise.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.synth.pate.ballots import MAX_ANSWERS, MAX_PARENTS, Ballots
from dpsynth_jax.synth.pate.shrinkage import TINY, likely_ratios

MARGINS = ((0, 1), (1, 2), (0, 2), (1, 3), (2, 3), (0, 3), (0, 1, 2), (0, 1, 2, 3))
FAINT_SDS = 1.0
RAKING_STEPS = 8


def learn_ballot(
    ballot: Ballots, votes: Array, sd: Array, n_voters: Array, groups: Array, shares: Array
) -> Float64[Array, "contexts bins"]:
    """The column's distribution in each context, from noisy `votes` by answer."""
    answer, width = np.arange(MAX_ANSWERS, dtype=np.int32), shares.shape[1]
    group = answer // ballot.strides[:, None] % ballot.shape[:, None]
    merged = groups[ballot.columns, ballot.views] * (ballot.shape > 1)[:, None]
    by_group = jax.vmap(lambda values, group: jax.ops.segment_sum(values, group, width))
    targets = by_group(shares[ballot.columns], merged)
    independent = jnp.take_along_axis(targets, group, axis=1).prod(axis=0)

    def follow_margin(table: Array, is_kept: Array) -> tuple[Array, None]:
        cell = (group * (ballot.strides * is_kept)[:, None]).sum(axis=0)
        # An answer that should be empty would add only noise to its margin.
        weight = table / (table + FAINT_SDS * sd)
        terms = jnp.stack([weight * votes, weight * table, (weight * sd) ** 2], axis=1)
        seen, expected, variance = jax.ops.segment_sum(terms, cell, MAX_ANSWERS).T
        return table * likely_ratios(seen, expected, variance + TINY)[cell], None

    def rake(step: Array, table: Array) -> Array:
        """The column stage saw every row, so its shares overrule the votes'."""
        axis = MAX_PARENTS - step % (1 + MAX_PARENTS)
        totals = jax.ops.segment_sum(table, group[axis], width)
        return table * (targets[axis] / (totals + TINY))[group[axis]]

    kept = jnp.array([np.isin(np.arange(1 + MAX_PARENTS), margin) for margin in MARGINS])
    start = n_voters * independent * (answer < ballot.n_answers)
    table, _ = jax.lax.scan(follow_margin, start, kept)
    table = jax.lax.fori_loop(0, RAKING_STEPS * (1 + MAX_PARENTS), rake, table)
    return ballot.spread(ballot.by_context(table, width), groups, shares)
