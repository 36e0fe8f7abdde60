"""The cells in which every area is counted. The national model cuts them, at no further cost."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Float64, Int32, Int64

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.bins import Bins, leaf_masses, make_bins, refine
from dpsynth_jax.synth.adaptive.layout import Layout
from dpsynth_jax.synth.columns import Columns
from dpsynth_jax.table.domain import ColumnShape
from dpsynth_jax.table.driver import apart, sum_rows, take
from dpsynth_jax.table.rows import Table

MAX_AREAS, MAX_HISTOGRAMS = 2**18, 2**21
NUMERIC_CELLS = 32
# The most cells that a column may have: the first of these that keeps within both wishes.
CAPS = (512, 256, 128, 64, 32, 24, 16, 12, 8)
WISHED_CELLS, WISHED_COUNTS = 1_024, 2**22


def check_size(n_columns: int, n_areas: int) -> None:
    """Refuse too many counts. It needs no schema, so call it before anything is spent."""
    check_count("The number of areas", n_areas, 1, MAX_AREAS)
    if n_areas * n_columns > MAX_HISTOGRAMS:
        raise InputError(
            f"{n_areas:,} areas by {n_columns:,} columns pass the limit of {MAX_HISTOGRAMS:,} "
            "histograms. Use fewer areas or fewer columns."
        )


def plan_cells(shapes: Sequence[ColumnShape], n_areas: int) -> Layout:
    """Each column's number of cells, from public facts alone."""
    wanted = [
        min((shape.size or CAPS[0]) + shape.nullable, CAPS[0] if shape.labelled else NUMERIC_CELLS)
        for shape in shapes
    ]
    for cap in CAPS:
        widths = tuple(min(width, cap) for width in wanted)
        if sum(widths) <= min(WISHED_CELLS, WISHED_COUNTS // n_areas):
            break
    return Layout(widths, tuple(not shape.ordered for shape in shapes))


@pytree
class AreaCells:
    """Cells are numbered through all columns. Each is a run of the leaves of `columns`."""

    columns: Columns
    bins: Bins

    @classmethod
    def cut(cls, national: Columns, layout: Layout) -> "AreaCells":
        columns = refine(national)
        return cls(columns, make_bins(columns, layout))

    @property
    def layout(self) -> Layout:
        return self.bins.layout

    @property
    def national(self) -> Float64[Array, " cells"]:
        """The national shares. A cell without any can hold no synthetic row."""
        return self.normalised(self.bins.total(leaf_masses(self.columns)[..., None])[:, 0])

    @property
    def reachable(self) -> Bool[Array, " cells"]:
        """Whether a real row can fall in the cell."""
        return jnp.zeros(self.layout.n_bins, bool).at[self.bins.of_leaf].set(True)

    def by_column(self, values: Float[Array, "*n cells"]) -> Float[Array, "*n columns"]:
        members = self.layout.owners[:, None] == np.arange(self.layout.n_columns)
        return jnp.matmul(values, members.astype(values.dtype), precision="highest")

    def normalised(self, masses: Float[Array, "*n cells"]) -> Float[Array, "*n cells"]:
        return masses / self.by_column(masses)[..., self.layout.owners]

    def of(self, values: Float64[Array, "columns rows"]) -> Int32[Array, "columns rows"]:
        return take(self.bins.of_leaf, self.columns.finder()(values))

    def tally(
        self, cells: Int32[Array, "columns rows"], areas: Array, valid: Array, n_areas: int
    ) -> Int32[Array, "areas cells"]:
        """Count the valid rows of each listed area."""
        n_cells, counted = self.layout.n_bins, valid & (areas >= 0) & (areas < n_areas)
        # An index past the end is dropped.
        first = apart(jnp.where(counted, areas, n_areas).astype(jnp.int32) * n_cells)

        def add(counts: Array, column: Array) -> tuple[Array, None]:
            return counts.at[first + column].add(1, mode="drop", wrap_negative_indices=False), None

        counts, _ = jax.lax.scan(add, jnp.zeros(n_areas * n_cells, jnp.int32), cells)
        return counts.reshape(n_areas, n_cells)

    def count(self, table: Table, n_areas: int) -> Int64[Array, "areas cells"]:
        """The one pass. A row falls in at most one (area, cell) of each column."""
        finder = self.columns.finder()

        def statistic(chunk: Table) -> jax.Array:
            assert chunk.areas is not None
            cells = take(self.bins.of_leaf, finder(chunk.values))
            return self.tally(cells, chunk.areas, chunk.valid, n_areas)

        # Every chunk pays for clearing and adding all the counts, so many counts want long chunks.
        n_columns, n_counts = self.layout.n_columns, n_areas * self.layout.n_bins
        return sum_rows(statistic, table, max(n_columns // min(1 + n_counts // 2**17, 8), 1))
