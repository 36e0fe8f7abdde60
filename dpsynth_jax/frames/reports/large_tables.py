"""Bring a table of any size into memory for a report: all of it, or a random sample."""

import dataclasses
from typing import TYPE_CHECKING, Any

import pandas as pd

from dpsynth_jax.frames.files import ReadOptions, open_source
from dpsynth_jax.frames.reports.report import Report

if TYPE_CHECKING:
    from dpsynth_jax.frames.result import Synthesis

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


def held_release(result: "Synthesis", most_rows: int) -> Held:
    """Fresh rows stand in for too many, since all are independent draws from one model."""
    n_rows = result.rows.count
    is_whole = n_rows <= most_rows or result.rows.values is not None
    return Held(result.synthetic_data if is_whole else result.sample(most_rows, key=0), n_rows)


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
