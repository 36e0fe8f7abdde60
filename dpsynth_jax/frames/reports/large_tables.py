"""Bring a table of any size into memory for a report: all of it, or a random sample."""

import dataclasses
from typing import Any

import pandas as pd

from dpsynth_jax.frames.files import ReadOptions, open_source
from dpsynth_jax.frames.reports.report import Report

HELD_CELLS = 2**24


@dataclasses.dataclass(frozen=True)
class Held:
    """The `rows` in memory, of a table that has `n_rows`."""

    rows: pd.DataFrame
    n_rows: int


def held_table(data: Any, options: ReadOptions | None) -> Held:
    if isinstance(data, pd.DataFrame):
        return Held(data, len(data))
    source = open_source(data, options)
    return Held(*source.sample(HELD_CELLS // source.template.shape[1]))


def about_whole_tables(report: Report, synthetic: Held, original: Held) -> Report:
    """Give a report on held rows the tables' own sizes, and say what it did not read."""
    remarks = [
        f"The {role} table is too large to hold, so all parts read a random {len(held.rows):,} "
        f"of its {held.n_rows:,} rows. The audits can find copies only among those."
        for role, held in (("synthetic", synthetic), ("original", original))
        if len(held.rows) < held.n_rows
    ]
    return dataclasses.replace(
        report,
        n_synthetic=synthetic.n_rows,
        n_original=original.n_rows,
        remarks=(*report.remarks, *remarks),
    )
