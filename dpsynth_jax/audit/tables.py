"""The search and the audits on encoded tables, under `jit` and `vmap`.

A figure that cannot be computed, as when no real row is unique, is NaN. Row weights are ignored.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.audit.closeness import LEVEL, Linkage, Membership, infer_membership, link_rows
from dpsynth_jax.audit.comparison import Comparison, Neighbours
from dpsynth_jax.audit.distance import MISSING, Metric, sort_columns
from dpsynth_jax.audit.guessing import MAX_NEIGHBOURS, Disclosure, guess_secret
from dpsynth_jax.audit.matching import (
    ORIG,
    SYNTH,
    Copies,
    count_singled_out,
    find_copies,
    pool_singled_out,
)
from dpsynth_jax.audit.rates import Contrast
from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.precision import require_x64
from dpsynth_jax.table import Table

Names = Sequence[str] | None


def _cells(table: Table) -> Float64[Array, "columns rows"]:
    """The table's values within its domain, with MISSING for a missing cell."""
    lattices = table.domain.lattices
    lower, upper = (lattices.value(end)[:, -1:] for end in (lattices.first, lattices.last))
    absent = jnp.where(table.domain.flags("nullable")[:, None], MISSING, lower)
    return jnp.where(jnp.isnan(table.values), absent, jnp.clip(table.values, lower, upper))


def _positions(table: Table, names: Names) -> np.ndarray:
    names = table.domain.names if names is None else [names] if isinstance(names, str) else names
    if unknown := [name for name in names if name not in table.domain.names]:
        raise InputError(f"Unknown column {unknown[0]!r}.")
    if not len(names):
        raise InputError("The list of columns is empty.")
    return np.unique([table.domain.names.index(name) for name in names])


def _compare(synth: Table, orig: Table, holdout: Table | None, names: Names = None) -> Comparison:
    require_x64()
    tables = [synth, orig] if holdout is None else [synth, orig, holdout]
    if any(table.domain.names != orig.domain.names for table in tables):
        raise InputError("The tables must have the same columns; encode them with one schema.")
    chosen = _positions(orig, names)
    nullable = np.any([table.domain.flags("nullable") for table in tables], axis=0)
    order, counts = sort_columns(orig.domain.flags("labelled")[chosen], nullable[chosen])
    points = [_cells(table)[chosen[order]] for table in tables]
    present = (points[ORIG] < MISSING) & orig.valid
    lower = points[ORIG].min(1, where=present, initial=MISSING)
    upper = points[ORIG].max(1, where=present, initial=-MISSING)
    valid = [jnp.asarray(table.valid) for table in tables]
    return Comparison(Metric.of(lower, upper, counts), points, valid)


def nearest(
    orig: Table, among: Table | None = None, k: int = 1, columns: Names = None
) -> Neighbours:
    """For each row of `orig`, its `k` nearest rows of `among`, or else its nearest other rows."""
    check_count("k", k, 1, MAX_NEIGHBOURS)
    tables = _compare(orig if among is None else among, orig, None, columns)
    return tables.search(ORIG, ORIG if among is None else SYNTH, k)


def membership(synth: Table, orig: Table, holdout: Table | None = None) -> Membership:
    return infer_membership(_compare(synth, orig, holdout))


def linkage(
    synth: Table, orig: Table, holdout: Table | None = None, quantile: float = LEVEL
) -> Linkage:
    return link_rows(_compare(synth, orig, holdout), quantile)


def attribute(
    synth: Table,
    orig: Table,
    holdout: Table | None = None,
    *,
    secret: str,
    known: Names = None,
    k: int = 5,
) -> Disclosure:
    """Guess `secret` from the `k` synthetic rows nearest in `known`, by default all the rest."""
    check_count("k", k, 1, MAX_NEIGHBOURS)
    (column,) = _positions(orig, [secret])
    known = [name for name in orig.domain.names if name != secret] if known is None else known
    if column in _positions(orig, known):
        raise InputError(f"The secret {secret!r} cannot be one of the known columns.")
    tables, labelled = _compare(synth, orig, holdout, known), orig.domain.shapes[column].labelled
    secrets = [_cells(table)[column] for table in (synth, orig, holdout) if table is not None]
    valid = [v & (labelled | (s < MISSING)) for v, s in zip(tables.valid, secrets, strict=True)]
    return guess_secret(Comparison(tables.metric, tables.points, valid), secrets, labelled, k)


def singling_out(
    synth: Table, orig: Table, holdout: Table | None = None, *, columns: Names
) -> Contrast:
    """Of the real rows that `columns` pick out, the share whose values one synthetic row has."""
    return pool_singled_out(count_singled_out(_compare(synth, orig, holdout, columns).tally)[None])


def exact_copies(synth: Table, orig: Table, holdout: Table | None = None) -> Copies:
    return find_copies(_compare(synth, orig, holdout).tally)
