"""Change as little as possible of rows to give each area its shares. It is post-processing.

An ordered column keeps its rows' ranks within the area, a missing cell ranking lowest. In an
unordered one, only a category's surplus moves, to the categories that fall short.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Float64, Int32, Int64

from dpsynth_jax.synth.adaptive.values import BinValues
from dpsynth_jax.synth.areas.cells import AreaCells
from dpsynth_jax.synth.areas.model import Areas
from dpsynth_jax.synth.columns.draw import UNIT
from dpsynth_jax.table.driver import apart, take
from dpsynth_jax.table.lookup import bit_length

# A copied row's numbers are redrawn among the nearest 1 / STRATA of the nation's, at most.
STRATA = 256
# The least and most rows of an area in which half of the sampling error is taken out.
BALANCED_ROWS = 64, 4_096
# A shorter ladder than this is rounding error.
NOTHING = 1e-9


def look_up(table: Array, index: Array) -> Array:
    """Entries of the flattened `table`."""
    return take(table.reshape(1, -1), index.reshape(1, -1)).reshape(index.shape)


class Ladder(NamedTuple):
    """For each area and column, the rows that may move, laid from 0 to 1.

    A row at `place` in its cell stands at `base + place * slope`, and goes to the last cell whose
    `rung` is not above that. One that stands past 1 stays.
    """

    base: Float32[Array, "cells areas"]
    slope: Float32[Array, "cells areas"]
    rung: Float32[Array, "cells areas"]
    rise: Float32[Array, "cells areas"]

    @classmethod
    def build(cls, areas: Areas, counts: Int32[Array, "areas cells"]) -> "Ladder":
        """`counts` are of the rows at hand. Where they are few, the expected ones stand in, so
        that sampling error is taken out only as far as it exceeds the privacy noise.
        """
        layout = areas.cells.layout
        expected = jnp.nan_to_num(2 * areas.counts.noise.variance).clip(*BALANCED_ROWS)
        is_first = jnp.asarray(np.isin(np.arange(layout.n_bins), layout.offsets))
        last = (layout.offsets + np.array(layout.widths) - 1)[layout.owners]

        def stack(masses: Array) -> tuple[Array, Array]:
            """What lies below each cell, and its column's total. An empty cell adds exactly 0."""

            def add(below: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
                below = jnp.where(cell[1], 0, below)
                return below + cell[0], below

            _, below = jax.lax.scan(add, jnp.zeros_like(masses[0]), (masses, is_first))
            return below, below[last] + masses[last]

        present = (counts + expected.astype(jnp.float32) * areas.chosen).T
        wanted = areas.shares.astype(jnp.float32).T
        below, total = stack(present)
        base, present = below / total, present / total
        is_unordered = np.array(layout.unordered)[layout.owners, None]
        kept = jnp.minimum(present, wanted) * is_unordered
        rung, arrivals = stack(wanted - kept)
        has_surplus = (present - kept > NOTHING) & (arrivals > NOTHING)
        return cls(
            jnp.where(is_unordered, 2 * ~has_surplus, base),
            jnp.where(is_unordered, present / (present - kept).clip(min=NOTHING), present),
            rung / arrivals.clip(min=NOTHING),
            (wanted - kept) / arrivals.clip(min=NOTHING),
        )


class Places(NamedTuple):
    """Where each leaf lies in its cell's national mass, and how much of it a position takes."""

    starts: Int64[Array, "columns leaves"]
    widths: Int64[Array, "columns leaves"]
    strata: Int64[Array, "columns leaves"]
    lows: Float64[Array, "columns leaves"]
    steps: Float64[Array, "columns leaves"]

    @classmethod
    def build(cls, cells: AreaCells, values_of: BinValues) -> "Places":
        bins, below = cells.bins, values_of.quantiles.lookup.starts
        rank = jnp.argsort(bins.order, axis=1)
        masses = take(jnp.diff(below, append=np.full((len(below), 1), UNIT)), rank)
        lengths = values_of.lengths[bins.of_leaf].clip(min=1)
        widths = cells.columns.widths.clip(min=1)
        strata = 1 << (bit_length((widths // (1 + STRATA * masses // UNIT)) | 1) - 1)
        lows = (take(below, rank) - values_of.lows[bins.of_leaf]) / lengths
        return cls(cells.columns.starts, widths, strata, lows, masses / lengths / widths)

    def __call__(self, positions: Array, leaves: Array, is_copy: Array, uniforms: Array) -> Array:
        width = take(self.widths, leaves)
        offset = (positions - take(self.starts, leaves)).clip(0, width - 1)
        stratum = jnp.where(is_copy, take(self.strata, leaves), 1)
        start = offset & -stratum
        offset = start + uniforms * jnp.minimum(stratum, width - start)
        return take(self.lows, leaves) + offset * take(self.steps, leaves)


class Mover:
    """Moves the rows of one block, a column at a time so that they stay in the cache."""

    def __init__(
        self,
        areas: Areas,
        counts: Int32[Array, "areas cells"],
        area: Int32[Array, " rows"],
        is_copy: Bool[Array, " rows"],
    ) -> None:
        self.cells, self.area, self.is_copy = areas.cells, area, is_copy
        self.ladder = Ladder.build(areas, counts)
        self.values_of = BinValues.build(self.cells.columns, self.cells.bins)
        self.places = Places.build(self.cells, self.values_of)

    def _climb(self, column: Array, cells: Array, place: Array) -> tuple[Array, Array, Array]:
        """Whether each row stays, and otherwise its new cell and how far up the ladder it is."""
        layout, ladder, n_areas = self.cells.layout, self.ladder, self.ladder.base.shape[1]
        first, width, is_unordered = (
            jnp.asarray(field, jnp.int32)[column]
            for field in (layout.offsets, layout.widths, layout.unordered)
        )
        own = cells * n_areas + self.area
        height = apart(look_up(ladder.base, own) + place * look_up(ladder.slope, own))
        steps = bit_length(width - 1)

        def advance(step: Array, found: Array) -> Array:
            further = jnp.minimum(found + (1 << (steps - 1 - step)), first + width - 1)
            rung = look_up(ladder.rung, further * n_areas + self.area)
            return jnp.where((rung <= height) & (rung < 1), further, found)

        found = jax.lax.fori_loop(np.int32(0), steps, advance, jnp.full_like(cells, first))
        return (height >= 1) & (is_unordered > 0), found, height

    def __call__(
        self, column: Array, values: Array, leaves: Array, cells: Array, uniforms: Array
    ) -> Float64[Array, "1 rows"]:
        """Each array holds the one `column`, as its only row."""
        by_column = self.places, self.values_of.quantiles
        places, quantiles = jax.tree.map(lambda table: table[column][None], by_column)
        values_of = dataclasses.replace(self.values_of, quantiles=quantiles)

        def move_codes() -> Array:
            stays, found, _ = self._climb(column, cells, uniforms)
            # Other columns' cells give values too, which no row looks up.
            every_cell = jnp.arange(self.cells.layout.n_bins)[None]
            codes = values_of(every_cell, jnp.zeros(every_cell.shape))
            return jnp.where(stays, values, take(codes, found))

        def move_numbers() -> Array:
            positions = apart(quantiles.lattice.position(values))
            place = apart(places(positions, leaves, self.is_copy, uniforms))
            stays, found, height = self._climb(column, cells, place)
            reached = found * self.ladder.rung.shape[1] + self.area
            within = (height - look_up(self.ladder.rung, reached)) / look_up(
                self.ladder.rise, reached
            ).clip(min=NOTHING)
            return jnp.where(stays, values, values_of(found, apart(within.clip(0, 1))))

        is_coded = ((places.steps == 0) | (places.steps == 1)).all()
        return jax.lax.cond(is_coded, move_codes, move_numbers)
