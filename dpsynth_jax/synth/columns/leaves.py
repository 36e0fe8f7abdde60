"""Leaves: the intervals of lattice positions into which each column is cut."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float64, Int32, Int64

from dpsynth_jax.privacy import Measurement, Spending
from dpsynth_jax.pytree import pytree, static
from dpsynth_jax.table.domain import Domain, Lattice
from dpsynth_jax.table.driver import apart
from dpsynth_jax.table.lookup import Lookup

MISSING = 0


def widths_of(starts: Int64[Array, "*columns leaves"]) -> Int64[Array, "*columns leaves"]:
    return jnp.diff(starts, append=starts[..., -1:])


def by_kind(kinds: Sequence[Hashable], function: Callable[..., Array], *by_column: Any) -> Array:
    """Join `function(kind, ...)` for each kind of column, given those columns of every array."""
    members = {kind: np.flatnonzero([k == kind for k in kinds]) for kind in dict.fromkeys(kinds)}
    if len(members) == 1:
        return function(kinds[0], *by_column)
    parts = [
        apart(function(kind, *jax.tree.map(operator.itemgetter(columns), by_column)))
        for kind, columns in members.items()
    ]
    return jnp.concatenate(parts)[np.argsort(np.concatenate(list(members.values())))]


def label_leaves(values: Array, last: Array, kept: Array | bool) -> Int32[Array, "columns rows"]:
    """A category's leaf needs no search."""
    leaves = jnp.rint(values).clip(0, last) + 1
    return jnp.where(jnp.isnan(values), jnp.where(kept, MISSING, 1), leaves).astype(jnp.int32)


@pytree
class LeafFinder:
    """Maps values to leaves. Where missing cells are not `kept`, they fall in the first leaf."""

    lattice: Lattice
    lookup: Lookup
    kept: Bool[Array, "columns 1"]
    labelled: tuple[bool, ...] = static()

    def __call__(self, values: Float64[Array, "columns rows"]) -> Int32[Array, "columns rows"]:
        def find(is_labelled: bool, own: LeafFinder, values: Array) -> Array:
            if is_labelled:
                return label_leaves(values, own.lattice.last, own.kept)
            leaves = own.lookup(own.lattice.position(values))
            return jnp.where(jnp.isnan(values) & own.kept, MISSING, leaves)

        return by_kind(self.labelled, find, self, values)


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
        labelled = tuple(shape.labelled for shape in self.domain.shapes)
        return LeafFinder(self.lattice, Lookup.build(self.starts), nullable, labelled)
