"""Tell the fit which bins the rules rule out, so that it puts its mass elsewhere."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from dpsynth_jax.synth.adaptive.bins import Bins, leaf_masses
from dpsynth_jax.synth.adaptive.evidence import Forbidden
from dpsynth_jax.synth.columns import MISSING, Columns
from dpsynth_jax.synth.constrained.rules import Boxes, Order, Rule
from dpsynth_jax.table.conditions import ValueSet


def _meets(
    sets: list[ValueSet], low: Array, high: Array, wholly: bool
) -> Bool[Array, "sets leaves"]:
    """Whether each leaf, from `low` to `high`, lies `wholly` or at all in each set."""
    owner = np.repeat(np.arange(len(sets)), [len(each.intervals) for each in sets])
    first, last = np.reshape([i for each in sets for i in each.intervals], (-1, 2)).T[..., None]
    met = (first <= low) & (high <= last) if wholly else (first <= high) & (low <= last)
    by_set = jnp.zeros((len(sets), len(low)), bool).at[owner].max(met)
    return by_set.at[:, MISSING].set(np.array([each.missing for each in sets], bool))


def forbidden_bins(rules: tuple[Rule, ...], columns: Columns, bins: Bins) -> Forbidden:
    """The combinations of bins in which every row breaks a rule. Sampling enforces the rest."""
    n_bins, owners = bins.layout.n_bins, bins.layout.owners
    low = columns.lattice.value(columns.starts)
    high = columns.lattice.value(columns.starts + columns.widths - 1)
    is_used = leaf_masses(columns) > 0

    def some_leaf(column: int, flags: Array) -> Array:
        flagged = (flags & is_used[column]).T.astype(jnp.float32)
        return jax.ops.segment_sum(flagged, bins.of_leaf[column], n_bins).T > 0

    def side(rule: Boxes, column: int) -> Array:
        """For each box, the bins that reach into it if it is allowed, or lie within it if not."""
        sets = [box[rule.columns.index(column)] for box in rule.boxes]
        met = _meets(sets, low[column], high[column], wholly=not rule.allowed)
        return some_leaf(column, met) if rule.allowed else ~some_leaf(column, ~met)

    def clashes(rule: Rule, one: int, other: int) -> Array:
        if isinstance(rule, Order):
            least = jnp.where(is_used[one], low[one].at[MISSING].set(-jnp.inf), jnp.inf)
            most = jnp.where(is_used[other], high[other].at[MISSING].set(jnp.inf), -jnp.inf)
            least = jax.ops.segment_min(least, bins.of_leaf[one], n_bins)
            return least[:, None] > jax.ops.segment_max(most, bins.of_leaf[other], n_bins)
        first, second = (side(rule, column).astype(jnp.float32) for column in (one, other))
        return (first.T @ second > 0) != rule.allowed

    pairs, boxes = jnp.zeros((n_bins, n_bins), bool), [jnp.zeros((0, n_bins), bool)]
    for rule in rules:
        if isinstance(rule, Boxes) and not rule.allowed and len(rule.columns) != 2:
            sides = [side(rule, column) | (owners != column) for column in rule.columns]
            boxes.append(jnp.stack(sides).all(axis=0))
            continue
        for one, other in list(itertools.combinations(rule.columns, 2)) or [(rule.columns[0],) * 2]:
            pairs |= clashes(rule, one, other) & np.outer(owners == one, owners == other)
    return Forbidden(pairs | pairs.T, jnp.concatenate(boxes))
