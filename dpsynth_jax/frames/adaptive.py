"""The adaptive synthesizer, on DataFrames."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Unpack

import jax
import numpy as np
import pandas as pd
from jax.tree_util import Partial
from jaxtyping import Array

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.frames.given import read_partial, read_shared
from dpsynth_jax.frames.intake import Intake, TableLike
from dpsynth_jax.frames.release import Common, release
from dpsynth_jax.frames.result import Synthesis
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import KeyLike, as_key
from dpsynth_jax.privacy.keys import subkey
from dpsynth_jax.synth import adaptive
from dpsynth_jax.synth.adaptive.layout import NONE, check_columns, plan_layout
from dpsynth_jax.synth.adaptive.workload import Workload, resolve
from dpsynth_jax.synth.constrained.forbidden import forbidden_bins
from dpsynth_jax.synth.constrained.rules import Allow, Forbid, NotAbove, Rule, encode_rules
from dpsynth_jax.synth.constrained.sampler import Sampler, check_satisfiable
from dpsynth_jax.table import Column
from dpsynth_jax.table.conditions import Condition, ValueSet
from dpsynth_jax.table.domain import build_domain
from dpsynth_jax.table.rows import MAX_ROWS
from dpsynth_jax.table.streaming import driven


def _generator(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(subkey(key, "constrained"))))


class AdaptiveResult(Synthesis):
    method = "adaptive"
    sample_table = staticmethod(adaptive.sample)

    @with_x64
    def sample(
        self,
        n: int | None = None,
        key: KeyLike = None,
        *,
        given: Condition | pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """`n` fresh rows that break no rule and meet `given`.

        `given` maps columns to a value, a list of values or a slice. It may instead be a frame of
        partial rows, whose absent columns and missing cells are filled in.
        """
        if given is None:
            return super().sample(n, key)  # type: ignore[arg-type]
        if self.by is not None:
            raise InputError("given= is not available for a release with by=.")
        key = subkey(as_key(key), "sample")
        if isinstance(given, pd.DataFrame):
            if n not in (None, len(given)):
                raise InputError(f"n is {n}, but there are {len(given)} partial rows to complete.")
            partial = read_partial(given, self.schema)
            values = self._sampler({}).complete(_generator(key), partial, len(given))
            return self._frame(values).set_axis(given.index)
        check_count("n", n, 0, MAX_ROWS)
        assert n is not None
        point, sets = read_shared(given, self.schema)
        sampler = self._sampler(sets)
        sampler.check_possible(list(self.schema), point)
        return self._frame(sampler.complete(_generator(key), point[:, None], n))

    def _sampler(self, wanted: Mapping[int, ValueSet]) -> Sampler:
        return Sampler(self.model, self.schema, self.rules, wanted)

    @functools.cached_property
    def _under_rules(self) -> Sampler:
        return self._sampler({})

    def _broken(self, values: np.ndarray) -> np.ndarray:
        return self._under_rules.broken(values) if self.rules else super()._broken(values)

    def _draw(self, key: Array, size: int, n_rows: int) -> np.ndarray:
        """With the rows that break a rule replaced."""
        values = super()._draw(key, size, n_rows)
        if self.rules:
            values, broken = values.copy(), self._broken(values)
            blank, count = np.full((len(values), 1), np.nan), int(broken.sum())
            values[:, broken] = self._under_rules.complete(_generator(key), blank, count)
        return values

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
    data: TableLike,
    n_synth: int | None = None,
    epsilon: float = 1,
    delta: float = 1e-6,
    *,
    workload: Iterable | Mapping | None = None,
    target: Hashable | None = None,
    rules: Iterable[Forbid | Allow | NotAbove] = (),
    **common: Unpack[Common],
) -> AdaptiveResult:
    """Synthesize from the 2- and 3-way marginals that the model most needs.

    `workload` lists the marginals that matter most, each a tuple of columns or a `Marginal`, or
    maps tuples to weights. `target` names a column that will be predicted from the others.
    No synthetic row breaks any of the public `rules`.
    """
    rules = list(rules) if isinstance(rules, Iterable) else [rules]
    declared_columns: dict[str, Column] = {}
    wanted = Workload()

    def checked_rules(columns: Mapping[str, Column]) -> tuple[Rule, ...]:
        encoded = encode_rules(rules, columns, declared_columns)
        check_satisfiable(encoded, columns)
        return encoded

    def check(intake: Intake) -> None:
        nonlocal wanted
        if declared_columns:  # The workload may be an iterator, and no check needs the row count.
            return
        declared = intake.columns
        check_columns(len(declared))
        declared_columns.update(declared)
        checked_rules(declared)
        wanted = resolve(workload, target, list(intake.labels))
        if not any(column.lacks for column in declared.values()):
            unknown = [False] * len(declared)
            plan_layout(build_domain(declared, unknown, unknown).shapes, wanted)

    def fit(key: Any, table: Any, cost: Any, neighbours: Any, schema: Any) -> adaptive.Adaptive:
        forbid = Partial(forbidden_bins, checked_rules(schema)) if rules else None
        spend = driven(adaptive.spend, table, neighbours, "neighbours", "workload")
        return spend(key, table, cost, neighbours, wanted, forbid)

    result = release(AdaptiveResult, fit, data, n_synth, epsilon, delta, check=check, **common)
    return dataclasses.replace(result, rules=checked_rules(result.schema))
