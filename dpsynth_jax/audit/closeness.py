"""Audits by distance: membership and linkage. They work in NumPy and in JAX."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float64

from dpsynth_jax.audit.comparison import Comparison
from dpsynth_jax.audit.distance import namespace, tie_class
from dpsynth_jax.audit.matching import HOLDOUT, ORIG, SYNTH, paired_trials, scrambled
from dpsynth_jax.audit.rates import Contrast, contrast, share
from dpsynth_jax.pytree import pytree

LEVEL, STRICT_LEVEL = 0.05, 0.001
# Wide enough to take in every distance that is tied with a threshold.
MARGIN = 1 + 1e-9


@pytree
class Membership:
    """`at_risk` marks the unique rows that are closer than all but LEVEL of the control.

    `strict` is the same attack at STRICT_LEVEL, with exact twins or without them, whichever finds
    more. `auc` is NaN without a holdout.
    """

    contrast: Contrast
    strict: Contrast
    auc: Float64[Array, ""]
    threshold: Float64[Array, ""]
    mean_min_distance: Float64[Array, ""]
    at_risk: Bool[Array, " rows"]


@pytree
class Linkage:
    contrast: Contrast
    threshold: Float64[Array, ""]
    linked: Bool[Array, " rows"]


def _count(distances: Any) -> Any:
    return (distances == distances).sum()


def _within(distances: Any, threshold: Any, takes_ties: Any) -> Any:
    gap = tie_class(distances) - tie_class(namespace(distances).asarray(threshold))
    return (gap < takes_ties) & (distances == distances)


class Control(NamedTuple):
    """How far non-members are from the synthetic rows; NaN for a row that is not in the group.

    Real rows that stand in for them need two corrections. Being unique, they have no twin, which a
    share `twins` of non-members would. And the synthetic table may have `growth` times the rows.
    """

    distances: Any
    trials: Any
    twins: Any = 0.0
    growth: Any = 1.0

    def rate(self, n_close: Any) -> Any:
        return 1 - (1 - self.twins) * (1 - share(n_close, _count(self.distances))) ** self.growth

    def cut(self, level: float) -> tuple[Any, Any, Any]:
        """The distance where the rate reaches `level`, the share of ties needed, and the rate."""
        xp, wanted = namespace(self.distances), _uncorrected(level, self.twins, self.growth)
        n_close = xp.maximum(xp.rint(wanted * _count(self.distances)), wanted > 0)
        threshold = xp.sort(self.distances)[xp.maximum(n_close - 1, 0).astype(int)]
        below, upto = (_within(self.distances, threshold, ties).sum() for ties in (0, 1))
        return threshold, share(n_close - below, upto - below), self.rate(n_close)


def _uncorrected(level: float, twins: Any, growth: Any) -> Any:
    xp = namespace(twins)
    return 1 - ((1 - level) / (1 - xp.minimum(twins, level))) ** (1 / xp.asarray(growth))


def _to_synthetic(tables: Comparison, side: int, limit: Any = np.inf) -> Any:
    """For the rows that have no twin in the original besides themselves."""
    tally, distances = tables.tally, tables.search(side, SYNTH, limit=limit).distances[:, 0]
    is_alone = tally.counts[ORIG][tally.groups[side]] == (side == ORIG)
    return namespace(distances).where(is_alone, distances, np.nan)


def _other_real_rows(tables: Comparison, level: float | None = None) -> Control:
    """With `level`, distances that lie well past that quantile may be left infinite."""
    tally, size = tables.tally, tables.sizes[SYNTH]
    xp, is_unique = namespace(tally.is_unique), tally.is_unique[tally.groups[ORIG]]
    # Twins that this table lacks must not shrink the threshold, or near copies would pass.
    seen = share((tally.is_unique & (tally.counts[SYNTH] > 0)).sum(), tally.is_unique.sum())
    twins, growth = xp.minimum(tally.chance_of_twin(), seen), xp.maximum(tally.ratio, 1)
    limit = np.inf
    if level is not None:
        limit = tables.ample_limit(ORIG, size, is_unique, _uncorrected(level, twins, growth))
    distances = tables.search(ORIG, ORIG, size=size, limit=limit).distances[:, 0]
    distances = xp.where(is_unique, distances, np.nan)
    return Control(distances, paired_trials(_count(distances), tally.ratio), twins, growth)


def _holdout(tables: Comparison, limit: Any = np.inf) -> Control:
    distances = _to_synthetic(tables, HOLDOUT, limit)
    return Control(distances, _count(distances))


def _contrast(is_hit: Any, members: Any, control_rate: Any, control: Control) -> Contrast:
    trials = _count(members)
    return contrast(share(is_hit.sum(), trials), trials, control_rate, control.trials)


def _auc(members: Any, others: Any) -> Any:
    """The chance that a member is closer than a non-member; a tie counts half."""
    xp = namespace(members)
    ranked, asked = (
        xp.sort(xp.where(side == side, tie_class(side), 2**62)) for side in (others, members)
    )
    closer = xp.searchsorted(ranked, asked).astype(float) + xp.searchsorted(ranked, asked, "right")
    return 1 - share(closer.sum(where=asked < 2**62), 2.0 * _count(members) * _count(others))


def infer_membership(tables: Comparison) -> Membership:
    everyone, members = tables.search(ORIG, SYNTH).distances[:, 0], _to_synthetic(tables, ORIG)
    control = _holdout(tables) if tables.has_holdout else _other_real_rows(tables)
    xp = namespace(members)
    lots = scrambled(xp.arange(len(members), dtype=np.uint64), salt=1) / 2.0**64

    def attack(level: float, members: Any, control: Control) -> tuple[Contrast, Any, Any]:
        # Rows tied at the threshold are drawn by lot, so that the control's rate is the level.
        threshold, ties, rate = control.cut(level)
        only_twins = control.twins >= level
        threshold, rate = xp.where(only_twins, 0.0, threshold), xp.where(only_twins, level, rate)
        ties = xp.where(only_twins, share(level, control.twins), ties)
        at_risk = _within(members, threshold, lots < ties)
        return _contrast(at_risk, members, rate, control), threshold, at_risk

    rates, threshold, at_risk = attack(LEVEL, members, control)
    # Chance twins can use up a strict level, and so hide the near copies that lie just past them.
    near_members, near_others = (xp.where(d == 0, np.inf, d) for d in (members, control.distances))
    with_twins = attack(STRICT_LEVEL, members, control)[0]
    near = attack(STRICT_LEVEL, near_members, control._replace(distances=near_others, twins=0.0))[0]
    is_stronger = near.excess.value > with_twins.excess.value
    strict = jax.tree.map(lambda *either: xp.where(is_stronger, *either), near, with_twins)
    auc = _auc(members, control.distances) if tables.has_holdout else xp.asarray(np.nan)
    mean = share(xp.nansum(everyone), _count(everyone))
    return Membership(rates, strict, auc, threshold, mean, at_risk)


def link_rows(tables: Comparison, quantile: float) -> Linkage:
    control = _other_real_rows(tables, quantile)
    threshold, ties, _ = control.cut(quantile)
    takes_ties = ties >= 0.5  # All or none, whichever comes nearer to the quantile.
    members = _to_synthetic(tables, ORIG, threshold * MARGIN)
    if tables.has_holdout:
        control = _holdout(tables, threshold * MARGIN)
    linked = _within(members, threshold, takes_ties)
    rate = control.rate(_within(control.distances, threshold, takes_ties).sum())
    return Linkage(_contrast(linked, members, rate, control), threshold, linked)


def tpr_ceiling(fpr: Any, epsilon: Any, delta: Any = 0.0) -> Any:
    """The most that any test of membership can find at this false-positive rate, under DP."""
    xp = namespace(fpr + epsilon)
    odds = xp.exp(xp.minimum(epsilon, 700))
    return xp.minimum(xp.minimum(odds * fpr + delta, 1 - (1 - delta - fpr) / odds), 1)
