"""Attribute disclosure: guessing a secret from neighbours. It works in NumPy and in JAX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float64

from dpsynth_jax.audit.comparison import Comparison
from dpsynth_jax.audit.distance import namespace
from dpsynth_jax.audit.matching import HOLDOUT, ORIG, SYNTH
from dpsynth_jax.audit.rates import Contrast, contrast, share
from dpsynth_jax.pytree import pytree

MAX_NEIGHBOURS = 100
CLOSE_SDS = 0.1
LARGE_MAJORITY = 0.8


@pytree
class Disclosure:
    """`disclosed` marks the real rows whose secret the neighbours give away."""

    contrast: Contrast
    mean_error: Float64[Array, ""]
    control_error: Float64[Array, ""]
    disclosed: Bool[Array, " rows"]


class _Guesses(NamedTuple):
    rate: Any
    error: Any
    trials: Any
    disclosed: Any


def _vote(votes: Any, is_cast: Any, truth: Any) -> tuple[Any, Any]:
    """A tie goes to the label of the nearer row."""
    xp = namespace(votes)
    support = is_cast * xp.stack([((votes == vote) & is_cast).sum(0) for vote in votes])
    is_right = xp.take_along_axis(votes, support.argmax(0)[None], 0)[0] == truth
    return 1.0 - is_right, is_right & (support.max(0) >= LARGE_MAJORITY * is_cast.sum(0) - 1e-9)


def _standardised(secrets: Sequence[Any], valid: Sequence[Any]) -> list:
    xp, n = namespace(secrets[ORIG]), valid[ORIG].sum()
    sides = [xp.where(known, side, 0) for side, known in zip(secrets, valid, strict=True)]
    # Scaled first, so that the squares of huge values do not overflow.
    unit = abs(sides[ORIG]).max()
    scaled = share(sides[ORIG], unit)
    mean = share(scaled.sum(), n)
    sd = unit * xp.sqrt(share(xp.square(scaled - mean).sum(where=valid[ORIG]), n - 1))
    return [share(side - unit * mean, sd) for side in sides]


def _worth(rows: Any, disclosed: Any, n_neighbours: int) -> Any:
    """The number of independent trials. Rows that share a neighbour are right or wrong together.

    It is the lesser of Kish's size for the nearest neighbours, and a cluster-robust one for all.
    The second matters in a wide table, where a few rows are near to very many.
    """
    xp, is_cast = namespace(rows), rows >= 0
    length, n = {} if xp is np else {"length": n_neighbours + 1}, is_cast[0].sum()
    sharing = xp.bincount(rows[0] + 1, **length)[1:].astype(float)
    residuals = is_cast * (disclosed - share(disclosed.sum(), n))
    by_neighbour = xp.bincount(rows.ravel() + 1, residuals.ravel(), **length)[1:]
    # A pair of rows counts by the share of their neighbours that they have in common.
    design_effect = xp.nan_to_num(share(xp.square(by_neighbour).sum(), xp.square(residuals).sum()))
    return share(1.0 * n, xp.maximum(design_effect, share(xp.square(sharing).sum(), n)))


def guess_secret(tables: Comparison, secrets: Sequence[Any], labelled: bool, k: int) -> Disclosure:
    """`tables` holds the known columns, of the rows that have a secret."""
    xp = namespace(secrets[ORIG])
    secrets = secrets if labelled else _standardised(secrets, tables.valid)

    def attack(asking: int, among: int, size: Any = None) -> _Guesses:
        rows = tables.search(asking, among, k, size=size).rows.T
        is_cast, votes, truth = rows >= 0, secrets[among][rows], secrets[asking]
        if labelled:
            errors, disclosed = _vote(votes, is_cast, truth)
        else:
            errors = abs(share(votes.sum(0, where=is_cast), is_cast.sum(0)) - truth)
            disclosed = errors <= CLOSE_SDS
        n, disclosed = is_cast[0].sum(), disclosed & is_cast[0]
        # Without a holdout, the control has other neighbours, whose luck must be allowed for.
        trials = n if tables.has_holdout else _worth(rows, disclosed, len(secrets[among]))
        error = share(errors.sum(where=is_cast[0]), n)
        return _Guesses(share(disclosed.sum(), n), error, trials, disclosed)

    real = attack(ORIG, SYNTH)
    if tables.has_holdout:
        rate, error, trials, _ = attack(HOLDOUT, SYNTH)
    else:
        # Tables of equal size are compared. What more synthetic rows add is credited to both.
        rate, error, trials, _ = attack(ORIG, ORIG, tables.sizes[SYNTH])
        equal = attack(ORIG, SYNTH, tables.sizes[ORIG])
        rate = xp.clip(rate + (real.rate - equal.rate), 0, 1)
        error = xp.maximum(error + (real.error - equal.error), 0)
        real = real._replace(trials=xp.minimum(real.trials, equal.trials))
    return Disclosure(
        contrast(real.rate, real.trials, rate, trials), real.error, error, real.disclosed
    )
