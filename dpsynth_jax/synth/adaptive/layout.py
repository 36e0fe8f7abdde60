"""Every shape of the compiled program. They follow from the schema and the workload alone.

A column is cut into *bins*. Each *view* of it merges those into *groups*; view 0 keeps them all.
The groups of all views, laid end to end, are the *features*: first every bin, then the coarser
groups, and last a constant. That one belongs to column NONE, which pads a table to three columns.
"""

import functools
import math

import numpy as np

from dpsynth_jax.errors import InputError
from dpsynth_jax.pytree import pytree, static
from dpsynth_jax.synth.adaptive.workload import MAX_WAY, Workload
from dpsynth_jax.table.domain import ColumnShape, Domain

NONE = -1
NUMERIC_BINS = 32
COARSE_GROUPS = (16, 8, 4)
N_VIEWS = 1 + len(COARSE_GROUPS)
# The most bins that a column may have: the first of these that keeps within MAX_FEATURES.
BIN_CAPS = (512, 256, 128, 64, 32, 24, 16)
MAX_COLUMNS, MAX_FEATURES = 256, 7_200
MAX_REQUIRED_BINS, MAX_REQUIRED_CELLS = 2_048, 2**21

COMPONENTS, FITS, ROUNDS = 256, 8, 6
MAX_TABLES_PER_COLUMN = 24
TILE, MIN_TABLE_TILES = 8, 32


@pytree
class Layout:
    """`widths` are the columns' numbers of bins."""

    widths: tuple[int, ...] = static()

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
    def picks(self) -> int:
        """The most tables that one round measures."""
        return min(math.ceil(MAX_TABLES_PER_COLUMN * self.n_columns / ROUNDS), self.n_pairs)

    @property
    def table_tiles(self) -> int:
        """The most tiles in a selected table: the widest column fits beside 8 groups."""
        return max(MIN_TABLE_TILES, math.ceil(max(self.widths) / TILE))

    def cells(self, columns: tuple[int, ...]) -> int:
        """The size of a table at view 0."""
        return math.prod(self.widths[column] for column in columns)


def check_columns(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The adaptive synthesizer takes at most {MAX_COLUMNS} columns, not {n_columns:,}."
        )


def _width(shape: ColumnShape, cap: int) -> int:
    values = (shape.size or NUMERIC_BINS) + shape.nullable
    return min(values, cap if shape.labelled else min(cap, NUMERIC_BINS))


@functools.cache
def plan_layout(shapes: tuple[ColumnShape, ...], workload: Workload) -> Layout:
    """The finest layout within the limits. Past its cap, a column's rare categories merge."""
    check_columns(len(shapes))
    for cap in BIN_CAPS:
        widths = [_width(shape, cap) for shape in shapes]
        if Layout(tuple(widths)).n_features <= MAX_FEATURES:
            break
    allowed = sum(widths) + MAX_REQUIRED_BINS
    for column in dict.fromkeys(c for columns, _ in workload.required for c in columns):
        widths[column] = _width(shapes[column], widths[column] + allowed - sum(widths))
    layout = Layout(tuple(widths))
    if (cells := _required_cells(layout, workload)) > MAX_REQUIRED_CELLS:
        raise InputError(
            f"The required marginals need {cells:,} cells (their number times the largest), and "
            f"the limit is {MAX_REQUIRED_CELLS:,}."
        )
    return layout


def _required_cells(layout: Layout, workload: Workload) -> int:
    sizes = [layout.cells(columns) for columns, _ in workload.required]
    return len(sizes) * max(sizes, default=0)


def padded(columns: tuple[int, ...]) -> tuple[int, ...]:
    return columns + (NONE,) * (MAX_WAY - len(columns))


def memory_needed(domain: Domain, workload: Workload | None = None) -> int:
    """A bound on the bytes that one fit takes, besides 2 for each cell of the table."""
    workload = workload or Workload()
    layout = plan_layout(domain.shapes, workload)
    leaves = max(1_024, *(shape.size or 0 for shape in domain.shapes))
    round_cells = layout.picks * layout.table_tiles * TILE**2
    return (
        2**27
        + 32 * layout.n_features**2
        + 16 * layout.n_features * COMPONENTS * FITS
        + (48 * ROUNDS + 256) * round_cells
        + 400 * _required_cells(layout, workload)
        + 600 * layout.n_columns * leaves
    )
