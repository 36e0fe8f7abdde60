"""The adaptive synthesizer, on DataFrames."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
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
from dpsynth_jax.synth.adaptive.layout import check_columns, plan_layout
from dpsynth_jax.synth.adaptive.workload import NO_WORKLOAD, resolve
from dpsynth_jax.synth.constrained.forbidden import forbidden_bins
from dpsynth_jax.synth.constrained.rules import (
    Allow,
    Forbid,
    NotAbove,
    Rule,
    encode_rules,
    named_columns,
)
from dpsynth_jax.synth.constrained.sampler import Sampler, check_satisfiable
from dpsynth_jax.table import Column, Table
from dpsynth_jax.table.conditions import Condition, ValueSet
from dpsynth_jax.table.domain import build_domain
from dpsynth_jax.table.rows import MAX_ROWS
from dpsynth_jax.table.streaming import driven

# Steering costs about 50 times as much as drawing, and gains less and less as the rows grow.
MAX_STEERED_ROWS = 1_000_000


def _generator(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(subkey(key, "constrained"))))


class AdaptiveResult(Synthesis):
    method = "adaptive"
    sample_table = staticmethod(adaptive.sample)

    @classmethod
    def sampler_for(cls, n_rows: int) -> Callable[..., Table]:
        """What draws each block of a sample of `n_rows` in all."""
        return adaptive.sample if n_rows <= MAX_STEERED_ROWS else adaptive.sample_unsteered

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
        """Each measured marginal's `round` (0 if not chosen), `columns`, `shape` and `noise_sd`."""
        from dpsynth_jax.frames.questions import raw_tables

        records = [
            (table.round, table.labels(self), table.counts.shape, table.scale)
            for table in raw_tables(jax.device_get(self.model))
            if table.round >= 0
        ]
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
    known: dict[tuple, tuple[Rule, ...]] = {}
    wanted = NO_WORKLOAD

    def checked_rules(columns: Mapping[str, Column]) -> tuple[Rule, ...]:
        """Checked again only when something was learned about the columns that they name."""
        named = tuple(columns.get(str(label)) for rule in rules for label in named_columns(rule))
        if named not in known:
            known[named] = encode_rules(rules, columns, declared_columns)
            check_satisfiable(known[named], columns)
        return known[named]

    def check(intake: Intake) -> None:
        nonlocal wanted
        if declared_columns:  # The workload may be an iterator, and no check needs the row count.
            return
        declared = intake.columns
        check_columns(len(declared))
        declared_columns.update(declared)
        checked_rules(declared)
        wanted = resolve(workload, target, list(declared))
        if not any(column.lacks for column in declared.values()):
            unknown = [False] * len(declared)
            plan_layout(build_domain(declared, unknown, unknown).shapes, wanted)

    def fit(key: Any, table: Any, cost: Any, neighbours: Any, schema: Any) -> adaptive.Adaptive:
        forbid = Partial(forbidden_bins, checked_rules(schema)) if rules else None
        spend = driven(adaptive.spend, table, neighbours, "neighbours", "workload")
        return spend(key, table, cost, neighbours, wanted, forbid)

    result = release(AdaptiveResult, fit, data, n_synth, epsilon, delta, check=check, **common)
    return dataclasses.replace(result, rules=checked_rules(result.schema))
