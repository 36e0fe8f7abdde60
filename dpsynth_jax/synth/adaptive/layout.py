"""Every shape of the compiled program. They follow from the schema and the workload alone.

A column is cut into *bins*. Each *view* of it merges those into *groups*; view 0 keeps them all.
The groups of all views, laid end to end, are the *features*: first every bin, then the coarser
groups, and last a constant. That one belongs to column NONE, which pads a table to three columns.
"""

import functools
import itertools
import math

import jax
import numpy as np
from jaxtyping import Array

from dpsynth_jax.errors import InputError
from dpsynth_jax.pytree import pytree, static
from dpsynth_jax.synth.adaptive.workload import NO_WORKLOAD, Workload
from dpsynth_jax.table.domain import ColumnShape, Domain

NONE = -1
NUMERIC_BINS = 32
COARSE_GROUPS = (16, 8, 4)
N_VIEWS, SIDE = 1 + len(COARSE_GROUPS), COARSE_GROUPS[0]
CUBE = SIDE**3
# Up to this many columns, one pass counts every triple.
NARROW_COLUMNS = 16
# The most bins that a column may have: the first of these that keeps within MAX_FEATURES.
BIN_CAPS = (512, 256, 128, 64, 32, 24, 16)
MAX_COLUMNS, MAX_FEATURES = 256, 7_200
MAX_REQUIRED_BINS, MAX_REQUIRED_CELLS = 2_048, 2**21

COMPONENTS, FITS, ROUNDS = 256, 8, 7
MAX_PICKS_PER_COLUMN, MAX_TURNS, PROPOSALS_PER_COLUMN = 4, 64, 16
TILE, MIN_TABLE_TILES = 8, 32


@pytree
class Layout:
    """`widths` are the columns' numbers of bins."""

    widths: tuple[int, ...] = static()
    unordered: tuple[bool, ...] = static()

    @property
    def n_columns(self) -> int:
        return len(self.widths)

    @property
    def n_bins(self) -> int:
        return sum(self.widths)

    @property
    def n_pairs(self) -> int:
        return math.comb(self.n_columns, 2)

    @property
    def is_wide(self) -> bool:
        return self.n_columns > NARROW_COLUMNS

    @property
    def cubes(self) -> np.ndarray:
        """The triples that are counted before any round."""
        columns = range(0 if self.is_wide else self.n_columns)
        return np.array(list(itertools.combinations(columns, 3)), np.int32).reshape(-1, 3)

    @property
    def owners(self) -> np.ndarray:
        """Each bin's column."""
        return np.repeat(np.arange(self.n_columns, dtype=np.int32), self.widths)

    @property
    def offsets(self) -> np.ndarray:
        """Each column's first bin."""
        return self.starts[:NONE, 0]

    @property
    def sizes(self) -> np.ndarray:
        """The number of groups by column, NONE included, and view."""
        limits = (max(self.widths), *COARSE_GROUPS)
        return np.minimum.outer([*self.widths, 1], limits).astype(np.int32)

    @property
    def distinct(self) -> np.ndarray:
        """By column and view, whether it is view 0 or coarser than that."""
        return (self.sizes < self.sizes[:, :1]) | (np.arange(N_VIEWS) == 0)

    @property
    def starts(self) -> np.ndarray:
        """The first feature by column and view."""
        sizes = (self.sizes * self.distinct)[:NONE].T
        starts = (sizes.cumsum() - sizes.ravel()).reshape(sizes.shape).T
        starts = np.vstack([starts, [sizes.sum()] * N_VIEWS])
        return np.where(self.distinct, starts, starts[:, :1]).astype(np.int32)

    @property
    def n_features(self) -> int:
        return int(self.starts[NONE, 0]) + 1

    @property
    def turn_picks(self) -> int:
        """Tables are picked in turns of this many."""
        return math.ceil(MAX_PICKS_PER_COLUMN * self.n_columns / MAX_TURNS)

    @property
    def turns(self) -> int:
        """The most turns in one round."""
        return min(MAX_PICKS_PER_COLUMN * self.n_columns, self.n_pairs) // self.turn_picks

    @property
    def slots(self) -> int:
        """Room for the tables of one round, which may be one for each column."""
        return max(self.turns * self.turn_picks, self.n_columns)

    @property
    def table_tiles(self) -> int:
        """The most tiles in a selected table: the widest column fits beside 8 groups."""
        return max(MIN_TABLE_TILES, math.ceil(max(self.widths) / TILE))

    def over_column(self, by_bin: Array) -> Array:
        """For each bin, the sum over its column's bins."""
        sums = jax.ops.segment_sum(by_bin, self.owners, self.n_columns, indices_are_sorted=True)
        return sums[self.owners]


def check_columns(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The adaptive synthesizer takes at most {MAX_COLUMNS} columns, not {n_columns:,}."
        )


def _width(shape: ColumnShape, cap: int, required: bool = False) -> int:
    """A required number with few values keeps them apart, so that any threshold can be asked."""
    values = (shape.size or NUMERIC_BINS) + shape.nullable
    keeps_values = shape.labelled or (required and shape.size is not None)
    return min(values, cap if keeps_values else min(cap, NUMERIC_BINS))


@functools.cache
def plan_layout(shapes: tuple[ColumnShape, ...], workload: Workload) -> Layout:
    """The finest layout within the limits. Past its cap, a column's rare categories merge."""
    check_columns(len(shapes))
    unordered = tuple(not shape.ordered for shape in shapes)
    for cap in BIN_CAPS:
        widths = [_width(shape, cap) for shape in shapes]
        if Layout(tuple(widths), unordered).n_features <= MAX_FEATURES:
            break
    allowed = sum(widths) + MAX_REQUIRED_BINS
    for column in dict.fromkeys(c for columns, _ in workload.required for c in columns):
        widths[column] = _width(
            shapes[column], widths[column] + allowed - sum(widths), required=True
        )
    layout = Layout(tuple(widths), unordered)
    if (cells := _required_cells(layout, workload)) > MAX_REQUIRED_CELLS:
        raise InputError(
            f"The required marginals need {cells:,} cells (their number times the largest), and "
            f"the limit is {MAX_REQUIRED_CELLS:,}."
        )
    return layout


def _required_cells(layout: Layout, workload: Workload) -> int:
    """Each required table is stored in as many cells as the largest."""
    sizes = [math.prod(layout.widths[c] for c in columns) for columns, _ in workload.required]
    return len(sizes) * max(sizes, default=0)


def memory_needed(domain: Domain, workload: Workload = NO_WORKLOAD) -> int:
    """A bound on the bytes that one fit takes, besides 2 for each cell of the table."""
    layout = plan_layout(domain.shapes, workload)
    leaves = max(1_024, *(shape.size or 0 for shape in domain.shapes))
    round_cells = layout.slots * layout.table_tiles * TILE**2
    return (
        2**27
        + 32 * layout.n_features**2
        + 16 * layout.n_features * COMPONENTS * FITS
        + (48 * ROUNDS + 256) * round_cells
        + 20 * len(layout.cubes) * CUBE
        + 400 * _required_cells(layout, workload)
        + 600 * layout.n_columns * leaves
    )
