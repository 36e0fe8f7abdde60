"""Draw rows from the mixture without steering, for samples so large that chance matters little."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, Key

from dpsynth_jax.synth.adaptive.model import Adaptive
from dpsynth_jax.synth.adaptive.values import BinValues
from dpsynth_jax.synth.columns import sample_rows
from dpsynth_jax.synth.columns.draw import UNIT, UNIT_BITS, thresholds
from dpsynth_jax.synth.columns.leaves import by_kind
from dpsynth_jax.synth.tallies import UNCHECKED
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import apart, take
from dpsynth_jax.table.lookup import Lookup

BIN_BITS = 30


def _mass_below(model: Adaptive) -> Int32[Array, "bins components"]:
    """Out of 2^BIN_BITS within each column. It is counted from the top, so no empty bin is hit."""
    owners = model.bins.layout.owners
    masses = (model.probabilities.T * np.float32(2**BIN_BITS)).astype(jnp.int32)

    def add(above: Array, bin_: tuple) -> tuple[Array, Array]:
        above = bin_[0] + above * bin_[1]
        return above, above

    goes_on = np.append(owners[1:] == owners[:-1], False)
    above = jax.lax.scan(add, jnp.zeros_like(masses[0]), (masses, goes_on), reverse=True)[1]
    # What rounding leaves over goes to the first bin with any mass.
    return jnp.where(above == above[model.bins.layout.offsets[owners]], 0, 2**BIN_BITS - above)


@functools.partial(jax.jit, static_argnames="n")
def sample_unsteered(key: Key[Array, ""], model: Adaptive, n: int) -> Table:
    """`n` rows that are about as close to the model as independent draws, far sooner."""
    layout, domain = model.bins.layout, model.columns.domain
    widths, firsts = np.array(layout.widths, np.int32)[:, None], layout.offsets[:, None]
    components = Lookup.build(thresholds(jnp.append(model.weights.astype(float), 0)[None])[1])
    below, values_of = _mass_below(model).ravel(), BinValues.build(model.columns, model.bins)
    # Where each category has a bin to itself, the bin gives the value.
    is_whole = [
        shape.labelled and width == (shape.size or 0) + shape.nullable
        for shape, width in zip(domain.shapes, layout.widths, strict=True)
    ]
    by_place = values_of(
        firsts + np.minimum(np.arange(widths.max()), widths - 1), jnp.zeros((1, 1))
    )
    kinds = tuple(zip(((width - 1).bit_length() for width in layout.widths), is_whole, strict=True))
    for_bin = 1 + np.arange(layout.n_columns)
    for_value = layout.n_columns + np.cumsum(np.logical_not(is_whole))

    def transform(uniforms: Array) -> Array:
        component = apart(components(uniforms[:1]))

        def draw(kind: tuple[int, bool], column: np.ndarray, quantiles: Any) -> Array:
            (steps, is_whole), first = kind, firsts[column]
            goal = (uniforms[for_bin[column]] >> (UNIT_BITS - BIN_BITS)).astype(jnp.int32)

            def advance(step: Array, place: Array) -> Array:
                further = jnp.minimum(place + (1 << (steps - 1 - step)), widths[column] - 1)
                cell = (first + further) * len(model.weights) + component
                return jnp.where(below.at[cell].get(**UNCHECKED) <= goal, further, place)

            place = jax.lax.fori_loop(np.int32(0), np.int32(steps), advance, jnp.zeros_like(goal))
            if is_whole:
                return take(by_place[column], place)
            own = dataclasses.replace(values_of, quantiles=quantiles)
            return own(first + place, uniforms[for_value[column]] / UNIT)

        return by_kind(kinds, draw, np.arange(layout.n_columns), values_of.quantiles)

    return sample_rows(key, domain, n, int(for_value[-1]) + 1, transform)
