"""Whole releases, Parquet in and out. The largest needs 15 GB of disk.

CENSUS_FOLDER in the environment keeps the populations for the next run.
"""

import os
from pathlib import Path

import pandas as pd

from benchmarks.census import measure

SIZES = 4_000_000, 40_000_000, 330_000_000


def run(data: Path | None) -> pd.DataFrame:
    folder = Path(kept) if (kept := os.environ.get("CENSUS_FOLDER")) else None
    runs = (measure(size, ["copula", "adaptive"], folder) for size in SIZES)
    table = pd.DataFrame(row for rows in runs for row in rows)
    return table[table["Job"] != "generate"].assign(Rows=lambda t: t["Rows"].map("{:,}".format))
