"""Rows for given areas: choose among national rows, then move what the choice left unmatched."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int, Int32, Int64, Key

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.precision import require_x64
from dpsynth_jax.synth.areas.model import Areas, ByArea, Sample
from dpsynth_jax.synth.areas.moving import Mover, look_up
from dpsynth_jax.synth.areas.raking import CHOICES
from dpsynth_jax.synth.columns import stratified_uniforms
from dpsynth_jax.synth.columns.draw import UNIT
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import apart, take

BLOCK = 2**17
STRATUM_BITS = 8
MAX_ROWS = 2**50
MAX_LOG = 40.0


def allot(areas: Areas, n: Any) -> Int64[Array, " areas"]:
    """Whole numbers of rows that add up to `n`, each within 1 of its area's share of them."""
    require_x64()
    if not isinstance(n, jax.Array):
        check_count("The number of rows", n, 0, MAX_ROWS)
    sizes = jnp.where(areas.sizes.sum() > 0, areas.sizes, 1)
    # Integers, so that the running total never falls and an empty area gets exactly none.
    through = jnp.cumsum((sizes / sizes.sum() * UNIT).astype(jnp.int64))
    return jnp.diff(jnp.rint(through / through[-1] * n).astype(jnp.int64), prepend=0)


def n_candidates(n_rows: int) -> int:
    """The national rows to draw for a block. In a short one, no two rows share a candidate."""
    return max(min(CHOICES * n_rows, BLOCK), n_rows, CHOICES)


def _choose(areas: Areas, cells: Array, area: Array, uniform: Array) -> Int32[Array, " rows"]:
    """Each row's candidate, of which its own position is the first of CHOICES.

    A row keeps its own unless that appeals less than the average, and otherwise takes one that
    appeals more. Candidates are exchangeable, so this is the law of choosing by appeal, with the
    fewest copies.
    """
    n_rows, (n_columns, n_pool) = len(area), cells.shape
    spare = np.arange(CHOICES) ** 2 * (CHOICES * n_rows > n_pool)  # No two rows share all theirs.
    shifts = (np.arange(CHOICES) * (n_pool // CHOICES) + 37 * spare).astype(np.int32) % n_pool
    twice, first = apart(jnp.hstack([cells, cells])), area * areas.tilts.shape[1]

    def log_appeal(shift: Array) -> Array:
        window = jax.lax.dynamic_slice_in_dim(twice, shift, n_rows, axis=1)
        return sum(look_up(areas.tilts, first + window[c]) for c in range(n_columns))  # type: ignore[return-value]

    appeal = jnp.exp(jax.lax.map(log_appeal, shifts).clip(-MAX_LOG, MAX_LOG))
    mean = sum(appeal) / CHOICES
    goal, shift = (mean - appeal[0]) - uniform.astype(jnp.float32) * mean, jnp.int32(0)
    # The shortfall of its own is a part of the others' excess, and `goal` is uniform within it.
    excess = [(other - mean).clip(min=0) for other in appeal[1:]]
    goal *= sum(excess) / (mean - appeal[0]).clip(min=1e-30)
    for amount, other in zip(excess, shifts[1:], strict=True):
        shift, goal = jnp.where((goal > 0) & (amount > 0), other, shift), goal - amount
    return (jnp.arange(n_rows, dtype=jnp.int32) + shift) % n_pool


@jax.jit
def _adapt(
    key: Array, candidates: Float64[Array, "columns pool"], areas: Areas, area_of_row: Array
) -> tuple[Float64[Array, "columns rows"], Float64[Array, "columns rows"]]:
    """The chosen rows, as they are and moved."""
    n_rows, n_areas = area_of_row.size, len(areas.sizes)
    if area_of_row.ndim != 1 or not jnp.issubdtype(area_of_row.dtype, jnp.integer):
        raise InputError("`area_of_row` must hold an integer for each row.")
    if candidates.shape[1] < max(n_rows, CHOICES):
        raise InputError(f"{n_rows:,} rows need {n_candidates(n_rows):,} national candidates.")
    if not n_rows:
        return candidates[:, :0], candidates[:, :0]
    listed = (area_of_row >= 0) & (area_of_row < n_areas)
    area = jnp.where(listed, area_of_row, 0).astype(jnp.int32)
    columns = jnp.arange(len(candidates))
    seeds = jax.random.bits(key, (len(columns) + 1,), jnp.uint64)

    def uniforms(stream: Any) -> Float64[Array, "1 rows"]:
        size = n_rows + -n_rows % 2**STRATUM_BITS
        draws = stratified_uniforms(seeds[stream], 1, jnp.int64(0), size, STRATUM_BITS)
        return draws[:, :n_rows] / UNIT

    leaves = apart(areas.cells.columns.finder()(candidates))
    cell_type = np.min_scalar_type(areas.cells.layout.n_bins)
    cells = take(areas.cells.bins.of_leaf.astype(cell_type), leaves)
    picks = apart(_choose(areas, cells, area, jnp.where(listed, uniforms(-1)[0], 1)))
    cells = jax.lax.map(lambda column: look_up(column, picks), cells)
    mover = Mover(
        areas, areas.cells.tally(cells, area, listed, n_areas), area, picks != jnp.arange(n_rows)
    )

    def move(column: Array) -> tuple[Array, Array]:
        chosen, leaf = (apart(look_up(each[column], picks))[None] for each in (candidates, leaves))
        moved = mover(column, chosen, leaf, cells[column][None].astype(jnp.int32), uniforms(column))
        return chosen[0], jnp.where(listed, moved, chosen)[0]

    return jax.lax.map(move, columns)


@functools.partial(jax.jit, static_argnames="sample")
def sample_rows(
    key: Key[Array, ""], sample: Sample, national: Any, areas: Areas, area_of_row: Int[Array, " n"]
) -> Table:
    """A row for each entry of `area_of_row`, in any order. For -1, as in padding, it is national.

    Like `adaptive.sample`, it knows no rules: see `lawful_rows`.
    """
    require_x64()
    national_key, area_key = jax.random.split(key)
    candidates = sample(national_key, national, n_candidates(area_of_row.size))
    _, values = _adapt(area_key, candidates.values, areas, area_of_row)
    return Table(values, jnp.ones(len(area_of_row), bool), candidates.domain, areas=area_of_row)


def lawful_rows(
    key: Key[Array, ""],
    candidates: np.ndarray,
    areas: Areas,
    area_of_row: Int[Array, " n"] | np.ndarray,
    broken: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The values of `sample_rows` under rules, on the host. `broken` flags rows that break one.

    `candidates` are `n_candidates(len(area_of_row))` national rows that break none. Choosing
    among them is safe, and a row whose move would break a rule is not moved.
    """
    require_x64()
    chosen, moved = jax.device_get(_adapt(key, candidates, areas, area_of_row))
    undone = broken(moved)
    if broken(chosen[:, undone]).any():
        raise InputError("The national candidates must break no rule.")
    return np.where(undone, chosen, moved)


@functools.partial(jax.jit, static_argnames=("n", "method"))
def sample(key: Key[Array, ""], model: ByArea, n: int, *, method: ModuleType) -> Table:
    """`n` rows sorted by area, which is in the table's `areas`."""
    ends = jnp.cumsum(allot(model.areas, n))
    n_blocks = -(-max(n, 1) // BLOCK)
    row = jnp.arange(n + -n % n_blocks)
    area_of_row = jnp.zeros(len(row) + 1, jnp.int32).at[ends].add(1).cumsum()[:-1]

    def draw(block: tuple[Array, Array]) -> Array:
        return sample_rows(block[0], method.sample, model.national, model.areas, block[1]).values

    blocks = jax.random.split(key, n_blocks), area_of_row.reshape(n_blocks, len(row) // n_blocks)
    values = jax.lax.map(draw, blocks).swapaxes(0, 1)
    values = values.reshape(len(values), len(row))[:, :n]
    return Table(values, jnp.ones(n, bool), model.national.columns.domain, areas=area_of_row[:n])
