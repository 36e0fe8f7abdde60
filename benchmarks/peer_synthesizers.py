"""One release by another DP synthesizer. It runs in that tool's own environment.

    python peer_synthesizers.py TOOL METHOD IN.csv SCHEMA.json OUT.csv EPSILON DELTA

Each gets the schema's bounds, and otherwise its own defaults. Numbers are rounded to the schema's
type afterwards, which helps their scores.
"""

import json
import sys

import pandas as pd

# With given bounds, smartnoise-synth cuts a number into bins of equal width.
SMARTNOISE_BINS = 32


def dpmm(method: str, real: pd.DataFrame, schema: dict, **budget: float) -> pd.DataFrame:
    from dpmm import pipelines

    pipeline = getattr(pipelines, f"{method}Pipeline")(**budget, n_jobs=1)
    domain = {
        name: {key: column[key] for key in ("lower", "upper", "categories") if key in column}
        for name, column in schema.items()
    }
    pipeline.fit(real, domain, random_state=0)
    return pipeline.generate(n_records=len(real), random_state=1)


def smartnoise(method: str, real: pd.DataFrame, schema: dict, **budget: float) -> pd.DataFrame:
    from snsynth import Synthesizer
    from snsynth.transform import BinTransformer, LabelTransformer, TableTransformer

    def transformer(column: dict) -> object:
        if column["type"] == "categorical":
            return LabelTransformer()
        return BinTransformer(bins=SMARTNOISE_BINS, lower=column["lower"], upper=column["upper"])

    synthesizer = Synthesizer.create(method.lower(), **budget)
    synthesizer.fit(real, transformer=TableTransformer([transformer(schema[n]) for n in real]))
    return synthesizer.sample(len(real))


def main() -> None:
    tool, method, source, schema_path, output, epsilon, delta = sys.argv[1:]
    with open(schema_path) as file:
        schema = json.load(file)
    labels = {name: object for name, column in schema.items() if column["type"] == "categorical"}
    real = pd.read_csv(source, dtype=labels, keep_default_na=False, na_values=[""])
    release = {"dpmm": dpmm, "smartnoise-synth": smartnoise}[tool]
    synthetic = release(method, real, schema, epsilon=float(epsilon), delta=float(delta))
    whole = [name for name, column in schema.items() if column["type"] == "integer"]
    synthetic[whole] = synthetic[whole].astype(float).round()
    synthetic.to_csv(output, index=False)


if __name__ == "__main__":
    main()
