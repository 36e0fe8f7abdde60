"""Run the array layer's metrics on paired tables, and name what they return."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from dpsynth_jax import evaluate
from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.pairing import Pairing
from dpsynth_jax.frames.shared_column import ROLES, SharedColumn
from dpsynth_jax.frames.utility.results import (
    DownstreamScores,
    MarginalScores,
    MultivariateScores,
    PropensityScores,
)
from dpsynth_jax.table import Table
from dpsynth_jax.table.column import TIMES
from dpsynth_jax.table.encoding import in_threads


def missing_cells(column: SharedColumn, side: int) -> np.ndarray:
    cells = column.sides[side]
    return cells == len(column.labels) if column.labelled else np.isnan(cells)


def with_rows(pairing: Pairing, *picks: tuple[int, Any]) -> Pairing:
    """A pairing of these rows of these sides."""

    def pick(column: SharedColumn) -> SharedColumn:
        return dataclasses.replace(column, sides=tuple(column.sides[s][rows] for s, rows in picks))

    columns = in_threads(pick, pairing.columns.values())
    return dataclasses.replace(pairing, columns=dict(zip(pairing.columns, columns, strict=True)))


def _fields(scores: Any) -> dict[str, Any]:
    return {name: v if v.ndim else float(v) for name, v in vars(jax.device_get(scores)).items()}


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Each metric of one pairing. It must be used with 64 bits enabled."""

    pairing: Pairing

    @functools.cached_property
    def tables(self) -> Sequence[Table]:
        """Only a column with missing cells is nullable, which spares a model's other terms."""
        tables, sides = self.pairing.tables(), range(len(self.pairing.sizes))
        shapes = tuple(
            dataclasses.replace(shape, nullable=any(missing_cells(column, s).any() for s in sides))
            for shape, column in zip(
                tables[0].domain.shapes, self.pairing.columns.values(), strict=True
            )
        )
        domain = dataclasses.replace(tables[0].domain, shapes=shapes)
        return [dataclasses.replace(table, domain=domain) for table in tables]

    @property
    def names(self) -> list[str]:
        return list(self.pairing.columns)

    @property
    def unpaired(self) -> dict[str, Any]:
        return {"only_synth": self.pairing.only_synth, "only_orig": self.pairing.only_orig}

    def univariate(self) -> pd.DataFrame:
        scores = _fields(evaluate.univariate(*self.tables[:2]))
        kinds = [column.kind for column in self.pairing.columns.values()]
        # The mean of a time is counted from 1970, so its relative error says nothing.
        scores["mean_rel_err"] = np.where(np.isin(kinds, TIMES), np.nan, scores["mean_rel_err"])
        tables = [pd.DataFrame({"variable": self.names, **scores, "type": kinds})]
        for role, names in zip(ROLES, self.unpaired.values(), strict=False):
            if names:
                tables.append(
                    pd.DataFrame({"variable": names, "type": f"only in the {role} table"})
                )
        return pd.concat(tables, ignore_index=True)

    def marginals(self, ways: Sequence[int] = (1, 2, 3), **options: int) -> MarginalScores:
        scores = jax.device_get(evaluate.total_variation(*self.tables[:2], ways, **options))
        if not scores:
            raise InputError(f"The tables share too few columns for a {min(ways)}-way marginal.")
        names = np.array(self.names, object)
        each = pd.concat(
            pd.DataFrame(
                {
                    "way": way,
                    "variables": list(map(tuple, names[part.columns])),
                    "distance": part.distances,
                    "floor": part.floors,
                }
            )
            for way, part in scores.items()
        ).reset_index(drop=True)
        means = each.groupby("way")[["distance", "floor"]].mean().reindex([1, 2, 3])
        tv1, tv2, tv3, floor1, floor2, floor3 = means.to_numpy().T.ravel().tolist()
        return MarginalScores(tv1, tv2, tv3, floor1, floor2, floor3, each, **self.unpaired)

    def multivariate(self) -> MultivariateScores:
        scores = _fields(evaluate.multivariate(*self.tables[:2]))
        for name in ("association_synth", "association_orig"):
            scores[name] = pd.DataFrame(scores[name], self.names, self.names)
        return MultivariateScores(**scores, **self.unpaired)

    def propensity(self, interactions: bool = False) -> PropensityScores:
        scores = _fields(evaluate.propensity(*self.tables[:2], interactions))
        scores["degrees_of_freedom"] = int(scores["degrees_of_freedom"])
        model = "squares and interactions" if interactions else "main effects"
        return PropensityScores(model, **scores, **self.unpaired)

    def interactions(self) -> PropensityScores:
        return self.propensity(interactions=True)

    def downstream(
        self, target_var: Any, test_prop: float = 0.2, seed: int = 0
    ) -> DownstreamScores:
        """Test on the holdout or, if there is none, on a random share of the original's rows."""
        (target,), sizes = self.pairing.names([target_var]), self.pairing.sizes
        scorer, tested_on = self, "the holdout"
        if len(sizes) == 2:
            usable = np.flatnonzero(~missing_cells(self.pairing.columns[target], 1))
            if len(usable) < 2:
                raise InputError(f"The original table has fewer than 2 rows with a {target!r}.")
            n_test = int(np.clip(round(test_prop * len(usable)), 1, len(usable) - 1))
            held = np.zeros(sizes[1], bool)
            held[np.random.default_rng(seed).choice(usable, n_test, False, shuffle=False)] = True
            picks = (0, slice(None)), (1, slice(None)), (1, np.flatnonzero(held))
            scorer = Scorer(with_rows(self.pairing, *picks))
            tested_on = f"{n_test:,} of the original's rows"
        column = scorer.pairing.columns[target]
        for side, role in enumerate(ROLES):
            if missing_cells(column, side).all():
                raise InputError(f"The target {target!r} is all missing in the {role} table.")
        synth, orig, test = scorer.tables
        if len(sizes) == 2:
            kept = np.pad(~held, (0, len(orig.valid) - len(held)))
            orig = dataclasses.replace(orig, valid=jax.device_put(kept))
        scores = _fields(evaluate.downstream(synth, orig, test, target))
        task = "classification" if column.labelled else "regression"
        return DownstreamScores(target, task, tested_on, **scores, **self.unpaired)
