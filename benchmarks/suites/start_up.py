"""Fixed costs, beside the time it takes only to import JAX and pandas."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.harness import time_call, time_command

COMMANDS = {
    "`import jax, pandas`": ["-c", "import jax, pandas"],
    "`import dpsynth_jax`": ["-c", "import dpsynth_jax"],
    "`from dpsynth_jax import dp_copula_synth`": ["-c", "from dpsynth_jax import dp_copula_synth"],
    "`dpsynth-jax --help`": ["-m", "dpsynth_jax", "--help"],
}


def small_release(method: str, declared: bool) -> Callable[[], Any]:
    import dpsynth_jax as dp

    warnings.simplefilter("ignore", dp.ReleaseWarning)
    sample, synthesize = dp.datasets.adult_sample(), getattr(dp, f"dp_{method}_synth")
    schema = dp.datasets.adult_schema() if declared else None
    return lambda: synthesize(sample, schema=schema).synthetic_data


def run(data: Path | None) -> pd.DataFrame:
    seconds = {name: time_command([sys.executable, *rest]).warm for name, rest in COMMANDS.items()}
    for method in "marginals", "copula":
        for declared in True, False:
            name = f"`dp_{method}_synth` on 500 rows, warm" + ", no schema" * (not declared)
            seconds[name] = time_call(small_release, method, declared, repeats=21).warm
    table = pd.DataFrame(seconds.items(), columns=["What", "Seconds"])
    return table.assign(Ratio=table["Seconds"] / table["Seconds"][0])
