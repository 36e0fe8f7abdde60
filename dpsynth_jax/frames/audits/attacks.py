"""The disclosure audits on DataFrames: the synthetic table first, and the original second.

`holdout` holds real rows that the synthesizer never saw, as the control group. The original decides
each column's type, unless `schema` does.
"""

import math
import numbers
from typing import Any

import jax
import numpy as np
import pandas as pd

from dpsynth_jax.audit.closeness import LEVEL
from dpsynth_jax.audit.guessing import MAX_NEIGHBOURS
from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.frames.audits.auditor import Auditor
from dpsynth_jax.frames.audits.results import (
    AttributeRisk,
    ExactCopies,
    LinkageRisk,
    MembershipRisk,
    Risk,
    SinglingOutRisk,
)
from dpsynth_jax.frames.pairing import Pairing, pair
from dpsynth_jax.privacy.keys import KeyLike, as_key, subkey

# Audited rows, times rows searched, times columns: the work if no tile could be skipped.
MOST_WORK = 5 * 10**10
SAMPLE_SIZES = 2_000, 50_000


def _check_budget(epsilon: Any, delta: Any) -> None:
    for name, value, most in ("epsilon", epsilon, math.inf), ("delta", delta, 1):
        if not (value is None or (isinstance(value, numbers.Real) and 0 <= float(value) < most)):
            raise InputError(f"{name} must be a number from 0 to below {most}, not {value!r}.")


def _check_quantile(quantile: Any) -> None:
    if not (isinstance(quantile, numbers.Real) and 0 < float(quantile) < 1):
        raise InputError(f"threshold_quantile must lie between 0 and 1, not {quantile!r}.")


def audit_membership_risk(
    synth: pd.DataFrame,
    orig: pd.DataFrame,
    method: str = "nearest_neighbor",
    *,
    holdout: pd.DataFrame | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    schema: Any = None,
) -> MembershipRisk:
    """The share of real rows that are unusually close to a synthetic row.

    It is near 0.05 for a fresh sample of the population, and near 1 for a copy. With a holdout,
    the release's `epsilon` and `delta` give the ceiling on the true-positive rate.
    """
    if method != "nearest_neighbor":
        raise InputError(f"Unknown method {method!r}; the only one is 'nearest_neighbor'.")
    _check_budget(epsilon, delta)
    return Auditor(pair(synth, orig, holdout, schema=schema)).membership(epsilon, delta)


def audit_linkage_risk(
    synth: pd.DataFrame,
    orig: pd.DataFrame,
    threshold_quantile: float = LEVEL,
    *,
    holdout: pd.DataFrame | None = None,
    schema: Any = None,
) -> LinkageRisk:
    """The share of unique real rows that have a synthetic row nearer than the threshold.

    That is a quantile of their distances to other real rows, adjusted for the tables' sizes.
    """
    _check_quantile(threshold_quantile)
    return Auditor(pair(synth, orig, holdout, schema=schema)).linkage(threshold_quantile)


def audit_attribute_disclosure(
    synth: pd.DataFrame,
    orig: pd.DataFrame,
    known_vars: Any = None,
    sensitive_var: Any = None,
    n_neighbors: int = 5,
    *,
    holdout: pd.DataFrame | None = None,
    schema: Any = None,
) -> AttributeRisk:
    """Guess each real row's secret from the synthetic rows that are nearest in `known_vars`.

    By default the secret is the last shared column, and all the others are known.
    """
    check_count("n_neighbors", n_neighbors, 1, MAX_NEIGHBOURS)
    auditor = Auditor(pair(synth, orig, holdout, schema=schema))
    return auditor.attribute(known_vars, sensitive_var, n_neighbors)


def audit_singling_out(
    synth: pd.DataFrame,
    orig: pd.DataFrame,
    columns: Any = None,
    *,
    holdout: pd.DataFrame | None = None,
    schema: Any = None,
) -> SinglingOutRisk:
    """How often values that pick out one real row also pick out one synthetic row.

    `columns` names one set of columns to try. By default each column is tried alone, and so are
    six sets each of two, three and four.
    """
    pairing = pair(synth, orig, holdout, schema=schema, columns=columns)
    return Auditor(pairing).singling_out(None if columns is None else [list(pairing.columns)])


def audit_exact_copies(
    synth: pd.DataFrame,
    orig: pd.DataFrame,
    *,
    holdout: pd.DataFrame | None = None,
    schema: Any = None,
) -> ExactCopies:
    """The share of unique real rows that the synthetic table repeats in every shared column."""
    return Auditor(pair(synth, orig, holdout, schema=schema)).exact_copies()


def sample_size(pairing: Pairing) -> int:
    return int(np.clip(MOST_WORK // (max(pairing.sizes) * len(pairing.columns)), *SAMPLE_SIZES))


def audit_risk(
    synthetic: pd.DataFrame,
    original: pd.DataFrame,
    *,
    holdout: pd.DataFrame | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    key: KeyLike = None,
    known_vars: Any = None,
    sensitive_var: Any = None,
    n_neighbors: int = 5,
    threshold_quantile: float = LEVEL,
    max_rows: int | None = None,
    schema: Any = None,
) -> Risk:
    """Run all five audits.

    Past `max_rows` real rows, a random sample of them is audited against all synthetic rows, and
    the result says so. It defaults to 50,000, or fewer where rows times columns pass a million.
    `key` chooses the sample; without it, each call takes the same one.
    """
    _check_budget(epsilon, delta)
    _check_quantile(threshold_quantile)
    check_count("n_neighbors", n_neighbors, 1, MAX_NEIGHBOURS)
    if max_rows is not None:
        check_count("max_rows", max_rows, 1, 2**63)
    # Salts 0 and 1 thin the control and break ties, which the sample must not depend on.
    salt = 2
    if key is not None:
        salt += int(np.asarray(jax.random.key_data(subkey(as_key(key), "audit")))[0])
    pairing = pair(synthetic, original, holdout, schema=schema)
    auditor = Auditor(pairing, max_rows or sample_size(pairing), salt)
    return Risk(
        attribute=auditor.attribute(known_vars, sensitive_var, n_neighbors),
        membership=auditor.membership(epsilon, delta),
        linkage=auditor.linkage(threshold_quantile),
        singling_out=auditor.singling_out(),
        exact_copies=auditor.exact_copies(),
        **auditor.unpaired,
    )
