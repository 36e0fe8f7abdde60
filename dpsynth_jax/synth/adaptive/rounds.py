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
from dpsynth_jax.synth.adaptive.counts import Counts, Offered, cells_of, cubes_of
from dpsynth_jax.synth.adaptive.evidence import Evidence
from dpsynth_jax.synth.adaptive.layout import CUBE, TILE
from dpsynth_jax.synth.adaptive.mixture import Mixture
from dpsynth_jax.synth.adaptive.proposals import propose_triples
from dpsynth_jax.synth.adaptive.schedule import FIRST_FULL_ROUND, Effort, round_costs
from dpsynth_jax.synth.adaptive.scores import TRIPLE_VIEWS, score_pairs, score_triples
from dpsynth_jax.synth.adaptive.selection import Candidates, choose, list_candidates
from dpsynth_jax.synth.adaptive.tables import Measured, Tables, measure_tables
from dpsynth_jax.synth.adaptive.tiles import Tiles, add_tiles
from dpsynth_jax.synth.adaptive.views import learn_views
from dpsynth_jax.synth.adaptive.workload import Workload


class Setting(NamedTuple):
    """What stays the same through a fit. The `counts` are private."""

    counts: Counts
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
    counts: Array,
    weights: Array,
    cost: Cost,
) -> tuple[Knowledge, Measured]:
    """Add noise to the tables with a weight, and append their tiles."""
    bins, room = known.bins, counts.size // TILE**2
    measured = measure_tables(key, counts, tables, weights, cost, setting.neighbours)
    shares = bins.features(setting.evidence.start[:, None])[:, 0]
    tiles = add_tiles(known.tiles, measured, room, bins, shares, setting.n_rows)
    return Knowledge(bins, tiles), measured


def measure_required(
    key: Key[Array, ""], setting: Setting, bins: Bins, tables: Tables, cost: Cost, n_rounds: int
) -> tuple[Knowledge, Measured | None]:
    """Start with the required tables, and with room for the rounds to come."""
    layout, counts = bins.layout, setting.counts.required
    room = counts.size // TILE**2 + n_rounds * layout.slots * layout.table_tiles
    known = Knowledge(bins, Tiles.empty(room))
    if not len(counts):
        return known, None
    weights = np.array([weight for _, weight in setting.workload.required])
    tables, weights = jax.tree.map(jnp.asarray, (tables, weights))
    return _measure(key, setting, known, tables, counts, weights, cost)


def _score(
    setting: Setting, bins: Bins, mixture: Mixture, uniforms: Array, cost: Cost, is_full: Array
) -> tuple[Candidates, Offered]:
    layout, n_rows, workload = bins.layout, setting.n_rows, setting.workload
    each = cost / (setting.effort.turns * layout.turn_picks)
    sd = calibrate(setting.neighbours.histogram, each).scale
    model = Mixture(mixture.weights, bins.features(mixture.probabilities))
    pairs = bins.coarsen(bins.coarsen(setting.counts.pairs).T)
    pair_scores = score_pairs(pairs, model, bins, n_rows, sd)
    triples, triple_scores = jnp.zeros((0, 3), jnp.int32), jnp.zeros((0, len(TRIPLE_VIEWS)))
    cubes = jnp.zeros((0, CUBE), jnp.int64)
    if layout.n_columns > 2:
        triples = propose_triples(uniforms.ravel(), mixture, layout, workload, n_rows)
        used = jnp.minimum(setting.effort.triples + len(workload.triple_weights()), len(triples))
        used *= is_full
        cubes = cubes_of(setting.counts, bins, triples, used)
        triple_scores = score_triples(cubes, triples, used, model, bins, n_rows, sd)
    candidates = list_candidates(pair_scores, triples, triple_scores, is_full, layout, workload)
    return candidates, Offered(pairs, triples, cubes)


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
    is_full = index >= FIRST_FULL_ROUND
    candidates, offered = _score(setting, bins, mixture, uniforms, measuring, is_full)
    turns = setting.effort.turns * (index > 0)
    *chosen, spent = choose(
        keys[1:], candidates, turns, layout.turn_picks, selecting, setting.neighbours
    )

    slots = np.arange(layout.slots)
    singles = Tables.finest([(slot % layout.n_columns,) for slot in range(layout.slots)], layout)
    first = [singles, (slots < layout.n_columns).astype(float)]
    tables, weights = jax.tree.map(functools.partial(jnp.where, index == 0), first, chosen)
    counts = cells_of(tables, offered, bins, layout.table_tiles * TILE**2)
    known = known._replace(bins=bins)
    known, measured = _measure(keys[0], setting, known, tables, counts, weights, measuring)
    return known, (measured, spent)
