"""What the fit knows besides its tables: the column stage's shares, and the public rules."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32

from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.bins import Bins, leaf_masses
from dpsynth_jax.synth.adaptive.tiles import MIN_SD
from dpsynth_jax.synth.columns import MISSING, Columns
from dpsynth_jax.synth.columns.leaves import widths_of

# The column stage smooths its counts, so they are a little worse than their noise says.
COLUMN_TRUST = 0.55
START_COUNT = 10.0
# Neighbouring bins that together hold more than this share are only loosely linked.
NEAR_SHARE = 0.06


class Forbidden(NamedTuple):
    """No row may hold a marked pair of bins, or lie in a box's marked bins in every column."""

    pairs: Bool[Array, "bins bins"]
    boxes: Bool[Array, "boxes bins"]


@pytree
class Evidence:
    """`start` has something in each bin in use. `links` tie an ordered bin to the one after it."""

    shares: Float32[Array, " bins"]
    precision: Float32[Array, " bins"]
    start: Float32[Array, " bins"]
    links: Float32[Array, " bins-1"]
    forbidden: Forbidden | None


def gather_evidence(columns: Columns, bins: Bins, forbidden: Forbidden | None) -> Evidence:
    """A column's bins are taken to share the noise of its first level evenly."""
    owners, n_rows = bins.layout.owners, columns.n_rows
    cells = (widths_of(columns.first_starts) > 0).sum(axis=1) / np.array(bins.layout.widths)
    variance = cells.clip(min=1) * columns.first_counts.noise.variance[:, 0] / n_rows**2
    masses = leaf_masses(columns)
    is_value = np.arange(masses.shape[1]) != MISSING
    counts, masses, values = bins.total(
        jnp.stack([columns.counts, masses, masses * is_value], -1)
    ).T
    start = jnp.where(masses > 0, masses + START_COUNT, 0)
    start /= bins.layout.over_column(start)

    in_order = (values > 0) & ~np.array(bins.layout.unordered)[owners]
    adjacent = in_order[1:] & in_order[:-1] & (owners[1:] == owners[:-1])
    links = jnp.minimum(start[1:], start[:-1]) / (1 + ((start[1:] + start[:-1]) / NEAR_SHARE) ** 2)
    fields = counts / n_rows, COLUMN_TRUST / (variance[owners] + MIN_SD**2), start, adjacent * links
    shares, precision, start, links = (field.astype(jnp.float32) for field in fields)
    return Evidence(shares, precision, start, links, forbidden)
