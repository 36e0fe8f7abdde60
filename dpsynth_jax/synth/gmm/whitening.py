"""How far each row lies from each component, with its missing cells integrated out."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Float64

from dpsynth_jax.synth.gmm.components import Components, inverse, log_volume, root
from dpsynth_jax.table.driver import apart

HALF_LOG_TAU = math.log(math.tau) / 2
UNROLLED = 16


def add_up(term: Callable[..., Array], *arrays: Array, axis: int = 0) -> Array:
    """The sum of `term` over slices of the arrays.

    The order is fixed, so a row's result has the same bits in a chunk of any length. XLA's own
    sums and products promise no order, and on a CPU are several times slower over a short axis.
    """

    def at(index: Array | int) -> Array:
        return term(*(jax.lax.dynamic_index_in_dim(each, index, axis, False) for each in arrays))

    length = arrays[0].shape[axis]
    return jax.lax.fori_loop(1, length, lambda i, total: total + at(i), at(0), unroll=UNROLLED)


def sum_squares(terms: Float[Array, "components *entries rows"]) -> Float[Array, "components rows"]:
    return add_up(jnp.square, terms.reshape(len(terms), -1, terms.shape[-1]), axis=1)


def _times(
    matrices: Float[Array, "components blocks size size #rows"],
    vectors: Float[Array, "components blocks size #rows"],
) -> Float[Array, "components blocks size rows"]:
    return apart(add_up(jnp.multiply, matrices, vectors[:, :, None], axis=3))


class Residuals(NamedTuple):
    """Each row under each component, whitened.

    If the component drew the row, `whitened` has mean 0 and covariance `expected`. That is the
    identity, less the directions that missing cells leave unknown.
    """

    whitened: Float[Array, "components blocks size rows"]
    expected: Float[Array, "#components #blocks size size #rows"]
    log_joint: Float[Array, "components rows"]


class Whitener(NamedTuple):
    """What a pass over the rows needs of the components. It computes in `matrices`' precision."""

    means: Float64[Array, "components blocks size 1"]
    matrices: Float[Array, "components blocks size size 1"]
    log_peaks: Float[Array, "components 1"]

    @classmethod
    def build(cls, components: Components, dtype: Any) -> "Whitener":
        roots = root(components.covariances)
        constant = HALF_LOG_TAU * components.means[0].size
        log_peaks = jnp.log(components.weights) - log_volume(roots) - constant
        narrowed = (each[..., None].astype(dtype) for each in (inverse(roots), log_peaks))
        return cls(components.means[..., None], *narrowed)

    def __call__(
        self, values: Float64[Array, "columns rows"], gapped: Bool[Array, " columns"] | None
    ) -> Residuals:
        """Missing cells of the `gapped` columns are integrated out; any other makes a row NaN."""
        dtype, (blocks, size) = self.matrices.dtype, self.matrices.shape[1:3]
        values = values.reshape(blocks, size, -1)
        # Subtracting before narrowing keeps a tight component far from the centre precise.
        offsets = (values - self.means).astype(dtype)
        if gapped is None:
            whitened, log_widths = _times(self.matrices, offsets), 0
            expected = jnp.eye(size, dtype=dtype)[None, None, :, :, None]
        else:
            missing = jnp.isnan(values) & gapped.reshape(blocks, size, 1)
            whitened = _times(self.matrices, jnp.where(missing, 0, offsets))
            if size == 1:
                expected, log_widths = self._skipping(missing)
            else:
                expected, log_widths = self._projecting(missing[0], gapped)
                whitened = _times(expected, whitened)
        log_joint = self.log_peaks + log_widths - sum_squares(whitened) / 2
        return Residuals(whitened, expected, log_joint)

    def _skipping(self, missing: Bool[Array, "columns 1 rows"]) -> tuple[Array, Any]:
        """`expected`, and the log of the integral over the missing cells, for separate columns."""
        widths = apart(HALF_LOG_TAU - jnp.log(self.matrices[:, :, 0, 0]))
        log_widths = add_up(lambda a, b: jnp.where(a, b, 0), missing[None, :, 0], widths, axis=1)
        return (~missing).astype(self.matrices.dtype)[None, :, None], log_widths

    def _projecting(self, missing: Bool[Array, "columns rows"], gapped: Array) -> tuple[Array, Any]:
        """The same for one block: each missing cell's direction is projected out in turn."""
        dtype, n_components, (size, n_rows) = self.matrices.dtype, len(self.matrices), missing.shape
        gapped_first = jnp.argsort(~gapped)

        def project(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            (projector, log_widths), column = state, gapped_first[index]
            direction = _times(projector, apart(self.matrices[:, :, :, column]))
            square, is_missing = apart(sum_squares(direction)), missing[column]
            per_length = apart(jnp.where(is_missing, jax.lax.rsqrt(square), 0))
            unit = apart(direction * per_length[:, None, None])
            log_widths += jnp.where(is_missing, HALF_LOG_TAU - jnp.log(square) / 2, 0)
            return projector - unit[:, :, None] * unit[:, :, :, None], log_widths

        identity = jnp.eye(size, dtype=dtype)[..., None]
        identity = jnp.broadcast_to(identity, (n_components, 1, size, size, n_rows))
        zeros = jnp.zeros((n_components, n_rows), dtype)
        return jax.lax.fori_loop(0, gapped.sum(), project, (identity, zeros))
