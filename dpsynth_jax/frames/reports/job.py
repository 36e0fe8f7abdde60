"""What `dpsynth-jax evaluate` does once its arguments are known to be sound."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dpsynth_jax.frames.reports.comparing import compare
from dpsynth_jax.frames.reports.large_tables import about_whole_tables, held_table
from dpsynth_jax.frames.terminal import progress


def evaluate_files(
    synthetic: Sequence[Path],
    original: Sequence[Path],
    holdout: Sequence[Path] | None,
    as_json: bool,
    report: Path | None,
    options: Any = None,
    **arguments: Any,
) -> None:
    """`options` say how to read the files, and `arguments` are those of `compare`."""
    with progress("Reading"):
        synth, real = (held_table(files, options) for files in (synthetic, original))
        control = held_table(holdout, options).rows if holdout else None
    with progress("Comparing"):
        found = compare(synth.rows, real.rows, holdout=control, **arguments)
        found = about_whole_tables(found, synth, real)
    if report is not None:
        found.save(report)
        # Standard output stays pure JSON.
        print(f"Wrote the confidential report to {report}.", file=sys.stderr)
    print(json.dumps(found.to_dict(), allow_nan=False) if as_json else found)
