"""The adaptive synthesizer, on DataFrames."""

import functools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Unpack

import jax
import numpy as np
import pandas as pd

from dpsynth_jax.frames.release import Common, release
from dpsynth_jax.frames.result import Synthesis
from dpsynth_jax.synth import adaptive
from dpsynth_jax.synth.adaptive.layout import NONE, check_columns, plan_layout
from dpsynth_jax.synth.adaptive.workload import Workload, resolve
from dpsynth_jax.table import Column
from dpsynth_jax.table.domain import build_domain


class AdaptiveResult(Synthesis):
    method = "adaptive"
    sample_table = staticmethod(adaptive.sample)

    @property
    def measured(self) -> pd.DataFrame:
        """Each measured marginal's `round` (0 if required), `columns`, `shape` and `noise_sd`."""
        records = []
        for first_round, measured in enumerate((self.model.required, self.model.selected)):
            if measured is None:
                continue
            tables, counts = jax.device_get((measured.tables, measured.counts))
            for *place, _ in np.argwhere(counts.cost.amount > 0):
                columns, shape = tables.columns[*place], tables.shape[*place]
                records.append(
                    (
                        first_round + sum(place[:-1]),
                        tuple(self.column_labels[columns[columns != NONE]]),
                        tuple(shape[columns != NONE].tolist()),
                        counts.noise.scale[*place, 0],
                    )
                )
        return pd.DataFrame(records, columns=["round", "columns", "shape", "noise_sd"])


def dp_adaptive_synth(
    data: pd.DataFrame,
    n_synth: int | None = None,
    epsilon: float = 1,
    delta: float = 1e-6,
    *,
    workload: Iterable | Mapping | None = None,
    target: Hashable | None = None,
    **common: Unpack[Common],
) -> AdaptiveResult:
    """Synthesize from the 2- and 3-way marginals that the model most needs.

    `workload` lists the marginals that matter most, each a tuple of columns or a `Marginal`, or
    maps tuples to weights. `target` names a column that will be predicted from the others.
    """

    @functools.cache  # The workload may be an iterator.
    def resolved() -> Workload:
        return resolve(workload, target, list(data.columns))

    def check(declared: dict[str, Column]) -> None:
        check_columns(len(declared))
        wanted = resolved()
        if not any(column.lacks for column in declared.values()):
            unknown = [False] * len(declared)
            plan_layout(build_domain(declared, unknown, unknown).shapes, wanted)

    def fit(key: Any, table: Any, cost: Any, neighbours: Any, _: Any) -> adaptive.Adaptive:
        return adaptive.spend(key, table, cost, neighbours, resolved())

    return release(AdaptiveResult, fit, data, n_synth, epsilon, delta, check=check, **common)
