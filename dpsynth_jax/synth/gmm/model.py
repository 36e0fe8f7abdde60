"""Fitting, sampling and scoring the Gaussian mixture."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfinv
from jaxtyping import Array, Float64, Key

from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy import Cost, Neighbours, Spending, total_cost
from dpsynth_jax.privacy.accounting import Scalar
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.columns import Columns, fit_columns, sample_rows
from dpsynth_jax.synth.columns.draw import UNIT, UNIT_BITS
from dpsynth_jax.synth.gmm.components import Components, root
from dpsynth_jax.synth.gmm.options import STATIC, Count, check_options, not_numeric
from dpsynth_jax.synth.gmm.rounds import run_rounds
from dpsynth_jax.synth.gmm.start import Units, find_units
from dpsynth_jax.synth.gmm.whitening import Whitener
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import apart, map_rows

COLUMNS_SHARE = 0.2


@pytree
class Gmm:
    """`components` are in standard `units`, heaviest first; the properties are in the data's.

    With K="auto", the slots that were not needed have weight 0.
    """

    columns: Columns
    units: Units
    components: Components
    spending: dict[str, Spending]

    @property
    def weights(self) -> Float64[Array, " components"]:
        return self.components.weights

    @property
    def centers(self) -> Float64[Array, "components columns"]:
        means = self.components.means.reshape(*self.weights.shape, -1)
        return self.units.centre.mT + self.units.scale.mT * means

    @property
    def variances(self) -> Float64[Array, "components columns"]:
        variances = self.components.covariances.diagonal(axis1=-2, axis2=-1)
        return self.units.scale.mT**2 * variances.reshape(*self.weights.shape, -1)

    @property
    def covariances(self) -> Float64[Array, "components columns columns"]:
        blocks, scale = self.components.covariances, self.units.scale[..., None, :, :]
        spread = blocks[..., None, :] * np.eye(blocks.shape[-3])[:, None, :, None]
        return spread.reshape(*self.weights.shape, *2 * scale.shape[-2:-1]) * scale * scale.mT

    def log_prob(self, table: Table) -> Float64[Array, " rows"]:
        return log_prob(self, table)


def fit(
    key: Key[Array, ""],
    table: Table,
    epsilon: Scalar = 1.0,
    delta: Scalar = 1e-6,
    *,
    rho: Scalar = None,
    neighbours: str = "replace",
    K: Count = 3,
    covariance: str = "diagonal",
    max_iter: int = 20,
) -> Gmm:
    """Spend (epsilon, delta), or `rho`, on Gaussian noise.

    It makes the column stage's passes, and one for each round of EM: at most `max_iter`.
    """
    require_x64()
    check_options(K, covariance, max_iter, len(table.domain.shapes))
    cost = total_cost(epsilon, delta, rho)
    return spend(key, table, cost, Neighbours(neighbours), K, covariance, max_iter)


@functools.partial(jax.jit, static_argnames=STATIC)
def spend(
    key: Array,
    table: Table,
    cost: Cost,
    neighbours: Neighbours,
    K: Count = 3,
    covariance: str = "diagonal",
    max_iter: int = 20,
) -> Gmm:
    """`fit`, for a budget in zCDP that is already a `Cost`."""
    for shape in table.domain.shapes:
        # A column of which nothing could be learned has no labels, and is only ever missing.
        if shape.labelled and not (shape.size == 1 and shape.nullable):
            raise not_numeric(shape.name)
    columns_key, rounds_key = jax.random.split(key)
    columns = fit_columns(columns_key, table, cost * COLUMNS_SHARE, neighbours)
    units = find_units(columns)
    components, spending = run_rounds(
        rounds_key,
        table,
        columns,
        units,
        cost * (1 - COLUMNS_SHARE),
        neighbours,
        wanted=None if K == "auto" else int(K),
        block_size=len(table.domain.shapes) if covariance == "full" else 1,
        max_iter=max_iter,
    )
    components = _with_missing_shares(components[jnp.argsort(-components.weights)], units)
    return Gmm(columns, units, components, columns.spending | {"rounds of EM": spending})


def _with_missing_shares(components: Components, units: Units) -> Components:
    """Scale the missing or the present shares down, to agree with the column stage's."""
    missing = components.missing
    wanted = units.gaps.reshape(missing.shape[1:])
    found = jnp.tensordot(components.weights, missing, 1)
    more = 1 - (1 - missing) * (1 - wanted) / (1 - found).clip(min=1e-12)
    missing = jnp.where(found > wanted, missing * wanted / found, more)
    return dataclasses.replace(components, missing=missing)


@functools.partial(jax.jit, static_argnames="n")
def sample(key: Key[Array, ""], model: Gmm, n: int) -> Table:
    """Rows of the mixture, clamped to the bounds and rounded to each column's precision."""
    components, domain, lattice = model.components, model.columns.domain, model.columns.lattice
    n_columns, has_gaps = len(domain.shapes), bool(domain.flags("nullable").any())
    ends = jnp.cumsum(components.weights)
    ends = ends[:-1, None] / ends[-1] * UNIT
    roots = root(components.covariances)

    def transform(uniforms: Array) -> Array:
        drawn = apart((uniforms[0] >= ends).sum(axis=0, dtype=jnp.int32))

        def of_drawn(field: Array) -> Array:
            return apart(jnp.moveaxis(field, 0, -1).at[..., drawn].get(mode="promise_in_bounds"))

        # Odd multiples of 2^-24 between -1 and 1, all exact in float32.
        odd = (uniforms[1 : 1 + n_columns] >> (UNIT_BITS - 25) | 1) - 2**24
        normals = apart(np.float32(2**0.5) * erfinv(odd.astype(jnp.float32) * np.float32(2**-24)))
        offsets = (of_drawn(roots) * normals.reshape(roots.shape[1], 1, -1, len(drawn))).sum(axis=2)
        standard = (of_drawn(components.means) + offsets).reshape(n_columns, -1)
        values = lattice.value(lattice.position(model.units.centre + model.units.scale * standard))
        if not has_gaps:
            return values
        missing = of_drawn(components.missing).reshape(n_columns, -1)
        return jnp.where(uniforms[1 + n_columns :] < missing * UNIT, jnp.nan, values)

    return sample_rows(key, domain, n, 1 + n_columns * (1 + has_gaps), transform)


@jax.jit
def log_prob(model: Gmm, table: Table) -> Float64[Array, " rows"]:
    """Each row's log density in the data's units, before clamping and rounding; 0 for padding.

    Missing cells are integrated out. On confidential rows, the result is confidential too.
    """
    require_x64()
    if table.domain.names != model.columns.domain.names:
        raise InputError(f"The table must have the columns {model.columns.domain.names}.")
    whitener, units = Whitener.build(model.components, jnp.float64), model.units

    def of_chunk(chunk: Table) -> Array:
        gapped = jnp.isnan(chunk.values).any(axis=1)
        log_joint = whitener(units.standard(chunk.values), gapped).log_joint
        # Only a cell too far out for floats gives NaN.
        log_joint = jnp.where(jnp.isnan(log_joint), -jnp.inf, log_joint)
        log_scale = jnp.where(jnp.isnan(chunk.values), 0, jnp.log(units.scale)).sum(axis=0)
        return (jax.nn.logsumexp(log_joint, axis=0) - log_scale)[None]

    densities = map_rows(of_chunk, table, model.components.covariances.size).values[0]
    return jnp.where(table.valid, densities, 0)
