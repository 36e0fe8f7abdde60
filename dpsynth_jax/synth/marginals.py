"""Independent columns: the column stage and nothing more, in pure epsilon-DP."""

import functools

import jax
from jaxtyping import Array, Key

from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy import Cost, Neighbours, Spending, total_cost
from dpsynth_jax.privacy.accounting import Scalar
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.columns import Columns, Quantiles, check_bins, fit_columns, sample_rows
from dpsynth_jax.table import Table


@pytree
class Marginals:
    columns: Columns

    @property
    def spending(self) -> dict[str, Spending]:
        return self.columns.spending


def fit(
    key: Key[Array, ""],
    table: Table,
    epsilon: Scalar = 1.0,
    delta: Scalar = 0.0,
    *,
    rho: Scalar = None,
    neighbours: str = "replace",
    n_bins: int | None = None,
) -> Marginals:
    """Spend `epsilon` on Laplace noise, or `rho` on Gaussian. `delta` is never spent.

    It makes the column stage's passes.
    """
    require_x64()
    check_bins(n_bins)
    cost = total_cost(epsilon, delta, rho, pure=True)
    return spend(key, table, cost, Neighbours(neighbours), n_bins)


@functools.partial(jax.jit, static_argnames=("neighbours", "n_bins"))
def spend(
    key: Array, table: Table, cost: Cost, neighbours: Neighbours, n_bins: int | None = None
) -> Marginals:
    """`fit`, for a budget that is already a `Cost`."""
    return Marginals(fit_columns(key, table, cost, neighbours, n_bins))


@functools.partial(jax.jit, static_argnames="n")
def sample(key: Key[Array, ""], model: Marginals, n: int) -> Table:
    domain = model.columns.domain
    quantiles = Quantiles.build(model.columns).for_rows(domain, n)
    return sample_rows(key, domain, n, len(domain.shapes), quantiles)
