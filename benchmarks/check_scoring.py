"""Check this project's metrics against an outside scorer that lies beside the data folder.

Run `python -m benchmarks.check_scoring --data FOLDER`. The scorer is a script that takes a real
CSV, a synthetic CSV, a schema and `--target`, and prints its scores as JSON to four places.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.scoring import TARGETS, RealTable, load_table

TOLERANCE = 5.1e-5


def damaged_copy(real: RealTable) -> pd.DataFrame:
    """Fewer rows, with shuffled, shifted, missing and undeclared cells."""
    random = np.random.default_rng(0)
    copy = real.frame.sample(frac=0.6, random_state=random).reset_index(drop=True)
    for name, column in copy.items():
        odd = "undeclared" if real.schema[name]["type"] == "categorical" else column * 1.3 + 0.5
        fate = random.choice(4, len(copy), p=[0.6, 0.3, 0.05, 0.05])
        shuffled = column.sample(frac=1, random_state=random).to_numpy()
        kept = column if isinstance(odd, str) else column.astype(float)
        copy[name] = kept.mask(fate == 1, shuffled).mask(fate == 2, odd).mask(fate == 3)
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.check_scoring", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the real tables")
    data = parser.parse_args().data
    scorer = data.resolve().parent / "score.py"
    if not scorer.exists():
        sys.exit(f"There is no scorer at {scorer}.")
    for name, target in TARGETS.items():
        real = load_table(data, name)
        synthetic = damaged_copy(real)
        with tempfile.TemporaryDirectory() as folder:
            synthetic.to_csv(path := Path(folder, "synthetic.csv"), index=False)
            command = [sys.executable, scorer, real.path, path, real.schema_path]
            theirs = json.loads(subprocess.check_output([*command, "--target", target]))
        ours = real.score(synthetic, target)
        print(name, pd.DataFrame({"ours": ours, "theirs": theirs}), sep="\n")
        if not all(abs(ours[metric] - theirs[metric]) <= TOLERANCE for metric in theirs):
            sys.exit("The scores differ.")


if __name__ == "__main__":
    main()
