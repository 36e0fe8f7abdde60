"""A synthesizer as a mechanism to audit: its neighbouring tables, and what the attacker sees."""

import dataclasses
import functools
import importlib
import inspect
import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import Partial
from jaxtyping import Array

from dpsynth_jax.errors import InputError
from dpsynth_jax.privacy import Measurement, Neighbours
from dpsynth_jax.table import Schema, Table

SAMPLED_ROWS, SAMPLED_COLUMNS = 256, 16
# A larger array of a model is seen through the rows that it generates.
LARGEST_ARRAY = 1_024


class Pair(NamedTuple):
    """A crowd of rows, and one row that changes. Values are integers from 0 to `upper`."""

    upper: int
    crowd: list[tuple[int, ...]]
    before: tuple[int, ...]
    after: tuple[int, ...]


# A lone row that changes in every column moves every count by its whole sensitivity.
LONE_ROW = Pair(1, [], (0, 0), (1, 1))
PAIRS = {
    # Beside a crowd, a row has extreme ranks. This one also flips the sign of their product.
    "copula": Pair(3, [(2, 2)] * 200, (0, 0), (3, 1)),
    # It crosses from one far side of the crowd to the other.
    "gmm": Pair(4, list(itertools.product((1, 2, 2, 3), repeat=2)) * 12, (0, 0), (4, 4)),
}


def built_in_pair(method: str, neighbours: Neighbours) -> tuple[pd.DataFrame, pd.DataFrame, Schema]:
    pair = PAIRS.get(method, LONE_ROW)
    names = ["x", "y"]
    first = pd.DataFrame([*pair.crowd, pair.before], columns=names)
    second = pd.DataFrame([*pair.crowd, pair.after], columns=names)
    column = {"type": "integer", "lower": 0, "upper": pair.upper}
    return (
        first,
        second if neighbours.replaces else first[:-1],
        Schema(dict.fromkeys(names, column)),
    )


def encode_pair(
    first: pd.DataFrame, second: pd.DataFrame, schema: Schema, neighbours: Neighbours
) -> list[Table]:
    """Both tables at one length. Tables that are not neighbours would prove nothing."""
    tables = [schema.encode(frame) for frame in (first, second)]
    if tables[0].domain.names != tables[1].domain.names:
        raise InputError("The two tables must have the same columns, in the same order.")
    rows = [np.asarray(table.values)[:, np.asarray(table.valid)] for table in tables]
    one, other = (Counter(row.tobytes() for row in values.T) for values in rows)
    own = (one - other).total(), (other - one).total()
    if sorted(own) != [neighbours.replaces, 1]:
        raise InputError(
            f'The tables are not neighbours under "{neighbours.relation}": as the schema reads '
            f"them, {own[0]:,} rows are only in the first, and {own[1]:,} only in the second."
        )
    length = max(len(first), len(second))
    return [
        dataclasses.replace(
            table,
            values=jnp.asarray(np.pad(values, ((0, 0), (0, length - values.shape[1])))),
            valid=jnp.asarray(np.arange(length) < values.shape[1]),
        )
        for table, values in zip(tables, rows, strict=True)
    ]


def _moments(rows: Table) -> Array:
    values = jnp.nan_to_num(rows.values[:SAMPLED_COLUMNS]) * rows.valid
    values = jnp.vstack([rows.valid, values])
    return (values @ values.T)[np.triu_indices(len(values))]


def _seen(synthesizer: Any, model: Any, table: Table) -> list[Array]:
    """The raw noisy measurements without their padding, the model, and its rows' moments."""
    sizes = [(shape.size or math.inf) + shape.nullable for shape in table.domain.shapes]
    cells = int(min(max(math.prod(sizes), max(sizes) + 1), 2**31))
    parts = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, Measurement))
    measured = [part.value[..., :cells] for part in parts if isinstance(part, Measurement)]
    small = [leaf for leaf in jax.tree.leaves(model) if jnp.size(leaf) <= LARGEST_ARRAY]
    # One key for all runs makes the rows a function of the model, with no noise of their own.
    rows = getattr(model, "records", None) or synthesizer.sample(
        jax.random.key(0), model, SAMPLED_ROWS
    )
    return [*measured, *small, _moments(rows)]


def as_mechanism(method: str, budget: dict[str, float], **options: Any) -> Partial:
    """The budget is traced, so audits at different budgets share a compiled program."""
    synthesizer: Any = importlib.import_module(f"dpsynth_jax.synth.{method}")
    accepted = set(inspect.signature(synthesizer.fit).parameters) - {"table"}
    if unknown := sorted(options.keys() - accepted):
        raise InputError(f'The method "{method}" has no option {unknown[0]!r}.')
    fit = functools.partial(synthesizer.fit, **options)

    def mechanism(budget: dict[str, float], key: Array, table: Table) -> list[Array]:
        return _seen(synthesizer, fit(key, table, **budget), table)

    return Partial(mechanism, budget)
