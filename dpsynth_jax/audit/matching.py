"""Audits by equal values: exact copies, and singling out. They work in NumPy and in JAX."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float64

from dpsynth_jax.audit.distance import namespace
from dpsynth_jax.audit.rates import Contrast, contrast, share
from dpsynth_jax.pytree import pytree

SYNTH, ORIG, HOLDOUT = range(3)
GOLDEN = 0x9E3779B97F4A7C15


def scrambled(words: Any, salt: int) -> Any:
    """SplitMix64's one-to-one mixing of 64-bit words."""
    words = words + np.uint64(GOLDEN * (salt + 1) % 2**64)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(multiplier)
    words ^= words >> np.uint64(31)
    return words


def fingerprints(points: Any, columns: Iterable[int]) -> Any:
    """64 bits for each row. Two rows that differ in these columns share them once in 2^64."""

    def bits(values: Any) -> Any:
        """The same for both zeros. XLA would drop the addition."""
        is_numpy = namespace(values) is np
        return (values + 0.0 if is_numpy else jnp.where(values == 0, 0.0, values)).view(np.uint64)

    return sum(scrambled(bits(points[column]), column) for column in columns)


class Tally(NamedTuple):
    """Equal rows form a group. For each table: its rows' `groups`, and the `counts` by group.

    `ratio` is the number of synthetic rows for each real one.
    """

    groups: list
    counts: list
    ratio: Any

    @property
    def is_unique(self) -> Any:
        return self.counts[ORIG] == 1

    @property
    def outsiders(self) -> Any:
        """The holdout's rows that would be unique in the original, by group."""
        return self.counts[HOLDOUT] * (self.counts[ORIG] == 0)

    def chance_of_twin(self) -> Any:
        """The share of unique rows that a fresh sample of the synthetic table's size would repeat.

        Were it such a sample, groups with 1 real and k synthetic rows would be (k + 1) ratio^k
        times as common as groups with k + 1 real rows and no synthetic one. Copying can only make
        those rarer, so it cannot hide in the estimate. Good and Turing's bound caps it.
        """
        synth, orig = self.counts[SYNTH], self.counts[ORIG]
        xp, is_repeated = namespace(orig), orig > 1
        if xp is np:  # Few groups are, and powers are slow.
            synth, orig, is_repeated = synth[is_repeated], orig[is_repeated], True
        # A larger synthetic table is thinned to the original's size, and the chance scaled back.
        kept, growth = xp.minimum(self.ratio, 1), xp.maximum(self.ratio, 1)
        swapped = (orig * kept ** (orig - 1) * (1 - 1 / growth) ** synth).sum(where=is_repeated)
        expected = xp.minimum(swapped, 2 * kept * (orig == 2).sum())
        return 1 - (1 - xp.minimum(share(expected, self.is_unique.sum()), 1)) ** growth


@pytree
class Copies:
    """`copied` marks the original's unique rows that the synthetic table repeats."""

    contrast: Contrast
    synthetic_share: Float64[Array, ""]
    copied: Bool[Array, " rows"]


def find_copies(tally: Tally) -> Copies:
    synth, orig = tally.counts[SYNTH], tally.counts[ORIG]
    copied, n_unique = tally.is_unique & (synth > 0), tally.is_unique.sum()
    if len(tally.counts) > HOLDOUT:
        trials = tally.outsiders.sum()
        control = share((tally.outsiders * (synth > 0)).sum(), trials)
    else:
        control, trials = tally.chance_of_twin(), paired_trials(n_unique, tally.ratio)
    rates = contrast(share(copied.sum(), n_unique), n_unique, control, trials)
    return Copies(rates, share((synth * (orig > 0)).sum(), synth.sum()), copied[tally.groups[ORIG]])


def paired_trials(n_rows: Any, ratio: Any) -> Any:
    """What real rows are worth as a control for each other.

    A close pair counts twice, and scaling up to a larger synthetic table scales the noise too.
    """
    return n_rows / (2 * namespace(ratio).maximum(ratio, 1))


def count_singled_out(tally: Tally) -> Float64[Array, " 5"]:
    """Hits and trials for real rows, the same for the control, and what its trials are worth.

    A hit is a unique real row whose values exactly one synthetic row has.
    """
    synth, orig = tally.counts[SYNTH], tally.counts[ORIG]
    xp, n_unique = namespace(orig), tally.is_unique.sum()
    if len(tally.counts) > HOLDOUT:
        control = (tally.outsiders * (synth == 1)).sum(), *[tally.outsiders.sum()] * 2
    else:  # As in `chance_of_twin`, with k = 1.
        expected = xp.minimum(2 * tally.ratio * ((orig == 2) & (synth == 0)).sum(), n_unique)
        control = expected, n_unique, paired_trials(n_unique, tally.ratio)
    return xp.array([(tally.is_unique & (synth == 1)).sum(), n_unique, *control], float)


def pool_singled_out(counts: Float64[Any, "sets 5"]) -> Contrast:
    """The sets describe the same people, so together they are worth only as much as the largest."""
    hits, trials, control_hits, control_trials, _ = counts.sum(0)
    _, worth, _, _, control_worth = counts.max(0)
    return contrast(share(hits, trials), worth, share(control_hits, control_trials), control_worth)
