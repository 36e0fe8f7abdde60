"""The command line on Adult, beside the time it takes only to import JAX and pandas."""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.harness import time_command
from benchmarks.scoring import load_table

CASES = (
    ("copula", True),
    ("copula", False),
    ("marginals", True),
    ("adaptive", True),
    ("adaptive", False),
)


def run(data: Path | None) -> pd.DataFrame:
    adult, rows = load_table(data, "adult"), []
    imports = time_command([sys.executable, "-c", "import jax, pandas"]).cold
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "dpsynth_jax", "synthesize", str(adult.path)]
        command += ["-o", f"{folder}/out.csv"]
        for method, declared in CASES:
            schema = ["--schema", str(adult.schema_path)] if declared else []
            timing = time_command([*command, "--method", method, *schema])
            rows.append(
                {
                    "Method": method + ("" if declared else ", no schema"),
                    "Empty cache s": timing.cold,
                    "Import s": imports,
                    "Ratio": timing.cold / imports,
                    "Second run s": timing.warm,
                    "Peak MB": timing.peak_mb,
                }
            )
    return pd.DataFrame(rows)
