"""The demo: a release of the built-in sample, beside the sample itself."""

from pathlib import Path

import pandas as pd

from dpsynth_jax.datasets import adult_sample, adult_schema
from dpsynth_jax.frames.copula import dp_copula_synth
from dpsynth_jax.frames.jobs import write_output
from dpsynth_jax.frames.terminal import progress

DEMO_ROWS = 50_000


def run_demo(output: Path, seed: int | None) -> None:
    sample = adult_sample(DEMO_ROWS)
    print(f"Synthesizing a generated sample of {DEMO_ROWS:,} adults.")
    with progress():
        result = dp_copula_synth(sample, schema=adult_schema(), key=seed)
        synthetic = result.synthetic_data
    write_output(result, output)
    facts = pd.DataFrame({"sample": _facts(sample), "synthetic": _facts(synthetic)})
    shown = synthetic.head().to_string(index=False), facts.round(1).to_string()
    print()
    print(*shown, result.privacy_report, sep="\n\n")


def _facts(adults: pd.DataFrame) -> dict[str, float]:
    high_income, degree = 100 * (adults["income"] == ">50K"), adults["education_num"] >= 13
    return {
        "mean age": adults["age"].mean(),
        "% who work exactly 40 hours": 100 * (adults["hours_per_week"] == 40).mean(),
        "% above 50K, with a degree": high_income[degree].mean(),
        "% above 50K, without": high_income[~degree].mean(),
    }
