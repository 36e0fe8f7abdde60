"""Fitting and sampling the Gaussian copula."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, erfinv
from jaxtyping import Array, Float64, Int32, Key

from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy import Cost, Neighbours, Spending, total_cost
from dpsynth_jax.privacy.accounting import Scalar
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.columns import Columns, Quantiles, check_bins, fit_columns, sample_rows
from dpsynth_jax.synth.columns.draw import UNIT, UNIT_BITS
from dpsynth_jax.synth.copula import latents
from dpsynth_jax.synth.copula.correlation import measure_correlation, nearest_factor
from dpsynth_jax.synth.copula.moments import Moments
from dpsynth_jax.synth.copula.ordering import order_leaves
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import apart

ORDER_SHARE, CORRELATION_SHARE = 0.2, 0.2
# float32 fixes a uniform's leading bits; the rest come from the row's own stream.
TAIL_BITS = 30


@pytree
class Copula:
    """`order` lists each column's leaves from low to high; `factor` is the correlation's root."""

    columns: Columns
    order: Int32[Array, "columns leaves"]
    factor: Float64[Array, "latents latents"]
    spending: dict[str, Spending]

    @property
    def correlation(self) -> Float64[Array, "columns columns"]:
        """The latent correlation of the columns' values."""
        factor = self.factor[..., : self.order.shape[-2], :]
        return factor @ factor.swapaxes(-1, -2)


def fit(
    key: Key[Array, ""],
    table: Table,
    epsilon: Scalar = 1.0,
    delta: Scalar = 1e-6,
    *,
    rho: Scalar = None,
    neighbours: str = "replace",
    n_bins: int | None = None,
) -> Copula:
    """Spend (epsilon, delta), or `rho`, on Gaussian noise.

    It makes the column stage's passes and one more, or four with very many unordered categories.
    """
    require_x64()
    check_bins(n_bins)
    return spend(key, table, total_cost(epsilon, delta, rho), Neighbours(neighbours), n_bins)


@functools.partial(jax.jit, static_argnames=("neighbours", "n_bins"))
def spend(
    key: Array, table: Table, cost: Cost, neighbours: Neighbours, n_bins: int | None = None
) -> Copula:
    """`fit`, for a budget that is already a `Cost`."""
    n_latents = len(latents.owners(table.domain))
    has_pairs = len(table.domain.shapes) > 1
    order_share = ORDER_SHARE * (has_pairs and len(latents.unordered_columns(table.domain)) > 0)
    correlation_share = CORRELATION_SHARE * has_pairs
    columns_key, order_key, correlation_key = jax.random.split(key, 3)

    columns_cost = cost * (1 - order_share - correlation_share)
    columns = fit_columns(columns_key, table, columns_cost, neighbours, n_bins)
    spending, order = dict(columns.spending), latents.natural_order(columns)
    if not has_pairs:
        return Copula(columns, order, jnp.eye(n_latents), spending)
    moments = Moments(table, columns)
    if order_share:
        order, spending["order of categories"] = order_leaves(
            order_key, moments, columns, cost * order_share, neighbours
        )
    correlation, spending["products of rank scores"] = measure_correlation(
        correlation_key, moments, columns, order, cost * correlation_share, neighbours
    )
    return Copula(columns, order, nearest_factor(correlation), spending)


def _standardised(model: Copula) -> tuple[Array, Array]:
    """The factor and a shift that give each latent mean 0 and variance 1 where it is seen.

    Through other columns, a value's latent can correlate with that of its own missingness.
    """
    n_columns, gapped = len(model.order), latents.gapped_columns(model.columns.domain)
    present = (1 - latents.missing_shares(model.columns)).clip(1e-9, 1 - 1e-9)
    cut = np.sqrt(2) * erfinv(2 * present - 1)
    hazard = jnp.exp(-(cut**2) / 2) / np.sqrt(2 * np.pi) / present
    rho = (model.factor[gapped] * model.factor[n_columns:]).sum(axis=1)
    scale = jax.lax.rsqrt(1 - rho**2 * hazard * (hazard + cut))
    own = np.arange(len(model.factor))[:, None] == gapped
    factor = model.factor * (1 + (own * (scale - 1)).sum(axis=1, keepdims=True))
    shift = (own * rho * hazard * scale).sum(axis=1, keepdims=True) / np.sqrt(2)
    return factor.astype(jnp.float32), shift.astype(jnp.float32)


def _correlate(uniforms: Array, factor: Array, shift: Array) -> Array:
    """Uniforms with the copula's dependence. Normals are scaled by 1/sqrt(2), as erf wants."""
    centred = ((uniforms >> (UNIT_BITS - 24)).astype(jnp.int32) - 2**23).astype(jnp.float32)
    normals = erfinv((centred + np.float32(0.5)) * np.float32(2**-23))
    normals = jnp.matmul(factor, normals, precision="highest") + shift
    # Each tail is measured from its own end, where float32 is precise.
    tail = (erfc(abs(normals)) * np.float32(2 ** (TAIL_BITS - 1))).astype(jnp.int32)
    leading = jnp.where(normals < 0, tail, 2**TAIL_BITS - 1 - tail).astype(jnp.int64)
    return (leading << (UNIT_BITS - TAIL_BITS)) | (uniforms & (2 ** (UNIT_BITS - TAIL_BITS) - 1))


@functools.partial(jax.jit, static_argnames="n")
def sample(key: Key[Array, ""], model: Copula, n: int) -> Table:
    columns, (factor, shift) = model.columns, _standardised(model)
    n_columns, gapped = len(model.order), latents.gapped_columns(columns.domain)
    quantiles = Quantiles.build(columns, latents.value_counts(columns), model.order)
    values_of = quantiles.for_rows(columns.domain, n)
    present_below = (1 - latents.missing_shares(columns))[:, None] * UNIT

    def transform(uniforms: Array) -> Array:
        uniforms = apart(_correlate(uniforms, factor, shift))
        values = values_of(uniforms[:n_columns])
        if not len(gapped):
            return values
        is_present = uniforms[n_columns:] < present_below
        return values.at[gapped].set(jnp.where(is_present, values[gapped], jnp.nan))

    return sample_rows(key, columns.domain, n, len(factor), transform)
