"""What the commands do once their arguments are known to be sound."""

import contextlib
from pathlib import Path
from typing import Any

import pandas as pd

from dpsynth_jax.atomic import atomic_write
from dpsynth_jax.frames.files import ReadOptions, open_source, table_writer
from dpsynth_jax.frames.methods import dp_synthesize
from dpsynth_jax.frames.paths import output_format
from dpsynth_jax.frames.result import Synthesis
from dpsynth_jax.frames.terminal import progress
from dpsynth_jax.table import Schema

DEMO_ROWS = 50_000


def synthesize_files(
    data: Path,
    output: Path,
    model: Path | None,
    schema_path: Path | None,
    encoding: str,
    **arguments: Any,
) -> None:
    schema = None if schema_path is None else Schema.from_json(schema_path)
    source = open_source(data, ReadOptions(encoding, declared=schema or ()))
    with progress("Reading"):
        frame = source.read()
    needs_types = source.is_untyped and output_format(output) == "Parquet"
    print(_release(frame, output, model, needs_types, schema=schema, **arguments).privacy_report)


def run_demo(output: Path, seed: int | None) -> None:
    from dpsynth_jax.datasets import adult_sample, adult_schema

    sample = adult_sample(DEMO_ROWS)
    print(f"Synthesizing a generated sample of {DEMO_ROWS:,} adults.")
    result = _release(sample, output, None, False, schema=adult_schema(), key=seed)
    synthetic = result.synthetic_data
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


def _release(
    frame: pd.DataFrame, output: Path, model: Path | None, needs_types: bool, **arguments: Any
) -> Synthesis:
    # Both files are made first, so that a folder that cannot be written costs no budget.
    with contextlib.ExitStack() as files:
        model_draft = model and files.enter_context(atomic_write(model))
        writer = files.enter_context(table_writer(output))
        with progress("Synthesizing"):
            result = dp_synthesize(frame, **arguments)
            rows = result.typed_data() if needs_types else result.synthetic_data
        with progress("Writing"):
            writer.write(rows)
            if model_draft:
                result.save(model_draft)
    print(
        f"Wrote {len(rows):,} rows to {output}" + (f" and the model to {model}." if model else ".")
    )
    return result
