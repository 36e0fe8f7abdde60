"""Leaves: the intervals of lattice positions into which each column is cut."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float64, Int32, Int64

from dpsynth_jax.privacy import Measurement, Spending
from dpsynth_jax.pytree import pytree
from dpsynth_jax.table.domain import Domain, Lattice
from dpsynth_jax.table.lookup import Lookup

MISSING = 0


def widths_of(starts: Int64[Array, "*columns leaves"]) -> Int64[Array, "*columns leaves"]:
    return jnp.diff(starts, append=starts[..., -1:])


@pytree
class LeafFinder:
    """Maps values to leaves. Where missing cells are not `kept`, they fall in the first leaf."""

    lattice: Lattice
    lookup: Lookup
    kept: Bool[Array, "columns 1"]

    def __call__(self, values: Float64[Array, "columns rows"]) -> Int32[Array, "columns rows"]:
        leaves = self.lookup(self.lattice.position(values))
        return jnp.where(jnp.isnan(values) & self.kept, MISSING, leaves)


@pytree
class Columns:
    """Each column's distribution. All of it is public or noised.

    Leaf i covers the positions from `starts[i]` up to `starts[i + 1]`. Leaf MISSING has no width
    and holds the missing cells; category c is leaf c + 1; unused leaves come last and have no
    width either. `counts` are cleaned: not negative, and adding up to `n_rows`.

    `first_counts` is the raw first measurement, on the leaves `first_starts`, which no row
    chose. `outside` estimates how many cells of each column were missing or not in its domain.
    """

    domain: Domain
    lattice: Lattice
    starts: Int64[Array, "columns leaves"]
    counts: Float64[Array, "columns leaves"]
    n_rows: Float64[Array, ""]
    outside: Float64[Array, " columns"]
    first_starts: Int64[Array, "columns leaves"]
    first_counts: Measurement
    spending: dict[str, Spending]

    @property
    def widths(self) -> Int64[Array, "columns leaves"]:
        return widths_of(self.starts)

    @property
    def shares(self) -> Float64[Array, "columns leaves"]:
        return self.counts / self.counts.sum(axis=-1, keepdims=True)

    def finder(self) -> LeafFinder:
        """Build it once, outside the loop over rows."""
        nullable = jnp.asarray(self.domain.flags("nullable"))[:, None]
        return LeafFinder(self.lattice, Lookup.build(self.starts), nullable)
