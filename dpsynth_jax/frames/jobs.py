"""What the commands do once their arguments are known to be sound."""

import dataclasses
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from dpsynth_jax.frames.methods import dp_synthesize
from dpsynth_jax.frames.result import Synthesis
from dpsynth_jax.frames.saving import load
from dpsynth_jax.frames.terminal import progress
from dpsynth_jax.frames.writing import require_new_folder
from dpsynth_jax.hosts import Hosts

DEMO_ROWS = 50_000


@dataclasses.dataclass(frozen=True)
class Outputs:
    """The `model` is saved before any row is drawn. Unless it is kept, it goes once they are."""

    rows: Path
    model: Path
    keeps_model: bool
    report: Path | None
    card: Path | None


def _require_writable(path: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _write(result: Synthesis, output: Path, n: int | None = None, seed: int | None = None) -> None:
    with progress():
        result.write(output, n, seed)
    if result.rows.hosts.leads:
        print(f"Wrote {result.rows.count if n is None else n:,} rows to {output}.")


def synthesize_files(data: Path, outputs: Outputs, **arguments: Any) -> None:
    hosts = Hosts.of_job()
    with hosts.failing_together():
        # A place that cannot be written must cost no budget.
        for path in filter(None, (outputs.rows, outputs.model, outputs.report, outputs.card)):
            _require_writable(path)
        if hosts.count > 1:
            require_new_folder(outputs.rows)
    with progress():
        result = dp_synthesize(data, utility_eval=False, risk_audit=False, **arguments)
    with hosts.failing_together():
        if hosts.leads:
            result.save(outputs.model, rows=False)
    try:
        _write(result, outputs.rows)
    except BaseException:
        finish = f"dpsynth-jax sample {outputs.model} -o {outputs.rows}"
        print(f"The model is saved. To finish at no privacy cost: {finish}", file=sys.stderr)
        raise
    if not hosts.leads:
        return
    if outputs.keeps_model:
        print(f"Saved the model to {outputs.model}.")
    else:
        outputs.model.unlink()
    print(result.privacy_report)
    print("Public names:", ", ".join(map(str, result.head(0).columns)))


def sample_file(model: Path, output: Path, n: int | None, seed: int | None) -> None:
    hosts = Hosts.of_job()
    with hosts.failing_together():
        result = load(model)
    result.rows.hosts = hosts
    _write(result, output, n, seed)


def run_demo(output: Path, seed: int | None) -> None:
    from dpsynth_jax.datasets import adult_sample, adult_schema
    from dpsynth_jax.frames.copula import dp_copula_synth

    sample = adult_sample(DEMO_ROWS)
    print(f"Synthesizing a generated sample of {DEMO_ROWS:,} adults.")
    with progress():
        result = dp_copula_synth(sample, schema=adult_schema(), key=seed)
        synthetic = result.synthetic_data
    _write(result, output)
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
