"""From bins to values: a leaf by the column stage's counts, and a point within it."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int, Int64

from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.bins import Bins, leaf_masses
from dpsynth_jax.synth.columns import Columns, Quantiles
from dpsynth_jax.synth.columns.draw import UNIT
from dpsynth_jax.table.driver import take


@pytree
class BinValues:
    """Each bin is a stretch of its column's quantiles, of `lengths` uniforms from `lows`."""

    quantiles: Quantiles
    lows: Int64[Array, " bins"]
    lengths: Int64[Array, " bins"]

    @classmethod
    def build(cls, columns: Columns, bins: Bins) -> "BinValues":
        quantiles = Quantiles.build(columns, leaf_masses(columns), bins.order)
        below, of_leaf = quantiles.lookup.starts, take(bins.of_leaf, bins.order)
        lows = jnp.full(bins.layout.n_bins, UNIT, jnp.int64).at[of_leaf].min(below)
        masses = jnp.diff(below, append=np.full((len(below), 1), UNIT))
        return cls(quantiles, lows, jnp.zeros_like(lows).at[of_leaf].add(masses))

    def __call__(
        self, bins: Int[Array, "columns rows"], uniforms: Float64[Array, "columns rows"]
    ) -> Float64[Array, "columns rows"]:
        length = self.lengths[bins]
        offset = jnp.minimum((uniforms * length).astype(jnp.int64), length - 1)
        return self.quantiles(self.lows[bins] + offset)
