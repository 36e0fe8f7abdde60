"""The two steps that spend on tables: the required ones, and one round of selected ones."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Key

from dpsynth_jax.privacy import Cost, Neighbours, Spending, calibrate
from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.evidence import Evidence
from dpsynth_jax.synth.adaptive.layout import TILE
from dpsynth_jax.synth.adaptive.mixture import Mixture
from dpsynth_jax.synth.adaptive.proposals import propose_triples
from dpsynth_jax.synth.adaptive.schedule import FIRST_FULL_ROUND, Effort, round_costs
from dpsynth_jax.synth.adaptive.scores import TRIPLE_VIEWS, score_pairs, score_triples
from dpsynth_jax.synth.adaptive.selection import Candidates, choose, list_candidates
from dpsynth_jax.synth.adaptive.tables import Measured, Tables, count_tables, measure_tables
from dpsynth_jax.synth.adaptive.tiles import Tiles, add_tiles, tile_count
from dpsynth_jax.synth.adaptive.views import learn_views
from dpsynth_jax.synth.adaptive.workload import Workload
from dpsynth_jax.table import Table


class Setting(NamedTuple):
    """What stays the same through a fit. `binned` and `pair_counts` are private."""

    binned: Table
    pair_counts: Float64[Array, "bins bins"]
    evidence: Evidence
    n_rows: Float64[Array, ""]
    effort: Effort
    workload: Workload
    neighbours: Neighbours


class Knowledge(NamedTuple):
    """What the rounds add to."""

    bins: Bins
    tiles: Tiles


def _measure(
    key: Array,
    setting: Setting,
    known: Knowledge,
    tables: Tables,
    weights: Array,
    cost: Cost,
    each: int,
) -> tuple[Knowledge, Measured]:
    """Count the tables with a weight in one pass, add noise, and append at most `each` tiles."""
    bins, used = known.bins, jnp.where(weights > 0, np.arange(len(weights)) + 1, 0).max()
    counts = count_tables(setting.binned, bins, tables, used, each * TILE**2)
    measured = measure_tables(key, counts, tables, weights, cost, setting.neighbours)
    shares = bins.features(setting.evidence.start[:, None])[:, 0]
    tiles = add_tiles(known.tiles, measured, each * len(weights), bins, shares, setting.n_rows)
    return Knowledge(bins, tiles), measured


def measure_required(
    key: Key[Array, ""], setting: Setting, bins: Bins, cost: Cost, n_rounds: int
) -> tuple[Knowledge, Measured | None]:
    """Start with the required tables, and with room for the rounds to come."""
    layout, required = bins.layout, setting.workload.required
    later = n_rounds * layout.slots * layout.table_tiles
    if not required:
        return Knowledge(bins, Tiles.empty(later)), None
    tables = Tables.finest([columns for columns, _ in required], layout)
    each, weights = int(tile_count(tables.shape).max()), np.array([w for _, w in required])
    known = Knowledge(bins, Tiles.empty(each * len(required) + later))
    tables, weights = jax.tree.map(jnp.asarray, (tables, weights))
    return _measure(key, setting, known, tables, weights, cost, each)


def _score(
    setting: Setting, bins: Bins, mixture: Mixture, uniforms: Array, cost: Cost, is_full: Array
) -> Candidates:
    layout, n_rows, workload = bins.layout, setting.n_rows, setting.workload
    each = cost / (setting.effort.turns * layout.turn_picks)
    sd = calibrate(setting.neighbours.histogram, each).scale
    model = Mixture(mixture.weights, bins.features(mixture.probabilities))
    pair_scores = score_pairs(setting.pair_counts, model, bins, n_rows, sd)
    triples, triple_scores = jnp.zeros((0, 3), jnp.int32), jnp.zeros((0, len(TRIPLE_VIEWS)))
    if layout.n_columns > 2:
        triples = propose_triples(uniforms.ravel(), mixture, layout, workload, n_rows)
        used = jnp.minimum(setting.effort.triples + len(workload.triple_weights()), len(triples))
        used *= is_full
        triple_scores = score_triples(setting.binned, triples, used, model, bins, n_rows, sd)
    return list_candidates(pair_scores, triples, triple_scores, is_full, layout, workload)


def run_round(
    keys: Key[Array, " keys"],
    index: Array,
    setting: Setting,
    known: Knowledge,
    mixture: Mixture,
    uniforms: Array,
    budget: Cost,
) -> tuple[Knowledge, tuple[Measured, Spending]]:
    """Choose tables and measure them. Round 0 takes no turns, and measures each column alone."""
    bins, layout = known.bins, known.bins.layout
    groups = jnp.where(index == FIRST_FULL_ROUND, learn_views(bins, mixture).groups, bins.groups)
    bins = dataclasses.replace(bins, groups=groups)
    selecting, measuring = round_costs(budget, index)
    candidates = _score(setting, bins, mixture, uniforms, measuring, index >= FIRST_FULL_ROUND)
    turns = setting.effort.turns * (index > 0)
    *chosen, spent = choose(
        keys[1:], candidates, turns, layout.turn_picks, selecting, setting.neighbours
    )

    slots = np.arange(layout.slots)
    singles = Tables.finest([(slot % layout.n_columns,) for slot in range(layout.slots)], layout)
    first = [singles, (slots < layout.n_columns).astype(float)]
    tables, weights = jax.tree.map(functools.partial(jnp.where, index == 0), first, chosen)
    known, measured = _measure(
        keys[0], setting, known._replace(bins=bins), tables, weights, measuring, layout.table_tiles
    )
    return known, (measured, spent)
