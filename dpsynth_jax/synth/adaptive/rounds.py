"""The two steps that spend on tables: the required ones, and one round of selected ones."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Float64, Key

from dpsynth_jax.privacy import Cost, Neighbours, Spending, calibrate
from dpsynth_jax.synth.adaptive import schedule, selection
from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.layout import TILE, padded
from dpsynth_jax.synth.adaptive.mixture import Probabilities
from dpsynth_jax.synth.adaptive.scores import TRIPLE_VIEWS, score_pairs, score_triples
from dpsynth_jax.synth.adaptive.tables import Measured, Tables, count_tables, measure_tables
from dpsynth_jax.synth.adaptive.tiles import Tiles, add_tiles, tile_count
from dpsynth_jax.synth.adaptive.workload import Workload
from dpsynth_jax.table import Table


class Setting(NamedTuple):
    """What stays the same through a fit. `binned` and `pair_counts` are private."""

    binned: Table
    pair_counts: Float64[Array, "features features"]
    bins: Bins
    feature_shares: Float32[Array, " features"]
    n_rows: Float64[Array, ""]
    effort: schedule.Effort
    workload: Workload
    neighbours: Neighbours

    @property
    def round_tiles(self) -> int:
        return self.bins.layout.picks * self.bins.layout.table_tiles

    def measure(
        self,
        key: Array,
        tiles: Tiles,
        tables: Tables,
        weights: Array,
        cost: Cost,
        cells: int,
        room: int,
    ) -> tuple[Tiles, Measured]:
        """Count the tables with a weight in one pass, add noise, and append them to the tiles."""
        used = jnp.where(weights > 0, np.arange(len(weights)) + 1, 0).max()
        counts = count_tables(self.binned, self.bins, tables, used, cells)
        measured = measure_tables(key, counts, tables, weights, cost, self.neighbours)
        layout = self.bins.layout
        return add_tiles(tiles, measured, room, layout, self.feature_shares, self.n_rows), measured


def measure_required(
    key: Key[Array, ""], setting: Setting, cost: Cost, n_rounds: int
) -> tuple[Tiles, Measured | None]:
    """Tiles that hold the required tables, with room for the rounds to come."""
    required, later = setting.workload.required, n_rounds * setting.round_tiles
    if not required:
        return Tiles.empty(later), None
    columns = np.array([padded(columns) for columns, _ in required], np.int32)
    shape = setting.bins.layout.sizes[columns, 0]
    room, cells = int(tile_count(shape).sum()), int(shape.prod(axis=1).max())
    tables = Tables(*map(jnp.asarray, (columns, np.zeros_like(columns), shape)))
    weights = jnp.array([weight for _, weight in required])
    return setting.measure(key, Tiles.empty(room + later), tables, weights, cost, cells, room)


def run_round(
    keys: Key[Array, " keys"],
    index: Array,
    probabilities: Probabilities,
    uniforms: Array,
    tiles: Tiles,
    setting: Setting,
    budget: Cost,
) -> tuple[Tiles, tuple[Measured, Spending]]:
    """Spend this round's part of `budget`: a little on choosing tables, the rest on measuring."""
    bins, n_rows, effort, workload = setting.bins, setting.n_rows, setting.effort, setting.workload
    layout, cost = bins.layout, budget * schedule.round_share(index)
    measuring = cost * (1 - schedule.SELECTION_SHARE)
    each = measuring * (1 / (effort.turns * selection.turn_size(layout)))
    sd = calibrate(setting.neighbours.histogram, each).scale

    features = bins.features(probabilities)
    pair_scores = score_pairs(setting.pair_counts, features, bins, n_rows, sd)
    triples, triple_scores = jnp.zeros((0, 3), jnp.int32), jnp.zeros((0, len(TRIPLE_VIEWS)))
    if layout.n_columns > 2:
        triples = selection.propose_triples(uniforms.ravel(), features, layout, workload, n_rows)
        used = jnp.minimum(effort.triples + len(workload.preferred), len(triples))
        used = jnp.where(index >= schedule.FIRST_TRIPLE_ROUND, used, 0)
        triple_scores = score_triples(setting.binned, triples, used, features, bins, n_rows, sd)
    tables, weights, spent = selection.choose(
        keys[1:],
        pair_scores,
        triples,
        triple_scores,
        effort.turns,
        cost * schedule.SELECTION_SHARE,
        layout,
        workload,
        setting.neighbours,
    )
    cells, room = layout.table_tiles * TILE**2, setting.round_tiles
    tiles, measured = setting.measure(keys[0], tiles, tables, weights, measuring, cells, room)
    return tiles, (measured, spent)
