"""The student: each column given its parents, fitted to the noisy tallies. Post-processing.

A ballot's table starts as independent columns. Its margins, pairs first, then move toward the
votes, as far as the votes' own spread shows that they differ by more than noise.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.synth.pate.ballots import MAX_ANSWERS, MAX_PARENTS, Ballots

MARGINS = ((0, 1), (1, 2), (0, 2), (1, 3), (2, 3), (0, 3), (0, 1, 2), (0, 1, 2, 3))
# The prior on a cell's ratio to its expected votes is a mixture of these normals. The weights are
# where EM starts.
MEANS, SDS, WEIGHTS = np.array(
    [
        (0.01, 0.01, 0.08),
        (0.2, 0.12, 0.08),
        (0.55, 0.2, 0.12),
        (1, 0.03, 0.3),
        (1, 0.2, 0.25),
        (1.7, 0.5, 0.12),
        (3.5, 1.3, 0.04),
        (10, 5, 0.008),
        (50, 30, 5e-4),
        (500, 400, 1e-5),
    ]
).T[..., None]
EM_STEPS, PRIOR_CELLS = 8, 2.0
FAINT_SDS = 1.0
RAKING_STEPS = 8
TINY = 1e-30


def _ratios(seen: Array, expected: Array, variance: Array) -> Float64[Array, " cells"]:
    """Each cell's posterior mean ratio, under a prior fitted to all of them (empirical Bayes)."""
    surprise, spread = seen - MEANS * expected, variance + (SDS * expected) ** 2
    exponent = -(surprise**2) / (2 * spread)
    likelihood = jnp.exp(exponent - exponent.max(axis=0)) * jax.lax.rsqrt(spread / variance) + TINY
    # A cell that expects far less than its noise says nothing about the prior.
    say = expected**2 / (expected**2 + variance)

    def improve(_: int, weights: Array) -> Array:
        counts = weights * (likelihood @ (say / (weights @ likelihood)))
        return (counts + PRIOR_CELLS * WEIGHTS[:, 0]) / (say.sum() + PRIOR_CELLS)

    posterior = jax.lax.fori_loop(0, EM_STEPS, improve, WEIGHTS[:, 0])[:, None] * likelihood
    means = MEANS + SDS**2 * expected * surprise / spread
    return ((posterior * means).sum(axis=0) / posterior.sum(axis=0)).clip(min=1e-4)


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
        return table * _ratios(seen, expected, variance + TINY)[cell], None

    def rake(step: Array, table: Array) -> Array:
        axis = MAX_PARENTS - step % (1 + MAX_PARENTS)
        totals = jax.ops.segment_sum(table, group[axis], width)
        return table * (targets[axis] / (totals + TINY))[group[axis]]

    kept = np.array([np.isin(np.arange(1 + MAX_PARENTS), margin) for margin in MARGINS])
    table, _ = jax.lax.scan(
        follow_margin, n_voters * independent * (answer < ballot.n_answers), kept
    )
    table = jax.lax.fori_loop(0, RAKING_STEPS * (1 + MAX_PARENTS), rake, table)
    return ballot.spread(ballot.by_context(table, width), groups, shares)
