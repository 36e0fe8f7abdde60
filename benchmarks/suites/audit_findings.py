"""What the audits say of tables whose disclosure is known, on thirds of Adult and ACS."""

from pathlib import Path

import numpy as np
import pandas as pd

import dpsynth_jax as dp
from benchmarks.audit_tables import real_tables
from dpsynth_jax.audit.rates import Contrast


def planted(fresh: pd.DataFrame, orig: pd.DataFrame) -> pd.DataFrame:
    """1% of the real rows, their numbers jittered by 0.01% of the range, in a fresh sample."""
    leaked, random = orig[: len(orig) // 100].copy(), np.random.default_rng(0)
    for name, column in orig.select_dtypes("number").items():
        leaked[name] += random.normal(0, 1e-4 * (column.max() - column.min()), len(leaked))
    return pd.concat([leaked, fresh[len(leaked) :]])


def shown(contrast: Contrast) -> str:
    text = f"{contrast.rate.value:.3f} / {contrast.control.value:.3f}"
    return f"**{text}**" if contrast.found else text


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for table, (orig, fresh, holdout) in real_tables(data, 3):
        for name, synth in ("copy", orig), ("fresh", fresh), ("1% planted", planted(fresh, orig)):
            for control in holdout, None:
                risk = dp.audit_risk(synth, orig, holdout=control)
                row = {"Table": f"{table}, {name}", "Holdout": "no" if control is None else "yes"}
                row |= {"AUC": risk.membership.auc, "Strict": shown(risk.membership.strict)}
                rows.append(row | {a.title: shown(a.contrast) for a in risk.audits.values()})
    return pd.DataFrame(rows)
