"""Standard units and the first components, both from the column stage's noisy histograms."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.columns import MISSING, Columns
from dpsynth_jax.synth.gmm.components import Components
from dpsynth_jax.synth.gmm.plan import Plan

# Noise can put this many of its sds of rows far out in empty bounds, so each tail loses as many.
TRIMMED_SDS, MAX_TRIMMED = 4, 0.2
# No component is narrower than this share of a lattice step, or of its column's sd.
LEAST_STEPS, LEAST_SD = 1 / 6, 1e-6
FIRST_VARIANCE, SPIKE_SHARE = 0.5, 0.3


@pytree
class Units:
    """Maps each column to a mean of about 0 and an sd of about 1.

    `fill` replaces a missing cell, unless it is NaN. `gaps` holds the shares of missing cells.
    """

    centre: Float64[Array, "columns 1"]
    scale: Float64[Array, "columns 1"]
    lower: Float64[Array, "columns 1"]
    upper: Float64[Array, "columns 1"]
    fill: Float64[Array, "columns 1"]
    gaps: Float64[Array, "columns 1"]
    least_variance: Float64[Array, "columns 1"]

    def standard(self, values: Float64[Array, "columns rows"]) -> Float64[Array, "columns rows"]:
        return (values - self.centre) / self.scale

    def clamped(self, values: Float64[Array, "columns rows"]) -> Float64[Array, "columns rows"]:
        return jnp.where(jnp.isnan(values), self.fill, values.clip(self.lower, self.upper))


def _cumulative(columns: Columns) -> Float64[Array, "columns leaves"]:
    """The share of each column's present cells that lie before each leaf's end."""
    counts = columns.counts.at[:, MISSING].set(0)
    counts = jnp.where(counts.sum(axis=1, keepdims=True) > 0, counts, columns.widths)
    return jnp.cumsum(counts, axis=1) / counts.sum(axis=1, keepdims=True)


def _middles(columns: Columns) -> Float64[Array, "columns leaves"]:
    return columns.starts + (columns.widths - 1) / 2


def _variances(columns: Columns) -> Float64[Array, "columns leaves"]:
    return (columns.widths.astype(float) ** 2 - 1) / 12


def find_units(columns: Columns) -> Units:
    lattice, middles = columns.lattice, _middles(columns)
    n_present = columns.n_rows - columns.counts[:, MISSING, None]
    trimmed = TRIMMED_SDS * columns.first_counts.noise.scale / n_present
    trimmed = jnp.where((trimmed >= 0) & (trimmed < MAX_TRIMMED), trimmed, MAX_TRIMMED)
    trimmed = jnp.stack([trimmed, jnp.zeros_like(trimmed)])
    kept = _cumulative(columns).clip(trimmed, 1 - trimmed)
    shares = jnp.diff(kept, prepend=trimmed) / (1 - 2 * trimmed)
    mean = (shares * middles).sum(axis=-1, keepdims=True)
    squares = (middles - mean) ** 2 + _variances(columns)
    inner_sd, whole_sd = jnp.sqrt((shares * squares).sum(axis=-1, keepdims=True))
    # A column that is nearly constant has all of its spread in the tails.
    sd = jnp.maximum(jnp.where(inner_sd > LEAST_STEPS, inner_sd, whole_sd), LEAST_STEPS)

    step = 1 / lattice.points_per_unit
    lower, domain = lattice.value(lattice.first), columns.domain
    # As in the column stage, and as the front door warns.
    is_filled = domain.declared & ~domain.flags("nullable") & (columns.outside > 0)
    return Units(
        centre=mean[0] * step,
        scale=sd * step,
        lower=lower,
        upper=lattice.value(lattice.last),
        fill=jnp.where(is_filled[:, None], lower, jnp.nan),
        gaps=columns.shares[:, MISSING, None],
        least_variance=jnp.maximum(LEAST_STEPS / sd, LEAST_SD) ** 2,
    )


def first_components(
    columns: Columns, units: Units, plan: Plan, capacity: int, size: int
) -> Components:
    """Wide components on a Latin hypercube of the columns' quantiles.

    One that lands on a spike may start as narrow as the spike, which EM would take many rounds to
    reach. The first stays wide, for the rows that fit no other.
    """
    n_columns, slots, count = len(columns.starts), np.arange(capacity), plan.explorers
    draws, alive = np.random.default_rng(0).random((n_columns, capacity)), slots < count
    ranks = ((draws[:, None] < draws[..., None]) & alive).sum(axis=-1)
    levels, cumulative = (ranks + 0.5) / count, _cumulative(columns)
    leaves = jnp.where(alive, (cumulative[:, None] < levels[..., None]).sum(axis=-1), 0)
    middles, variances, shares = (
        jnp.take_along_axis(each, leaves, axis=1)
        for each in (_middles(columns), _variances(columns), jnp.diff(cumulative, prepend=0))
    )
    per_unit = columns.lattice.points_per_unit
    narrow = (variances / (per_unit * units.scale) ** 2).clip(units.least_variance, FIRST_VARIANCE)
    is_narrow = plan.on_spikes & (shares > SPIKE_SHARE) & (slots > 0)
    variances = jnp.where(is_narrow, narrow, FIRST_VARIANCE)
    shape = capacity, n_columns // size, size
    return Components(
        weights=jnp.divide(alive, count.astype(float)),
        means=jnp.where(alive, units.standard(middles / per_unit), 0).T.reshape(shape),
        covariances=variances.T.reshape(*shape, 1) * np.eye(size),
        missing=jnp.broadcast_to(units.gaps.reshape(shape[1:]), shape),
    )
