"""The command line's copula, from CSV to CSV, beside a script of PyArrow and NumPy."""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks import numpy_synth
from benchmarks.harness import time_command
from benchmarks.speed_tables import SHAPES


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for shape in SHAPES:
        frame, schema = shape.draw()
        with tempfile.TemporaryDirectory() as folder:
            source, declared, output = (f"{folder}/{n}" for n in ("in.csv", "in.json", "out.csv"))
            pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), source)
            Path(declared).write_text(json.dumps(schema))
            command = [sys.executable, "-m", "dpsynth_jax", "synthesize", source, "-o", output]
            script = [sys.executable, numpy_synth.__file__, "copula", source, declared, output]
            ours, bare, numpy = (
                time_command(each, repeats=1)
                for each in ([*command, "--schema", declared], command, script)
            )
        figures = {
            "Empty cache s": ours.cold,
            "Second run s": ours.warm,
            "NumPy s": numpy.warm,
            "Speed-up": numpy.warm / ours.warm,
            "Without a schema": numpy.warm / bare.warm,
        }
        rows.append(shape.described | figures)
    return pd.DataFrame(rows)
