"""Drawing values from fitted columns. It is post-processing, so speed picks the generator."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int, Int64, Key, UInt64

from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.columns.leaves import Columns, by_kind
from dpsynth_jax.synth.columns.tally import LONG_ROWS
from dpsynth_jax.table.domain import Domain, Lattice
from dpsynth_jax.table.driver import apart, chunk_rows, take
from dpsynth_jax.table.lookup import Lookup
from dpsynth_jax.table.rows import Table

# A uniform is an integer below UNIT, which float64 holds exactly.
UNIT_BITS = 52
UNIT = 2**UNIT_BITS
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _mix(state: UInt64[Array, "*n"]) -> UInt64[Array, "*n"]:
    """SplitMix64's output function (Steele, Lea and Flood, 2014), with Stafford's constants."""
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> 31)


def stratified_uniforms(
    seed: UInt64[Array, ""], streams: int, start: Array, size: int, block_bits: int
) -> Int64[Array, "streams size"]:
    """Independent streams of uniforms for the rows from `start`, a multiple of the block size.

    Within each block of rows, a stream visits every stratum once, in an order of its own. That
    removes most of the sampling error from each column's shares.
    """
    block = 2**block_bits
    stream_seed = _mix(seed + GOLDEN * np.arange(streams, dtype=np.uint64))[:, None, None]
    first_row = start.astype(jnp.uint64) + np.arange(0, size, block, dtype=np.uint64)[:, None]
    block_seed = apart(_mix(stream_seed + GOLDEN * first_row))
    stratum = jnp.arange(block, dtype=jnp.uint32)
    jitter = _mix(block_seed + GOLDEN * stratum.astype(jnp.uint64))
    for shift in range(0, 64, 16):
        # Adding, multiplying by an odd number and folding the high bits down each permute a block.
        word = (block_seed >> shift).astype(jnp.uint32)
        stratum = ((stratum + word) * ((word >> 7) | 1)) & (block - 1)
        stratum ^= stratum >> (block_bits // 2)
    uniform = (stratum.astype(jnp.uint64) << (UNIT_BITS - block_bits)) | (
        jitter >> (64 - UNIT_BITS + block_bits)
    )
    return apart(uniform.astype(jnp.int64)).reshape(streams, size)


def thresholds(counts: Float64[Array, "columns n"]) -> tuple[Array, Array]:
    """Each entry's number of uniforms, and the first of them. The last entry must be empty."""
    # Summed as integers, so that an empty entry gets exactly no share.
    masses = jnp.floor(counts / counts.sum(axis=1, keepdims=True) * UNIT).astype(jnp.int64)
    below = jnp.cumsum(masses, axis=1) - masses
    return masses, jnp.where(below >= below[:, -1:], UNIT, below)


@pytree
class Quantiles:
    """Each column's inverse distribution function, spread evenly within a leaf."""

    lattice: Lattice
    lookup: Lookup
    starts: Int64[Array, "columns leaves"]
    widths: Int64[Array, "columns leaves"]
    slopes: Float64[Array, "columns leaves"]

    @classmethod
    def build(
        cls,
        columns: Columns,
        counts: Float64[Array, "columns leaves"] | None = None,
        order: Int[Array, "columns leaves"] | None = None,
    ) -> "Quantiles":
        """`counts` replaces the columns' own. `order` lists the leaves, an empty one last."""
        leaves = (columns.counts if counts is None else counts, columns.starts, columns.widths)
        counts, starts, widths = leaves if order is None else (take(a, order) for a in leaves)
        masses, below = thresholds(counts)
        return cls(
            columns.lattice, Lookup.build(below), starts, widths, widths / masses.clip(min=1)
        )

    def __call__(self, uniforms: Int64[Array, "columns rows"]) -> Float64[Array, "columns rows"]:
        leaf = self.lookup(uniforms)
        width = take(self.widths, leaf)
        offset = (uniforms - take(self.lookup.starts, leaf)) * take(self.slopes, leaf)
        position = take(self.starts, leaf) + jnp.minimum(offset.astype(jnp.int64), width - 1)
        return jnp.where(width > 0, self.lattice.value(position), jnp.nan)

    def for_rows(self, domain: Domain, n: int) -> Callable[[Array], Array]:
        """The same function, made quicker for categories if `n` rows repay compiling that."""

        def draw(is_labelled: bool, own: Quantiles, uniforms: Array) -> Array:
            if not is_labelled:
                return own(uniforms)
            return take(apart(jnp.where(own.widths > 0, own.starts, jnp.nan)), own.lookup(uniforms))

        return functools.partial(
            by_kind, list(domain.flags("labelled") & (n >= LONG_ROWS)), draw, self
        )


def sample_rows(
    key: Key[Array, ""],
    domain: Domain,
    n: int,
    streams: int,
    transform: Callable[[Int64[Array, "streams rows"]], Float64[Array, "columns rows"]],
) -> Table:
    """A table of `n` rows, each a `transform` of independent uniforms."""
    require_x64()
    if n < 0:
        raise InputError(f"The number of rows must not be negative, not {n}.")
    # About 16 blocks or more, so that a last, partial one adds little error.
    block_bits = int(np.clip(int(n).bit_length() - 5, 8, 12))
    block = 2**block_bits
    size = min(max(chunk_rows(streams), block), -(-max(n, 1) // block) * block)
    seed = jax.random.bits(key, (), jnp.uint64)

    def fill(index: Array, values: Array) -> Array:
        chunk = transform(stratified_uniforms(seed, streams, index * size, size, block_bits))
        return jax.lax.dynamic_update_slice_in_dim(values, chunk, index * size, axis=1)

    chunks = -(-max(n, 1) // size)
    values = jax.lax.fori_loop(0, chunks, fill, jnp.empty((len(domain.shapes), chunks * size)))
    return Table(values[:, :n], jnp.ones(n, bool), domain)
