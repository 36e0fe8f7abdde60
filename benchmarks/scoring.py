"""Load a real table from the --data folder, and score a synthetic one against it."""

import dataclasses
import json
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from dpsynth_jax import evaluate_utility

# Each table that has a schema, with the column that a classifier is to predict.
TARGETS = {"adult": "income", "acs_national2019": "OWN_RENT"}


@dataclasses.dataclass(frozen=True)
class RealTable:
    """A table with its declared labels as text and its other columns as numbers."""

    path: Path
    frame: pd.DataFrame
    schema: dict[str, dict[str, Any]]

    @property
    def schema_path(self) -> Path:
        return self.path.with_suffix(".schema.json")

    def score(self, synthetic: pd.DataFrame, target: str | None = None) -> dict[str, float]:
        """tv1, tv2, tv3 and ks, and with a target also auc. `synthetic` may be typed or text."""
        synth, orig = self._by_schema(synthetic), self._by_schema(self.frame)
        utility = evaluate_utility(synth, orig, ["marginals", "univariate"])
        scores = {f"tv{way}": getattr(utility.marginals, f"tv{way}") for way in (1, 2, 3)}
        scores["ks"] = float(utility.univariate["ks_stat"].mean())
        scores = {name: score for name, score in scores.items() if pd.notna(score)}
        if target is not None:
            scores["auc"] = _auc(synth, orig, target, len(self.schema[target]["categories"]) - 1)
        return scores

    def _by_schema(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Floats, and labels as their places in the schema; undeclared labels share the next."""
        frame, columns = frame.reset_index(drop=True), {}
        for name, column in self.schema.items():
            if column["type"] == "categorical":
                places = {str(label): place for place, label in enumerate(column["categories"])}
                present = frame[name].dropna().astype(str).map(places).fillna(len(places))
                place_dtype = pd.CategoricalDtype(range(len(places) + 1))
                columns[name] = present.astype(int).astype(place_dtype)
            else:
                columns[name] = frame[name].astype(float)
        return pd.DataFrame(columns, index=frame.index)


def load_table(data: Path | None, name: str) -> RealTable:
    """Read NAME.csv and NAME.schema.json from the folder."""
    if data is None:
        sys.exit(f"This suite needs --data, the folder with {name}.csv.")
    path = data / f"{name}.csv"
    schema = json.loads(path.with_suffix(".schema.json").read_text())
    labels = {column: "str" for column in schema if schema[column]["type"] == "categorical"}
    frame = pd.read_csv(path, dtype=labels, keep_default_na=False, na_values=[""])
    return RealTable(path, frame, schema)


def _auc(synth: pd.DataFrame, orig: pd.DataFrame, target: str, positive: int) -> float:
    """Train boosted trees on the synthetic rows to find one label, and test on the real rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score

    train, test = (table.drop(columns=target).astype(float) for table in (synth, orig))
    is_label = (orig.dtypes.drop(target) == "category").to_numpy()
    trees = HistGradientBoostingClassifier(categorical_features=is_label, random_state=0)
    trees.fit(train, synth[target] == positive)
    return float(roc_auc_score(orig[target] == positive, trees.predict_proba(test)[:, 1]))
