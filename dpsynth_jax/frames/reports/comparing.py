"""Make the report. It stays quick on a large table by reading a sample, and says when it does."""

import functools
import math
from typing import Any

import numpy as np
import pandas as pd

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.evaluate.discrimination import MAX_INTERACTIONS
from dpsynth_jax.evaluate.terms import MAX_LABEL_TERMS, MAX_LABELS
from dpsynth_jax.frames.audits import audit_risk
from dpsynth_jax.frames.pairing import Pairing, pair
from dpsynth_jax.frames.reports.profiles import profile
from dpsynth_jax.frames.reports.report import Report
from dpsynth_jax.frames.utility.results import Utility
from dpsynth_jax.frames.utility.scoring import Scorer
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import PrivacyReport

MOST_CELLS, SAMPLE_SIZES = 2_000_000, (10_000, 100_000)
MOST_PAIRS, MOST_TRIPLES = 5_000, 500
# A model's work is its rows times the square of its terms.
MOST_MODEL_WORK, FEWEST_ROWS_A_TERM = 2 * 10**8, 4
MOST_COLUMNS_FOR_INTERACTIONS = 200


@with_x64
def compare(
    synthetic: pd.DataFrame,
    original: pd.DataFrame,
    *,
    holdout: pd.DataFrame | None = None,
    privacy_report: PrivacyReport | None = None,
    utility: bool = True,
    risk: bool = True,
    target_var: Any = None,
    known_vars: Any = None,
    sensitive_var: Any = None,
    max_rows: int | None = None,
    schema: Any = None,
) -> Report:
    """Measure how useful a synthetic table is and what it discloses, whichever tool made it.

    `holdout` is the audits' control group, and the test of the model that predicts `target_var`.
    Each part reads a sample of a large table; `max_rows` replaces its limit with one of yours.
    """
    if not (utility or risk):
        raise InputError("A report needs utility, risk or both.")
    if not isinstance(privacy_report, PrivacyReport | None):
        kind = type(privacy_report).__name__
        raise InputError(f"privacy_report must be a result's privacy_report, not a {kind}.")
    if max_rows is not None:
        check_count("max_rows", max_rows, 2, 2**63)
    if target_var is not None and not utility:
        raise InputError("target_var is for the utility report, which is switched off.")
    if not (risk or (known_vars is None and sensitive_var is None)):
        raise InputError("known_vars and sensitive_var are for the audits, which are switched off.")
    parts: dict[str, Any] = {"utility": None, "risk": None}
    if utility:
        tables = synthetic, original, None if target_var is None else holdout
        parts |= _utility_parts(tables, target_var, max_rows, schema)
    if risk:
        parts["risk"] = audit_risk(
            synthetic,
            original,
            holdout=holdout,
            epsilon=privacy_report and privacy_report.epsilon,  # type: ignore[arg-type]
            delta=privacy_report and privacy_report.delta,  # type: ignore[arg-type]
            known_vars=known_vars,
            sensitive_var=sensitive_var,
            max_rows=max_rows,
            schema=schema,
        )
    either = parts["utility"] or parts["risk"]
    return Report(
        **parts,
        privacy_report=privacy_report,
        n_synthetic=len(synthetic),
        n_original=len(original),
        only_synth=either.only_synth,
        only_orig=either.only_orig,
    )


def sampled(table: Any, most: int, seed: int = 0) -> Any:
    """At most so many rows, the same at each call. What is no table is left for `pair` to name."""
    if not isinstance(table, pd.DataFrame) or len(table) <= most:
        return table
    rows = np.random.default_rng(seed).choice(len(table), most, replace=False, shuffle=False)
    return table.take(np.sort(rows))


def sample_size(table: Any) -> int:
    n_columns = table.shape[1] if isinstance(table, pd.DataFrame) else 1
    return int(np.clip(MOST_CELLS // max(n_columns, 1), *SAMPLE_SIZES))


def _model_rows(pairing: Pairing, n_products: int) -> int:
    sizes = np.array([len(column.labels) for column in pairing.columns.values()])
    n_terms = (sizes == 0).sum() + min(sizes.clip(max=MAX_LABELS).sum(), MAX_LABEL_TERMS)
    n_terms = max(n_terms, len(sizes))
    work = (n_terms + min(math.comb(n_terms + 1, 2), n_products)) ** 2
    return int(round(max(MOST_MODEL_WORK // work, FEWEST_ROWS_A_TERM * n_terms), -2))


def _utility_parts(tables: tuple, target_var: Any, max_rows: int | None, schema: Any) -> dict:
    @functools.cache
    def scorer(most: int) -> Scorer:
        samples = (sampled(table, most, seed) for seed, table in enumerate(tables))
        return Scorer(pair(*samples, schema=schema))

    most = max_rows or sample_size(tables[1])
    first, longest = scorer(most), max(len(table) for table in tables if table is not None)
    columns, remarks = list(first.pairing.columns.values()), []
    if most < longest:
        remarks.append(f"Utility is measured on a random sample of at most {most:,} rows a table.")

    def for_model(title: str, n_products: int = 0) -> Scorer:
        if max_rows or (rows := _model_rows(first.pairing, n_products)) >= min(most, longest):
            return first
        remarks.append(f"{title} reads a random sample of at most {rows:,} rows a table.")
        return scorer(rows)

    parts: dict[str, Any] = {}
    if target_var is not None:
        parts["downstream"] = first.downstream(target_var)
    parts["propensity"] = for_model("Propensity with main effects").propensity()
    if len(columns) <= MOST_COLUMNS_FOR_INTERACTIONS:
        n_products = MAX_INTERACTIONS + len(columns)
        parts["interactions"] = for_model("Propensity with interactions", n_products).interactions()
    else:
        remarks.append("With so many columns, propensity with interactions is left out.")
    for way, noun, limit in (2, "pairs", MOST_PAIRS), (3, "triples", MOST_TRIPLES):
        if (count := math.comb(len(columns), way)) > limit:
            remarks.append(f"A random {limit:,} of the {count:,} {noun} of columns are measured.")
    utility = Utility(
        first.univariate(),
        first.marginals(most=(len(columns), MOST_PAIRS, MOST_TRIPLES)),
        first.multivariate(),
        remarks=tuple(remarks),
        **parts,
        **first.unpaired,
    )
    profiles = first.sides[1].side_by_side(profile, columns)
    return {"utility": utility, "profiles": profiles, "n_compared": first.pairing.sizes[:2]}
