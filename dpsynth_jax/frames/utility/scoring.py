"""Run the array layer's metrics on paired tables, and name what they return."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from dpsynth_jax import evaluate
from dpsynth_jax.compiling import SMALL_CELLS
from dpsynth_jax.errors import InputError
from dpsynth_jax.evaluate.marginals import MAX_MARGINALS
from dpsynth_jax.evaluate.rows import Rows
from dpsynth_jax.frames.pairing import Pairing
from dpsynth_jax.frames.shared_column import ROLES, SharedColumn
from dpsynth_jax.frames.utility.results import (
    DownstreamScores,
    MarginalScores,
    MultivariateScores,
    PropensityScores,
)
from dpsynth_jax.table.column import TIMES


def _has_missing(column: SharedColumn) -> bool:
    greatest = np.max([side.max() for side in column.sides])
    return bool(greatest == len(column.labels) if column.labelled else np.isnan(greatest))


def _on_accelerator(sides: Sequence[Rows]) -> bool:
    """Only a large table is worth compiling for."""
    cells = sum(map(len, sides)) * len(sides[0].columns)
    return cells > SMALL_CELLS and jax.default_backend() != "cpu"


def _run(metric: Any, sides: Sequence[Rows], *options: Any) -> Any:
    placed = [side.on_device() for side in sides] if _on_accelerator(sides) else sides
    return jax.device_get(metric(*placed, *options))


def _fields(scores: Any) -> dict[str, Any]:
    return {name: v if np.ndim(v) else float(v) for name, v in vars(scores).items()}


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Each metric of one pairing. It must be used with 64 bits enabled."""

    pairing: Pairing

    @functools.cached_property
    def sides(self) -> list[Rows]:
        """Only a column with missing cells is nullable, which spares a model's other terms."""
        columns = list(self.pairing.columns.values())
        # A column with no label at all still needs a size, by which it is known to hold labels.
        columns = [
            dataclasses.replace(c, labels=("",), sides=tuple(side + 1 for side in c.sides))
            if c.labelled and not c.labels
            else c
            for c in columns
        ]
        sizes = tuple(len(column.labels) for column in columns)
        largest = float(np.abs([column.limits for column in columns]).max())
        sides = [
            Rows(cells, True, tuple(self.names), sizes, (), largest)
            for cells in zip(*(column.sides for column in columns), strict=True)
        ]
        nullable = tuple(sides[1].side_by_side(_has_missing, columns))
        return [dataclasses.replace(side, nullable=nullable) for side in sides]

    @property
    def names(self) -> list[str]:
        return list(self.pairing.columns)

    @property
    def unpaired(self) -> dict[str, Any]:
        return {"only_synth": self.pairing.only_synth, "only_orig": self.pairing.only_orig}

    def univariate(self) -> pd.DataFrame:
        scores = _fields(_run(evaluate.univariate, self.sides[:2]))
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

    def marginals(
        self, ways: Sequence[int] = (1, 2, 3), most: int | Sequence[int] = MAX_MARGINALS
    ) -> MarginalScores:
        scores = _run(evaluate.total_variation, self.sides[:2], ways, most)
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
                    "chance": part.chances,
                }
            )
            for way, part in scores.items()
        ).reset_index(drop=True)
        means = each.groupby("way")[["distance", "floor"]].mean().reindex([1, 2, 3])
        tv1, tv2, tv3, floor1, floor2, floor3 = means.to_numpy().T.ravel().tolist()
        return MarginalScores(tv1, tv2, tv3, floor1, floor2, floor3, each, **self.unpaired)

    def multivariate(self) -> MultivariateScores:
        scores = _fields(_run(evaluate.multivariate, self.sides[:2]))
        for name in ("association_synth", "association_orig"):
            scores[name] = pd.DataFrame(scores[name], self.names, self.names)
        return MultivariateScores(**scores, **self.unpaired)

    def propensity(self, interactions: bool = False) -> PropensityScores:
        scores = _fields(_run(evaluate.propensity, self.sides[:2], bool(interactions)))
        scores["degrees_of_freedom"] = int(scores["degrees_of_freedom"])
        model = "squares and interactions" if interactions else "main effects"
        return PropensityScores(model, **scores, **self.unpaired)

    def interactions(self) -> PropensityScores:
        return self.propensity(interactions=True)

    def downstream(
        self, target_var: Any, test_prop: float = 0.2, seed: int = 0
    ) -> DownstreamScores:
        """Test on the holdout or, if there is none, on a random share of the original's rows."""
        (target,), sides, tested_on = self.pairing.names([target_var]), self.sides, "the holdout"
        index = self.names.index(target)
        for side, role in zip(sides, ROLES, strict=False):
            if not side.present(index).any():
                raise InputError(f"The target {target!r} is all missing in the {role} table.")
        if len(sides) == 2:
            synth, orig = sides
            if len(usable := np.flatnonzero(orig.present(index))) < 2:
                raise InputError(f"The original table has fewer than 2 rows with a {target!r}.")
            n_test = int(np.clip(round(test_prop * len(usable)), 1, len(usable) - 1))
            held = np.zeros(len(orig), bool)
            held[np.random.default_rng(seed).choice(usable, n_test, False, shuffle=False)] = True
            sides = [synth, orig.where(~held), orig.where(held)]
            tested_on = f"{n_test:,} of the original's rows"
        scores = _fields(_run(evaluate.downstream, sides, target))
        task = "classification" if sides[0].sizes[index] else "regression"
        return DownstreamScores(target, task, tested_on, **scores, **self.unpaired)
