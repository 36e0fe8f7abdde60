"""Whole releases, Parquet in and out. The largest needs 20 GB of disk."""

from pathlib import Path

import pandas as pd

from benchmarks.census import measure

SIZES = 4_000_000, 40_000_000, 330_000_000


def run(data: Path | None) -> pd.DataFrame:
    table = pd.DataFrame(row for size in SIZES for row in measure(size, ["copula", "adaptive"]))
    return table[table["Job"] != "generate"].assign(Rows=lambda t: t["Rows"].map("{:,}".format))
