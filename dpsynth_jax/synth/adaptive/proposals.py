"""The triples that a round considers. There are too many to count them all. Post-processing."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32

from dpsynth_jax.synth.adaptive.layout import PROPOSALS_PER_COLUMN, Layout
from dpsynth_jax.synth.adaptive.mixture import Mixture, product
from dpsynth_jax.synth.adaptive.workload import Workload

FEW_TRIPLES = 20


def _dependence(mixture: Mixture, layout: Layout, n_rows: Array) -> Array:
    """Each pair's distance from independence in the model, and what chance would add to it."""
    shares = mixture.shares
    covariance = product("ak,bk->ab", mixture.probabilities - shares, mixture.weighted)
    gaps = abs(covariance) + jnp.sqrt(shares * shares.T / n_rows.astype(jnp.float32))
    for _ in range(2):
        gaps = jax.ops.segment_sum(gaps, layout.owners, layout.n_columns, indices_are_sorted=True).T
    return gaps * (1 - np.eye(layout.n_columns, dtype=np.float32))


def _draw(masses: Array, uniforms: Array) -> Array:
    through = product("...a,ba->...b", masses, jnp.tri(masses.shape[-1], dtype=masses.dtype))
    return (through[..., :-1] < uniforms[:, None] * through[..., -1:]).sum(axis=-1)


def propose_triples(
    uniforms: Float32[Array, " draws"],
    mixture: Mixture,
    layout: Layout,
    workload: Workload,
    n_rows: Array,
) -> Int32[Array, "triples 3"]:
    """The workload's triples, then others drawn where the model's columns depend on each other."""
    n_columns = layout.n_columns
    listed = np.array(list(workload.triple_weights()), int).reshape(-1, 3)
    if math.comb(n_columns, 3) <= FEW_TRIPLES:
        drawn = jnp.array(list(itertools.combinations(range(n_columns), 3)))
    else:
        strength = _dependence(mixture, layout, n_rows) * workload.pair_weights(n_columns) ** 2
        uniforms = uniforms[: 3 * PROPOSALS_PER_COLUMN * n_columns].reshape(3, -1)
        first = _draw(strength.sum(axis=1), uniforms[0])
        second = _draw(strength[first], uniforms[1])
        third = _draw(jnp.sqrt(strength[first] * strength[second]), uniforms[2])
        drawn = jnp.stack([first, second, third], axis=1)
    return jnp.concatenate([listed, drawn]).astype(jnp.int32)
