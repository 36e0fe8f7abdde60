"""From each area's noisy counts to its size and shares. All of this is post-processing.

An area's departure from the national shares is modelled as

    patterns @ traits + its own part + the chance of its few rows + privacy noise.

The first two traits are known: a constant and the log of the size. The others, and the patterns,
are learned from all areas together by variational Bayes. So a small area is drawn toward what areas
like it show, and a large one keeps its counts.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.synth.areas.cells import AreaCells

KNOWN_TRAITS, LEARNED_TRAITS, AREAS_PER_TRAIT = 2, 14, 3
SWEEPS, MIXING_STEPS, SIZE_STEPS, NEWTON_STEPS = 16, 6, 200, 8
# In standard deviations of a size's noise.
SMALL_SDS, SIZE_GRID = 8, np.arange(0, 12.5, 0.25)
CERTAIN, LEAST_VARIANCE, RARE, FEWEST_ROWS = 1e9, 1e-7, 1e-4, 1.0
# A cell's own variance leans on its column's as if on this many areas.
PSEUDO_AREAS = 4.0
# Own parts have heavy tails: their variance is one of these multiples of the cell's, or WILD.
SPREADS, WILD = (0.2, 1.0, 5.0, 30.0), 0.05
FIRST_MIX = (0.3, 0.6, 0.08, 0.018, 0.002)


class Belief(NamedTuple):
    """Independent normal vectors: each one's mean, and its flattened second moments."""

    mean: Float64[Array, "n traits"]
    square: Float64[Array, "n traits*traits"]


def _outer(mean: Array) -> Array:
    return (mean[:, :, None] * mean[:, None]).reshape(len(mean), -1)


def _regress(data: Array, weight: Array, other: Belief, centre: Array, precision: Array) -> Belief:
    """The posterior of the vectors v in data[i, j] = v[i] . other[j] + error of 1 / weight."""
    n_traits = len(precision)
    gram = (weight @ other.square).reshape(-1, n_traits, n_traits) + jnp.diag(precision)
    covariance = jnp.linalg.inv(gram)
    pull = (weight * data) @ other.mean + centre * precision
    mean = (covariance * pull[:, None]).sum(axis=2)
    return Belief(mean, covariance.reshape(len(mean), -1) + _outer(mean))


def _own_variance(cells: AreaCells, squares: Array, error: Array, own: Array) -> Array:
    """One scoring step for the variance that `squares` have beyond `error` (Fay and Herriot)."""
    weight = (own + error) ** -2
    excess, total = (weight * (squares - error)).sum(axis=0), weight.sum(axis=0)
    # Less than its own standard error cannot be told from none.
    least = LEAST_VARIANCE + 0.5 * cells.by_column(total) ** -0.5
    typical = jnp.maximum(cells.by_column(excess) / cells.by_column(total), least)
    typical = typical[cells.layout.owners]
    leaning = PSEUDO_AREAS / typical**2
    return jnp.maximum((excess + leaning * typical) / (total + leaning), typical / 20)


def _first_traits(scores: Array, n_traits: int) -> Array:
    """Roughly the leading principal components."""
    traits = scores @ np.random.default_rng(0).normal(size=(scores.shape[1], n_traits))
    return jnp.linalg.qr(scores @ (scores.T @ traits))[0] * np.sqrt(len(scores))


def _shared_part(cells: AreaCells, data: Array, error: Array, sizes: Array) -> tuple[Array, Array]:
    """What the patterns explain of `data`, and each cell's variance around that."""
    n_areas, n_cells = data.shape
    n_learned = min(LEARNED_TRAITS, n_areas // AREAS_PER_TRAIT, n_cells // 2)
    log_size = jnp.log(sizes) - jnp.log(sizes).mean()
    known = jnp.stack([jnp.ones(n_areas), log_size / (log_size.std() + 0.1)], axis=1)
    centre = jnp.pad(known, ((0, 0), (0, n_learned)))
    precision = jnp.asarray([CERTAIN] * KNOWN_TRAITS + [1.0] * n_learned)

    def sweep(_: Array, state: tuple) -> tuple:
        traits, strength, own, _ = state
        weight = 1 / (own + error)
        patterns = _regress(data.T, weight.T, traits, jnp.zeros(()), 1 / strength)
        traits = _regress(data, weight, patterns, centre, precision)
        shared = traits.mean @ patterns.mean.T
        squares = data**2 - 2 * data * shared + traits.square @ patterns.square.T
        # Patterns that the areas do not bear out fade away.
        strength = (
            cells.national @ patterns.square[:, :: len(strength) + 1] / cells.layout.n_columns
        )
        return (
            traits,
            strength + LEAST_VARIANCE**2,
            _own_variance(cells, squares, error, own),
            shared,
        )

    own = _own_variance(cells, data**2, error, jnp.full(n_cells, 0.03))
    first = known
    if n_learned:
        first = jnp.hstack([known, _first_traits(data * own**0.5 / (own + error), n_learned)])
    start = Belief(first, _outer(first)), jnp.full(len(precision), 0.01), own, jnp.zeros_like(data)
    *_, own, shared = jax.lax.fori_loop(0, SWEEPS, sweep, start)
    return shared, own


def _trust(cells: AreaCells, residual: Array, signals: list[Array], noise: Array) -> Array:
    """The posterior share of each residual that is real, under a learned mix of `signals`."""
    signal = jnp.stack(jnp.broadcast_arrays(*signals)).astype(jnp.float32)
    variance = signal + noise.astype(jnp.float32)
    log_density = -(residual.astype(jnp.float32) ** 2 / variance + jnp.log(variance)) / 2
    density = jnp.exp(log_density - log_density.max(axis=0))
    first, is_used = np.array(FIRST_MIX, np.float32)[:, None], cells.national > 0

    def posterior(mix: Array) -> Array:
        joint = density * mix[:, None, cells.layout.owners]
        return joint / joint.sum(axis=0)

    def remix(_: Array, mix: Array) -> Array:
        counts = cells.by_column(posterior(mix).sum(axis=1) * is_used) + 10 * first
        return counts / counts.sum(axis=0)

    start = jnp.broadcast_to(first, (len(first), cells.layout.n_columns))
    mix = jax.lax.fori_loop(0, MIXING_STEPS, remix, start)
    return 1 - (posterior(mix) * noise.astype(jnp.float32) / variance).sum(axis=0)


def estimate_sizes(
    cells: AreaCells, noisy: Array, variance: Array
) -> tuple[Float64[Array, " areas"], Float64[Array, ""]]:
    """Each area's size, and the standard deviation of its noise.

    Every column's counts add up to the size, and those with few cells do so most precisely.
    A small size is its posterior mean under the law of sizes that all areas show. Clipping at zero
    instead would invent rows, and any common total would then take them from the large areas.
    """
    precision = 1 / cells.by_column(cells.reachable.astype(float))
    sizes = cells.by_column(noisy * cells.reachable) @ precision / precision.sum()
    sd = jnp.sqrt(variance / precision.sum())
    scores = (sizes / sd).clip(-SMALL_SDS, SIZE_GRID[-1])
    likelihood = jnp.exp(-((scores[:, None] - SIZE_GRID) ** 2) / 2)

    def refit(_: Array, law: Array) -> Array:
        return law * ((1 / (likelihood @ law)) @ likelihood) / len(sizes)

    law = jax.lax.fori_loop(0, SIZE_STEPS, refit, jnp.ones(len(SIZE_GRID)))
    small = sd * (likelihood @ (law * SIZE_GRID)) / (likelihood @ law)
    return jnp.where(scores < SMALL_SDS, small, sizes), sd


def _national_counts(cells: AreaCells, noisy: Array, sizes: Array, variance: Array) -> Array:
    """What the areas should add up to: the national shares, unless their sum clearly differs.

    It does where many rows lie in no listed area.
    """
    expected, is_used = cells.national * sizes.sum(), cells.national > 0
    gap = is_used * (noisy.sum(axis=0) - expected)
    by_noise = cells.by_column(is_used * 2.0) * len(sizes) * variance
    trust = (1 - by_noise / cells.by_column(gap**2)).clip(min=0)
    return (expected + trust[cells.layout.owners] * gap).clip(min=0)


def _add_up(counts: Array, doubt: Array, totals: Array) -> Array:
    """The nearest counts that are not negative and have these totals; doubtful ones move most.

    Clipping alone would give a rare category some noise's worth of rows in every area.
    """

    def newton_step(_: Array, level: Array) -> Array:
        moved = counts + level * doubt
        slope = (doubt * (moved > 0)).sum(axis=0)
        slope = jnp.where(slope > 0, slope, doubt.sum(axis=0))
        return level + (totals - moved.clip(min=0).sum(axis=0)) / slope

    level = jax.lax.fori_loop(0, NEWTON_STEPS, newton_step, jnp.zeros_like(totals))
    return (counts + level * doubt).clip(min=0)


def estimate_shares(
    cells: AreaCells, noisy: Array, sizes: Array, variance: Array
) -> Float64[Array, "areas cells"]:
    """Each area's shares among its own rows, given counts with noise of this `variance`."""
    national, sizes = cells.national, sizes.clip(min=FEWEST_ROWS)
    # In these units, areas vary about as much in every cell.
    unit, rows = jnp.sqrt(national + RARE), sizes[:, None]
    data = (national > 0) * (noisy / rows - national) / unit
    chance = (1 - national + RARE) / rows
    noise = jnp.where(national > 0, variance / (rows * unit) ** 2, CERTAIN)

    shared, own = _shared_part(cells, data, chance + noise, sizes)
    signals = [*(spread * own + chance for spread in SPREADS), WILD / unit**2 + chance]
    trust = _trust(cells, data - shared, signals, noise).astype(float)
    counts = rows * (national + unit * (shared + trust * (data - shared)))
    counts = _add_up(counts, trust + RARE**2, _national_counts(cells, noisy, sizes, variance))
    return cells.normalised((national > 0) * counts + 1e-9 * national)
